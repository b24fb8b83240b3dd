/* The matrix product: one call to BLAS for each index of the leading axes, or weft's own loops
 * where the matrices are small. */
#include "devices/cpu/products/matmul.h"

#include "devices/cpu/products/microkernels.h"
#include "devices/cpu/support/walk.h"
#include "devices/widen.h"

#define LOOPS "devices/cpu/products/matmul_loops.h"
#include "devices/cpu/support/for_floats.h"

enum {
    /* The weights are read again for each block of rows, so they must fit a core's own cache. */
    MOST_SMALL_ELEMENTS = 1 << 16,
    FEWEST_SMALL_ROWS = 16, /* over the whole stack */
    ROW_GROUP = 8,          /* the rows of one item of work */
    /* The largest part of a product that one call to a microkernel computes. */
    PART_ROWS = 512,
    PART_DEPTH = 256,
    PANEL = 32, /* columns, if b must be transposed first */
    /* Against a library's bfloat16 product, these loops win only on a stack of tiny matrices. */
    FEWEST_TINY_MATRICES = 16,
    MOST_TINY_ROWS = 32,
    MOST_TINY_ELEMENTS = 1 << 12,
};

typedef struct product {
    weft_walk stack; /* of y's, a's and b's matrices */
    int64_t m, n, k;
    weft_microkernels microkernels;
    int64_t pieces; /* into which k is cut; all but the first piece's results go to scratch */
} product;

static product product_of(const weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const weft_shape *y = weft_out_shape(executor, 0), *a = weft_in_shape(executor, 0);
    const weft_shape *shapes[] = {y, a, weft_in_shape(executor, 1)};
    int rows = y->rank - 2, columns = y->rank - 1;
    return (product){weft_walk_broadcasting(shapes, 3, rows),
                     y->dims[rows],
                     y->dims[columns],
                     a->dims[attributes->transpose_a ? rows : columns],
                     weft_microkernels_for(weft_arithmetic_dtype(weft_in_dtype(executor, 0))),
                     .pieces = 1};
}

static weft_status prepare_matmul(weft_executor *executor, weft_arena *arena) {
    product plan = product_of(executor);
    WEFT_TRY(weft_blas_check(weft_greatest(plan.m, weft_greatest(plan.n, plan.k))));
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &plan, 1, sizeof plan));
    return NULL;
}

static weft_matrix matrix_at(const weft_operand *operand, int64_t start, bool transposed) {
    const weft_tensor *tensor = &operand->tensor;
    size_t size = tensor->dtype == WEFT_F32 ? sizeof(float) : sizeof(double);
    return (weft_matrix){(char *)tensor->data + (size_t)start * size,
                         tensor->shape.dims[tensor->shape.rank - 1], transposed};
}

static weft_status run_matmul(weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const product *plan = executor->state;
    const weft_operand *a = &executor->inputs[0], *b = &executor->inputs[1];
    const weft_operand *y = &executor->outputs[0];
    for (int64_t i = 0; i < plan->stack.count; i++) {
        weft_cursor run = weft_first_run(&plan->stack, i, i + 1);
        weft_blas_multiply(y->tensor.dtype, plan->m, plan->n, plan->k,
                           matrix_at(a, run.at[1], attributes->transpose_a),
                           matrix_at(b, run.at[2], attributes->transpose_b),
                           matrix_at(y, run.at[0], false), y->request == WEFT_ADD_TO);
    }
    if (executor->input_count > 2)
        weft_cpu_parallel(executor, BY_FLOAT(y->tensor.dtype, add_bias), executor,
                          plan->stack.count * plan->m, plan->n);
    return NULL;
}

const weft_kernel_def weft_cpu_matmul = {
    .op = &weft_op_matmul,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_matmul,
    .run = run_matmul,
};

