/* Matrix products, and the primitive that is just one.
 *
 * cuBLAS's matrices are column-major, so it sees each of weft's transposed, and computes
 * y' = b' a'. Its "A" is therefore b, its "B" is a, and a bias runs along the rows of its result.
 */
#include "devices/cuda/product.h"

#include "devices/cuda/driver.h"

enum {
    Y,
    A,
    B
};

static weft_dtype dtype_of(const weft_product *product, int operand) {
    const weft_matrices *m = &product->matrices;
    return (operand == Y ? m->result_rounded : m->factors_rounded) ? WEFT_BF16 : product->dtype;
}

static int64_t element_size(const weft_product *product, int operand) {
    return (int64_t)weft_dtype_size(dtype_of(product, operand));
}

static cudaDataType type_of(const weft_product *product, int operand) {
    int64_t size = element_size(product, operand);
    return size == 2 ? CUDA_R_16BF : size == 4 ? CUDA_R_32F : CUDA_R_64F;
}

static void destroy_layout(void *layout) {
    (void)cublasLtMatrixLayoutDestroy(layout);
}

static void destroy_operation(void *operation) {
    (void)cublasLtMatmulDescDestroy(operation);
}

static void destroy_preference(void *preference) {
    (void)cublasLtMatmulPreferenceDestroy(preference);
}

#define SET(kind, object, attribute, value)                                                        \
    WEFT_TRY(weft_cublas_check(                                                                    \
        cublasLt##kind##SetAttribute(object, attribute, &(value), sizeof(value)),                  \
        "setting " #attribute))

/* The matrices of the stack's last axis, each `rows` by `columns` unless it is stored transposed.
 */
static weft_status describe(weft_arena *arena, const weft_product *product, int operand,
                            int64_t rows, int64_t columns, bool transposed,
                            cublasLtMatrixLayout_t *layout) {
    const weft_walk *stack = &product->matrices.stack;
    int64_t lines = transposed ? columns : rows, length = transposed ? rows : columns;
    int32_t count = (int32_t)stack->sizes[stack->last];
    int64_t stride = stack->strides[stack->last][operand];
    WEFT_TRY(WEFT_CUBLAS(cublasLtMatrixLayoutCreate(layout, type_of(product, operand),
                                                    (uint64_t)length, (uint64_t)lines, length)));
    WEFT_TRY(weft_arena_defer(arena, destroy_layout, *layout));
    if (count > 1) {
        SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
        SET(MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
    }
    return NULL;
}

/* CUBLAS_COMPUTE_32F never uses TF32, and has bfloat16 operands multiplied on tensor cores. */
static cublasComputeType_t compute_type(const weft_executor *executor) {
    weft_dtype factors = weft_in_dtype(executor, 0);
    if (factors == WEFT_F64)
        return CUBLAS_COMPUTE_64F;
    return factors == WEFT_F32 && executor->allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                        : CUBLAS_COMPUTE_32F;
}

static weft_status describe_product(const weft_executor *executor, weft_arena *arena,
                                    weft_product *p) {
    const weft_matrices *sizes = &p->matrices;
    int32_t first = sizes->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    int32_t second = sizes->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    WEFT_TRY(WEFT_CUBLAS(cublasLtMatmulDescCreate(&p->operation, compute_type(executor),
                                                  p->dtype == WEFT_F64 ? CUDA_R_64F : CUDA_R_32F)));
    WEFT_TRY(weft_arena_defer(arena, destroy_operation, p->operation));
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSA, first);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_TRANSB, second);
    WEFT_TRY(describe(arena, p, A, sizes->m, sizes->k, sizes->transpose_a, &p->a));
    WEFT_TRY(describe(arena, p, B, sizes->k, sizes->n, sizes->transpose_b, &p->b));
    return describe(arena, p, Y, sizes->m, sizes->n, false, &p->y);
}

static uint32_t alignment_of(const weft_product *product, int operand) {
    const weft_walk *stack = &product->matrices.stack;
    int64_t together = 0;
    for (int axis = 0; axis <= stack->last; axis++)
        together |= stack->strides[axis][operand];
    return (uint32_t)weft_cuda_unit((uintptr_t)(together * element_size(product, operand)));
}

/* Unless told, the heuristics take every pointer to be aligned to 256 bytes. */
static weft_status state_limits(weft_arena *arena, const weft_product *product,
                                cublasLtMatmulPreference_t *limits) {
    uint64_t workspace = WEFT_CUDA_WORKSPACE;
    uint32_t a = alignment_of(product, A), b = alignment_of(product, B);
    uint32_t y = alignment_of(product, Y);
    WEFT_TRY(WEFT_CUBLAS(cublasLtMatmulPreferenceCreate(limits)));
    WEFT_TRY(weft_arena_defer(arena, destroy_preference, *limits));
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, y);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, y);
    return NULL;
}

