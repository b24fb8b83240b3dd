/* The stand-in's cuBLASLt: D = alpha op(A) op(B) + beta C + bias, in column-major order, as the
 * real library's descriptors describe it. */
#include "tests/cuda/stand_in/listing.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    A,
    B,
    C,
    D,
    MATRICES
};

typedef struct matrix {
    void *data;
    weft_dtype dtype;
    int64_t rows, columns, row_step, column_step, stride; /* of op(matrix) */
    int32_t count;
} matrix;

typedef struct product {
    matrix of[MATRICES];
    const void *bias;
    double alpha, beta;
    int32_t compute;
} product;

#define GET(kind, object, attribute, value)                                                        \
    do {                                                                                           \
        size_t written;                                                                            \
        REQUIRE(                                                                                   \
            !cublasLt##kind##GetAttribute(object, attribute, &(value), sizeof(value), &written));  \
    } while (0)

static matrix read_layout(cublasLtMatrixLayout_t layout, int32_t operation, const void *data) {
    uint32_t type;
    int32_t order;
    matrix m = {.data = (void *)data, .row_step = 1};
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_TYPE, type);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_ORDER, order);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_ROWS, m.rows);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_COLS, m.columns);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_LD, m.column_step);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, m.count);
    GET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.stride);
    REQUIRE(order == CUBLASLT_ORDER_COL && m.column_step >= m.rows && m.rows > 0 && m.columns > 0);
    m.dtype = type == CUDA_R_16BF ? WEFT_BF16 : type == CUDA_R_32F ? WEFT_F32 : WEFT_F64;
    int64_t elements = (m.count - 1) * m.stride + (m.columns - 1) * m.column_step + m.rows;
    require_on_device(data, (size_t)elements * weft_dtype_size(m.dtype));
    if (operation == CUBLAS_OP_N)
        return m;
    return (matrix){m.data, m.dtype, m.columns, m.rows, m.column_step, 1, m.stride, m.count};
}

static int64_t place(const matrix *m, int64_t batch, int64_t row, int64_t column) {
    return batch * m->stride + row * m->row_step + column * m->column_step;
}

static double factor(const product *p, const matrix *m, int64_t at) {
    double x = read_element(m->data, m->dtype, at);
    return p->compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? round_to_tf32(x) : x;
}

static void multiply(const void *argument) {
    const product *p = argument;
    const matrix *a = &p->of[A], *b = &p->of[B], *d = &p->of[D];
    for (int64_t i = 0; i < d->count * d->rows * d->columns; i++) {
        weft_triple at = weft_take_apart(i, d->rows, d->columns);
        double total = 0;
        for (int64_t k = 0; k < a->columns; k++)
            total += factor(p, a, place(a, at.outer, at.middle, k)) *
                     factor(p, b, place(b, at.outer, k, at.inner));
        total = p->alpha * total + (p->bias ? read_element(p->bias, d->dtype, at.middle) : 0);
        blend_element(d->data, d->dtype, place(d, at.outer, at.middle, at.inner), total, p->beta);
    }
}

static bool has_bias(cublasLtMatmulDesc_t operation) {
    uint32_t epilogue;
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    REQUIRE(epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_DEFAULT);
    return epilogue == CUBLASLT_EPILOGUE_BIAS;
}

/* Its algorithms need all the alignment and workspace that the preference promised. */
static void check_call(cublasLtMatmulDesc_t operation, const product *p,
                       const cublasLtMatmulAlgo_t *algorithm, size_t workspace_bytes) {
    const matrix *a = &p->of[A], *b = &p->of[B], *d = &p->of[D];
    int32_t scale;
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale);
    REQUIRE(p->compute == (d->dtype == WEFT_F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ||
            (p->compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a->dtype == WEFT_F32));
    REQUIRE(scale == (d->dtype == WEFT_F64 ? CUDA_R_64F : CUDA_R_32F));
    REQUIRE(a->dtype == b->dtype && (a->dtype == WEFT_F64) == (d->dtype == WEFT_F64));
    REQUIRE(d->dtype != WEFT_BF16 || a->dtype == WEFT_BF16);
    REQUIRE(a->rows == d->rows && b->columns == d->columns && a->columns == b->rows);
    REQUIRE(a->count == d->count && b->count == d->count);
    REQUIRE(p->of[C].data == d->data && (d->count == 1 || d->stride >= d->rows * d->columns));
    for (int i = 0; i < MATRICES; i++)
        REQUIRE((uintptr_t)p->of[i].data % algorithm->data[i] == 0);
    REQUIRE(workspace_bytes >= algorithm->data[MATRICES]);
}

static void list_product(const product *p) {
    for (int i = 0; i < MATRICES; i++) {
        const matrix *m = &p->of[i];
        int64_t elements = (m->stride ? m->count : 1) * m->rows * m->columns;
        if (i != C || p->beta != 0)
            list_array(m->data, (size_t)elements * weft_dtype_size(m->dtype));
    }
    const matrix *d = &p->of[D];
    list_launch("cublasLtMatmul", 2 * (double)(d->count * d->rows * d->columns * p->of[A].columns));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are abbreviated

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = (cublasLtHandle_t)&counted;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t limits, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *count) {
    REQUIRE(handle && a && b && c && d && wanted > 0);
    if (declines(has_bias(operation) ? "bias" : "products"))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    *results = (cublasLtMatmulHeuristicResult_t){0};
    for (int i = 0; i < MATRICES; i++) {
        uint32_t alignment;
        GET(MatmulPreference, limits, alignments[i], alignment);
        results->algo.data[i] = alignment;
    }
    GET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        results->algo.data[MATRICES]);
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    int32_t on_a, on_b;
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSA, on_a);
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSB, on_b);
    product p = {.of = {read_layout(a_layout, on_a, a), read_layout(b_layout, on_b, b),
                        read_layout(c_layout, CUBLAS_OP_N, c),
                        read_layout(d_layout, CUBLAS_OP_N, d)}};
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, p.compute);
    p.alpha = read_element(alpha, weft_arithmetic_dtype(p.of[D].dtype), 0);
    p.beta = read_element(beta, weft_arithmetic_dtype(p.of[D].dtype), 0);
    if (has_bias(operation)) {
        GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);
        require_on_device(p.bias, (size_t)p.of[D].rows * weft_dtype_size(p.of[D].dtype));
    }
    REQUIRE(handle && (uintptr_t)workspace % 256 == 0 && (uintptr_t)p.bias % 16 == 0);
    require_on_device(workspace, workspace_bytes);
    check_call(operation, &p, algorithm, workspace_bytes);
    counted.products++;
    list_product(&p);
    submit(stream, multiply, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
