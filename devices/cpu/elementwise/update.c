/* Optimizer updates and running averages, each in one pass over memory, and the fault flag. */
#include "devices/update.h"
#include "devices/cpu/support/tile.h"

/* The parameter's bfloat16 copy, which the update keeps current, or NULL. */
static const weft_operand *bf16_copy_of(const weft_executor *executor) {
    const weft_operand *last = &executor->inputs[executor->input_count - 1];
    return weft_is_bf16(last) ? last : NULL;
}

#define LOOPS "devices/cpu/elementwise/update_loops.h"
#include "devices/cpu/support/for_floats.h"

/* A CPU kernel returns its error at once, so a step that reaches this node has had no fault. */
static weft_status run_fault_flag(weft_executor *executor) {
    *(double *)weft_out(executor, 0) = 0;
    return NULL;
}

const weft_kernel_def weft_cpu_fault_flag = {.op = &weft_op_fault_flag, .run = run_fault_flag};

static bool is_skipped(const weft_executor *executor, int step) {
    return step < executor->input_count && *(const int64_t *)weft_in(executor, step) < 1;
}

static bool supports_update(const weft_executor *executor) {
    return weft_cpu_bf16_only_in(executor, UINT32_MAX << WEFT_UPDATE_STATE, 0);
}

static weft_status run_update(weft_executor *executor) {
    if (is_skipped(executor, WEFT_UPDATE_STEP))
        return NULL;
    const weft_operand *parameter = &executor->inputs[WEFT_UPDATE_PARAMETER];
    weft_cpu_parallel(executor, BY_FLOAT(parameter->tensor.dtype, update), executor,
                      weft_stored_count(parameter), 2);
    return NULL;
}

const weft_kernel_def weft_cpu_update = {
    .op = &weft_op_update,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = supports_update,
    .prepare = weft_prepare_update,
    .run = run_update,
};

const weft_kernel_def weft_cpu_muon_update = {
    .op = &weft_op_muon_update,
    .takes_bf16 = true,
    .supports = supports_update,
    .run = run_update,
};

static weft_status run_update_rows(weft_executor *executor) {
    if (is_skipped(executor, WEFT_UPDATE_STEP))
        return NULL;
    weft_rows rows = weft_operand_rows(&executor->inputs[WEFT_UPDATE_GRADIENT]);
    if (weft_update_skips_rows(executor->attributes))
        weft_cpu_parallel(executor, BY_FLOAT(rows.dtype, update_selected), executor, *rows.count,
                          2 * rows.width);
    else
        weft_cpu_parallel(executor, BY_FLOAT(rows.dtype, update_table), executor, rows.height,
                          2 * rows.width);
    return NULL;
}

const weft_kernel_def weft_cpu_update_rows = {
    .op = &weft_op_update,
    .on_rows = true,
    .supports = weft_cpu_computes,
    .run = run_update_rows,
};

static weft_status run_running_average(weft_executor *executor) {
    if (is_skipped(executor, 2))
        return NULL;
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), average), executor,
                      weft_averaged_part(executor).count, 1);
    return NULL;
}

const weft_kernel_def weft_cpu_running_average = {
    .op = &weft_op_running_average,
    .takes_layouts = true,
    .supports = weft_cpu_computes,
    .prepare = weft_prepare_update,
    .run = run_running_average,
};

const weft_kernel_def weft_cpu_weight_average = {
    .op = &weft_op_weight_average,
    .takes_layouts = true,
    .supports = weft_cpu_computes,
    .prepare = weft_prepare_weight_average,
    .run = run_running_average,
};
