#include "tests/cuda/training.h"

#include <math.h>

#include "coordinator/step/step.h"
#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "devices/gpu.h"
#include "ops/fused/chain.h"
#include "tests/support/unfused.h"

/* A multiple of 1/512 in [-1, 1), which bfloat16 mostly cannot hold. */
static float number_at(uint64_t key, int64_t index) {
    return (float)(weft_random_bits(key, (uint64_t)index) % 1024) / 512 - 1;
}

static uint64_t key_of(const char *name, uint64_t key) {
    for (; *name; name++)
        key = weft_random_key(key, (uint64_t)*name);
    return key;
}

void complete_training(weft_builder *b, weft_value *sum, const weft_optimizer *optimizer) {
    weft_parameter *parameters = weft_builder_alloc(b, b->graph->value_count, sizeof *parameters);
    weft_step_spec spec = {
        WEFT_TRAINING,
        .loss = {.sum = weft_cast(b, sum, WEFT_F64), .count = weft_scalar(b, WEFT_F64, 1)},
        .parameters = parameters, .optimizer = optimizer, .defers_faults = true};
    weft_step_facts facts;
    for (int i = 0; i < b->graph->value_count; i++) {
        weft_value *x = b->graph->values[i];
        if (x->role == WEFT_VARIABLE)
            parameters[spec.parameter_count++] =
                (weft_parameter){.name = x->name, .original_name = x->name, .value = x};
    }
    assert_ok(weft_complete_step(b, &spec, &facts));
}

static void seed_weight(const training *t, const weft_local_variable *variable) {
    void *contents;
    assert_ok(weft_variable_view(t->worker, t->arena, variable, false, &contents));
    for (int64_t i = 0; i < weft_share_count(&variable->share); i++)
        ((float *)contents)[i] =
            number_at(key_of(variable->name, 0), weft_share_index(&variable->share, i));
    assert_ok(weft_variable_store(t->worker, t->arena, variable, contents));
}

/* Compiling chains would take most of these tests' time. */
static bool needs_no_compiler(const weft_op_def *op) {
    return op != &weft_op_chain;
}

training start_training(const weft_graph *graph, int64_t samples, bool on_gpu, weft_comm *comm,
                        weft_strategy strategy) {
    training t = {.arena = graph->arena};
    weft_plan *plan = weft_arena_alloc(t.arena, 1, sizeof *plan);
    weft_device device;
    assert_ok(on_gpu ? weft_gpu_device_open(t.arena, &(weft_gpu_options){.portable = true}, &device)
                     : weft_cpu_device_open(t.arena, 1, true, &device));
    keep_kernels(t.arena, &device, needs_no_compiler);
    assert_ok(weft_partition_as(t.arena, graph, samples, &strategy,
                                &(weft_placement_table){.arena = t.arena}, plan));
    assert_ok(weft_worker_open(t.arena, &device, comm, &t.worker));
    assert_ok(weft_worker_bind(t.worker, plan, false, &t.program));
    assert_ok(weft_worker_load(t.worker));
    assert_ok(weft_worker_connect(t.worker));
    for (int i = 0; i < weft_worker_variable_count(t.worker); i++)
        if (!strchr(weft_worker_variable_at(t.worker, i)->name, '@'))
            seed_weight(&t, weft_worker_variable_at(t.worker, i));
    return t;
}

static int64_t id_at(uint64_t key, int64_t index, int64_t height) {
    uint64_t bits = weft_random_bits(key, (uint64_t)index);
    return bits % 2 ? (int64_t)(bits / 2 % (uint64_t)(2 * height)) - height : 0;
}

void feed(const training *t, int64_t step, int64_t height) {
    for (const weft_port *x = t->program->inputs; x < t->program->inputs + t->program->input_count;
         x++) {
        const weft_tensor *tensor = &x->tensor;
        uint64_t key = key_of(x->name, (uint64_t)step);
        int64_t first = x->first_row * weft_shape_span(&tensor->shape, 1, tensor->shape.rank);
        for (int64_t i = 0; i < weft_shape_count(&tensor->shape); i++) {
            if (tensor->dtype == WEFT_F64) /* the learning rate */
                ((double *)tensor->data)[i] = 0.125;
            else if (tensor->dtype == WEFT_F32)
                ((float *)tensor->data)[i] = number_at(key, first + i);
            else
                ((int64_t *)tensor->data)[i] =
                    tensor->shape.rank ? id_at(key, first + i, height) : step;
        }
    }
}

float *contents_of(const training *t, const char *name) {
    void *contents;
    assert_ok(weft_variable_view(t->worker, t->arena, weft_worker_find_variable(t->worker, name),
                                 true, &contents));
    return contents;
}

static void assert_near(const char *what, double found, double expected) {
    if (!(fabs(found - expected) <= 1e-4 * (1 + fabs(expected))))
        give_up("%s has %.8g, but %.8g on the CPU", what, found, expected);
}

static double loss_of(const training *t) {
    const weft_tensor *loss = &t->program->outputs[0].tensor;
    double number;
    weft_convert(&number, WEFT_F64, loss->data, loss->dtype, 1);
    return number;
}

void compare_training(const training *found, const training *expected, int64_t height) {
    for (int64_t step = 1; step <= 3; step++) {
        feed(expected, step, height);
        assert_ok(weft_program_run(expected->program));
        feed(found, step, height);
        assert_ok(weft_program_run(found->program));
        assert_near("the loss", loss_of(found), loss_of(expected));
    }
    for (int n = 0; n < weft_worker_variable_count(found->worker); n++) {
        const weft_local_variable *variable = weft_worker_variable_at(found->worker, n);
        if (variable->flat_shard_of)
            continue;
        const float *own = contents_of(found, variable->name);
        const float *whole = contents_of(expected, variable->name);
        for (int64_t i = 0; i < weft_share_count(&variable->share); i++)
            assert_near(variable->name, own[i], whole[weft_share_index(&variable->share, i)]);
    }
}

int count_executors(const weft_program *program, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < program->instruction_count; i++)
        count += program->instructions[i].bound->executor.op == op;
    return count;
}

int run_on_all_ranks(const struct CMUnitTest *tests, int count, weft_comm **job) {
    assert_ok(weft_comm_open(true, job));
    int failures = _cmocka_run_group_tests("tests", tests, (size_t)count, NULL, NULL);
    if (failures && weft_comm_size(*job) > 1)
        weft_comm_abort(*job, 1);
    weft_comm_close(*job);
    return failures;
}
