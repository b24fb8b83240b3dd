/* The stand-in's convolutions, through cuDNN's graph API. Given a description of a GPU in place of
 * a handle, the real library does all but execute: it checks the descriptors, ranks its engines for
 * an H100, and makes the plan. So the engine's notes and its workspace are the real ones. */
#include <stdlib.h>

#include "tests/cuda/stand_in/dnn.h"
#include "tests/cuda/stand_in/listing.h"

typedef cudnnBackendDescriptor_t descriptor;

/* The linker sends the module's calls to the wrappers. */
__typeof__(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute,
    __wrap_cudnnBackendSetAttribute;
__typeof__(cudnnBackendFinalize) __real_cudnnBackendFinalize, __wrap_cudnnBackendFinalize;
__typeof__(cudnnBackendDestroyDescriptor) __real_cudnnBackendDestroyDescriptor,
    __wrap_cudnnBackendDestroyDescriptor;
__typeof__(cudnnBackendExecute) __wrap_cudnnBackendExecute;

static const char h100[] =
    "{\"deviceName\":\"NVIDIA H100 80GB HBM3\",\"deviceVer\":900,\"driverVer\":13000,"
    "\"cudaDeviceId\":0,\"pciDeviceId\":0,\"isTccDriver\":0,\"supportCoopLaunch\":1,"
    "\"multiProcessorCount\":132,\"warpSize\":32,\"totalGlobalMem\":85029158912,"
    "\"l2CacheSize\":52428800,\"smClockRateKHz\":1980000,\"memClockRateKHz\":2619000,"
    "\"maxGridSize\":[2147483647,65535,65535],\"maxBlockSize\":[1024,1024,64],"
    "\"regsPerBlock\":65536,\"maxRegistersPerSM\":65536,\"maxCtasPerSM\":32,"
    "\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,\"maxSharedMemoryPerBlock\":49152,"
    "\"maxSharedMemoryPerBlockOptin\":232448,\"reservedSharedMemoryPerBlock\":1024}";

enum {
    X,
    W,
    Y,
    ROLES
};

/* cuDNN numbers a direction's attributes from its alpha on. */
enum {
    BETA = 1,
    WINDOW,
    FILTERS,
    IMAGE,
    CONVOLVED,
    OPERATION_ATTRIBUTES,
    FIRST_ALPHA = CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
};

/* A convolution's parts, as the module gave them. */
typedef struct operation {
    int result; /* its role */
    descriptor window, tensors[ROLES];
    float alpha, beta;
} operation;

typedef struct plan {
    descriptor own, configuration;
    operation operation;
    struct plan *next;
} plan;

static struct {
    descriptor gpu;
    operation latest;      /* a plan is for the operation that was last described */
    descriptor heuristics; /* likewise the last */
    plan *plans;
    /* The last variant pack, which the library does not give back. */
    descriptor addresses;
    int64_t ids[ROLES];
    void *pointers[ROLES], *workspace;
} known;

#define GET(object, attribute, type, most, values)                                                 \
    get(object, CUDNN_ATTR_##attribute, CUDNN_TYPE_##type, most, values)

/* Returns how many there are. */
static int get(descriptor object, cudnnBackendAttributeName_t attribute,
               cudnnBackendAttributeType_t type, int64_t most, void *values) {
    int64_t count = 0;
    REQUIRE(!cudnnBackendGetAttribute(object, attribute, type, most, &count, values));
    return (int)count;
}

static cudnnStatus_t set_gpu(descriptor object, cudnnBackendAttributeName_t attribute) {
    if (!known.gpu) {
        REQUIRE(!cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &known.gpu));
        REQUIRE(!__real_cudnnBackendSetAttribute(known.gpu,
                                                 CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                 CUDNN_TYPE_CHAR, sizeof h100, h100));
        REQUIRE(!__real_cudnnBackendFinalize(known.gpu));
    }
    return __real_cudnnBackendSetAttribute(object, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                           &known.gpu);
}

static void note_part(int number, const void *value) {
    operation *o = &known.latest;
    int part = number % OPERATION_ATTRIBUTES;
    o->result = (const int[]){Y, X, W}[number / OPERATION_ATTRIBUTES];
    if (part < WINDOW)
        *(part == BETA ? &o->beta : &o->alpha) = *(const float *)value;
    else if (part == WINDOW)
        o->window = *(const descriptor *)value;
    else
        o->tensors[part == FILTERS ? W : part == IMAGE ? X : Y] = *(const descriptor *)value;
}

static void note_plan(descriptor own, descriptor configuration) {
    plan *made = malloc(sizeof *made);
    REQUIRE(made);
    *made = (plan){own, configuration, known.latest, known.plans};
    known.plans = made;
}

static void note_addresses(descriptor addresses, void *field, size_t bytes, int64_t count,
                           const void *values) {
    REQUIRE((size_t)count * sizeof(int64_t) == bytes);
    known.addresses = addresses;
    memcpy(field, values, bytes);
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(descriptor object,
                                              cudnnBackendAttributeName_t attribute,
                                              cudnnBackendAttributeType_t type, int64_t count,
                                              const void *values) {
    int number = (int)attribute - FIRST_ALPHA;
    if (type == CUDNN_TYPE_HANDLE) {
        REQUIRE(count == 1 && *(const cudnnHandle_t *)values);
        return attribute == CUDNN_ATTR_OPERATIONGRAPH_HANDLE
                   ? CUDNN_STATUS_SUCCESS
                   : set_gpu(object, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
    }
    if (number >= 0 && number < ROLES * OPERATION_ATTRIBUTES)
        note_part(number, values);
    if (attribute == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
        note_plan(object, *(const descriptor *)values);
    if (attribute == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)
        note_addresses(object, known.ids, sizeof known.ids, count, values);
    if (attribute == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
        note_addresses(object, known.pointers, sizeof known.pointers, count, values);
    if (attribute == CUDNN_ATTR_VARIANT_PACK_WORKSPACE)
        note_addresses(object, &known.workspace, sizeof known.workspace, count, values);
    if (attribute == CUDNN_ATTR_CONVOLUTION_CONV_MODE)
        REQUIRE(*(const cudnnConvolutionMode_t *)values == CUDNN_CROSS_CORRELATION);
    if (attribute == CUDNN_ATTR_CONVOLUTION_COMP_TYPE)
        REQUIRE(*(const cudnnDataType_t *)values == CUDNN_DATA_FLOAT);
    if (attribute == CUDNN_ATTR_ENGINEHEUR_MODE)
        REQUIRE(!set_gpu(known.heuristics = object, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP));
    return __real_cudnnBackendSetAttribute(object, attribute, type, count, values);
}

static cudnnDataType_t type_of(descriptor x) {
    cudnnDataType_t type;
    GET(x, TENSOR_DATA_TYPE, DATA_TYPE, 1, &type);
    return type;
}

cudnnStatus_t __wrap_cudnnBackendFinalize(descriptor object) {
    if (object != known.heuristics)
        return __real_cudnnBackendFinalize(object);
    known.heuristics = NULL;
    bool rounds = type_of(known.latest.tensors[X]) == CUDNN_DATA_BFLOAT16;
    return declines(rounds ? "bf16" : "all") ? CUDNN_STATUS_NOT_SUPPORTED
                                             : __real_cudnnBackendFinalize(object);
}

static plan **find_plan(descriptor own) {
    plan **link = &known.plans;
    while (*link && (*link)->own != own)
        link = &(*link)->next;
    return link;
}

cudnnStatus_t __wrap_cudnnBackendDestroyDescriptor(descriptor object) {
    plan **link = find_plan(object), *found = *link;
    if (found)
        *link = found->next;
    free(found);
    return __real_cudnnBackendDestroyDescriptor(object);
}

static tensor read_tensor(descriptor x) {
    tensor made = {.dtype = type_of(x) == CUDNN_DATA_BFLOAT16 ? WEFT_BF16 : WEFT_F32};
    int64_t id;
    int which = 0;
    made.shape.rank = GET(x, TENSOR_DIMENSIONS, INT64, MOST_AXES, made.shape.dims);
    GET(x, TENSOR_STRIDES, INT64, MOST_AXES, made.strides);
    GET(x, TENSOR_UNIQUE_ID, INT64, 1, &id);
    while (known.ids[which] != id)
        REQUIRE(++which < ROLES);
    made.data = known.pointers[which];
    REQUIRE(made.shape.rank >= 4 && (made.dtype == WEFT_BF16 || type_of(x) == CUDNN_DATA_FLOAT));
    REQUIRE((uintptr_t)made.data % 16 == 0);
    require_on_device(made.data, weft_bytes_of(made.dtype, &made.shape));
    return made;
}

static weft_conv_attributes read_window(descriptor window, const tensor *x, const tensor *w) {
    weft_conv_attributes conv = {.groups = x->shape.dims[1] / w->shape.dims[1]};
    GET(window, CONVOLUTION_PRE_PADDINGS, INT64, WEFT_MAX_SPATIAL, conv.window.pad_before);
    GET(window, CONVOLUTION_POST_PADDINGS, INT64, WEFT_MAX_SPATIAL, conv.window.pad_after);
    GET(window, CONVOLUTION_FILTER_STRIDES, INT64, WEFT_MAX_SPATIAL, conv.window.stride);
    GET(window, CONVOLUTION_DILATIONS, INT64, WEFT_MAX_SPATIAL, conv.window.dilation);
    for (int axis = 2; axis < w->shape.rank; axis++)
        conv.window.size[axis - 2] = w->shape.dims[axis];
    return conv;
}

static bool has_note(const plan *p, cudnnBackendNumericalNote_t note) {
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    descriptor engine;
    bool found = false;
    REQUIRE(!cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    GET(p->configuration, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine);
    int count = GET(engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, WEFT_COUNT_OF(notes), notes);
    for (int i = 0; i < count; i++)
        found = found || notes[i] == note;
    REQUIRE(!__real_cudnnBackendDestroyDescriptor(engine));
    return found;
}

static void check_workspace(const plan *p) {
    int64_t bytes;
    GET(p->own, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &bytes);
    REQUIRE((uintptr_t)known.workspace % 128 == 0);
    require_on_device(known.workspace, (size_t)bytes);
    list_array(known.workspace, 2 * (size_t)bytes); /* written, and read again */
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t handle, descriptor own,
                                         descriptor addresses) {
    static const weft_op_def *const ops[] = {
        [X] = &weft_op_conv_grad_input, [W] = &weft_op_conv_grad_weights, [Y] = &weft_op_conv};
    const plan *p = *find_plan(own);
    REQUIRE(p && addresses == known.addresses &&
            !has_note(p, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
    const operation *o = &p->operation;
    tensor of[ROLES];
    for (int role = 0; role < ROLES; role++)
        of[role] = read_tensor(o->tensors[role]);
    check_workspace(p);
    call c = {ops[o->result],
              read_window(o->window, &of[X], &of[W]),
              {of[o->result == X ? Y : X], of[o->result == W ? Y : W]},
              of[o->result],
              .keep = o->beta,
              .in_tf32 = has_note(p, CUDNN_NUMERICAL_NOTE_TENSOR_CORE)};
    REQUIRE(o->alpha == 1);
    start_convolution(handle, &c);
    return CUDNN_STATUS_SUCCESS;
}
