/* Primitives that change variables, and the flag that gates them. */
#include "devices/cuda/backend.h"

/* Works out the step, which all tensors of a group share. */
static weft_status start_updates(const weft_executor *executor, weft_updates *updates) {
    *updates = (weft_updates){.attributes = *(const weft_update_attributes *)executor->attributes,
                              .rate = weft_in(executor, WEFT_UPDATE_LEARNING_RATE),
                              .scale = weft_in(executor, WEFT_UPDATE_GRADIENT_SCALE),
                              .number = weft_in(executor, WEFT_UPDATE_STEP),
                              .step = weft_cuda_of(executor)->step};
    return weft_launch_plan_step(executor, weft_in_dtype(executor, 0), updates, 1, WEFT_ALONE);
}

static weft_updated tensor_of(const weft_executor *executor, int64_t first_item) {
    weft_updated tensor = {.parameter = weft_in(executor, WEFT_UPDATE_PARAMETER),
                           .gradient = weft_in(executor, WEFT_UPDATE_GRADIENT),
                           .count = weft_count_of(&executor->inputs[WEFT_UPDATE_PARAMETER]),
                           .first_item = first_item};
    for (int i = WEFT_UPDATE_STATE; i < executor->input_count; i++)
        tensor.state[i - WEFT_UPDATE_STATE] = weft_in(executor, i);
    return tensor;
}

static weft_status run_updates(weft_executor *const *executors, int count) {
    weft_updates updates;
    WEFT_TRY(start_updates(executors[0], &updates));
    for (int next = 0; next < count;) {
        int64_t items = 0;
        for (updates.count = 0; updates.count < WEFT_MOST_UPDATES && next < count; next++) {
            weft_updated *tensor = &updates.tensors[updates.count++];
            *tensor = tensor_of(executors[next], items);
            items += weft_divide_up(tensor->count, WEFT_PACK);
        }
        WEFT_TRY(weft_launch_update_tensors(executors[0], weft_in_dtype(executors[0], 0), &updates,
                                            items, WEFT_ALONE));
    }
    return NULL;
}

static weft_status run_update(weft_executor *executor) {
    return run_updates(&executor, 1);
}

static weft_status run_update_rows(weft_executor *executor) {
    weft_updates updates;
    const weft_rows *rows = &updates.rows;
    WEFT_TRY(start_updates(executor, &updates));
    updates.tensors[0] = tensor_of(executor, 0);
    updates.rows = weft_operand_rows(&executor->inputs[WEFT_UPDATE_GRADIENT]);
    updates.skips_rows = weft_update_skips_rows(&updates.attributes);
    int64_t items = (updates.skips_rows ? rows->capacity : rows->height) * rows->width;
    return weft_launch_update_rows(executor, rows->dtype, &updates, items, WEFT_ALONE);
}

static weft_status run_running_average(weft_executor *executor) {
    weft_average average = {weft_in(executor, 0), weft_in(executor, 1),
                            ((const weft_running_average_attributes *)executor->attributes)->keep,
                            executor->input_count > 2 ? weft_in(executor, 2) : NULL};
    return weft_launch_move_average(executor, weft_in_dtype(executor, 0), &average,
                                    weft_count_of(executor->inputs), WEFT_ALONE);
}

static weft_status run_fault_flag(weft_executor *executor) {
    weft_fault_flag flag = {weft_cuda_of(executor)->fault, weft_out(executor, 0)};
    return weft_launch_flag_fault(executor, &flag, 1, WEFT_ALONE);
}

const weft_named_kernel weft_cuda_updates[] = {
    {"fault_flag", {.run = run_fault_flag}},
    {"update", {.supports = weft_cuda_computes, .run = run_update, .run_many = run_updates}},
    {"update", {.on_rows = true, .supports = weft_cuda_computes, .run = run_update_rows}},
    {"running_average", {.supports = weft_cuda_computes, .run = run_running_average}},
    {0},
};