/* A layer's weights are b, and their gradient is the result of a product whose a is transposed. */
bool weft_cpu_is_small_product(const weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    product plan = product_of(executor);
    if (weft_has_bf16_operand(executor))
        return plan.microkernels.tuned && plan.k > 0 && plan.stack.count >= FEWEST_TINY_MATRICES &&
               plan.m <= MOST_TINY_ROWS &&
               weft_greatest(plan.m * weft_greatest(plan.n, plan.k), plan.k * plan.n) <=
                   MOST_TINY_ELEMENTS &&
               weft_cpu_bf16_only_in(executor, 1 << 0 | 1 << 1, 1 << 0);
    int64_t weights = plan.n * (attributes->transpose_a ? plan.m : plan.k);
    return plan.microkernels.tuned && plan.k > 0 && weights <= MOST_SMALL_ELEMENTS &&
           plan.stack.count * plan.m >= FEWEST_SMALL_ROWS;
}

static weft_matrix corner_of(weft_matrix x, int64_t row, int64_t column) {
    x.data = (float *)x.data + (x.transposed ? column * x.stride + row : row * x.stride + column);
    return x;
}

static void multiply_by_transpose(const product *plan, const weft_small_product *whole) {
    _Alignas(64) float panel[PART_DEPTH * PANEL];
    weft_small_product part = *whole;
    part.b = (weft_matrix){panel, PANEL, false};
    for (int64_t column = 0; column < whole->n; column += PANEL) {
        weft_matrix stored = corner_of(whole->b, 0, column);
        part.n = weft_least(PANEL, whole->n - column);
        part.c = corner_of(whole->c, 0, column);
        part.bias = whole->bias ? whole->bias + column : NULL;
        plan->microkernels.transpose(WEFT_F32, part.n, part.k, &stored, &part.b);
        plan->microkernels.multiply(&part);
    }
}

/* One product of the stack, in float32. */
typedef struct matrices {
    weft_matrix y, a, b;
} matrices;

/* `at` has the offsets in y, a and b. */
static matrices matrices_at(const weft_executor *executor, const int64_t *at) {
    const weft_matmul_attributes *attributes = executor->attributes;
    return (matrices){matrix_at(&executor->outputs[0], at[0], false),
                      matrix_at(&executor->inputs[0], at[1], attributes->transpose_a),
                      matrix_at(&executor->inputs[1], at[2], attributes->transpose_b)};
}

/* One piece's term of rows [first, end) of the result. */
static void multiply_rows(const weft_executor *executor, matrices of, int64_t piece, int64_t first,
                          int64_t end) {
    const product *plan = executor->state;
    weft_matrix y = of.y, a = of.a, b = of.b;
    int64_t start = 0, stop = plan->k;
    if (plan->pieces > 1) {
        start = plan->k * piece / plan->pieces;
        stop = plan->k * (piece + 1) / plan->pieces;
        y.data = piece ? (float *)executor->scratch + (piece - 1) * plan->m * plan->n : y.data;
    }
    bool adds = !piece && executor->outputs[0].request == WEFT_ADD_TO;
    for (int64_t row = first; row < end; row += PART_ROWS) {
        for (int64_t depth = start; depth < stop; depth += PART_DEPTH) {
            weft_small_product part = {
                WEFT_F32,
                .m = weft_least(PART_ROWS, end - row),
                .n = plan->n,
                .k = weft_least(PART_DEPTH, stop - depth),
                .a = corner_of(a, row, depth),
                .b = corner_of(b, depth, 0),
                .c = corner_of(y, row, 0),
                .adds = depth > start || adds,
                .bias = depth == 0 && executor->input_count > 2 ? weft_in(executor, 2) : NULL};
            if (b.transposed)
                multiply_by_transpose(plan, &part);
            else
                plan->microkernels.multiply(&part);
        }
    }
}

/* Items are groups of rows, matrix after matrix. */
static void multiply_groups(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const product *plan = executor->state;
    int64_t groups = weft_divide_up(plan->m, ROW_GROUP), start = first / groups * groups;
    for (weft_cursor run =
             weft_first_run(&plan->stack, first / groups, weft_divide_up(end, groups));
         run.length; weft_next_run(&run)) {
        for (int64_t i = 0; i < run.length; i++, start += groups) {
            int64_t at[] = {run.at[0] + i * run.steps[0], run.at[1] + i * run.steps[1],
                            run.at[2] + i * run.steps[2]};
            multiply_rows(executor, matrices_at(executor, at), 0,
                          weft_greatest(first - start, 0) * ROW_GROUP,
                          weft_least((end - start) * ROW_GROUP, plan->m));
        }
    }
}

