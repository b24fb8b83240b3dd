/* The stand-in's cuDNN: its handle, and convolutions by the portable kernels in float64. */
#include "tests/cuda/stand_in/dnn.h"

#include <stdlib.h>

#include "devices/cpu/cpu.h"
#include "graph/builder.h"
#include "tests/cuda/stand_in/listing.h"

struct cudnnContext {
    cudaStream_t stream;
};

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
    for (int i = 0; i < WEFT_COUNT_OF(inputs); i++)
        inputs[i] = as_constant(&b, &c->inputs[i], c->in_tf32);
    const weft_node *node =
        weft_emit(&b, c->op, &c->attributes, &c->result.shape, inputs, WEFT_COUNT_OF(inputs));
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

void start_convolution(cudnnHandle_t handle, const call *c) {
    counted.convolutions++;
    for (int i = 0; i < WEFT_COUNT_OF(c->inputs); i++)
        list_array(c->inputs[i].data, weft_bytes_of(c->inputs[i].dtype, &c->inputs[i].shape));
    list_array(c->result.data,
               (c->keep != 0 ? 2 : 1) * weft_bytes_of(c->result.dtype, &c->result.shape));
    list_launch("cudnnConvolution", convolution_flops(c));
    submit(handle->stream, compute, c, sizeof *c);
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

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