static weft_status find_algorithm(const weft_cuda *cuda, cublasLtMatmulPreference_t limits,
                                  bool with_bias, weft_product *p) {
    uint32_t epilogue = with_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    /* The heuristics look at the bias's alignment, and not at what it holds. */
    const void *bias = with_bias ? (char *)cuda->workspace + 16 : NULL;
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    cublasLtMatmulHeuristicResult_t best;
    int count = 0;
    cublasStatus_t result = cublasLtMatmulAlgoGetHeuristic(cuda->blas, p->operation, p->b, p->a,
                                                           p->y, p->y, limits, 1, &best, &count);
    if (result != CUBLAS_STATUS_NOT_SUPPORTED && !with_bias) /* which is tried again without */
        WEFT_TRY(weft_cublas_check(result, "cublasLtMatmulAlgoGetHeuristic"));
    p->found = !result && count > 0 && !best.state;
    p->has_epilogue = p->found && with_bias;
    if (p->found)
        p->algorithm = best.algo;
    return NULL;
}

weft_status weft_cuda_prepare_product(const weft_executor *executor, weft_arena *arena, bool biased,
                                      weft_product *product) {
    weft_cuda *cuda = weft_cuda_of(executor);
    const weft_matrices *p = &product->matrices;
    product->dtype = weft_arithmetic_dtype(weft_in_dtype(executor, 0));
    product->matrices.factors_rounded = weft_is_bf16(executor->inputs);
    if (!cuda->libraries || !p->m || !p->n || !p->k || !p->stack.count ||
        (p->m | p->n | p->k | p->stack.count) > INT32_MAX)
        return NULL;
    if (!cuda->workspace)
        WEFT_TRY(weft_cuda_reserve(cuda->arena, WEFT_CUDA_WORKSPACE, &cuda->workspace));
    cublasLtMatmulPreference_t limits;
    WEFT_TRY(describe_product(executor, arena, product));
    WEFT_TRY(state_limits(arena, product, &limits));
    if (biased)
        WEFT_TRY(find_algorithm(cuda, limits, true, product));
    return product->found ? NULL : find_algorithm(cuda, limits, false, product);
}

/* One call for each index of the axes that a stride cannot go through. */
static weft_status call_blas(const weft_executor *executor, const weft_product *p,
                             const weft_matrices *m) {
    const weft_cuda *cuda = weft_cuda_of(executor);
    const float narrow[] = {0, 1};
    const double wide[] = {0, 1};
    const void *one = p->dtype == WEFT_F64 ? (const void *)&wide[1] : &narrow[1];
    const void *keep = p->dtype == WEFT_F64 ? (const void *)&wide[m->adds] : &narrow[m->adds];
    if (p->has_epilogue)
        SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, m->bias);
    for (weft_cursor run = weft_first_run(&m->stack, 0, m->stack.count); run.length;
         weft_next_run(&run)) {
        const void *a = weft_cuda_offset(m->a, run.at[A] * element_size(p, A));
        const void *b = weft_cuda_offset(m->b, run.at[B] * element_size(p, B));
        void *y = weft_cuda_offset(m->y, run.at[Y] * element_size(p, Y));
        WEFT_TRY(WEFT_CUBLAS(cublasLtMatmul(cuda->blas, p->operation, one, b, p->b, a, p->a, keep,
                                            y, p->y, y, p->y, &p->algorithm, cuda->workspace,
                                            WEFT_CUDA_WORKSPACE, weft_cuda_stream(executor))));
    }
    return NULL;
}

