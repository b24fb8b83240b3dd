/* What binding decides: requests, views, shared preparations and memory. */
#include "coordinator/partition/partition.h"
#include "devices/cpu/cpu.h"
#include "ops/ops.h"
#include "ops/training/update.h"
#include "tests/support/building.h"
#include "worker/worker.h"

static weft_worker *new_worker(weft_builder *b, bool portable) {
    weft_device device;
    weft_worker *worker;
    assert_ok(weft_cpu_device_open(b->graph->arena, 1, portable, &device));
    assert_ok(weft_worker_open(b->graph->arena, &device, NULL, &worker));
    return worker;
}

static weft_program *bind_graph(weft_worker *worker, weft_builder *b) {
    weft_plan *plan = weft_arena_alloc(b->graph->arena, 1, sizeof *plan);
    weft_program *program;
    finish_graph(b);
    assert_ok(weft_partition(b->graph, 0, 1, plan));
    assert_ok(weft_hoist_updates(&plan->graph));
    assert_ok(weft_worker_bind(worker, plan, false, &program));
    return program;
}

/* The executor of the index-th instruction of an op, or NULL. */
static const weft_executor *executor_of(const weft_program *program, const weft_op_def *op,
                                        int index) {
    for (int i = 0; i < program->instruction_count; i++) {
        const weft_executor *executor = &program->instructions[i].bound->executor;
        if (executor->op == op && index-- == 0)
            return executor;
    }
    return NULL;
}

static void run_with(const weft_program *program, const float *x, const float *expected) {
    memcpy(program->inputs[0].tensor.data, x, weft_tensor_bytes(&program->inputs[0].tensor));
    assert_ok(weft_program_run(program));
    assert_memory_equal(program->outputs[0].tensor.data, expected,
                        weft_tensor_bytes(&program->outputs[0].tensor));
}

static void a_chain_runs_in_place_and_reshape_is_a_view(void **state) {
    weft_builder *b = *state;
    weft_value *x = weft_unary(b, WEFT_NEG, float_input(b, "x", WEFT_SHAPE(2, 2)));
    weft_mark_output(b, "y", weft_unary(b, WEFT_RELU, weft_reshape(b, x, WEFT_SHAPE(4))));
    weft_worker *worker = new_worker(b, true);
    weft_program *program = bind_graph(worker, b);
    assert_ok(weft_worker_load(worker));
    assert_int_equal(program->instruction_count, 2);
    assert_int_equal(program->arena_bytes, WEFT_BUFFER_ALIGNMENT);
    assert_int_equal(executor_of(program, &weft_op_unary, 1)->outputs[0].request, WEFT_IN_PLACE);
    run_with(program, (float[]){1, -2, 3, -4}, (float[]){0, 2, 0, 4});
}

static void a_value_is_not_overwritten_while_its_view_is_needed(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 2)),
               *view = weft_reshape(b, x, WEFT_SHAPE(4));
    weft_value *positive = weft_reshape(b, weft_unary(b, WEFT_RELU, x), view->shape);
    weft_mark_output(b, "y", weft_sub(b, positive, view));
    weft_worker *worker = new_worker(b, true);
    weft_program *program = bind_graph(worker, b);
    assert_ok(weft_worker_load(worker));
    assert_int_equal(executor_of(program, &weft_op_unary, 0)->outputs[0].request, WEFT_WRITE);
    run_with(program, (float[]){1, -2, 3, -4}, (float[]){0, 2, 0, 4});
}

static void a_sum_of_products_needs_no_pass_of_its_own(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 2)), *terms[3];
    for (int i = 0; i < 3; i++)
        terms[i] = weft_matmul(b, x, x, NULL);
    weft_mark_output(b, "y", weft_sum(b, terms, 3));
    weft_worker *worker = new_worker(b, false);
    weft_program *program = bind_graph(worker, b);
    assert_ok(weft_worker_load(worker));
    assert_null(executor_of(program, &weft_op_sum, 0));
    assert_int_equal(executor_of(program, &weft_op_matmul, 2)->outputs[0].request, WEFT_ADD_TO);
    for (int again = 0; again < 2; again++)
        run_with(program, (float[]){1, 2, 3, 4}, (float[]){21, 30, 45, 66});
}

static weft_program *bind_pooling(weft_worker *worker, weft_arena *arena, bool training) {
    weft_builder *b = new_builder(arena, NULL);
    weft_pool_attributes halve = {.window = {{2, 2}, {2, 2}, {1, 1}, {0}, {0}}};
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 16, 4, 4)), *y = weft_max_pool(b, x, &halve);
    if (training)
        weft_differentiate(b, y, y, WEFT_VALUES(x), weft_sum, &y);
    weft_mark_output(b, "y", y);
    return bind_graph(worker, b);
}

