/* A TensorProto holds its elements as raw bytes, or in the repeated field for their type. */
#include "proto/tensor.h"

#include "proto/onnx.pb-c.h"
#include "proto/wire.h"

enum {
    DIMS_FIELD = 1,
    DATA_TYPE_FIELD = 2,
    RAW_DATA_FIELD = 9,
    EXTERNAL_DATA_FIELD = 13,
};

/* By the file format's number. */
static const struct {
    weft_dtype dtype;
    const char *unsupported;
} element_types[] = {
    {.unsupported = "undefined"},
    {.dtype = WEFT_F32},
    {.dtype = WEFT_U8},
    {.dtype = WEFT_I8},
    {.dtype = WEFT_U16},
    {.dtype = WEFT_I16},
    {.dtype = WEFT_I32},
    {.dtype = WEFT_I64},
    {.unsupported = "string"},
    {.dtype = WEFT_BOOL},
    {.dtype = WEFT_F16},
    {.dtype = WEFT_F64},
    {.dtype = WEFT_U32},
    {.dtype = WEFT_U64},
    {.unsupported = "complex64"},
    {.unsupported = "complex128"},
    {.dtype = WEFT_BF16},
    {.unsupported = "float8e4m3fn"},
    {.unsupported = "float8e4m3fnuz"},
    {.unsupported = "float8e5m2"},
    {.unsupported = "float8e5m2fnuz"},
    {.unsupported = "uint4"},
    {.unsupported = "int4"},
    {.unsupported = "float4e2m1"},
    {.unsupported = "float8e8m0"},
    {.unsupported = "uint2"},
    {.unsupported = "int2"},
    {.unsupported = "float6e2m3"},
    {.unsupported = "float6e3m2"},
};

const char *weft_onnx_dtype(int64_t number, weft_dtype *dtype) {
    if (number < 0 || number >= WEFT_COUNT_OF(element_types))
        return "unknown";
    *dtype = element_types[number].dtype;
    return element_types[number].unsupported;
}

int32_t weft_onnx_element_type(weft_dtype dtype) {
    int32_t number = 0;
    while (element_types[number].unsupported || element_types[number].dtype != dtype)
        number++;
    return number;
}

weft_status weft_tensor_proto_type(const Weft__Onnxpb__Tensor *message, weft_dtype *dtype,
                                   weft_shape *shape) {
    const char *unsupported = weft_onnx_dtype(message->data_type, dtype);
    if (unsupported)
        return weft_refuse("has the unsupported element type %s; convert it to floats of 16 to 64 "
                           "bits, integers or bools",
                           unsupported);
    return weft_shape_from(message->dims, (int64_t)message->n_dims, shape);
}

static weft_status check_size(weft_dtype dtype, const weft_shape *shape, size_t found,
                              size_t expected, const char *unit) {
    if (found == expected)
        return NULL;
    return weft_refuse("holds %zu %s, but %s %s takes %zu", found, unit, weft_dtype_name(dtype),
                       WEFT_SHAPE_TEXT(shape), expected);
}

weft_status weft_tensor_proto_check_bytes(weft_dtype dtype, const weft_shape *shape, size_t found) {
    return check_size(dtype, shape, found, weft_bytes_of(dtype, shape), "bytes");
}

typedef struct typed_field {
    const void *items;
    size_t count;
    weft_dtype dtype;
} typed_field;

static typed_field field_for(const Weft__Onnxpb__Tensor *message, weft_dtype dtype) {
    switch (dtype) {
    case WEFT_F32:
        return (typed_field){message->float_data, message->n_float_data, WEFT_F32};
    case WEFT_F64:
        return (typed_field){message->double_data, message->n_double_data, WEFT_F64};
    case WEFT_I64:
        return (typed_field){message->int64_data, message->n_int64_data, WEFT_I64};
    case WEFT_U32:
    case WEFT_U64:
        return (typed_field){message->uint64_data, message->n_uint64_data, WEFT_U64};
    default:
        return (typed_field){message->int32_data, message->n_int32_data, WEFT_I32};
    }
}

