/* Kernels that work on each line along an axis: element gather and scatter, prefix sums, sorting.
 */
#include "devices/cpu/support/integers.h"

/* Neighbouring lines are processed together as a bundle, because their elements are adjacent in
 * memory. */
enum {
    MOST_LINES = 256
};

/* The first input is [outer, length, inner]. The ids, or else the result, are [outer, count,
 * inner].
 */
typedef struct lines {
    int64_t outer, length, count, inner;
    int64_t bundles; /* for each outer index */
} lines;

/* Element k of line i is at x + k inner + i in the first input, and likewise from `y`. */
typedef struct bundle {
    int64_t x, y, width;
} bundle;

static bundle bundle_of(const lines *sizes, int64_t item) {
    int64_t outer = item / sizes->bundles, first = item % sizes->bundles * MOST_LINES;
    return (bundle){outer * sizes->length * sizes->inner + first,
                    outer * sizes->count * sizes->inner + first,
                    weft_least(MOST_LINES, sizes->inner - first)};
}

static weft_status prepare_lines(weft_executor *executor, weft_arena *arena) {
    int axis = (int)*(const int64_t *)executor->attributes;
    weft_shape x = weft_shape_flat_3d(weft_in_shape(executor, 0), axis, axis + 1);
    const weft_shape *other =
        executor->input_count > 1 ? weft_in_shape(executor, 1) : weft_out_shape(executor, 0);
    lines sizes = {x.dims[0], x.dims[1], other->dims[axis], x.dims[2],
                   weft_divide_up(x.dims[2], MOST_LINES)};
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &sizes, 1, sizeof sizes));
    return NULL;
}

static weft_status run_bundles(weft_executor *executor, weft_task *task) {
    const lines *sizes = executor->state;
    if (executor->input_count > 1)
        WEFT_TRY(weft_cpu_check_ids(weft_in(executor, 1),
                                    sizes->outer * sizes->count * sizes->inner, sizes->length));
    weft_cpu_parallel(executor, task, executor, sizes->outer * sizes->bundles,
                      weft_greatest(sizes->length, sizes->count) *
                          weft_least(sizes->inner, MOST_LINES));
    return NULL;
}

static inline double load_float(const weft_tensor *x, int64_t at) {
    return x->dtype == WEFT_F32 ? ((const float *)x->data)[at] : ((const double *)x->data)[at];
}

static inline void store_float(const weft_tensor *x, int64_t at, double number) {
    if (x->dtype == WEFT_F32)
        ((float *)x->data)[at] = (float)number;
    else
        ((double *)x->data)[at] = number;
}

static void gather_bundles(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const lines *sizes = executor->state;
    const int64_t *ids = weft_in(executor, 1);
    const char *x = weft_in(executor, 0);
    char *y = weft_out(executor, 0);
    int64_t size = (int64_t)weft_dtype_size(weft_in_dtype(executor, 0));
    for (int64_t item = first; item < end; item++) {
        bundle at = bundle_of(sizes, item);
        for (int64_t k = 0; k < sizes->count; k++, at.y += sizes->inner)
            for (int64_t i = 0; i < at.width; i++) {
                int64_t from = at.x + weft_row_of(ids[at.y + i], sizes->length) * sizes->inner + i;
                weft_copy_element(y + (at.y + i) * size, x + from * size, size);
            }
    }
}

static weft_status run_gather_elements(weft_executor *executor) {
    return run_bundles(executor, gather_bundles);
}

const weft_kernel_def weft_cpu_gather_elements = {
    .op = &weft_op_gather_elements,
    .prepare = prepare_lines,
    .run = run_gather_elements,
};

/* A single float64 operation rounded to float32 equals the float32 operation, so one formula serves
 * both types. */
#define real double
#define TYPED(name) name##_f64
#include "ops/formulas.h"

static inline void combine(int64_t function, const weft_tensor *y, int64_t to,
                           const weft_tensor *updates, int64_t from, int64_t size) {
    weft_binary_function binary = (weft_binary_function)function;
    if (function == WEFT_REPLACE)
        weft_copy_element((char *)y->data + to * size, (char *)updates->data + from * size, size);
    else if (y->dtype == WEFT_F32 || y->dtype == WEFT_F64)
        store_float(y, to,
                    weft_binary_value_f64(binary, load_float(y, to), load_float(updates, from)));
    else
        weft_store_integer(y, to,
                           weft_integer_binary(binary, weft_dtype_is_signed(y->dtype),
                                               weft_load_integer(y, to),
                                               weft_load_integer(updates, from)));
}

static void scatter_bundles(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_scatter_elements_attributes *attributes = executor->attributes;
    const lines *sizes = executor->state;
    const int64_t *ids = weft_in(executor, 1);
    const weft_tensor *updates = &executor->inputs[2].tensor, *y = &executor->outputs[0].tensor;
    int64_t size = (int64_t)weft_dtype_size(y->dtype);
    for (int64_t item = first; item < end; item++) {
        bundle at = bundle_of(sizes, item);
        for (int64_t k = 0; k < sizes->count; k++, at.y += sizes->inner)
            for (int64_t i = 0; i < at.width; i++) {
                int64_t to = at.x + weft_row_of(ids[at.y + i], sizes->length) * sizes->inner + i;
                combine(attributes->function, y, to, updates, at.y + i, size);
            }
    }
}

