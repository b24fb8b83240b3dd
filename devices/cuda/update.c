/* Primitives that change variables, the gradients' norm for clipping, and the flag that gates them.
 */
#include "devices/update.h"
#include "devices/cuda/backend.h"

/* With a layout's padding, which is zeros and stays so. */
static int64_t stored_count(const weft_operand *x) {
    return x->layout ? x->layout->elements : weft_count_of(x);
}

static weft_gradient gradient_of(const weft_operand *x) {
    if (x->kind == WEFT_DENSE)
        return (weft_gradient){x->tensor.data, NULL, stored_count(x)};
    weft_rows rows = weft_operand_rows(x);
    return (weft_gradient){rows.values, rows.count, rows.width};
}

/* ---- Updates ---- */

static bool supports_update(const weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, WEFT_UPDATE_PARAMETER);
    return dtype == WEFT_F32 || dtype == WEFT_F64;
}

static void add_update(weft_updates *updates, const weft_executor *executor) {
    const weft_operand *gradient = &executor->inputs[WEFT_UPDATE_GRADIENT];
    weft_updated x = {.parameter = weft_in(executor, WEFT_UPDATE_PARAMETER),
                      .gradient = gradient_of(gradient)};
    for (int i = WEFT_UPDATE_STATE; i < executor->input_count; i++) {
        if (weft_is_bf16(&executor->inputs[i]))
            x.rounded = weft_in(executor, i);
        else
            x.state[i - WEFT_UPDATE_STATE] = weft_in(executor, i);
    }
    int64_t items = weft_divide_up(x.gradient.width, WEFT_PACK);
    if (gradient->kind == WEFT_ROWS)
        items = (updates->skips_rows ? gradient->capacity : gradient->tensor.shape.dims[0]) *
                weft_pieces_of_row(x.gradient.width, x.gradient.width % WEFT_PACK == 0);
    updates->tensors[weft_add_tensor(&updates->items, items)] = x;
}

/* The gradients are all dense, or all selected rows. */
static weft_status run_updates(weft_executor *const *executors, int count) {
    const weft_executor *first = executors[0];
    weft_dtype dtype = weft_in_dtype(first, WEFT_UPDATE_PARAMETER);
    weft_updates updates = {.attributes = *(const weft_update_attributes *)first->attributes,
                            .rate = weft_in(first, WEFT_UPDATE_LEARNING_RATE),
                            .scale = weft_in(first, WEFT_UPDATE_GRADIENT_SCALE),
                            .number = weft_in(first, WEFT_UPDATE_STEP),
                            .step = weft_cuda_of(first)->step,
                            .skips_rows = weft_update_skips_rows(first->attributes)};
    WEFT_TRY(weft_launch_plan_step(first, dtype, &updates, 1, WEFT_ALONE));
    for (int next = 0; next < count;) {
        memset(updates.tensors, 0, sizeof updates.tensors);
        for (updates.items.count = 0; updates.items.count < WEFT_MOST_TENSORS && next < count;)
            add_update(&updates, executors[next++]);
        WEFT_TRY((first->kernel->on_rows ? weft_launch_update_rows : weft_launch_update_tensors)(
            first, dtype, &updates, weft_item_count(&updates.items), WEFT_ALONE));
    }
    return NULL;
}

static weft_status run_update(weft_executor *executor) {
    return run_updates(&executor, 1);
}

/* A batch norm moves its averages once for each call and each micro-batch. Two moves of one
 * variable would race in one launch. */
static bool can_add_average(const weft_averages *averages, const void *variable) {
    for (int i = 0; i < averages->items.count; i++)
        if (averages->tensors[i].variable == variable)
            return false;
    return averages->items.count < WEFT_MOST_TENSORS;
}

static weft_status run_running_averages(weft_executor *const *executors, int count) {
    const weft_executor *first = executors[0];
    const weft_running_average_attributes *attributes = first->attributes;
    for (int next = 0; next < count;) {
        weft_averages averages = {attributes->keep, attributes->starts_at_x,
                                  .number = first->input_count > 2 ? weft_in(first, 2) : NULL};
        for (; next < count && can_add_average(&averages, weft_in(executors[next], 0)); next++) {
            weft_stored_part x = weft_averaged_part(executors[next]);
            int index = weft_add_tensor(&averages.items, x.count);
            averages.tensors[index].variable = weft_in(executors[next], 0);
            averages.tensors[index].x = x.data;
        }
        WEFT_TRY(weft_launch_move_averages(first, weft_in_dtype(first, 0), &averages,
                                           weft_item_count(&averages.items), WEFT_ALONE));
    }
    return NULL;
}

static weft_status run_running_average(weft_executor *executor) {
    return run_running_averages(&executor, 1);
}

/* ---- Clipping ---- */

static int64_t chunks_of(const weft_operand *x) {
    int64_t rows = x->kind == WEFT_ROWS ? x->capacity : 1;
    return weft_divide_up(rows * gradient_of(x).width, WEFT_SQUARED_CHUNK);
}

static weft_status run_squared_norm(weft_executor *executor) {
    weft_scratch scratch = {.executor = executor};
    weft_partial_sums sums = {.total = weft_out(executor, 0)};
    for (int i = 0; i < executor->input_count; i++)
        sums.count += chunks_of(&executor->inputs[i]);
    double *partials = weft_cuda_take(&scratch, sums.count, sizeof *partials);
    sums.partials = partials;
    for (int next = 0; next < executor->input_count;) {
        weft_squares squares = {.partials = partials};
        for (; squares.items.count < WEFT_MOST_TENSORS && next < executor->input_count; next++) {
            const weft_operand *x = &executor->inputs[next];
            squares.tensors[weft_add_tensor(&squares.items, chunks_of(x))] = gradient_of(x);
        }
        int64_t chunks = weft_item_count(&squares.items);
        WEFT_TRY(weft_launch_sum_squares(executor, weft_in_dtype(executor, 0), &squares, chunks,
                                         WEFT_BLOCK));
        partials = weft_cuda_offset(partials, chunks * (int64_t)sizeof *partials);
    }
    return weft_launch_sum_partials(executor, &sums, 1, WEFT_BLOCK);
}

static weft_status run_fault_flag(weft_executor *executor) {
    weft_fault_flag flag = {weft_cuda_of(executor)->fault, weft_out(executor, 0)};
    return weft_launch_flag_fault(executor, &flag, 1, WEFT_ALONE);
}

#define UPDATE .supports = supports_update, .run = run_update, .run_many = run_updates
#define AVERAGE                                                                                    \
    .takes_layouts = true, .supports = weft_cuda_computes, .run = run_running_average,             \
    .run_many = run_running_averages
#define NORM                                                                                       \
    .takes_layouts = true, .supports = weft_cuda_computes, .prepare = weft_cuda_rehearse,          \
    .run = run_squared_norm

const weft_named_kernel weft_cuda_updates[] = {
    {"fault_flag", {.run = run_fault_flag}},
    {"update", {UPDATE, .takes_layouts = true, .prepare = weft_prepare_update}},
    {"update", {UPDATE, .on_rows = true}},
    {"muon_update", {UPDATE}},
    {"running_average", {AVERAGE, .prepare = weft_prepare_update}},
    {"weight_average", {AVERAGE, .prepare = weft_prepare_weight_average}},
    {"squared_norm", {NORM}},
    {"squared_norm", {NORM, .on_rows = true}},
    {0},
};
