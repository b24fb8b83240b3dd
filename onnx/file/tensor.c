/* Finding a tensor's elements: as raw bytes, in a typed field, or in a data file. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/file/internal.h"

#define MOST_COPIED_BYTES ((size_t)64 << 20)

typedef struct data_file {
    char path[PATH_MAX];
    weft_bytes bytes;
} data_file;

const char *weft_onnx_entry(Weft__Onnxpb__Entry *const *entries, size_t count, const char *key) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(entries[i]->key, key))
            return entries[i]->value;
    return NULL;
}

weft_status weft_onnx_map(weft_onnx_file *file, const char *path, weft_bytes *bytes) {
    weft_mapping *mapping = weft_table_find(&file->by_path, path);
    if (!mapping)
        WEFT_TRY(weft_mapping_open(file->arena, path, &mapping));
    *bytes = mapping->bytes;
    WEFT_TRY_APPEND(file->arena, file->mappings.items, file->mappings.count, mapping);
    return weft_table_name(file->arena, &file->by_path, path, mapping);
}

weft_status weft_onnx_check_intact(const weft_onnx_file *file,
                                   const weft_onnx_initializer *initializer) {
    if (!initializer->mapped)
        return NULL;
    weft_mapping *mapping = initializer->source.kind == WEFT_FROM_FILE
                                ? weft_table_find(&file->by_path, initializer->source.path)
                                : file->mappings.items[0];
    return weft_within(weft_mapping_check(mapping, NULL), "cannot take \"%s\" from the model",
                       initializer->name);
}

weft_status weft_onnx_check_files(const weft_onnx_file *file) {
    for (int i = 0; i < file->mappings.count; i++) {
        weft_mapping *mapping = file->mappings.items[i];
        WEFT_TRY(weft_mapping_check(mapping, NULL));
        if (i > 0 && !weft_mapping_is_at_its_path(mapping))
            return weft_fail("%s has been replaced or removed since it was opened", mapping->path);
    }
    return NULL;
}

static weft_status open_data_file(weft_onnx_file *file, const char *location, data_file **data) {
    *data = weft_table_find(&file->data_files, location);
    if (*data)
        return NULL;
    WEFT_TRY_NEW(file->arena, *data, 1);
    WEFT_TRY(weft_onnx_locate(file, location, (*data)->path));
    WEFT_TRY(weft_onnx_map(file, (*data)->path, &(*data)->bytes));
    if (weft_bytes_start_with((*data)->bytes, WEFT_LFS_POINTER))
        return weft_refuse("data file %s is a Git LFS pointer; fetch the file with `git lfs pull`",
                           (*data)->path);
    return weft_table_name(file->arena, &file->data_files, location, *data);
}

/* Leaves `number` alone if the key is absent. */
static weft_status read_byte_count(const Weft__Onnxpb__Tensor *message, const char *key,
                                   size_t *number) {
    const char *text = weft_onnx_entry(message->external_data, message->n_external_data, key);
    if (!text)
        return NULL;
    if (!*text || text[strspn(text, "0123456789")])
        return weft_refuse("its %s is \"%s\", which is not a number of bytes", key, text);
    *number = strtoull(text, NULL, 10); /* too large a one saturates, and then does not fit */
    return NULL;
}

static weft_status check_size(const weft_onnx_initializer *tensor, size_t found, size_t expected,
                              const char *unit) {
    if (found == expected)
        return NULL;
    return weft_refuse("holds %zu %s, but %s %s takes %zu", found, unit,
                       weft_dtype_name(tensor->dtype), WEFT_SHAPE_TEXT(&tensor->shape), expected);
}