static void forward_state_is_kept_only_for_a_backward_pass(void **state) {
    weft_builder *b = *state;
    weft_worker *worker = new_worker(b, false);
    const weft_executor *alone =
        executor_of(bind_pooling(worker, b->graph->arena, false), &weft_op_max_pool, 0);
    assert_false(alone->has_backward);
    assert_int_equal(alone->outputs[1].request, WEFT_SKIP);

    weft_program *program = bind_pooling(worker, b->graph->arena, true);
    const weft_executor *forward = executor_of(program, &weft_op_max_pool, 0);
    assert_true(forward->has_backward && forward->outputs[1].only_for_backward);
    assert_ptr_equal(executor_of(program, &weft_op_max_pool_grad, 0)->forward, forward);
}

/* y = x + 2 w, and then w moves halfway to 8. */
static weft_program *bind_shifting(weft_worker *worker, weft_arena *arena, int64_t samples) {
    weft_builder *b = new_builder(arena, NULL);
    weft_value *x = float_input(b, "x", WEFT_SHAPE(samples)),
               *w = float_variable(b, "w", WEFT_SHAPE(1));
    weft_mark_output(b, "y", weft_add(b, x, weft_scale(b, w, 2)));
    weft_running_average(b, w, weft_constant(b, WEFT_F32, w->shape, (float[]){8}), 0.5);
    return bind_graph(worker, b);
}

static void a_new_shape_shares_variables_and_the_executors_that_fit(void **state) {
    weft_builder *b = *state;
    weft_worker *worker = new_worker(b, true);
    weft_program *full = bind_shifting(worker, b->graph->arena, 3);
    size_t prepared = worker->preparations.count;
    weft_program *last = bind_shifting(worker, b->graph->arena, 2);
    assert_int_equal(worker->preparations.count, prepared + 1); /* the addition */
    assert_ok(weft_worker_load(worker));
    run_with(full, (float[]){1, 2, 3}, (float[]){1, 2, 3});
    run_with(last, (float[]){1, 2}, (float[]){9, 10});
    run_with(full, (float[]){1, 2, 3}, (float[]){13, 14, 15});
    void *w;
    assert_ok(weft_variable_view(worker, b->graph->arena, weft_worker_find_variable(worker, "w"),
                                 true, &w));
    assert_true(*(float *)w == 7);
}

static void an_update_follows_the_last_reader_of_its_parameter(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 1)),
               *w = float_variable(b, "w", WEFT_SHAPE(2));
    weft_value *view = weft_reshape(b, w, WEFT_SHAPE(1, 2));
    b->section = WEFT_BACKWARD;
    weft_value *gradient = weft_reshape(b, weft_unary(b, WEFT_NEG, x), w->shape);
    weft_value *y = weft_matmul(b, view, x, NULL);
    weft_mark_output(b, "y", weft_matmul(b, y, y, NULL));
    weft_build_updates(b, &(weft_optimizer){0}, weft_scalar(b, WEFT_F64, 1),
                       weft_scalar(b, WEFT_I64, 1), &w, &gradient, 1, NULL);
    weft_worker *worker = new_worker(b, true);
    weft_program *program = bind_graph(worker, b);
    assert_ok(weft_worker_load(worker));
    assert_int_equal(program->instruction_count, 4);
    assert_ptr_equal(program->instructions[2].bound->executor.op, &weft_op_update);
    run_with(program, (float[]){1, 2}, (float[]){0});
    run_with(program, (float[]){1, 2}, (float[]){25});
}

/* Otherwise every gradient would be kept until the step's end. */
static void an_update_takes_along_the_scalars_that_gate_it(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 2)), *w = float_variable(b, "w", x->shape);
    weft_value *loss = weft_reduce_all(b, WEFT_REDUCE_SUM, x);
    b->section = WEFT_BACKWARD;
    weft_value *gradient = weft_matmul(b, x, x, NULL);
    weft_mark_output(b, "y", weft_softmax(b, x, 1, false));
    b->section = WEFT_UPDATE;
    weft_value *step = weft_select(b, weft_binary(b, WEFT_EQUAL, loss, loss),
                                   weft_scalar(b, WEFT_I64, 1), weft_scalar(b, WEFT_I64, 0));
    weft_build_updates(b, &(weft_optimizer){0}, weft_scalar(b, WEFT_F64, 1), step, &w, &gradient, 1,
                       NULL);
    const weft_program *program = bind_graph(new_worker(b, true), b);
    const weft_instruction *last = &program->instructions[program->instruction_count - 1];
    assert_ptr_equal(last->bound->executor.op, &weft_op_softmax);
}

