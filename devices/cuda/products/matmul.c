/* The matrix product's kernels: cuBLASLt's, with a bias and GELU as epilogues, and weft's own for
 * stacks of small matrices.
 *
 * The other epilogues are not used. ReLU's may turn a NaN into 0. Those for gradients would replace
 * passes over memory in which weft also sums the bias's gradient, in float32. */
#include "devices/cuda/products/product.h"

enum {
    /* A library gives each matrix a block, and a tile that is many times as large as these. */
    SMALL_SIDE = 16,
    FEWEST_SMALL_MATRICES = 256,
    LONGEST_SMALL_ROW = 1024,
    /* Only on Hopper is cuBLASLt known to have a fast GELU in bfloat16. On earlier GPUs it follows
     * the product with a kernel that is slower than weft's. */
    GENERATION_WITH_GELU = 9,
};

static weft_matrices matrices_of(const weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const weft_shape *a = weft_in_shape(executor, 0), *b = weft_in_shape(executor, 1);
    const weft_operand *y = executor->outputs;
    int rows = a->rank - 2, columns = rows + 1;
    weft_matrices m = {.m = a->dims[attributes->transpose_a ? columns : rows],
                       .n = b->dims[attributes->transpose_b ? rows : columns],
                       .k = a->dims[attributes->transpose_a ? rows : columns],
                       .transpose_a = attributes->transpose_a,
                       .transpose_b = attributes->transpose_b,
                       .factors_rounded = weft_is_bf16(executor->inputs),
                       .result_rounded = weft_is_bf16(y),
                       .adds = y->request == WEFT_ADD_TO};
    m.stack = weft_walk_broadcasting((const weft_shape *[]){&y->tensor.shape, a, b}, 3, rows);
    return m;
}

/* A bias may have either type. */
static bool takes_matmul(const weft_executor *executor) {
    weft_executor factors = *executor;
    factors.input_count = 2;
    return weft_cuda_takes_factors(&factors);
}

static weft_status prepare_product(weft_executor *executor, weft_arena *arena, weft_product like) {
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &like, 1, sizeof like));
    WEFT_TRY(
        weft_cuda_prepare_product(executor, arena, executor->input_count > 2, executor->state));
    return weft_cuda_rehearse(executor, arena);
}

static weft_status prepare_matmul(weft_executor *executor, weft_arena *arena) {
    return prepare_product(executor, arena, (weft_product){.matrices = matrices_of(executor)});
}

/* cuBLASLt's epilogue takes a bias of the result's type, so any other is converted into scratch. */
static weft_status run_matmul(weft_executor *executor) {
    const weft_product *product = executor->state;
    weft_staged bias = {0};
    if (executor->input_count > 2) {
        weft_form form = {.dtype = product->adds_bias ? executor->outputs[0].tensor.dtype
                                                      : product->dtype};
        WEFT_TRY(weft_cuda_stage_input(&(weft_scratch){.executor = executor}, &executor->inputs[2],
                                       weft_in_shape(executor, 2), form, &bias));
    }
    if (product->keeps_gelu_input)
        WEFT_TRY(weft_cuda_aim_gelu_input(product, weft_out(executor, 1)));
    return weft_cuda_multiply(executor, product, weft_in(executor, 0), weft_in(executor, 1),
                              bias.operand.tensor.data, weft_out(executor, 0));
}

/* With GELU. */

static weft_product with_gelu(const weft_executor *executor) {
    return (weft_product){.matrices = matrices_of(executor),
                          .applies_gelu = true,
                          .keeps_gelu_input = executor->output_count > 1};
}

/* It asks cuBLASLt, so that a product and its GELU stay apart if that has no algorithm. */
static bool takes_gelu(const weft_executor *executor) {
    if (weft_cuda_of(executor)->gpu.major != GENERATION_WITH_GELU || !takes_matmul(executor) ||
        !weft_is_bf16(executor->outputs) || weft_in_shape(executor, 0)->rank != 2)
        return false;
    weft_arena scratch = {0};
    weft_product product = with_gelu(executor);
    const weft_matrices *m = &product.matrices;
    bool found = !m->transpose_a && (m->n | m->k) % WEFT_VECTOR == 0 &&
                 weft_passes(weft_cuda_prepare_product(executor, &scratch,
                                                       executor->input_count > 2, &product)) &&
                 product.found;
    weft_arena_release(&scratch);
    return found;
}

static weft_status prepare_gelu(weft_executor *executor, weft_arena *arena) {
    return prepare_product(executor, arena, with_gelu(executor));
}

/* Stacks of small matrices, such as the interactions of a recommender's features. */

static bool is_small_stack(const weft_executor *executor) {
    if (!takes_matmul(executor) || executor->input_count > 2 ||
        weft_in_dtype(executor, 0) == WEFT_F64)
        return false;
    weft_matrices m = matrices_of(executor);
    int64_t side = m.transpose_b ? m.n : m.k, row = m.transpose_b ? m.k : m.n;
    return m.stack.last == 0 && m.stack.count >= FEWEST_SMALL_MATRICES &&
           !(m.transpose_a && m.transpose_b) && m.m <= SMALL_SIDE && side <= SMALL_SIDE &&
           row % WEFT_VECTOR == 0 && row <= LONGEST_SMALL_ROW &&
           weft_count_of(executor->outputs) <= INT32_MAX;
}

static weft_status run_small_stack(weft_executor *executor) {
    weft_matrices m = matrices_of(executor);
    m.a = weft_in(executor, 0);
    m.b = weft_in(executor, 1);
    m.y = weft_out(executor, 0);
    int64_t across = m.transpose_b ? weft_divide_up(m.n, WEFT_DOT_TILE) : m.n / WEFT_VECTOR;
    int64_t items = across * (m.transpose_b ? weft_divide_up(m.m, WEFT_DOT_TILE) : m.m);
    weft_small_matrices small = {m, weft_make_divisor(items), weft_make_divisor(across)};
    return (m.transpose_b ? weft_launch_dot_rows : weft_launch_combine_rows)(
        executor, &small, m.stack.count * items, WEFT_ALONE);
}

#define ADDS .takes_bf16 = true, .adds = true

const weft_named_kernel weft_cuda_products[] = {
    {"matmul", {ADDS, .supports = is_small_stack, .run = run_small_stack}},
    {"matmul", {ADDS, .supports = takes_matmul, .prepare = prepare_matmul, .run = run_matmul}},
    {"matmul_gelu",
     {.takes_bf16 = true, .supports = takes_gelu, .prepare = prepare_gelu, .run = run_matmul}},
    {0},
};