static weft_status read_external(weft_onnx_file *file, const Weft__Onnxpb__Tensor *message,
                                 weft_onnx_initializer *tensor) {
    const char *location =
        weft_onnx_entry(message->external_data, message->n_external_data, "location");
    if (!location)
        return weft_refuse("is external, but names no data file");
    size_t bytes = weft_bytes_of(tensor->dtype, &tensor->shape), offset = 0, length = bytes;
    WEFT_TRY(read_byte_count(message, "offset", &offset));
    WEFT_TRY(read_byte_count(message, "length", &length));
    WEFT_TRY(check_size(tensor, length, bytes, "bytes"));
    data_file *data;
    WEFT_TRY(open_data_file(file, location, &data));
    if (offset > data->bytes.size || bytes > data->bytes.size - offset)
        return weft_refuse("takes %zu bytes at offset %zu of %s, which has only %zu; that file is "
                           "truncated, or belongs to another model",
                           bytes, offset, data->path, data->bytes.size);
    tensor->data = data->bytes.data + offset;
    tensor->source = (weft_source){WEFT_FROM_FILE, data->path, (int64_t)offset};
    /* Small constants are kept, so that a run can save its model after the file was exported over.
     */
    tensor->mapped =
        bytes >= WEFT_ONNX_MAPPED_BYTES || file->copied_bytes + bytes > MOST_COPIED_BYTES;
    if (tensor->mapped)
        return NULL;
    file->copied_bytes += bytes;
    WEFT_TRY_POINTER(tensor->data = weft_arena_copy(file->arena, tensor->data, 1, bytes));
    return NULL;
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

static weft_status read_typed(weft_arena *arena, const Weft__Onnxpb__Tensor *message,
                              weft_onnx_initializer *tensor) {
    typed_field field = field_for(message, tensor->dtype);
    int64_t count = weft_shape_count(&tensor->shape);
    WEFT_TRY(check_size(tensor, field.count, (size_t)count, "numbers"));
    tensor->data = field.items;
    if (field.dtype == tensor->dtype)
        return NULL;
    void *narrow = weft_arena_alloc(arena, count, weft_dtype_size(tensor->dtype));
    WEFT_TRY_POINTER(narrow);
    /* The 16-bit floats are stored as their bits. */
    weft_convert(narrow, weft_dtype_is_float(tensor->dtype) ? WEFT_U16 : tensor->dtype, field.items,
                 field.dtype, count);
    tensor->data = narrow;
    return NULL;
}

static weft_status check_booleans(const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (bytes[i] > 1)
            return weft_refuse("is bool, but element %zu is %d", i, bytes[i]);
    return NULL;
}

weft_status weft_onnx_read_tensor(weft_onnx_file *file, const Weft__Onnxpb__Tensor *message,
                                  weft_onnx_initializer *tensor) {
    *tensor = (weft_onnx_initializer){
        .name = message->name, .data = "", .source.kind = WEFT_FROM_COORDINATOR};
    const char *unsupported = weft_onnx_dtype(message->data_type, &tensor->dtype);
    if (unsupported)
        return weft_refuse("has the unsupported element type %s", unsupported);
    WEFT_TRY(weft_shape_from(message->dims, (int64_t)message->n_dims, &tensor->shape));
    size_t bytes = weft_bytes_of(tensor->dtype, &tensor->shape);
    file->tensor_bytes += (double)bytes;
    if (!bytes)
        return NULL;
    const void *key = message;
    const weft_bytes *mapped = weft_table_get(&file->mapped, &key, sizeof key);
    if (message->data_location == WEFT_ONNX_EXTERNAL) {
        WEFT_TRY(read_external(file, message, tensor));
    } else if (mapped) {
        WEFT_TRY(check_size(tensor, mapped->size, bytes, "bytes"));
        tensor->data = mapped->data;
        tensor->mapped = true;
    } else if (message->raw_data.len) {
        WEFT_TRY(check_size(tensor, message->raw_data.len, bytes, "bytes"));
        tensor->data = message->raw_data.data;
    } else {
        WEFT_TRY(read_typed(file->arena, message, tensor));
    }
    return tensor->dtype == WEFT_BOOL ? check_booleans(tensor->data, bytes) : NULL;
}