static weft_status run_scatter_elements(weft_executor *executor) {
    memcpy(weft_out(executor, 0), weft_in(executor, 0), weft_operand_bytes(&executor->outputs[0]));
    return run_bundles(executor, scatter_bundles);
}

const weft_kernel_def weft_cpu_scatter_elements = {
    .op = &weft_op_scatter_elements,
    .supports = weft_cpu_computes,
    .prepare = prepare_lines,
    .run = run_scatter_elements,
};

static void sum_bundles(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_ordered_attributes *attributes = executor->attributes;
    const lines *sizes = executor->state;
    const weft_tensor *x = &executor->inputs[0].tensor, *y = &executor->outputs[0].tensor;
    bool is_float = weft_dtype_is_float(x->dtype);
    union {
        double real_sum;
        uint64_t integer_sum;
    } totals[MOST_LINES];
    for (int64_t item = first; item < end; item++) {
        bundle at = bundle_of(sizes, item);
        memset(totals, 0, (size_t)at.width * sizeof *totals);
        for (int64_t k = 0; k < sizes->length; k++) {
            int64_t row = at.x + (attributes->reverse ? sizes->length - 1 - k : k) * sizes->inner;
            for (int64_t i = 0; i < at.width; i++) {
                if (is_float)
                    store_float(y, row + i, totals[i].real_sum += load_float(x, row + i));
                else
                    weft_store_integer(y, row + i,
                                       totals[i].integer_sum += weft_load_integer(x, row + i));
            }
        }
    }
}

static weft_status run_prefix_sum(weft_executor *executor) {
    return run_bundles(executor, sum_bundles);
}

const weft_kernel_def weft_cpu_prefix_sum = {
    .op = &weft_op_prefix_sum,
    .supports = weft_cpu_computes,
    .prepare = prepare_lines,
    .run = run_prefix_sum,
};

/* The heapsort of one line. The heap holds positions, in the result's own memory, and its top is
 * the position that sorts last. */
typedef struct sorting {
    const weft_tensor *x;
    int64_t start, step, *heap;
    bool reverse;
} sorting;

static bool is_smaller(const weft_tensor *x, int64_t a, int64_t b) {
    if (x->dtype != WEFT_F32 && x->dtype != WEFT_F64)
        return weft_integer_binary(WEFT_LESS, weft_dtype_is_signed(x->dtype),
                                   weft_load_integer(x, a), weft_load_integer(x, b));
    return !isnan(load_float(x, a)) && !(load_float(x, a) >= load_float(x, b));
}

static bool precedes(const sorting *s, int64_t a, int64_t b) {
    int64_t low = s->start + (s->reverse ? b : a) * s->step;
    int64_t high = s->start + (s->reverse ? a : b) * s->step;
    return a < b ? !is_smaller(s->x, high, low) : is_smaller(s->x, low, high);
}

/* Sifts `position` down from index `at` in a heap of `count` positions. */
static void sink(const sorting *s, int64_t position, int64_t at, int64_t count) {
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count &&
                 precedes(s, s->heap[child * s->step], s->heap[(child + 1) * s->step]);
        if (!precedes(s, position, s->heap[child * s->step]))
            break;
        s->heap[at * s->step] = s->heap[child * s->step];
    }
    s->heap[at * s->step] = position;
}

static void sort_line(const sorting *s, int64_t length, int64_t count) {
    for (int64_t k = count - 1; k >= 0; k--)
        sink(s, k, k, count);
    for (int64_t k = count; k < length; k++)
        if (precedes(s, k, s->heap[0]))
            sink(s, k, 0, count);
    for (int64_t k = count - 1; k > 0; k--) {
        int64_t displaced = s->heap[k * s->step];
        s->heap[k * s->step] = s->heap[0];
        sink(s, displaced, 0, k);
    }
}

static void sort_bundles(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_ordered_attributes *attributes = executor->attributes;
    const lines *sizes = executor->state;
    int64_t *y = weft_out(executor, 0);
    for (int64_t item = first; item < end; item++) {
        bundle at = bundle_of(sizes, item);
        for (int64_t i = 0; i < at.width; i++)
            sort_line(&(sorting){&executor->inputs[0].tensor, at.x + i, sizes->inner, y + at.y + i,
                                 attributes->reverse},
                      sizes->length, sizes->count);
    }
}

static weft_status run_arg_sort(weft_executor *executor) {
    return run_bundles(executor, sort_bundles);
}

const weft_kernel_def weft_cpu_arg_sort = {
    .op = &weft_op_arg_sort,
    .supports = weft_cpu_computes,
    .prepare = prepare_lines,
    .run = run_arg_sort,
};
