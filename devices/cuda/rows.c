/* Bags, scatters, and sums of selected rows. The counts of rows stay on the GPU: each launch is as
 * large as the capacity, and its threads look at the count. */
#include "devices/cuda/elementwise.h"
#include "devices/cuda/lines.h"

/* Inputs 1 to 3 are the ids, the spans and perhaps the weights. */
static weft_bags bags_of(const weft_executor *executor, const weft_shape *table) {
    return (weft_bags){.ids = weft_in(executor, 1),
                       .spans = weft_in(executor, 2),
                       .weights = executor->input_count > 3 ? executor->inputs[3].tensor
                                                            : (weft_tensor){0},
                       .bag_count = weft_in_shape(executor, 2)->dims[0],
                       .length = weft_count_of(&executor->inputs[1]),
                       .height = table->dims[0],
                       .width = weft_shape_span(table, 1, table->rank),
                       .alarm = weft_cuda_alarm(executor)};
}

static weft_status run_bag(weft_executor *executor) {
    weft_bags bags = bags_of(executor, weft_in_shape(executor, 0));
    bags.table = weft_in(executor, 0);
    bags.sums = weft_out(executor, 0);
    WEFT_TRY(weft_launch_check_bags(executor, &bags, 1, weft_cuda_lanes(bags.bag_count)));
    return weft_launch_sum_bags(executor, weft_in_dtype(executor, 0), &bags,
                                bags.bag_count * bags.width, WEFT_ALONE);
}

/* Sorts the tagged ids, and gives `segments->rows` the distinct ones and their count. */
static weft_status find_segments(weft_scratch *scratch, weft_tagged_id *tagged,
                                 weft_segments *segments) {
    const weft_executor *executor = scratch->executor;
    if (!segments->length)
        return weft_cuda_clear(executor, segments->rows.count, sizeof(int64_t));
    WEFT_TRY(weft_cuda_sort(scratch, &tagged, 1, segments->length));
    segments->sorted = tagged;
    /* A thread goes through a chunk, and a warp through the chunks before it. */
    segments->chunk = 4 + (int64_t)sqrt((double)segments->length / WEFT_WARP);
    int64_t chunks = weft_divide_up(segments->length, segments->chunk);
    segments->tallies = weft_cuda_take(scratch, chunks, sizeof(int64_t));
    segments->ends = weft_cuda_take(scratch, segments->rows.capacity, sizeof(int64_t));
    WEFT_TRY(weft_launch_count_segments(executor, segments, chunks, WEFT_ALONE));
    return weft_launch_number_segments(executor, segments, chunks, WEFT_WARP);
}

/* Adds up input 0 by the tagged ids. */
static weft_status sum_segments(weft_scratch *scratch, weft_tagged_id *tagged,
                                weft_segments *segments, int64_t outer) {
    const weft_executor *executor = scratch->executor;
    const weft_rows *rows = &segments->rows;
    int64_t block_items = outer * (segments->length / WEFT_SEGMENT_BLOCK) * rows->width;
    WEFT_TRY(find_segments(scratch, tagged, segments));
    segments->terms = weft_in(executor, 0);
    segments->block_sums = weft_cuda_take(scratch, block_items, weft_dtype_size(rows->dtype));
    WEFT_TRY(weft_launch_sum_blocks(executor, rows->dtype, segments, block_items, WEFT_ALONE));
    return weft_launch_sum_segments(executor, rows->dtype, segments,
                                    outer * rows->capacity * rows->width, WEFT_ALONE);
}

/* Input 0 is [outer, ids, width], and input 1 the ids. */
static weft_status sum_by_id(weft_scratch *scratch, weft_segments *segments, int64_t outer) {
    const weft_executor *executor = scratch->executor;
    weft_lines ids = {.x = executor->inputs[1].tensor,
                      .tagged = weft_cuda_take(scratch, segments->length, sizeof(weft_tagged_id)),
                      .length = segments->length,
                      .count = segments->rows.height,
                      .inner = 1,
                      .alarm = weft_cuda_alarm(executor)};
    WEFT_TRY(weft_launch_tag_ids(executor, &ids, ids.length, WEFT_ALONE));
    return sum_segments(scratch, ids.tagged, segments, outer);
}

static weft_status run_scatter(weft_executor *executor) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    const weft_operand *y = executor->outputs;
    weft_shape table = weft_shape_flat_3d(&y->tensor.shape, axis, axis + 1);
    weft_scratch scratch = {.executor = executor};
    int64_t length = weft_count_of(&executor->inputs[1]);
    weft_segments segments = {.length = length, .dense = true};
    segments.rows = (weft_rows){.dtype = y->tensor.dtype,
                                .height = table.dims[1],
                                .width = table.dims[2],
                                .capacity = weft_least(length, table.dims[1]),
                                .values = y->tensor.data};
    segments.rows.count = weft_cuda_take(&scratch, 1, sizeof(int64_t));
    segments.rows.ids = weft_cuda_take(&scratch, segments.rows.capacity, sizeof(int64_t));
    if (y->request != WEFT_ADD_TO)
        WEFT_TRY(weft_cuda_clear(executor, y->tensor.data, weft_operand_bytes(y)));
    return sum_by_id(&scratch, &segments, table.dims[0]);
}

