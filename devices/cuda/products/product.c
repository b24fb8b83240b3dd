/* Matrix products through cuBLASLt.
 *
 * cuBLAS's matrices are column-major, so it sees each of weft's transposed, and computes
 * y' = b' a'. Its "A" is therefore b, its "B" is a, and a bias runs along the rows of its result.
 */
#include "devices/cuda/products/product.h"

#include "devices/cuda/driver.h"

enum {
    Y,
    A,
    B
};

enum {
    LONG_SUM = 2048,      /* a block of weft's own kernel shares so many terms */
    MOST_BATCHED = 65535, /* in one call: cuBLASLt's kernels count matrices in a grid's last axis */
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
    int32_t count = (int32_t)weft_least(stack->sizes[stack->last], MOST_BATCHED);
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
    /* The parts of a split sum must not be rounded to bfloat16 before they are added. */
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    if (product->matrices.result_rounded)
        SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, y);
    SET(MatmulPreference, *limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, y);
    return NULL;
}

/* For such a product the heuristics are known to answer an epilogue with "invalid value". */
static bool has_vector(const weft_matrices *m) {
    return m->m == 1 || m->n == 1 || m->k == 1;
}

/* An epilogue's number is the bits of its parts. */
static uint32_t epilogue_of(const weft_product *p, bool with_bias) {
    uint32_t bits = with_bias ? CUBLASLT_EPILOGUE_BIAS : 0;
    if (p->applies_gelu)
        bits |= p->keeps_gelu_input ? CUBLASLT_EPILOGUE_GELU_AUX : CUBLASLT_EPILOGUE_GELU;
    return bits ? bits : CUBLASLT_EPILOGUE_DEFAULT;
}

static weft_status find_algorithm(const weft_cuda *cuda, cublasLtMatmulPreference_t limits,
                                  bool with_bias, weft_product *p) {
    uint32_t epilogue = epilogue_of(p, with_bias);
    /* The heuristics look at these pointers' alignment, and not at what they hold. */
    const void *aligned = (char *)cuda->workspace + 16, *bias = with_bias ? aligned : NULL;
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (p->keeps_gelu_input) {
        SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aligned);
        SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, p->matrices.n);
    }
    cublasLtMatmulHeuristicResult_t best;
    int count = 0;
    cublasStatus_t result = cublasLtMatmulAlgoGetHeuristic(cuda->blas, p->operation, p->b, p->a,
                                                           p->y, p->y, limits, 1, &best, &count);
    /* However an epilogue fails, the product is tried again without it. */
    bool declined = result == CUBLAS_STATUS_NOT_SUPPORTED ||
                    (result == CUBLAS_STATUS_INVALID_VALUE && has_vector(&p->matrices));
    if (!declined && epilogue == CUBLASLT_EPILOGUE_DEFAULT)
        WEFT_TRY(weft_cublas_check(result, "cublasLtMatmulAlgoGetHeuristic"));
    p->found = !result && count > 0 && !best.state;
    p->adds_bias = p->found && with_bias;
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
    if (biased && !has_vector(p))
        WEFT_TRY(find_algorithm(cuda, limits, true, product));
    bool is_settled = product->found || (biased && product->applies_gelu);
    return is_settled ? NULL : find_algorithm(cuda, limits, false, product);
}

static weft_status set_batch(const weft_product *p, int32_t count) {
    SET(MatrixLayout, p->a, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
    SET(MatrixLayout, p->b, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
    SET(MatrixLayout, p->y, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
    return NULL;
}

/* One call for each index of the axes that a stride cannot go through, or more for a long stack. */
static weft_status call_blas(const weft_executor *executor, const weft_product *p,
                             const weft_matrices *m) {
    const weft_cuda *cuda = weft_cuda_of(executor);
    const float narrow[] = {0, 1};
    const double wide[] = {0, 1};
    const void *one = p->dtype == WEFT_F64 ? (const void *)&wide[1] : &narrow[1];
    const void *keep = p->dtype == WEFT_F64 ? (const void *)&wide[m->adds] : &narrow[m->adds];
    if (p->adds_bias)
        SET(MatmulDesc, p->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, m->bias);
    for (int64_t done = 0; done < m->stack.count;) {
        weft_cursor run =
            weft_first_run(&m->stack, done, weft_least(m->stack.count, done + MOST_BATCHED));
        done += run.length;
        WEFT_TRY(set_batch(p, (int32_t)run.length));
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
    bool has_few_long_sums = rows * matrices.n < matrices.k && matrices.k >= LONG_SUM;
    if (!product->found || weft_cuda_of(executor)->rehearsing)
        return weft_launch_multiply(executor, product->dtype, &matrices, rows * matrices.n,
                                    has_few_long_sums ? WEFT_BLOCK : WEFT_ALONE);
    WEFT_TRY(call_blas(executor, product, &matrices));
    weft_operand result = {.tensor = {y, dtype_of(product, Y), WEFT_SHAPE(rows, matrices.n), {0}}};
    return bias && !product->adds_bias ? weft_cuda_convert(executor, &result, &result, bias) : NULL;
}

weft_status weft_cuda_aim_gelu_input(const weft_product *product, void *memory) {
    SET(MatmulDesc, product->operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, memory);
    return NULL;
}

bool weft_cuda_takes_factors(const weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    return dtype != WEFT_F16 && dtype == weft_in_dtype(executor, 1) &&
           (dtype == WEFT_BF16 || !weft_is_bf16(executor->outputs)) &&
           !(executor->input_count > 2 && weft_is_bf16(&executor->inputs[2]));
}
