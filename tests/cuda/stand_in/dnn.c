/* The stand-in's cuDNN. It reads the real library's descriptors, has that library check the sizes,
 * and computes with the portable kernels, in float64. */
#include <stdlib.h>

#include "devices/cpu/cpu.h"
#include "graph/builder.h"
#include "tests/cuda/stand_in/listing.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    MOST_AXES = 5,
    WORKSPACE_BYTES = 1000,
    /* Algorithms, as the heuristics rank them: only the last will do. */
    NOT_DETERMINISTIC = 0,
    NOT_SUPPORTED,
    TOO_LARGE,
    USABLE,
};

struct cudnnContext {
    cudaStream_t stream;
};

typedef struct tensor {
    void *data;
    weft_dtype dtype;
    weft_shape shape;
    int strides[MOST_AXES];
} tensor;

/* result = op(inputs) + keep result */
typedef struct call {
    const weft_op_def *op;
    union {
        weft_conv_attributes conv;
        weft_pool_attributes pool;
        weft_softmax_attributes softmax;
        weft_norm_attributes norm;
    } attributes;
    tensor inputs[5], result;
    int input_count;
    float keep;
} call;

static tensor tensor_from(cudnnDataType_t type, int rank, const int *dims, const void *data) {
    REQUIRE(rank >= 4 && (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16));
    tensor x = {(void *)data, type == CUDNN_DATA_FLOAT ? WEFT_F32 : WEFT_BF16, {.rank = rank}, {0}};
    for (int axis = 0; axis < rank; axis++)
        x.shape.dims[axis] = dims[axis];
    REQUIRE((uintptr_t)data % 16 == 0);
    require_on_device(data, weft_bytes_of(x.dtype, &x.shape));
    return x;
}

static tensor read_tensor(cudnnTensorDescriptor_t descriptor, const void *data) {
    cudnnDataType_t type;
    int rank, dims[MOST_AXES], strides[MOST_AXES] = {0};
    REQUIRE(!cudnnGetTensorNdDescriptor(descriptor, MOST_AXES, &type, &rank, dims, strides));
    tensor x = tensor_from(type, rank, dims, data);
    memcpy(x.strides, strides, sizeof strides);
    return x;
}

static tensor read_filter(cudnnFilterDescriptor_t descriptor, const void *data) {
    cudnnDataType_t type;
    cudnnTensorFormat_t format;
    int rank, dims[MOST_AXES];
    REQUIRE(!cudnnGetFilterNdDescriptor(descriptor, MOST_AXES, &type, &format, &rank, dims));
    tensor w = tensor_from(type, rank, dims, data);
    for (int axis = 0; axis < rank; axis++) {
        int stride = (int)weft_shape_span(&w.shape, axis + 1, rank);
        w.strides[axis] = format == CUDNN_TENSOR_NCHW || !axis ? stride
                          : axis == 1                          ? 1
                                                               : stride * dims[1];
    }
    return w;
}

static int64_t place(const tensor *x, int64_t index) {
    int64_t at = 0;
    for (int axis = x->shape.rank - 1; axis >= 0; index /= x->shape.dims[axis--])
        at += index % x->shape.dims[axis] * x->strides[axis];
    return at;
}