enum {
    WIDE = 300
};

static weft_program *bind_layer(weft_worker *worker, weft_arena *arena, int64_t samples,
                                weft_dtype dtype) {
    weft_builder *b = new_builder(arena, NULL);
    weft_value *operands[] = {float_input(b, "x", WEFT_SHAPE(samples, WIDE)),
                              float_variable(b, "w", WEFT_SHAPE(WIDE, WIDE))};
    weft_matmul_attributes linear = {.transpose_b = true};
    for (int i = 0; i < 2; i++)
        operands[i] = weft_cast(b, operands[i], dtype);
    weft_value *y = weft_apply(b, &weft_op_matmul, &linear, NULL, operands, 2);
    y->dtype = WEFT_F32;
    weft_mark_output(b, "y", y);
    return bind_graph(worker, b);
}

/* Weights that bfloat16 cannot hold, and whose first column it rounds to first + row % 7. */
static void write_layer(weft_worker *worker, weft_arena *arena, float first) {
    const weft_local_variable *variable = weft_worker_find_variable(worker, "w");
    void *contents;
    assert_ok(weft_variable_view(worker, arena, variable, false, &contents));
    for (int i = 0; i < WIDE * WIDE; i++)
        ((float *)contents)[i] = first + (float)(i / WIDE % 7 + i % WIDE) + 0x1p-10F;
    assert_ok(weft_variable_store(worker, arena, variable, contents));
    assert_ok(weft_variable_view(worker, arena, variable, true, &contents));
    assert_true(*(float *)contents == first + 0x1p-10F);
}

static void check_layer(weft_worker *worker, weft_program *program, float first) {
    const weft_tensor *x = &program->inputs[0].tensor;
    float *ones = weft_arena_alloc(worker->arena, 1, weft_tensor_bytes(x));
    for (int64_t row = 0; row < x->shape.dims[0]; row++)
        ones[row * WIDE] = 1;
    weft_program_borrow(program, (const void *[]){ones});
    assert_ok(weft_program_run(program));
    for (int i = 0; i < x->shape.dims[0] * WIDE; i++)
        assert_true(((float *)program->outputs[0].tensor.data)[i] == first + (float)(i % WIDE % 7));
    for (int i = 0; i < program->instruction_count; i++) {
        const weft_bound *bound = program->instructions[i].bound;
        assert_false(bound->executor.input_count == 1 && bound->buffers[0]->variable);
    }
}

static void inference_converts_weights_only_when_they_are_written(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    for (int rounds = 0; rounds < 2; rounds++) {
        weft_worker *worker = new_worker(*state, false), *branch;
        weft_dtype dtype = rounds ? WEFT_BF16 : WEFT_F32;
        float rest = rounds ? 0 : 0x1p-10F;
        weft_worker_borrow_inputs(worker);
        weft_program *many = bind_layer(worker, arena, 20, dtype);
        assert_ok(weft_worker_load(worker));
        write_layer(worker, arena, 1);
        check_layer(worker, many, 1 + rest);

        assert_ok(weft_worker_branch(arena, worker, &branch));
        weft_program *one = bind_layer(branch, arena, 1, dtype);
        assert_ok(weft_worker_load(branch));
        check_layer(branch, one, 1 + rest);
        write_layer(worker, arena, 9);
        check_layer(branch, one, 9 + rest);
        check_layer(worker, many, 9 + rest);
    }
}

static void a_failure_names_its_node(void **state) {
    weft_builder *b = *state;
    weft_value *ids = weft_input(b, "ids", WEFT_I64, WEFT_SHAPE(1));
    b->origin = "Gather node /lookup";
    weft_mark_output(b, "y", weft_gather(b, float_variable(b, "table", WEFT_SHAPE(5, 2)), ids, 0));
    weft_worker *worker = new_worker(b, true);
    weft_program *program = bind_graph(worker, b);
    assert_ok(weft_worker_load(worker));
    *(int64_t *)program->inputs[0].tensor.data = 5;
    assert_error(weft_program_run(program), WEFT_FAILED, "Gather node /lookup: ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(a_chain_runs_in_place_and_reshape_is_a_view),
        builder_test(a_value_is_not_overwritten_while_its_view_is_needed),
        builder_test(a_sum_of_products_needs_no_pass_of_its_own),
        builder_test(forward_state_is_kept_only_for_a_backward_pass),
        builder_test(a_new_shape_shares_variables_and_the_executors_that_fit),
        builder_test(an_update_follows_the_last_reader_of_its_parameter),
        builder_test(an_update_takes_along_the_scalars_that_gate_it),
        builder_test(inference_converts_weights_only_when_they_are_written),
        builder_test(a_failure_names_its_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
