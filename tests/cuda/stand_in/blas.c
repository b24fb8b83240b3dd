/* The stand-in's cuBLASLt: D = epilogue(alpha op(A) op(B) + beta C), in column-major order, as the
 * real library's descriptors describe it. */
#include <cblas.h>
#include <stdlib.h>

#include "tests/cuda/stand_in/listing.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    A,
    B,
    C,
    D,
    MATRICES
};

enum {
    MOST_BATCHED = 65535,
    AUXILIARY = CUBLASLT_EPILOGUE_GELU_AUX ^ CUBLASLT_EPILOGUE_GELU, /* an epilogue's bit */
};

typedef struct matrix {
    void *data;
    weft_dtype dtype;
    int64_t rows, columns, row_step, column_step, stride; /* of op(matrix) */
    int32_t count;
    bool transposed;
} matrix;

typedef struct product {
    matrix of[MATRICES];
    uint32_t epilogue;
    const void *bias;
    matrix gelu_input; /* its data may be NULL */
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
    REQUIRE(m.count > 0 && m.count <= MOST_BATCHED);
    m.dtype = type == CUDA_R_16BF ? WEFT_BF16 : type == CUDA_R_32F ? WEFT_F32 : WEFT_F64;
    int64_t elements = (m.count - 1) * m.stride + (m.columns - 1) * m.column_step + m.rows;
    require_on_device(data, (size_t)elements * weft_dtype_size(m.dtype));
    if (operation == CUBLAS_OP_N)
        return m;
    return (matrix){m.data, m.dtype, m.columns, m.rows, m.column_step, 1, m.stride, m.count, true};
}

static int64_t place(const matrix *m, int64_t batch, int64_t row, int64_t column) {
    return batch * m->stride + row * m->row_step + column * m->column_step;
}

/* A factor's matrix in float64, stored as it was but without gaps. */
static void widen(const product *p, const matrix *m, int64_t batch, double *to) {
    int64_t length = m->transposed ? m->columns : m->rows, lines = m->rows * m->columns / length;
    size_t size = weft_dtype_size(m->dtype);
    for (int64_t i = 0; i < lines; i++) {
        int64_t at = m->transposed ? place(m, batch, i, 0) : place(m, batch, 0, i);
        weft_convert(to + i * length, WEFT_F64, (char *)m->data + (size_t)at * size, m->dtype,
                     length);
    }
    for (int64_t i = 0; p->compute == CUBLAS_COMPUTE_32F_FAST_TF32 && i < lines * length; i++)
        to[i] = round_to_tf32(to[i]);
}

static void finish(const product *p, int64_t batch, int64_t row, int64_t column, double sum) {
    const matrix *d = &p->of[D], *kept = &p->gelu_input;
    int64_t at = place(d, batch, row, column);
    double x = p->alpha * sum + (p->bias ? read_element(p->bias, d->dtype, row) : 0);
    x += p->beta != 0 ? p->beta * read_element(d->data, d->dtype, at) : 0;
    if (kept->data)
        blend_element(kept->data, kept->dtype, place(kept, batch, row, column), x, 0);
    if (p->epilogue & CUBLASLT_EPILOGUE_GELU)
        x *= (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
    blend_element(d->data, d->dtype, at, x, 0);
}

static void multiply(const void *argument) {
    const product *p = argument;
    const matrix *a = &p->of[A], *b = &p->of[B];
    int64_t m = a->rows, k = a->columns, n = b->columns;
    double *left = calloc((size_t)(m * k + k * n + m * n), sizeof *left);
    REQUIRE(left);
    double *right = left + m * k, *sums = right + k * n;
    for (int64_t batch = 0; batch < a->count; batch++) {
        widen(p, a, batch, left);
        widen(p, b, batch, right);
        cblas_dgemm(CblasColMajor, a->transposed ? CblasTrans : CblasNoTrans,
                    b->transposed ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, left,
                    (int)(a->transposed ? k : m), right, (int)(b->transposed ? n : k), 0, sums,
                    (int)m);
        for (int64_t column = 0; column < n; column++)
            for (int64_t row = 0; row < m; row++)
                finish(p, batch, row, column, sums[column * m + row]);
    }
    free(left);
}

/* ReLU's epilogues would turn a NaN into 0. */
static uint32_t epilogue_of(cublasLtMatmulDesc_t operation) {
    uint32_t epilogue;
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    uint32_t activation = epilogue & ~(uint32_t)CUBLASLT_EPILOGUE_BIAS;
    REQUIRE(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS ||
            activation == CUBLASLT_EPILOGUE_GELU || activation == CUBLASLT_EPILOGUE_GELU_AUX);
    return epilogue;
}

/* It has the type and the shape of D. The heuristics need it described too. */
static matrix read_gelu_input(cublasLtMatmulDesc_t operation, matrix d) {
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, d.data);
    GET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, d.column_step);
    REQUIRE(d.data && (uintptr_t)d.data % 16 == 0);
    REQUIRE(d.column_step % 8 == 0 && d.column_step >= d.rows && d.count == 1);
    return d;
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
    list_array(p->gelu_input.data, (size_t)(d->rows * d->columns) * weft_dtype_size(d->dtype));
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
    uint32_t epilogue = epilogue_of(operation), schemes, type;
    if (epilogue & AUXILIARY)
        (void)read_gelu_input(operation, (matrix){.count = 1});
    uint64_t rows, columns;
    GET(MatrixLayout, a, CUBLASLT_MATRIX_LAYOUT_ROWS, rows);
    GET(MatrixLayout, a, CUBLASLT_MATRIX_LAYOUT_COLS, columns);
    if ((rows == 1 || columns == 1) &&
        (epilogue != CUBLASLT_EPILOGUE_DEFAULT || declines("vectors")))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (declines("products") || (epilogue & CUBLASLT_EPILOGUE_BIAS && declines("bias")) ||
        (epilogue & CUBLASLT_EPILOGUE_GELU && declines("gelu")))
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
    GET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    GET(MatrixLayout, d, CUBLASLT_MATRIX_LAYOUT_TYPE, type);
    REQUIRE(type != CUDA_R_16BF || schemes == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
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
    p.epilogue = epilogue_of(operation);
    if (p.epilogue & AUXILIARY) {
        const matrix *kept = &p.gelu_input;
        p.gelu_input = read_gelu_input(operation, p.of[D]);
        require_on_device(kept->data, (size_t)(kept->columns * kept->column_step) *
                                          weft_dtype_size(kept->dtype));
        REQUIRE(kept->data != d);
    }
    if (p.epilogue & CUBLASLT_EPILOGUE_BIAS) {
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