static weft_status read_typed(weft_arena *arena, typed_field field, weft_dtype dtype,
                              const weft_shape *shape, const void **elements) {
    int64_t count = weft_shape_count(shape);
    WEFT_TRY(check_size(dtype, shape, field.count, (size_t)count, "numbers"));
    *elements = count ? field.items : "";
    if (field.dtype == dtype || !count)
        return NULL;
    void *narrow = weft_arena_alloc(arena, count, weft_dtype_size(dtype));
    WEFT_TRY_POINTER(narrow);
    /* The 16-bit floats are stored as their bits. */
    weft_convert(narrow, weft_dtype_is_float(dtype) ? WEFT_U16 : dtype, field.items, field.dtype,
                 count);
    *elements = narrow;
    return NULL;
}

weft_status weft_tensor_proto_elements(weft_arena *arena, const Weft__Onnxpb__Tensor *message,
                                       const weft_bytes *raw_data, const void **elements) {
    weft_dtype dtype;
    weft_shape shape;
    WEFT_TRY(weft_tensor_proto_type(message, &dtype, &shape));
    weft_bytes raw =
        raw_data ? *raw_data : (weft_bytes){message->raw_data.data, message->raw_data.len};
    if (!raw.size)
        return read_typed(arena, field_for(message, dtype), dtype, &shape, elements);
    *elements = raw.data;
    return weft_tensor_proto_check_bytes(dtype, &shape, raw.size);
}

/* There is no magic number, but fields are written in order: the sizes, then a one-byte type. */
bool weft_tensor_proto_recognise(weft_bytes start) {
    weft_wire_field field;
    while (weft_wire_read_field(&start, &field))
        if (field.number != DIMS_FIELD)
            return field.number == DATA_TYPE_FIELD && !field.length_bytes &&
                   field.contents.size == 1;
    return false;
}

/* protobuf-c copies all that it is given, so it gets the message without its raw data. */
static weft_status unpack(weft_arena *scratch, weft_bytes rest, weft_bytes *raw_data,
                          Weft__Onnxpb__Tensor **message) {
    uint8_t *kept = weft_arena_alloc(scratch, 1, rest.size),
            *end = kept; /* resident only where written */
    WEFT_TRY_POINTER(kept);
    const uint8_t *start = rest.data, *last = rest.data + rest.size;
    for (weft_wire_field field; weft_wire_read_field(&rest, &field); start = rest.data) {
        if (field.number == EXTERNAL_DATA_FIELD)
            return weft_refuse("keeps its values in another file; save them with numpy.save");
        if (field.number == RAW_DATA_FIELD && field.length_bytes)
            *raw_data = field.contents;
        else
            end = mempcpy(end, start, (size_t)(rest.data - start));
    }
    *message =
        start == last ? weft__onnxpb__tensor__unpack(NULL, (size_t)(end - kept), kept) : NULL;
    return *message ? NULL
                    : weft_refuse("is a truncated or corrupt ONNX tensor; copy or save it again");
}

weft_status weft_tensor_proto_decode(weft_arena *arena, weft_bytes encoded, weft_tensor *tensor) {
    weft_arena scratch = {0};
    weft_bytes raw_data = {0};
    Weft__Onnxpb__Tensor *message = NULL;
    weft_status status = unpack(&scratch, encoded, &raw_data, &message);
    weft_arena_release(&scratch);
    WEFT_TRY(status);
    WEFT_TRY(weft_arena_defer(arena, weft_free_message, message));
    const void *elements;
    WEFT_TRY(weft_tensor_proto_elements(arena, message, &raw_data, &elements));
    *tensor = (weft_tensor){.data = (void *)elements};
    return weft_tensor_proto_type(message, &tensor->dtype, &tensor->shape);
}
