/* Embedding bags, and the kernels that make, sum and reduce selected rows. */
#include "devices/cpu/kernels.h"

/* Ids that are sorted, and tagged with their places; `sources` has each place's row of input 0. */
typedef struct sorted_terms {
    const weft_tagged_id *ids;
    const int64_t *sources;
    int64_t count;
} sorted_terms;

#define LOOPS "devices/cpu/indexing/rows_loops.h"
#include "devices/cpu/support/for_floats.h"

/* Sets a row to `term` if it is the first, and otherwise adds. */
static void accumulate(weft_dtype dtype, void *row, const void *term, int64_t width, bool first) {
    if (first)
        memmove(row, term, (size_t)width * weft_dtype_size(dtype));
    else
        BY_FLOAT(dtype, add_row)(row, term, width);
}

/* Input 1 is the ids, and input 2 the spans. Only the ids in a span need be valid. */
static weft_status check_bags(const weft_executor *executor, int64_t height) {
    const int64_t *ids = weft_in(executor, 1), *spans = weft_in(executor, 2);
    int64_t length = weft_in_shape(executor, 1)->dims[0], left = length;
    for (int64_t bag = 0; bag < weft_in_shape(executor, 2)->dims[0]; bag++) {
        int64_t first = spans[2 * bag], end = spans[2 * bag + 1];
        if (first < 0 || first > end || end > length || (left -= end - first) < 0)
            return weft_refuse(WEFT_BAD_BAG_MESSAGE, (long long)first, (long long)end,
                               (long long)length);
        WEFT_TRY(weft_cpu_check_ids(ids + first, end - first, height));
    }
    return NULL;
}

static weft_status run_bag(weft_executor *executor) {
    const weft_shape *result = weft_out_shape(executor, 0);
    int64_t bags = result->dims[0], mean_length = weft_in_shape(executor, 1)->dims[0] / bags;
    WEFT_TRY(check_bags(executor, weft_in_shape(executor, 0)->dims[0]));
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), sum_bags), executor, bags,
                      (1 + mean_length) * weft_shape_span(result, 1, result->rank));
    return NULL;
}

const weft_kernel_def weft_cpu_bag = {
    .op = &weft_op_bag, .supports = weft_cpu_computes, .run = run_bag};

static weft_status prepare_scatter_rows(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->scratch_bytes = (size_t)weft_shape_count(weft_in_shape(executor, 1)) *
                              (2 * sizeof(weft_tagged_id) + sizeof(int64_t));
    return NULL;
}

/* Tags each id with its place, and notes for each place the row of input 0 that is added there. */
static weft_status tag_ids(const weft_executor *executor, int64_t height, weft_tagged_id *tagged,
                           int64_t *sources, int64_t *count) {
    const int64_t *ids = weft_in(executor, 1);
    if (executor->input_count == 2) {
        *count = weft_shape_count(weft_in_shape(executor, 1));
        for (int64_t k = 0; k < *count; k++) {
            tagged[k] = (weft_tagged_id){weft_row_of(ids[k], height), k};
            sources[k] = k;
        }
        return weft_cpu_check_ids(ids, *count, height);
    }
    const int64_t *spans = weft_in(executor, 2);
    WEFT_TRY(check_bags(executor, height));
    for (int64_t bag = 0; bag < weft_in_shape(executor, 2)->dims[0]; bag++)
        for (int64_t k = spans[2 * bag]; k < spans[2 * bag + 1]; k++) {
            if (BY_FLOAT(weft_in_dtype(executor, 0), has_weight)(executor, k))
                tagged[(*count)++] = (weft_tagged_id){weft_row_of(ids[k], height), k};
            sources[k] = bag;
        }
    return NULL;
}

/* The sort is stable, so duplicates are added in the order of the batch. */
static weft_status run_scatter_rows(weft_executor *executor) {
    weft_rows rows = weft_operand_rows(executor->outputs);
    weft_tagged_id *ids = executor->scratch;
    int64_t count = 0;
    int64_t *sources = (int64_t *)(ids + 2 * weft_shape_count(weft_in_shape(executor, 1)));
    WEFT_TRY(tag_ids(executor, rows.height, ids, sources, &count));
    sorted_terms terms = {weft_sort_ids(ids, ids + count, count, rows.height), sources, count};
    BY_FLOAT(rows.dtype, add_terms)(executor, &terms, &rows);
    return NULL;
}

const weft_kernel_def weft_cpu_scatter_rows = {
    .op = &weft_op_scatter_rows,
    .on_rows = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_scatter_rows,
    .run = run_scatter_rows,
};

