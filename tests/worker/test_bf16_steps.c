/* Training steps under the autocast pass, as a worker binds them. */
#include "coordinator/partition/partition.h"
#include "coordinator/step/autocast.h"
#include "devices/cpu/cpu.h"
#include "ops/fused/joined_norm.h"
#include "ops/fused/views.h"
#include "ops/ops.h"
#include "tests/coordinator/steps.h"
#include "tests/support/building.h"
#include "worker/passes/rows/leading.h"
#include "worker/worker.h"

static const weft_program *bind_step(weft_graph *step, int64_t samples, bool in_bf16) {
    weft_device device;
    weft_worker *worker;
    weft_program *program;
    weft_plan plan;
    assert_ok(weft_cpu_device_open(step->arena, 1, false, &device));
    if (!weft_passes(weft_cpu_check_bf16(&device)))
        skip();
    if (in_bf16)
        assert_ok(weft_autocast(step));
    assert_ok(weft_partition(step, samples, 1, &plan));
    assert_ok(weft_worker_open(step->arena, &device, NULL, &worker));
    assert_ok(weft_worker_bind(worker, &plan, false, &program));
    return program;
}

/* The gpt workload at a quarter of its width, vocabulary and tokens. */
static const weft_program *bind_decoder(void **state, bool in_bf16) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    return bind_step(decoder_step_for(arena, 2048, 4, 32), 32, in_bf16);
}

static int count_of(const weft_program *program, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < program->instruction_count; i++)
        count += program->instructions[i].bound->executor.op == op;
    return count;
}

static void a_decoder_needs_at_most_60_percent_of_the_arena(void **state) {
    size_t narrow = bind_decoder(state, true)->arena_bytes;
    size_t wide = bind_decoder(state, false)->arena_bytes;
    if (narrow > wide * 6 / 10)
        give_up("%zu bytes in bf16, and %zu in float32", narrow, wide);
}

static void a_decoder_keeps_its_views_its_skipped_rows_and_its_sums_in_place(void **state) {
    const weft_program *narrow = bind_decoder(state, true), *wide = bind_decoder(state, false);
    assert_int_equal(count_of(narrow, &weft_op_attention_in_views), 4);
    assert_int_equal(count_of(narrow, &weft_op_attention_grad_in_views), 4);
    assert_int_equal(count_of(narrow, &weft_op_transpose), 0);
    assert_int_equal(count_of(narrow, &weft_op_leading_matmul), 3);
    assert_true(count_of(narrow, &weft_op_sum) <= count_of(wide, &weft_op_sum));
}

static void updates_write_the_bf16_weights(void **state) {
    const weft_program *program = bind_decoder(state, true);
    int written = 0;
    for (int i = 0; i < program->instruction_count; i++) {
        const weft_bound *bound = program->instructions[i].bound;
        const weft_executor *executor = &bound->executor;
        if (executor->op == &weft_op_cast || executor->op == &weft_op_copy)
            assert_null(bound->buffers[0]->variable);
        written += executor->op == &weft_op_update &&
                   executor->inputs[executor->input_count - 1].tensor.dtype == WEFT_BF16;
    }
    assert_int_equal(written, 4 * 4 + 1);
}

static void batch_norms_are_still_joined(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    const weft_program *program = bind_step(plan_step(arena, RESIDUAL, 8, 1).graph, 8, true);
    assert_int_equal(count_of(program, &weft_op_joined_norm), 2);
    assert_int_equal(count_of(program, &weft_op_joined_norm_grad), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(a_decoder_needs_at_most_60_percent_of_the_arena),
        builder_test(a_decoder_keeps_its_views_its_skipped_rows_and_its_sums_in_place),
        builder_test(updates_write_the_bf16_weights),
        builder_test(batch_norms_are_still_joined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
