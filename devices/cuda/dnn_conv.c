/* Describing a convolution to cuDNN, choosing its algorithm, and running it. */
#include "devices/cuda/dnn_conv.h"

enum {
    MOST_CANDIDATES = 16, /* every algorithm, with and without tensor cores */
    /* The shares of the GPU's memory that a workspace may take: as a rule, and if no algorithm
     * does with that. */
    USUAL_SHARE = 32,
    LARGEST_SHARE = 4,
};

static void destroy_filter(void *descriptor) {
    (void)cudnnDestroyFilterDescriptor(descriptor);
}

static void destroy_window(void *descriptor) {
    (void)cudnnDestroyConvolutionDescriptor(descriptor);
}

static weft_status describe_filter(weft_arena *arena, weft_dnn_conv *conv) {
    weft_dnn_sizes dims = weft_dnn_dims(&conv->shapes[WEFT_CONV_W]);
    WEFT_TRY(WEFT_CUDNN(cudnnCreateFilterDescriptor(&conv->w)));
    WEFT_TRY(weft_arena_defer(arena, destroy_filter, conv->w));
    return WEFT_CUDNN(cudnnSetFilterNdDescriptor(
        conv->w, weft_dnn_type(conv->form),
        conv->form.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, dims.count, dims.of));
}

/* cuDNN's default for float32 is TF32, which only CUDNN_FMA_MATH rules out. */
static weft_status describe_window(weft_arena *arena, const weft_conv_attributes *attributes,
                                   weft_dnn_conv *conv) {
    int rank = conv->shapes[WEFT_CONV_X].rank;
    weft_dnn_sizes padding = weft_dnn_window(attributes->window.pad_before, rank, 0);
    weft_dnn_sizes strides = weft_dnn_window(attributes->window.stride, rank, 1);
    weft_dnn_sizes dilations = weft_dnn_window(attributes->window.dilation, rank, 1);
    WEFT_TRY(WEFT_CUDNN(cudnnCreateConvolutionDescriptor(&conv->window)));
    WEFT_TRY(weft_arena_defer(arena, destroy_window, conv->window));
    WEFT_TRY(WEFT_CUDNN(
        cudnnSetConvolutionNdDescriptor(conv->window, padding.count, padding.of, strides.of,
                                        dilations.of, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)));
    WEFT_TRY(WEFT_CUDNN(cudnnSetConvolutionGroupCount(conv->window, (int)attributes->groups)));
    return WEFT_CUDNN(cudnnSetConvolutionMathType(
        conv->window, conv->form.dtype == WEFT_BF16 ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH));
}

typedef struct candidates {
    int count, algorithms[MOST_CANDIDATES];
} candidates;

/* The three directions have unlike types of the same fields. */
#define LIST(type, query, first, second, last)                                                     \
    do {                                                                                           \
        type ranked[MOST_CANDIDATES];                                                              \
        result = query(handle, first, second, c->window, last, MOST_CANDIDATES, &count, ranked);   \
        for (int i = 0; !result && i < count; i++)                                                 \
            if (!ranked[i].status && ranked[i].determinism == CUDNN_DETERMINISTIC)                 \
                list->algorithms[list->count++] = (int)ranked[i].algo;                             \
    } while (0)

static cudnnStatus_t list_candidates(cudnnHandle_t handle, const weft_dnn_conv *c,
                                     candidates *list) {
    cudnnStatus_t result;
    int count = 0;
    if (c->result == WEFT_CONV_Y)
        LIST(cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7, c->x, c->w,
             c->y);
    else if (c->result == WEFT_CONV_X)
        LIST(cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7, c->w,
             c->y, c->x);
    else
        LIST(cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
             c->x, c->y, c->w);
    return result;
}

/* It fails for an algorithm that the descriptor's kind of arithmetic rules out. */
static cudnnStatus_t measure_workspace(cudnnHandle_t handle, weft_dnn_conv *c) {
    if (c->result == WEFT_CONV_Y)
        return cudnnGetConvolutionForwardWorkspaceSize(handle, c->x, c->w, c->window, c->y,
                                                       (cudnnConvolutionFwdAlgo_t)c->algorithm,
                                                       &c->workspace_bytes);
    if (c->result == WEFT_CONV_X)
        return cudnnGetConvolutionBackwardDataWorkspaceSize(
            handle, c->w, c->y, c->window, c->x, (cudnnConvolutionBwdDataAlgo_t)c->algorithm,
            &c->workspace_bytes);
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(
        handle, c->x, c->y, c->window, c->w, (cudnnConvolutionBwdFilterAlgo_t)c->algorithm,
        &c->workspace_bytes);
}

weft_status weft_dnn_conv_prepare(const weft_cuda *cuda, weft_arena *arena,
                                  const weft_conv_attributes *attributes, weft_dnn_conv *conv) {
    WEFT_TRY(weft_dnn_tensor(arena, &conv->shapes[WEFT_CONV_X], conv->form, &conv->x));
    WEFT_TRY(weft_dnn_tensor(arena, &conv->shapes[WEFT_CONV_Y], conv->form, &conv->y));
    WEFT_TRY(describe_filter(arena, conv));
    WEFT_TRY(describe_window(arena, attributes, conv));
    candidates list = {0};
    cudnnStatus_t result = list_candidates(cuda->dnn, conv, &list);
    if (!weft_dnn_declined(result))
        WEFT_TRY(weft_cudnn_check(result, "cuDNN's choice of a convolution"));
    for (int i = 0; i < 2 * list.count && !conv->found; i++) {
        size_t limit = cuda->gpu.memory / (i < list.count ? USUAL_SHARE : LARGEST_SHARE);
        conv->algorithm = list.algorithms[i % list.count];
        conv->found = !measure_workspace(cuda->dnn, conv) && conv->workspace_bytes <= limit;
    }
    return NULL;
}

weft_status weft_dnn_conv_run(const weft_cuda *cuda, const weft_dnn_conv *c, void *const *tensors,
                              bool adds, void *workspace) {
    void *x = tensors[WEFT_CONV_X], *w = tensors[WEFT_CONV_W], *y = tensors[WEFT_CONV_Y];
    const float one = 1, keep = adds ? 1 : 0;
    if (c->result == WEFT_CONV_Y)
        return WEFT_CUDNN(cudnnConvolutionForward(cuda->dnn, &one, c->x, x, c->w, w, c->window,
                                                  (cudnnConvolutionFwdAlgo_t)c->algorithm,
                                                  workspace, c->workspace_bytes, &keep, c->y, y));
    if (c->result == WEFT_CONV_X)
        return WEFT_CUDNN(cudnnConvolutionBackwardData(cuda->dnn, &one, c->w, w, c->y, y, c->window,
                                                       (cudnnConvolutionBwdDataAlgo_t)c->algorithm,
                                                       workspace, c->workspace_bytes, &keep, c->x,
                                                       x));
    return WEFT_CUDNN(cudnnConvolutionBackwardFilter(
        cuda->dnn, &one, c->x, x, c->y, y, c->window, (cudnnConvolutionBwdFilterAlgo_t)c->algorithm,
        workspace, c->workspace_bytes, &keep, c->w, w));
}
