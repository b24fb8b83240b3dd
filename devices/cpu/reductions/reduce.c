/* Reductions, and batch moments, which are two reductions in one pass.
 *
 * Floats are accumulated in float64. A long reduction is cut into pieces that depend on the shape
 * alone, so the result has the same bits on any number of threads. */
#include <math.h>

#include "devices/cpu/support/integers.h"
#include "devices/cpu/support/walk.h"

enum {
    MOMENTS = WEFT_REDUCE_COUNT, /* the sums, followed by the sums of squares */
    TILE = 512,                  /* columns whose totals are held at once */
    LANES = 128,
    PIECE_ELEMENTS = 1 << 16,
    MOST_PIECES = 64,
};

/* The results are [kept, columns]: the columns are the innermost axes that are not reduced. */
typedef struct reduction {
    int function;
    weft_walk kept, reduced; /* over x */
    int64_t columns, column_step, tiles, pieces, results;
    int64_t rows_together; /* a power of two */
} reduction;

static inline double identity(int function) {
    return function == WEFT_REDUCE_MAX ? -INFINITY : function == WEFT_REDUCE_MIN ? INFINITY : 0;
}

/* Where in x the elements of one result start. */
static int64_t start_of(const reduction *plan, int64_t line, int64_t column) {
    return weft_first_run(&plan->kept, line, line + 1).at[0] + column * plan->column_step;
}

/* These need the float64 formulas, which come with the loops. */
static inline double combine(int function, double total, double x);
static inline void take_in(int function, double x, double *total, double *squares);

#define FOLD_CASE(constant)                                                                        \
    case constant:                                                                                 \
        TYPED(fold_piece)(constant, plan, piece, &x, origin, width, totals, squares);              \
        break;

#define LOOPS "devices/cpu/reductions/reduce_loops.h"
#include "devices/cpu/support/for_floats.h"

SPECIALIZED double combine(int function, double total, double x) {
    return function == WEFT_REDUCE_MAX   ? weft_max_f64(total, x)
           : function == WEFT_REDUCE_MIN ? weft_min_f64(total, x)
                                         : total + x;
}

SPECIALIZED void take_in(int function, double x, double *total, double *squares) {
    *total = combine(function, *total, function == WEFT_REDUCE_SQUARES ? x * x : x);
    if (function == MOMENTS)
        *squares += x * x;
}

/* Short contiguous runs, as in a mean over small images, are not worth an item each. */
static void group_short_runs(reduction *plan) {
    weft_walk *kept = &plan->kept;
    if (plan->columns > 1 || kept->count <= 1 || plan->reduced.sizes[plan->reduced.last] >= LANES)
        return;
    plan->columns = kept->sizes[kept->last];
    plan->column_step = kept->strides[kept->last][0];
    kept->count /= plan->columns;
    kept->sizes[kept->last] = 1;
}

static void cut_into_pieces(reduction *plan) {
    const weft_walk *reduced = &plan->reduced;
    plan->tiles = weft_divide_up(plan->columns, TILE);
    int64_t pieces = reduced->count * weft_least(plan->columns, TILE) / PIECE_ELEMENTS;
    int64_t wanted = MOST_PIECES / weft_greatest(1, plan->kept.count * plan->tiles);
    plan->pieces = weft_greatest(1, weft_least(pieces, wanted));
    plan->rows_together = 1;
    while (plan->column_step == 1 && 2 * plan->rows_together * plan->columns <= LANES &&
           2 * plan->rows_together <= reduced->sizes[reduced->last])
        plan->rows_together *= 2;
}

/* `x` is the input's shape in memory. */
static weft_status prepare_reduction(weft_executor *executor, weft_arena *arena, int function,
                                     const weft_shape *x, int64_t axes) {
    reduction *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    *plan = (reduction){
        .function = function, .kept = WEFT_NEW_WALK, .reduced = WEFT_NEW_WALK, .column_step = 1};
    int end = x->rank;
    while (end > 0 && (x->dims[end - 1] == 1 || !(axes >> (end - 1) & 1)))
        end--;
    plan->columns = weft_shape_span(x, end, x->rank);
    for (int axis = 0; axis < end; axis++)
        weft_walk_add_axis(axes >> axis & 1 ? &plan->reduced : &plan->kept, x->dims[axis],
                           WEFT_STRIDES(weft_stride(x, axis)));
    plan->results = weft_shape_count(weft_out_shape(executor, 0));
    group_short_runs(plan);
    cut_into_pieces(plan);
    executor->state = plan;
    executor->scratch_bytes = (size_t)(plan->pieces * plan->results) * sizeof(double);
    return NULL;
}