static weft_status run_scatter_rows(weft_executor *executor) {
    weft_scratch scratch = {.executor = executor};
    weft_segments segments = {.length = weft_count_of(&executor->inputs[1]),
                              .rows = weft_operand_rows(executor->outputs)};
    if (executor->input_count == 2)
        return sum_by_id(&scratch, &segments, 1);
    weft_bags bags = bags_of(executor, weft_out_shape(executor, 0));
    bags.tagged = weft_cuda_take(&scratch, bags.length, sizeof *bags.tagged);
    segments.sources = bags.sources = weft_cuda_take(&scratch, bags.length, sizeof *bags.sources);
    segments.weights = bags.weights;
    weft_row_term unused = {.term.height = bags.height, .tagged = bags.tagged};
    WEFT_TRY(weft_launch_check_bags(executor, &bags, 1, weft_cuda_lanes(bags.bag_count)));
    WEFT_TRY(weft_launch_tag_rows(executor, &unused, bags.length, WEFT_ALONE));
    WEFT_TRY(weft_launch_tag_bags(executor, &bags, bags.bag_count,
                                  weft_cuda_lanes(bags.length / weft_greatest(1, bags.bag_count))));
    return sum_segments(&scratch, bags.tagged, &segments, 1);
}

static bool has_rows(const weft_operand *term) {
    return term->kind == WEFT_ROWS && weft_count_of(term) > 0;
}

/* Gives the result the union of the terms' ids. */
static weft_status unite(weft_executor *executor) {
    weft_scratch scratch = {.executor = executor};
    weft_segments segments = {.rows = weft_operand_rows(executor->outputs)};
    const weft_operand *end = executor->inputs + executor->input_count;
    for (const weft_operand *x = executor->inputs; x < end; x++)
        segments.length += has_rows(x) ? x->capacity : 0;
    weft_tagged_id *tagged = weft_cuda_take(&scratch, segments.length, sizeof *tagged);
    weft_row_term part = {.tagged = tagged};
    for (const weft_operand *x = executor->inputs; x < end; x++) {
        if (!has_rows(x))
            continue;
        part.term = weft_operand_rows(x);
        WEFT_TRY(weft_launch_tag_rows(executor, &part, x->capacity, WEFT_ALONE));
        part.tagged = weft_cuda_offset(part.tagged, x->capacity * (int64_t)sizeof *tagged);
    }
    return find_segments(&scratch, tagged, &segments);
}

static weft_status prepare_sum_rows(weft_executor *executor, weft_arena *arena) {
    bool dense = executor->outputs[0].kind == WEFT_DENSE;
    return dense ? weft_cuda_prepare_sum(executor, arena) : weft_cuda_rehearse(executor, arena);
}

/* Whether the result already holds the sum of the dense terms, because it overwrites the only one.
 */
static bool holds_dense_terms(const weft_executor *executor) {
    int count = 0;
    for (int i = 0; i < executor->input_count; i++)
        count += executor->inputs[i].kind == WEFT_DENSE && weft_count_of(&executor->inputs[i]) > 0;
    return count == 1 && executor->outputs[0].request == WEFT_IN_PLACE;
}

static weft_status run_sum_rows(weft_executor *executor) {
    const weft_operand *y = executor->outputs;
    bool dense = y->kind == WEFT_DENSE;
    weft_row_term part = {
        .sum = dense ? (weft_rows){.values = y->tensor.data} : weft_operand_rows(y), .first = true};
    if (!dense || !holds_dense_terms(executor))
        WEFT_TRY(dense ? weft_cuda_sum_dense_terms(executor) : unite(executor));
    for (const weft_operand *x = executor->inputs; x < executor->inputs + executor->input_count;
         x++) {
        if (!has_rows(x))
            continue;
        part.term = weft_operand_rows(x);
        WEFT_TRY(weft_launch_add_rows(executor, y->tensor.dtype, &part,
                                      (dense ? x : y)->capacity * part.term.width, WEFT_ALONE));
        part.first = false;
    }
    return NULL;
}

#define COMPUTES .supports = weft_cuda_computes

const weft_named_kernel weft_cuda_rows[] = {
    {"bag", {COMPUTES, .run = run_bag}},
    {"scatter", {COMPUTES, .adds = true, .prepare = weft_cuda_rehearse, .run = run_scatter}},
    {"scatter_rows",
     {COMPUTES, .on_rows = true, .prepare = weft_cuda_rehearse, .run = run_scatter_rows}},
    {"sum", {COMPUTES, .on_rows = true, .prepare = prepare_sum_rows, .run = run_sum_rows}},
    {0},
};