/* A term of a sum of selected rows, read from its last row to its first. */
typedef struct cursor {
    weft_rows rows;
    int64_t left;
} cursor;

/* The first term of the result's kind may be overwritten, since it is the first to be read. */
static weft_status prepare_sum_rows(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_operand *sum = executor->outputs;
    int first = 0;
    while (executor->inputs[first].kind != sum->kind ||
           !weft_shape_equal(weft_in_shape(executor, first), &sum->tensor.shape))
        first++;
    if (first < 32 && executor->inputs[first].capacity == sum->capacity)
        sum->overwrites = 1U << first;
    executor->scratch_bytes = (size_t)executor->input_count * sizeof(cursor);
    return NULL;
}

static int start_cursors(const weft_executor *executor, cursor *cursors) {
    int count = 0;
    for (int i = 0; i < executor->input_count; i++) {
        const weft_operand *term = &executor->inputs[i];
        if (term->kind == WEFT_ROWS && weft_shape_count(&term->tensor.shape)) {
            weft_rows rows = weft_operand_rows(term);
            cursors[count++] = (cursor){rows, *rows.count};
        }
    }
    return count;
}

/* Takes the highest remaining id from every term that has it, and adds those rows into row `index`
 * of `sum`, unless `sum` is NULL. Returns false when no id is left. */
static bool take_highest(cursor *cursors, int count, const weft_rows *sum, int64_t index) {
    int64_t id = -1;
    for (const cursor *c = cursors; c < cursors + count; c++)
        id = c->left ? weft_greatest(id, c->rows.ids[c->left - 1]) : id;
    bool first = true;
    for (cursor *c = cursors; c < cursors + count; c++) {
        if (!c->left || c->rows.ids[c->left - 1] != id)
            continue;
        c->left--;
        if (sum)
            accumulate(sum->dtype, weft_row(sum, index), weft_row(&c->rows, c->left), sum->width,
                       first);
        first = false;
    }
    if (sum)
        sum->ids[index] = id;
    return id >= 0;
}

/* Counts the union of the ids, then fills the result from its last row. That works in place,
 * because a row only moves to a higher index, whose old row has already been read. */
static void sum_to_rows(const weft_executor *executor, cursor *cursors) {
    weft_rows sum = weft_operand_rows(executor->outputs);
    int64_t distinct = 0;
    for (int count = start_cursors(executor, cursors); take_highest(cursors, count, NULL, 0);)
        distinct++;
    int count = start_cursors(executor, cursors);
    for (int64_t index = distinct - 1; index >= 0; index--)
        take_highest(cursors, count, &sum, index);
    *sum.count = distinct;
}

static void sum_to_dense(const weft_executor *executor, cursor *cursors) {
    const weft_tensor *sum = &executor->outputs[0].tensor;
    bool first = true;
    for (int i = 0; i < executor->input_count; i++) {
        const weft_operand *term = &executor->inputs[i];
        int64_t elements = weft_shape_count(&term->tensor.shape);
        if (term->kind == WEFT_ROWS || elements == 0)
            continue;
        if (term->tensor.data != sum->data)
            accumulate(sum->dtype, sum->data, term->tensor.data, elements, first);
        first = false;
    }
    int count = start_cursors(executor, cursors);
    for (const cursor *c = cursors; c < cursors + count; c++)
        for (int64_t k = 0; k < c->left; k++)
            accumulate(sum->dtype,
                       (char *)sum->data + (size_t)c->rows.ids[k] * weft_row_bytes(&c->rows),
                       weft_row(&c->rows, k), c->rows.width, false);
}

static weft_status run_sum_rows(weft_executor *executor) {
    (executor->outputs[0].kind == WEFT_ROWS ? sum_to_rows : sum_to_dense)(executor,
                                                                          executor->scratch);
    return NULL;
}

const weft_kernel_def weft_cpu_sum_rows = {
    .op = &weft_op_sum,
    .on_rows = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_sum_rows,
    .run = run_sum_rows,
};

static weft_status run_reduce_rows(weft_executor *executor) {
    weft_rows rows = weft_operand_rows(executor->inputs);
    double squares = BY_FLOAT(rows.dtype, sum_of_squares)(rows.values, *rows.count * rows.width);
    weft_convert(weft_out(executor, 0), rows.dtype, &squares, WEFT_F64, 1);
    return NULL;
}

const weft_kernel_def weft_cpu_reduce_rows = {
    .op = &weft_op_reduce,
    .on_rows = true,
    .supports = weft_cpu_computes,
    .run = run_reduce_rows,
};
