/* Describing a convolution to cuDNN, choosing its engine, and running it.
 *
 * This is cuDNN's graph API, with a graph of one operation. The older API is deprecated, and its
 * few algorithms each stand for many engines, so a caller can neither rank those nor ask what each
 * does to the numbers. */
#include "devices/cuda/images/dnn_conv.h"

typedef cudnnBackendDescriptor_t descriptor;

enum {
    ALIGNMENT = 16,
    /* The shares of the GPU's memory that a workspace may take: as a rule, and if no engine does
     * with that. */
    USUAL_SHARE = 32,
    LARGEST_SHARE = 4,
};

/* What each direction calls its operation and that operation's attributes. */
static const struct direction {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t alpha, beta, window, tensors[WEFT_CONV_ROLES];
} directions[] = {
#define NAME(direction, attribute) CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##attribute
#define NAMES(d, x, w, y)                                                                          \
    NAME(d, ALPHA), NAME(d, BETA), NAME(d, CONV_DESC), {                                           \
        NAME(d, x), NAME(d, w), NAME(d, y)                                                         \
    }
    [WEFT_CONV_X] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                     NAMES(BWD_DATA, DX, W, DY)},
    [WEFT_CONV_W] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                     NAMES(BWD_FILTER, X, DW, DY)},
    [WEFT_CONV_Y] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                     NAMES(FORWARD, X, W, Y)},
};

/* By role. They tie a plan's tensors to the addresses of a run. */
static const int64_t tensor_ids[] = {'x', 'w', 'y'};

