/* Turning a model's tensors into initializers, whose elements may lie in external data files. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/file/internal.h"
#include "onnx/file/location.h"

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

int64_t weft_onnx_natural_number(const char *text) {
    return *text && !text[strspn(text, "0123456789")] ? strtoll(text, NULL, 10) : -1;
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
    if (weft_onnx_natural_number(text) < 0)
        return weft_refuse("its %s is \"%s\", which is not a number of bytes", key, text);
    *number = strtoull(text, NULL, 10); /* too large a one saturates, and then does not fit */
    return NULL;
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
    WEFT_TRY(weft_tensor_proto_check_bytes(tensor->dtype, &tensor->shape, length));
    data_file *data;
    file->external_count++;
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
    WEFT_TRY(weft_tensor_proto_type(message, &tensor->dtype, &tensor->shape));
    size_t bytes = weft_bytes_of(tensor->dtype, &tensor->shape);
    file->tensor_bytes += (double)bytes;
    if (!bytes)
        return NULL;
    const void *key = message;
    const weft_bytes *mapped = weft_table_get(&file->mapped, &key, sizeof key);
    if (message->data_location == WEFT_ONNX_EXTERNAL) {
        WEFT_TRY(read_external(file, message, tensor));
    } else {
        WEFT_TRY(weft_tensor_proto_elements(file->arena, message, mapped, &tensor->data));
        tensor->mapped = mapped != NULL;
    }
    return tensor->dtype == WEFT_BOOL ? check_booleans(tensor->data, bytes) : NULL;
}
