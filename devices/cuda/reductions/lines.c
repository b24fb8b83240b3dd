/* Primitives that look up, scatter, search, sum or sort along one axis. */
#include "devices/cuda/reductions/lines.h"

#include "devices/cuda/layout.h"

weft_status weft_cuda_sort(weft_scratch *scratch, weft_tagged_id **tagged, int64_t lines,
                           int64_t length, int64_t run) {
    weft_tagged_id *spare = weft_cuda_take(scratch, lines * length, sizeof *spare);
    if (length >= INT64_C(1) << 30)
        return weft_refuse("a GPU sorts fewer than 2^30 elements at a time, and these are %lld",
                           (long long)length);
    for (; run < length; run *= WEFT_MERGED_RUNS) {
        weft_merge merge = {*tagged, spare, (int)length, (int)run, 1};
        while (2 * merge.first_step <= merge.run)
            merge.first_step *= 2;
        WEFT_TRY(weft_launch_merge_runs(scratch->executor, &merge, lines * length, WEFT_ALONE));
        spare = *tagged;
        *tagged = merge.to;
    }
    return NULL;
}

static weft_status look_up(const weft_executor *executor, bool by_element) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    weft_shape table = weft_shape_flat_3d(weft_in_shape(executor, 0), axis, axis + 1);
    int64_t size = (int64_t)weft_dtype_size(weft_in_dtype(executor, 0));
    int64_t unit = by_element ? size : weft_cuda_unit((uintptr_t)(table.dims[2] * size));
    weft_lookup lookup = {.table = weft_in(executor, 0),
                          .ids = weft_in(executor, 1),
                          .result = weft_out(executor, 0),
                          .height = table.dims[1],
                          .count = by_element ? weft_in_shape(executor, 1)->dims[axis]
                                              : weft_count_of(&executor->inputs[1]),
                          .width = table.dims[2] * size / unit,
                          .size = unit,
                          .by_element = by_element,
                          .alarm = weft_cuda_alarm(executor)};
    return weft_launch_look_up(executor, &lookup, table.dims[0] * lookup.count * lookup.width,
                               WEFT_ALONE);
}

static weft_status run_gather(weft_executor *executor) {
    return look_up(executor, false);
}

static weft_status run_gather_elements(weft_executor *executor) {
    return look_up(executor, true);
}

/* The lines of an input and of the result. Returns how many there are. */
static int64_t describe_lines(const weft_executor *executor, int input, int64_t axis,
                              weft_lines *lines) {
    const weft_tensor *x = &executor->inputs[input].tensor, *y = &executor->outputs[0].tensor;
    weft_shape shape = weft_shape_flat_3d(&x->shape, (int)axis, (int)axis + 1);
    *lines = (weft_lines){.x = *x,
                          .y = *y,
                          .length = shape.dims[1],
                          .count = y->shape.dims[axis],
                          .inner = shape.dims[2],
                          .size = (int64_t)weft_dtype_size(x->dtype),
                          .is_signed = weft_dtype_is_signed(x->dtype),
                          .alarm = weft_cuda_alarm(executor)};
    return shape.dims[0] * shape.dims[2];
}

static weft_status run_arg_reduce(weft_executor *executor) {
    const weft_arg_reduce_attributes *attributes = executor->attributes;
    weft_lines lines;
    int64_t count = describe_lines(executor, 0, attributes->axis, &lines);
    lines.function = attributes->function;
    lines.reverse = attributes->last;
    return weft_launch_find_extreme(executor, &lines, count, WEFT_ALONE);
}

static weft_status run_prefix_sum(weft_executor *executor) {
    const weft_ordered_attributes *attributes = executor->attributes;
    weft_lines lines;
    int64_t count = describe_lines(executor, 0, attributes->axis, &lines);
    lines.reverse = attributes->reverse;
    return weft_launch_sum_prefixes(executor, &lines, count, WEFT_ALONE);
}

static weft_status run_arg_sort(weft_executor *executor) {
    const weft_ordered_attributes *attributes = executor->attributes;
    weft_scratch scratch = {.executor = executor};
    weft_lines lines;
    int64_t count = describe_lines(executor, 0, attributes->axis, &lines);
    lines.reverse = attributes->reverse;
    lines.tagged = weft_cuda_take(&scratch, count * lines.length, sizeof *lines.tagged);
    WEFT_TRY(weft_launch_tag_keys(executor, &lines, count * lines.length, WEFT_ALONE));
    WEFT_TRY(weft_cuda_sort(&scratch, &lines.tagged, count, lines.length, 1));
    return weft_launch_read_tags(executor, &lines, count * lines.count, WEFT_ALONE);
}

static weft_status run_scatter_elements(weft_executor *executor) {
    const weft_scatter_elements_attributes *attributes = executor->attributes;
    const weft_operand *y = executor->outputs;
    WEFT_TRY(weft_cuda_move(executor, y->tensor.dtype,
                            weft_cuda_walk((const weft_operand *[]){y, y}, 2), y->tensor.data,
                            weft_in(executor, 0), false));
    weft_scratch scratch = {.executor = executor};
    weft_lines ids, updates;
    int64_t count = describe_lines(executor, 1, attributes->axis, &ids), items = count * ids.length;
    ids.tagged = weft_cuda_take(&scratch, items, sizeof *ids.tagged);
    WEFT_TRY(weft_launch_tag_ids(executor, &ids, items, WEFT_ALONE));
    WEFT_TRY(weft_cuda_sort(&scratch, &ids.tagged, count, ids.length, 1));
    describe_lines(executor, 2, attributes->axis, &updates);
    updates.tagged = ids.tagged;
    updates.function = attributes->function;
    return weft_launch_apply_updates(executor, y->tensor.dtype, &updates, items, WEFT_ALONE);
}

#define COMPUTES .supports = weft_cuda_computes

const weft_named_kernel weft_cuda_lines[] = {
    {"gather", {.run = run_gather}},
    {"gather_elements", {.run = run_gather_elements}},
    {"arg_reduce", {COMPUTES, .run = run_arg_reduce}},
    {"prefix_sum", {COMPUTES, .run = run_prefix_sum}},
    {"arg_sort", {COMPUTES, .prepare = weft_cuda_rehearse, .run = run_arg_sort}},
    {"scatter_elements", {COMPUTES, .prepare = weft_cuda_rehearse, .run = run_scatter_elements}},
    {0},
};