weft_status weft_cuda_multiply(const weft_executor *executor, const weft_product *product,
                               const void *a, const void *b, const void *bias, void *y) {
    weft_matrices matrices = product->matrices;
    matrices.a = a;
    matrices.b = b;
    matrices.bias = bias;
    matrices.y = y;
    int64_t rows = matrices.stack.count * matrices.m;
    if (!product->found || weft_cuda_of(executor)->rehearsing)
        return weft_launch_multiply(executor, product->dtype, &matrices, rows * matrices.n,
                                    WEFT_ALONE);
    WEFT_TRY(call_blas(executor, product, &matrices));
    weft_operand result = {.tensor = {y, dtype_of(product, Y), WEFT_SHAPE(rows, matrices.n), {0}}};
    return bias && !product->has_epilogue ? weft_cuda_convert(executor, &result, &result, bias)
                                          : NULL;
}

bool weft_cuda_takes_factors(const weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    return dtype != WEFT_F16 && dtype == weft_in_dtype(executor, 1) &&
           (dtype == WEFT_BF16 || !weft_is_bf16(executor->outputs)) &&
           !(executor->input_count > 2 && weft_is_bf16(&executor->inputs[2]));
}

static weft_status prepare_matmul(weft_executor *executor, weft_arena *arena) {
    const weft_matmul_attributes *attributes = executor->attributes;
    weft_operand *y = executor->outputs;
    const weft_shape *shapes[] = {&y->tensor.shape, weft_in_shape(executor, 0),
                                  weft_in_shape(executor, 1)};
    int rows = shapes[Y]->rank - 2, columns = rows + 1;
    weft_product *product;
    WEFT_TRY_NEW(arena, product, 1);
    executor->state = product;
    product->matrices =
        (weft_matrices){.stack = weft_walk_broadcasting(shapes, 3, rows),
                        .m = shapes[Y]->dims[rows],
                        .n = shapes[Y]->dims[columns],
                        .k = shapes[A]->dims[attributes->transpose_a ? rows : columns],
                        .transpose_a = attributes->transpose_a,
                        .transpose_b = attributes->transpose_b,
                        .result_rounded = weft_is_bf16(y),
                        .adds = y->request == WEFT_ADD_TO};
    WEFT_TRY(weft_cuda_prepare_product(executor, arena, executor->input_count > 2, product));
    return weft_cuda_rehearse(executor, arena);
}

/* cuBLASLt's epilogue takes a bias of the result's type, so it may be rounded into scratch. */
static weft_status run_matmul(weft_executor *executor) {
    const weft_product *product = executor->state;
    weft_staged bias = {0};
    if (executor->input_count > 2) {
        weft_form form = {.dtype = product->has_epilogue ? dtype_of(product, Y) : product->dtype};
        WEFT_TRY(weft_cuda_stage_input(&(weft_scratch){.executor = executor}, &executor->inputs[2],
                                       weft_in_shape(executor, 2), form, &bias));
    }
    return weft_cuda_multiply(executor, product, weft_in(executor, 0), weft_in(executor, 1),
                              bias.operand.tensor.data, weft_out(executor, 0));
}

const weft_named_kernel weft_cuda_products[] = {
    {"matmul",
     {.takes_bf16 = true,
      .adds = true,
      .supports = weft_cuda_takes_factors,
      .prepare = prepare_matmul,
      .run = run_matmul}},
    {0},
};