static void reduce_integers(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const reduction *plan = executor->state;
    const weft_tensor *x = &executor->inputs[0].tensor;
    bool is_signed = weft_dtype_is_signed(x->dtype);
    weft_binary_function function = plan->function == WEFT_REDUCE_MAX   ? WEFT_MAX
                                    : plan->function == WEFT_REDUCE_MIN ? WEFT_MIN
                                                                        : WEFT_ADD;
    uint64_t lowest = weft_lowest_integer(x->dtype);
    for (int64_t result = first; result < end; result++) {
        int64_t start = start_of(plan, result / plan->columns, result % plan->columns);
        uint64_t total = function == WEFT_MAX ? lowest : function == WEFT_MIN ? ~lowest : 0;
        for (weft_cursor run = weft_first_run(&plan->reduced, 0, plan->reduced.count); run.length;
             weft_next_run(&run)) {
            for (int64_t i = 0; i < run.length; i++) {
                uint64_t value = weft_load_integer(x, start + run.at[0] + i * run.steps[0]);
                value *= plan->function == WEFT_REDUCE_SQUARES ? value : 1;
                total = weft_integer_binary(function, is_signed, total, value);
            }
        }
        weft_store_integer(&executor->outputs[0].tensor, result, total);
    }
}

static weft_status run_reduction(weft_executor *executor) {
    const reduction *plan = executor->state;
    weft_dtype dtype = weft_in_dtype(executor, 0);
    if (!weft_dtype_is_float(dtype)) {
        weft_cpu_parallel(executor, reduce_integers, executor, plan->results, plan->reduced.count);
        return NULL;
    }
    weft_cpu_parallel(executor, BY_FLOAT(dtype, fold), executor,
                      plan->pieces * plan->kept.count * plan->tiles,
                      plan->reduced.count / plan->pieces * weft_least(plan->columns, TILE));
    weft_cpu_parallel(executor, BY_FLOAT(executor->outputs[0].tensor.dtype, join_pieces), executor,
                      plan->results, plan->pieces);
    return NULL;
}

static weft_status prepare_reduce(weft_executor *executor, weft_arena *arena) {
    const weft_reduce_attributes *attributes = executor->attributes;
    int function = (int)attributes->function;
    weft_operand *x = &executor->inputs[0];
    /* A sum of all elements can take any layout, since padding holds zeros. */
    if ((function == WEFT_REDUCE_SUM || function == WEFT_REDUCE_SQUARES) &&
        weft_shape_count(weft_out_shape(executor, 0)) == 1)
        return prepare_reduction(executor, arena, function, &WEFT_SHAPE(weft_stored_count(x)), 1);
    x->layout = NULL;
    return prepare_reduction(executor, arena, function, &x->tensor.shape, attributes->axes);
}

const weft_kernel_def weft_cpu_reduce = {
    .op = &weft_op_reduce,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_reduce,
    .run = run_reduction,
};

static weft_status prepare_moments(weft_executor *executor, weft_arena *arena) {
    weft_shape x = weft_cpu_channel_view(&executor->inputs[0], executor->inputs[0].layout);
    return prepare_reduction(executor, arena, MOMENTS, &x, 1 << 0 | 1 << 2);
}

const weft_kernel_def weft_cpu_moments = {
    .op = &weft_op_moments,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_moments,
    .run = run_reduction,
};

static bool reaches(const weft_tensor *x, bool largest, int64_t a, int64_t b) {
    if (weft_dtype_is_float(x->dtype))
        return BY_FLOAT(x->dtype, reaches)(x, largest, a, b);
    return weft_integer_binary(WEFT_LESS_EQUAL, weft_dtype_is_signed(x->dtype),
                               weft_load_integer(x, largest ? b : a),
                               weft_load_integer(x, largest ? a : b));
}

static void find_extremes(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_arg_reduce_attributes *attributes = executor->attributes;
    const weft_tensor *x = &executor->inputs[0].tensor;
    int64_t length = x->shape.dims[attributes->axis];
    int64_t inner = weft_shape_span(&x->shape, (int)attributes->axis + 1, x->shape.rank);
    bool largest = attributes->function == WEFT_REDUCE_MAX;
    int64_t *y = weft_out(executor, 0);
    for (int64_t result = first; result < end; result++) {
        int64_t start = result / inner * length * inner + result % inner, best = 0;
        for (int64_t i = 1; i < length; i++) {
            int64_t next = start + i * inner, leader = start + best * inner;
            if (attributes->last ? reaches(x, largest, next, leader)
                                 : !reaches(x, largest, leader, next))
                best = i;
        }
        y[result] = best;
    }
}

static weft_status run_arg_reduce(weft_executor *executor) {
    const weft_arg_reduce_attributes *attributes = executor->attributes;
    weft_cpu_parallel(executor, find_extremes, executor,
                      weft_shape_count(weft_out_shape(executor, 0)),
                      weft_in_shape(executor, 0)->dims[attributes->axis]);
    return NULL;
}

const weft_kernel_def weft_cpu_arg_reduce = {
    .op = &weft_op_arg_reduce,
    .supports = weft_cpu_computes,
    .run = run_arg_reduce,
};