static weft_value *as_constant(weft_builder *b, const tensor *x) {
    int64_t count = weft_shape_count(&x->shape);
    double *numbers = weft_builder_alloc(b, count, sizeof *numbers);
    REQUIRE(numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = read_element(x->data, x->dtype, place(x, i));
    return weft_constant(b, WEFT_F64, x->shape, numbers);
}

static void compute(const void *argument) {
    const call *c = argument;
    weft_arena arena = {0};
    weft_graph graph = {.arena = &arena};
    weft_builder b;
    weft_value *inputs[WEFT_COUNT_OF(c->inputs)];
    weft_builder_start(&b, &graph, NULL);
    for (int i = 0; i < c->input_count; i++)
        inputs[i] = as_constant(&b, &c->inputs[i]);
    const weft_node *node =
        weft_emit(&b, c->op, &c->attributes, &c->result.shape, inputs, c->input_count);
    REQUIRE(!weft_builder_finish(&b) &&
            weft_shape_equal(&node->outputs[0]->shape, &c->result.shape));
    int64_t count = weft_shape_count(&c->result.shape);
    double *numbers = weft_arena_alloc(&arena, 2 * count, sizeof *numbers);
    REQUIRE(numbers && !weft_cpu_evaluate(node, (void *[]){numbers, numbers + count}));
    for (int64_t i = 0; i < count; i++)
        blend_element(c->result.data, c->result.dtype, place(&c->result, i), numbers[i], c->keep);
    weft_arena_release(&arena);
}

/* Each element of y meets each weight of one filter. */
static double convolution_flops(const call *c) {
    const tensor *w = c->op == &weft_op_conv_grad_weights ? &c->result : &c->inputs[1];
    const tensor *y =
        c->op == &weft_op_conv ? &c->result : &c->inputs[c->op == &weft_op_conv_grad_weights];
    return 2 * (double)(weft_shape_count(&y->shape) * weft_shape_span(&w->shape, 1, w->shape.rank));
}

static void list_call(const call *c, bool convolves) {
    for (int i = 0; i < c->input_count; i++)
        list_array(c->inputs[i].data, weft_bytes_of(c->inputs[i].dtype, &c->inputs[i].shape));
    list_array(c->result.data,
               (c->keep != 0 ? 2 : 1) * weft_bytes_of(c->result.dtype, &c->result.shape));
    list_launch(convolves ? "cudnnConvolution" : "cudnn", convolves ? convolution_flops(c) : 0);
}

static cudnnStatus_t start(cudnnHandle_t handle, call c, const void *alpha, const void *beta) {
    bool convolves = c.op == &weft_op_conv || c.op == &weft_op_conv_grad_input ||
                     c.op == &weft_op_conv_grad_weights;
    REQUIRE(*(const float *)alpha == 1);
    if (declines("all"))
        return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    c.keep = *(const float *)beta;
    ++*(convolves ? &counted.convolutions : &counted.other_dnn);
    list_call(&c, convolves);
    submit(handle->stream, compute, &c, sizeof c);
    return CUDNN_STATUS_SUCCESS;
}

static weft_window window_from(int count, const int *sizes, const int *padding, const int *strides,
                               const int *dilations) {
    weft_window window = {0};
    for (int i = 0; i < count; i++) {
        window.size[i] = sizes[i];
        window.pad_before[i] = window.pad_after[i] = padding[i];
        window.stride[i] = strides[i];
        window.dilation[i] = dilations ? dilations[i] : 1;
    }
    return window;
}

static void require_dims(const int *dims, const tensor *y) {
    for (int axis = 0; axis < y->shape.rank; axis++)
        REQUIRE(dims[axis] == y->shape.dims[axis]);
}

/* The arguments that all three directions have, under whatever names. */
typedef struct convolution {
    cudnnConvolutionDescriptor_t window;
    cudnnTensorDescriptor_t x_descriptor, y_descriptor;
    cudnnFilterDescriptor_t w_descriptor;
    const void *x, *w, *y;
    int algorithm;
    void *workspace;
    size_t workspace_bytes;
} convolution;

static call read_convolution(const weft_op_def *op, convolution c) {
    tensor x = read_tensor(c.x_descriptor, c.x), y = read_tensor(c.y_descriptor, c.y);
    tensor w = read_filter(c.w_descriptor, c.w);
    int count, groups, sizes[3], padding[3], strides[3], dilations[3], dims[MOST_AXES];
    cudnnConvolutionMode_t mode;
    cudnnDataType_t type;
    cudnnMathType_t math;
    REQUIRE(!cudnnGetConvolutionNdDescriptor(c.window, 3, &count, padding, strides, dilations,
                                             &mode, &type));
    REQUIRE(!cudnnGetConvolutionGroupCount(c.window, &groups));
    REQUIRE(!cudnnGetConvolutionMathType(c.window, &math));
    REQUIRE(!cudnnGetConvolutionNdForwardOutputDim(c.window, c.x_descriptor, c.w_descriptor,
                                                   y.shape.rank, dims));
    require_dims(dims, &y);
    REQUIRE(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT);
    REQUIRE(x.dtype == w.dtype && x.dtype == y.dtype && c.algorithm == USABLE);
    REQUIRE(math == (x.dtype == WEFT_F32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH));
    REQUIRE(c.workspace_bytes >= WORKSPACE_BYTES && (uintptr_t)c.workspace % 128 == 0);
    require_on_device(c.workspace, c.workspace_bytes);
    for (int i = 0; i < count; i++)
        sizes[i] = (int)w.shape.dims[2 + i];
    call made = {op,
                 {.conv = {window_from(count, sizes, padding, strides, dilations), groups}},
                 .input_count = 2};
    made.inputs[0] = op == &weft_op_conv_grad_input ? y : x;
    made.inputs[1] = op == &weft_op_conv_grad_weights ? y : w;
    made.result = op == &weft_op_conv ? y : op == &weft_op_conv_grad_input ? x : w;
    return made;
}

static bool rounds(cudnnConvolutionDescriptor_t window) {
    cudnnMathType_t math;
    REQUIRE(!cudnnGetConvolutionMathType(window, &math));
    return math == CUDNN_TENSOR_OP_MATH;
}

static call read_pooling(cudnnPoolingDescriptor_t window, cudnnTensorDescriptor_t x_descriptor,
                         tensor x, tensor y, bool backward) {
    cudnnPoolingMode_t mode;
    cudnnNanPropagation_t nan;
    int count, sizes[3], padding[3], strides[3], dims[MOST_AXES];
    REQUIRE(!cudnnGetPoolingNdDescriptor(window, 3, &mode, &nan, &count, sizes, padding, strides));
    REQUIRE(!cudnnGetPoolingNdForwardOutputDim(window, x_descriptor, y.shape.rank, dims));
    require_dims(dims, &y);
    REQUIRE(nan == CUDNN_PROPAGATE_NAN && mode != CUDNN_POOLING_MAX);
    const weft_op_def *op = backward ? &weft_op_average_pool_grad : &weft_op_average_pool;
    weft_pool_attributes pool = {window_from(count, sizes, padding, strides, NULL), 0,
                                 mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING};
    return (call){op, {.pool = pool}, {backward ? y : x}, backward ? x : y, 1, 0};
}

static call read_softmax(const weft_op_def *op, cudnnSoftmaxAlgorithm_t kind,
                         cudnnSoftmaxMode_t mode) {
    REQUIRE(mode == CUDNN_SOFTMAX_MODE_CHANNEL && kind != CUDNN_SOFTMAX_FAST);
    return (call){op, {.softmax = {1, kind == CUDNN_SOFTMAX_LOG}}, .input_count = op->min_inputs};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are abbreviated

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    return (*handle = calloc(1, sizeof **handle)) ? CUDNN_STATUS_SUCCESS
                                                  : CUDNN_STATUS_ALLOC_FAILED;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
    *stream = handle->stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

#define HEURISTICS(direction, kind, first_type, second_type, last_type)                            \
    cudnnStatus_t cudnnGetConvolution##direction##Algorithm_v7(                                    \
        cudnnHandle_t handle, first_type first, second_type second,                                \
        cudnnConvolutionDescriptor_t window, last_type last, int wanted, int *count,               \
        cudnnConvolution##kind##AlgoPerf_t *ranked) {                                              \
        REQUIRE(handle &&first &&second &&window &&last &&wanted > USABLE);                        \
        *count = declines(rounds(window) ? "bf16" : "all") ? USABLE : USABLE + 1;                  \
        for (int i = 0; i < *count; i++)                                                           \
            ranked[i] = (cudnnConvolution##kind##AlgoPerf_t){                                      \
                .algo = (cudnnConvolution##kind##Algo_t)i,                                         \
                .status = i == NOT_SUPPORTED ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,  \
                .determinism = i ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC};                 \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnGetConvolution##direction##WorkspaceSize(                                   \
        cudnnHandle_t handle, first_type first, second_type second,                                \
        cudnnConvolutionDescriptor_t window, last_type last,                                       \
        cudnnConvolution##kind##Algo_t algorithm, size_t *bytes) {                                 \
        REQUIRE(handle &&first &&second &&window &&last);                                          \
        *bytes = (int)algorithm == TOO_LARGE ? SIZE_MAX / 2 : WORKSPACE_BYTES;                     \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }
HEURISTICS(Forward, Fwd, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t)
HEURISTICS(BackwardData, BwdData, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t,
           cudnnTensorDescriptor_t)
HEURISTICS(BackwardFilter, BwdFilter, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
           cudnnFilterDescriptor_t)

#define CONVOLUTION(op)                                                                            \
    read_convolution(&(op), (convolution){window, x_descriptor, y_descriptor, w_descriptor, x, w,  \
                                          y, (int)algorithm, workspace, workspace_bytes})

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t x_descriptor, const void *x,
                                      cudnnFilterDescriptor_t w_descriptor, const void *w,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void *workspace,
                                      size_t workspace_bytes, const void *beta,
                                      cudnnTensorDescriptor_t y_descriptor, void *y) {
    return start(handle, CONVOLUTION(weft_op_conv), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void *alpha,
                                           cudnnFilterDescriptor_t w_descriptor, const void *w,
                                           cudnnTensorDescriptor_t y_descriptor, const void *y,
                                           cudnnConvolutionDescriptor_t window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void *workspace,
                                           size_t workspace_bytes, const void *beta,
                                           cudnnTensorDescriptor_t x_descriptor, void *x) {
    return start(handle, CONVOLUTION(weft_op_conv_grad_input), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t x_descriptor, const void *x,
    cudnnTensorDescriptor_t y_descriptor, const void *y, cudnnConvolutionDescriptor_t window,
    cudnnConvolutionBwdFilterAlgo_t algorithm, void *workspace, size_t workspace_bytes,
    const void *beta, cudnnFilterDescriptor_t w_descriptor, void *w) {
    return start(handle, CONVOLUTION(weft_op_conv_grad_weights), alpha, beta);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t window,
                                  const void *alpha, cudnnTensorDescriptor_t x_descriptor,
                                  const void *x, const void *beta,
                                  cudnnTensorDescriptor_t y_descriptor, void *y) {
    call c = read_pooling(window, x_descriptor, read_tensor(x_descriptor, x),
                          read_tensor(y_descriptor, y), false);
    return start(handle, c, alpha, beta);
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t window,
                                   const void *alpha, cudnnTensorDescriptor_t y_descriptor,
                                   const void *y, cudnnTensorDescriptor_t dy_descriptor,
                                   const void *dy, cudnnTensorDescriptor_t x_descriptor,
                                   const void *x, const void *beta,
                                   cudnnTensorDescriptor_t dx_descriptor, void *dx) {
    REQUIRE(x && y && x_descriptor == dx_descriptor && y_descriptor == dy_descriptor);
    call c = read_pooling(window, x_descriptor, read_tensor(dx_descriptor, dx),
                          read_tensor(dy_descriptor, dy), true);
    return start(handle, c, alpha, beta);
}

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t kind,
                                  cudnnSoftmaxMode_t mode, const void *alpha,
                                  cudnnTensorDescriptor_t x_descriptor, const void *x,
                                  const void *beta, cudnnTensorDescriptor_t y_descriptor, void *y) {
    call c = read_softmax(&weft_op_softmax, kind, mode);
    c.inputs[0] = read_tensor(x_descriptor, x);
    c.result = read_tensor(y_descriptor, y);
    return start(handle, c, alpha, beta);
}

cudnnStatus_t cudnnSoftmaxBackward(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t kind,
                                   cudnnSoftmaxMode_t mode, const void *alpha,
                                   cudnnTensorDescriptor_t y_descriptor, const void *y,
                                   cudnnTensorDescriptor_t dy_descriptor, const void *dy,
                                   const void *beta, cudnnTensorDescriptor_t dx_descriptor,
                                   void *dx) {
    call c = read_softmax(&weft_op_softmax_grad, kind, mode);
    c.inputs[0] = read_tensor(dy_descriptor, dy);
    c.inputs[1] = read_tensor(y_descriptor, y);
    c.result = read_tensor(dx_descriptor, dx);
    return start(handle, c, alpha, beta);
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void *alpha, const void *beta,
    cudnnTensorDescriptor_t x_descriptor, const void *x, cudnnTensorDescriptor_t y_descriptor,
    void *y, cudnnTensorDescriptor_t vector_descriptor, const void *scale, const void *bias,
    const void *mean, const void *variance, double epsilon) {
    const void *vectors[] = {scale, bias, mean, variance};
    call c = {&weft_op_batch_norm,
              {.norm = {epsilon}},
              {read_tensor(x_descriptor, x)},
              read_tensor(y_descriptor, y),
              5,
              0};
    for (int i = 0; i < WEFT_COUNT_OF(vectors); i++) {
        tensor v = read_tensor(vector_descriptor, vectors[i]);
        REQUIRE(mode == CUDNN_BATCHNORM_SPATIAL && weft_shape_count(&v.shape) == v.shape.dims[1]);
        c.inputs[1 + i] = (tensor){v.data, v.dtype, WEFT_SHAPE(v.shape.dims[1]), {v.strides[1]}};
    }
    return start(handle, c, alpha, beta);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
