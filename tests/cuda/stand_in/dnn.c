/* The stand-in's cuDNN. It reads the real library's descriptors, has that library check the sizes,
 * and computes with the portable kernels, in float64. */
#include "tests/cuda/stand_in/dnn.h"

#include <stdlib.h>

#include "devices/cpu/cpu.h"
#include "graph/builder.h"
#include "tests/cuda/stand_in/listing.h"

struct cudnnContext {
    cudaStream_t stream;
};

tensor tensor_from(cudnnDataType_t type, int rank, const int *dims, const void *data) {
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

static int64_t place(const tensor *x, int64_t index) {
    int64_t at = 0;
    for (int axis = x->shape.rank - 1; axis >= 0; index /= x->shape.dims[axis--])
        at += index % x->shape.dims[axis] * x->strides[axis];
    return at;
}

static weft_value *as_constant(weft_builder *b, const tensor *x, bool in_tf32) {
    int64_t count = weft_shape_count(&x->shape);
    double *numbers = weft_builder_alloc(b, count, sizeof *numbers);
    REQUIRE(numbers);
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = read_element(x->data, x->dtype, place(x, i));
        numbers[i] = in_tf32 ? round_to_tf32(numbers[i]) : numbers[i];
    }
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
        inputs[i] = as_constant(&b, &c->inputs[i], c->in_tf32);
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

cudnnStatus_t start_call(cudnnHandle_t handle, call c, const void *alpha, const void *beta) {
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

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t handle, cudnnSoftmaxAlgorithm_t kind,
                                  cudnnSoftmaxMode_t mode, const void *alpha,
                                  cudnnTensorDescriptor_t x_descriptor, const void *x,
                                  const void *beta, cudnnTensorDescriptor_t y_descriptor, void *y) {
    call c = read_softmax(&weft_op_softmax, kind, mode);
    c.inputs[0] = read_tensor(x_descriptor, x);
    c.result = read_tensor(y_descriptor, y);
    return start_call(handle, c, alpha, beta);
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
    return start_call(handle, c, alpha, beta);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