#define SET(object, attribute, type, count, values)                                                \
    WEFT_TRY(weft_cudnn_check(                                                                     \
        cudnnBackendSetAttribute(object, attribute, CUDNN_TYPE_##type, count, values),             \
        "setting " #attribute))
#define GET(object, attribute, type, most, count, values)                                          \
    WEFT_TRY(weft_cudnn_check(                                                                     \
        cudnnBackendGetAttribute(object, attribute, CUDNN_TYPE_##type, most, count, values),       \
        "getting " #attribute))

static void destroy(void *object) {
    (void)cudnnBackendDestroyDescriptor(object);
}

/* A descriptor may refer to those that it was made from, so the arena keeps them all. */
static weft_status create(weft_arena *arena, cudnnBackendDescriptorType_t type, descriptor *made) {
    WEFT_TRY(WEFT_CUDNN(cudnnBackendCreateDescriptor(type, made)));
    return weft_arena_defer(arena, destroy, *made);
}

/* Sets the descriptor to NULL if cuDNN does not support what it describes. */
static weft_status finalize_if_supported(descriptor *object, const char *what) {
    cudnnStatus_t result = cudnnBackendFinalize(*object);
    if (CUDNN_STATUS_CATEGORY(result) != CUDNN_STATUS_NOT_SUPPORTED)
        return weft_cudnn_check(result, what);
    *object = NULL;
    return NULL;
}

/* A number for each axis. cuDNN wants two or three spatial axes, so a line becomes an image of
 * height one. */
typedef struct sizes {
    int64_t count, of[2 + WEFT_MAX_SPATIAL];
} sizes;

/* For tensors of this rank. `filler` is for the added axis. */
static sizes spatial_sizes(const int64_t *numbers, int rank, int64_t filler) {
    sizes spatial = {rank == 3, {filler}};
    for (int i = 0; i < rank - 2; i++)
        spatial.of[spatial.count++] = numbers[i];
    return spatial;
}

static sizes dims_of(const weft_shape *shape) {
    sizes spatial = spatial_sizes(shape->dims + 2, shape->rank, 1);
    sizes dims = {2, {shape->dims[0], shape->dims[1]}};
    for (int i = 0; i < spatial.count; i++)
        dims.of[dims.count++] = spatial.of[i];
    return dims;
}

static sizes strides_of(sizes dims, bool channels_last) {
    sizes strides = {.count = dims.count};
    int64_t stride = channels_last ? dims.of[1] : 1;
    for (int64_t axis = dims.count - 1; axis > 1; axis--) {
        strides.of[axis] = stride;
        stride *= dims.of[axis];
    }
    strides.of[1] = channels_last ? 1 : stride;
    strides.of[0] = channels_last ? stride : stride * dims.of[1];
    return strides;
}

static weft_status set_sizes(descriptor object, cudnnBackendAttributeName_t sizes_attribute,
                             sizes numbers) {
    SET(object, sizes_attribute, INT64, numbers.count, numbers.of);
    return NULL;
}

static weft_status describe_tensor(weft_arena *arena, const weft_dnn_conv *conv, int role,
                                   descriptor *tensor) {
    sizes dims = dims_of(&conv->shapes[role]);
    WEFT_TRY(create(arena, CUDNN_BACKEND_TENSOR_DESCRIPTOR, tensor));
    SET(*tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, DATA_TYPE, 1,
        &(cudnnDataType_t){conv->form.dtype == WEFT_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT});
    SET(*tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, INT64, 1, &tensor_ids[role]);
    SET(*tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, INT64, 1, &(int64_t){ALIGNMENT});
    WEFT_TRY(set_sizes(*tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, dims));
    WEFT_TRY(
        set_sizes(*tensor, CUDNN_ATTR_TENSOR_STRIDES, strides_of(dims, conv->form.channels_last)));
    return weft_cudnn_check(cudnnBackendFinalize(*tensor), "describing a tensor to cuDNN");
}

static weft_status describe_window(weft_arena *arena, const weft_window *window, int rank,
                                   descriptor *made) {
    sizes padding = spatial_sizes(window->pad_before, rank, 0);
    WEFT_TRY(create(arena, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, made));
    SET(*made, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DATA_TYPE, 1,
        &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    SET(*made, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    SET(*made, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, INT64, 1, &padding.count);
    WEFT_TRY(set_sizes(*made, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding));
    WEFT_TRY(set_sizes(*made, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding));
    WEFT_TRY(set_sizes(*made, CUDNN_ATTR_CONVOLUTION_DILATIONS,
                       spatial_sizes(window->dilation, rank, 1)));
    WEFT_TRY(set_sizes(*made, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
                       spatial_sizes(window->stride, rank, 1)));
    return weft_cudnn_check(cudnnBackendFinalize(*made), "describing a window to cuDNN");
}

/* cuDNN finds the number of groups from the channels of x and of w. */
static weft_status describe_operation(weft_arena *arena, const weft_window *window,
                                      const weft_dnn_conv *conv, descriptor *operation) {
    const struct direction *names = &directions[conv->result];
    descriptor part;
    WEFT_TRY(create(arena, names->type, operation));
    for (int role = 0; role < WEFT_CONV_ROLES; role++) {
        WEFT_TRY(describe_tensor(arena, conv, role, &part));
        SET(*operation, names->tensors[role], BACKEND_DESCRIPTOR, 1, &part);
    }
    WEFT_TRY(describe_window(arena, window, conv->shapes[WEFT_CONV_X].rank, &part));
    SET(*operation, names->window, BACKEND_DESCRIPTOR, 1, &part);
    SET(*operation, names->alpha, FLOAT, 1, &(float){1});
    SET(*operation, names->beta, FLOAT, 1, &(float){conv->adds ? 1 : 0});
    return finalize_if_supported(operation, "describing a convolution to cuDNN");
}

/* An engine with its knobs set is a configuration. */
typedef struct configurations {
    int64_t count;
    descriptor *of; /* best first */
} configurations;

static weft_status rank_configurations(weft_arena *arena, descriptor graph,
                                       cudnnBackendHeurMode_t mode, configurations *ranked) {
    descriptor heuristics;
    int64_t most = 0;
    WEFT_TRY(create(arena, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &heuristics));
    SET(heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    WEFT_TRY(finalize_if_supported(&heuristics, "cuDNN's choice of a convolution"));
    if (heuristics)
        GET(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &most, NULL);
    *ranked = (configurations){0};
    if (!most)
        return NULL;
    WEFT_TRY_NEW(arena, ranked->of, most);
    for (int64_t i = 0; i < most; i++)
        WEFT_TRY(create(arena, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &ranked->of[i]));
    GET(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, most, &ranked->count,
        ranked->of);
    return NULL;
}

static bool is_exact_enough(const weft_dnn_conv *conv, cudnnBackendNumericalNote_t note) {
    return note != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC &&
           note != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
           note != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION &&
           (note != CUDNN_NUMERICAL_NOTE_TENSOR_CORE || conv->tensor_cores);
}

/* The engines that cuDNN compiles at run time are documented only for results that they overwrite.
 */
static weft_status check_engine(weft_arena *arena, const weft_dnn_conv *conv,
                                descriptor configuration, bool *suits) {
    cudnnBackendNumericalNote_t numerical[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t behavior[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    descriptor engine;
    int64_t count;
    WEFT_TRY(create(arena, CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    GET(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &count, &engine);
    *suits = true;
    GET(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, WEFT_COUNT_OF(numerical), &count,
        numerical);
    for (int64_t i = 0; i < count && i < WEFT_COUNT_OF(numerical); i++)
        *suits = *suits && is_exact_enough(conv, numerical[i]);
    GET(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, WEFT_COUNT_OF(behavior), &count,
        behavior);
    for (int64_t i = 0; i < count && i < WEFT_COUNT_OF(behavior); i++)
        *suits = *suits && !(conv->adds && behavior[i] == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
    return NULL;
}

/* The heuristics also name configurations that make no plan, for one reason or another. */
static weft_status try_configuration(const weft_cuda *cuda, weft_arena *arena,
                                     descriptor configuration, size_t limit, weft_dnn_conv *conv) {
    descriptor plan;
    int64_t count, bytes;
    bool suits;
    WEFT_TRY(check_engine(arena, conv, configuration, &suits));
    if (!suits)
        return NULL;
    WEFT_TRY(create(arena, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan));
    SET(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &configuration);
    SET(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, HANDLE, 1, &cuda->dnn);
    if (cudnnBackendFinalize(plan))
        return NULL;
    GET(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &count, &bytes);
    if ((size_t)bytes <= limit) {
        conv->plan = plan;
        conv->workspace_bytes = (size_t)bytes;
    }
    return NULL;
}

/* The fallback engines take nearly any convolution, slowly. */
static weft_status choose_plan(const weft_cuda *cuda, weft_arena *arena, descriptor graph,
                               weft_dnn_conv *conv) {
    static const struct {
        cudnnBackendHeurMode_t mode;
        size_t share;
    } rounds[] = {{CUDNN_HEUR_MODE_A, USUAL_SHARE},
                  {CUDNN_HEUR_MODE_A, LARGEST_SHARE},
                  {CUDNN_HEUR_MODE_FALLBACK, LARGEST_SHARE}};
    for (int round = 0; round < WEFT_COUNT_OF(rounds) && !conv->plan; round++) {
        size_t limit = cuda->gpu.memory / rounds[round].share;
        configurations ranked;
        WEFT_TRY(rank_configurations(arena, graph, rounds[round].mode, &ranked));
        for (int64_t i = 0; i < ranked.count && !conv->plan; i++)
            WEFT_TRY(try_configuration(cuda, arena, ranked.of[i], limit, conv));
    }
    return NULL;
}

weft_status weft_dnn_conv_prepare(const weft_cuda *cuda, weft_arena *arena,
                                  const weft_conv_attributes *attributes, weft_dnn_conv *conv) {
    descriptor operation, graph;
    WEFT_TRY(describe_operation(arena, &attributes->window, conv, &operation));
    if (!operation)
        return NULL;
    WEFT_TRY(create(arena, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &graph));
    SET(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &operation);
    SET(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, HANDLE, 1, &cuda->dnn);
    WEFT_TRY(finalize_if_supported(&graph, "describing a convolution's graph to cuDNN"));
    return graph ? choose_plan(cuda, arena, graph, conv) : NULL;
}

static weft_status execute(const weft_cuda *cuda, descriptor plan, descriptor addresses,
                           void *const *tensors, void *workspace) {
    SET(addresses, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, VOID_PTR, WEFT_CONV_ROLES, tensors);
    SET(addresses, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, INT64, WEFT_CONV_ROLES, tensor_ids);
    SET(addresses, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    WEFT_TRY(WEFT_CUDNN(cudnnBackendFinalize(addresses)));
    return weft_cudnn_check(cudnnBackendExecute(cuda->dnn, plan, addresses), "cuDNN's convolution");
}

/* Like layers share a plan, so the addresses are described anew for each run. */
weft_status weft_dnn_conv_run(const weft_cuda *cuda, const weft_dnn_conv *conv,
                              void *const *tensors, void *workspace) {
    descriptor addresses;
    WEFT_TRY(WEFT_CUDNN(
        cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &addresses)));
    weft_status status = execute(cuda, conv->plan, addresses, tensors, workspace);
    destroy(addresses);
    return status;
}