/* For bfloat16. Items are the stack's products, and each matrix is one tile. */
static void multiply_tiny(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const product *plan = executor->state;
    const weft_operand *y = executor->outputs;
    _Alignas(64) float buffers[3][MOST_TINY_ELEMENTS];
    matrices of = matrices_at(executor, (const int64_t[3]){0});
    for (weft_cursor run = weft_first_run(&plan->stack, first, end); run.length;
         weft_next_run(&run)) {
        for (int64_t i = 0; i < run.length; i++) {
            int64_t start = run.at[0] + i * run.steps[0];
            of.y.data = y->request == WEFT_ADD_TO
                            ? weft_load_tile(y, start, plan->m * plan->n, buffers[0])
                            : weft_output_tile(y, start, buffers[0]);
            of.a.data = weft_load_tile(&executor->inputs[0], run.at[1] + i * run.steps[1],
                                       plan->m * plan->k, buffers[1]);
            of.b.data = weft_load_tile(&executor->inputs[1], run.at[2] + i * run.steps[2],
                                       plan->k * plan->n, buffers[2]);
            multiply_rows(executor, of, 0, 0, plan->m);
            weft_store_tile(y, start, plan->m * plan->n, of.y.data);
        }
    }
}

/* Items are groups of rows, piece after piece. */
static void multiply_pieces(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const product *plan = executor->state;
    int64_t groups = weft_divide_up(plan->m, ROW_GROUP);
    for (int64_t piece = first / groups; piece * groups < end; piece++)
        multiply_rows(executor, matrices_at(executor, (const int64_t[3]){0}), piece,
                      weft_greatest(first - piece * groups, 0) * ROW_GROUP,
                      weft_least((end - piece * groups) * ROW_GROUP, plan->m));
}

WEFT_VECTORIZED static void add_pieces(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const product *plan = executor->state;
    float *y = weft_out(executor, 0);
    for (int64_t piece = 1; piece < plan->pieces; piece++) {
        const float *term = (const float *)executor->scratch + (piece - 1) * plan->m * plan->n;
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            y[i] += term[i];
    }
}

/* A weight's gradient sums over the samples. Cutting that sum into a piece for each thread lets the
 * thread read the samples that are already in its own cache. */
static weft_status prepare_small_matmul(weft_executor *executor, weft_arena *arena) {
    WEFT_TRY(prepare_matmul(executor, arena));
    product *plan = executor->state;
    if (((const weft_matmul_attributes *)executor->attributes)->transpose_a &&
        plan->stack.count == 1)
        plan->pieces = weft_greatest(1, weft_least(executor->threads, plan->k / PART_DEPTH));
    executor->scratch_bytes = (size_t)((plan->pieces - 1) * plan->m * plan->n) * sizeof(float);
    return NULL;
}

static weft_status run_small_matmul(weft_executor *executor) {
    const product *plan = executor->state;
    if (weft_has_bf16_operand(executor)) {
        weft_cpu_parallel(executor, multiply_tiny, executor, plan->stack.count,
                          plan->m * plan->n * plan->k / (2 * ROW_GROUP));
        return NULL;
    }
    int64_t groups = plan->stack.count * weft_divide_up(plan->m, ROW_GROUP);
    weft_cpu_parallel(executor, plan->pieces > 1 ? multiply_pieces : multiply_groups, executor,
                      plan->pieces * groups, weft_divide_up(plan->n * plan->k, 2 * plan->pieces));
    if (plan->pieces > 1)
        weft_cpu_parallel(executor, add_pieces, executor, plan->m * plan->n, plan->pieces);
    return NULL;
}

const weft_kernel_def weft_cpu_small_matmul = {
    .op = &weft_op_matmul,
    .takes_bf16 = true,
    .adds = true,
    .supports = weft_cpu_is_small_product,
    .prepare = prepare_small_matmul,
    .run = run_small_matmul,
};
