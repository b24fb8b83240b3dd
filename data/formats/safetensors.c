/* safetensors: a 64-bit length, a JSON object of that length that describes each array, values. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "data/format.h"

#define METADATA "__metadata__"

enum {
    LENGTH_BYTES = 8,
    MAX_HEADER_BYTES = 100000000
};

static const char *const type_names[WEFT_DTYPE_COUNT] = {
    [WEFT_F32] = "F32",   [WEFT_F64] = "F64", [WEFT_F16] = "F16", [WEFT_BF16] = "BF16",
    [WEFT_I8] = "I8",     [WEFT_I16] = "I16", [WEFT_I32] = "I32", [WEFT_I64] = "I64",
    [WEFT_U8] = "U8",     [WEFT_U16] = "U16", [WEFT_U32] = "U32", [WEFT_U64] = "U64",
    [WEFT_BOOL] = "BOOL",
};

static bool recognises(weft_bytes start) {
    return start.size > LENGTH_BYTES && start.data[LENGTH_BYTES] == '{' &&
           weft_little_endian(start.data, LENGTH_BYTES) <= UINT32_MAX;
}

static void release_json(void *json) {
    json_decref(json);
}

static weft_status corrupt(const char *cause) {
    return weft_refuse("has a corrupt safetensors header (%s); save it again", cause);
}

static weft_status list(weft_arena *arena, weft_bytes file, weft_members *members) {
    size_t length = weft_little_endian(file.data, LENGTH_BYTES), values_at = LENGTH_BYTES + length;
    if (length > MAX_HEADER_BYTES)
        return corrupt("it is past the limit of 100 MB");
    if (values_at > file.size)
        return weft_refuse("is truncated within its safetensors header; copy or save it again");
    json_error_t error;
    json_t *header =
        json_loadb((const char *)file.data + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &error);
    if (!header)
        return corrupt(error.text);
    WEFT_TRY(weft_arena_defer(arena, release_json, header));
    weft_bytes values = {file.data + values_at, file.size - values_at};
    const char *name;
    json_t *description;
    json_object_foreach(header, name, description) {
        if (strcmp(name, METADATA) != 0)
            WEFT_TRY_APPEND(arena, members->items, members->count,
                            (weft_member){.name = name, .bytes = values, .handle = description});
    }
    return NULL;
}

static weft_status read_shape(weft_arena *arena, const json_t *sizes, weft_shape *shape) {
    if (!json_is_array(sizes))
        return corrupt("a shape is not a list");
    int64_t rank = (int64_t)json_array_size(sizes), *dims;
    WEFT_TRY_NEW(arena, dims, rank);
    for (int64_t i = 0; i < rank; i++) {
        const json_t *size = json_array_get(sizes, (size_t)i);
        if (!json_is_integer(size))
            return corrupt("a size is not an integer");
        dims[i] = json_integer_value(size);
    }
    return weft_shape_from(dims, rank, shape);
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    const char *type;
    json_t *sizes;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(member->handle, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape",
                       &sizes, "data_offsets", &begin, &end))
        return corrupt(error.text);
    if (begin < 0 || end < begin)
        return corrupt("data_offsets are not in order");
    for (part->dtype = 0; strcmp(type, type_names[part->dtype]) != 0;)
        if (++part->dtype == WEFT_DTYPE_COUNT)
            return weft_refuse("has the dtype %s, expected floats of 16 to 64 bits, integers or "
                               "bools; convert it before saving",
                               type);
    WEFT_TRY(read_shape(arena, sizes, &part->shape));
    if ((size_t)end > member->bytes.size)
        return weft_refuse("is truncated: it ends %zu bytes past the end of the file; copy or save "
                           "it again",
                           (size_t)end - member->bytes.size);
    return weft_part_take_values(part, member->bytes.data + begin, (size_t)(end - begin));
}

/* NULL on exhaustion. */
static json_t *describe(const weft_tensor *array, size_t offset) {
    json_t *sizes = json_array();
    for (int i = 0; i < array->shape.rank; i++)
        if (json_array_append_new(sizes, json_integer(array->shape.dims[i]))) {
            json_decref(sizes);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[array->dtype], "shape", sizes,
                     "data_offsets", (json_int_t)offset,
                     (json_int_t)(offset + weft_tensor_bytes(array)));
}

static weft_status write_header(weft_arena *arena, weft_new_file *file, const json_t *header,
                                int64_t *values_at) {
    char *text = json_dumps(header, JSON_COMPACT);
    WEFT_TRY_POINTER(text);
    WEFT_TRY(weft_arena_defer(arena, free, text));
    size_t size = strlen(text), padding = -size % LENGTH_BYTES; /* aligns the first array */
    uint64_t length = size + padding;
    *values_at = LENGTH_BYTES + (int64_t)length;
    WEFT_TRY(weft_file_write_at(file, 0, &length, LENGTH_BYTES));
    WEFT_TRY(weft_file_write_at(file, LENGTH_BYTES, text, size));
    return weft_file_write_at(file, LENGTH_BYTES + (int64_t)size, "        ", padding);
}

static weft_status lay_out(weft_arena *arena, weft_new_file *file, weft_stored_array *arrays,
                           int count) {
    json_t *header = json_object();
    WEFT_TRY_POINTER(header);
    WEFT_TRY(weft_arena_defer(arena, release_json, header));
    int64_t end = 0, values_at;
    for (weft_stored_array *array = arrays; array < arrays + count; array++) {
        json_t *description = describe(&array->tensor, (size_t)end);
        WEFT_TRY_POINTER(description);
        if (json_object_set_new(header, array->name, description) || !strcmp(array->name, METADATA))
            return weft_refuse("safetensors cannot name an array \"%s\"; write an .npz",
                               array->name);
        array->offset = end;
        end += weft_stored_bytes(array);
    }
    WEFT_TRY(write_header(arena, file, header, &values_at));
    for (int i = 0; i < count; i++)
        arrays[i].offset += values_at;
    return NULL;
}

const weft_format weft_safetensors_format = {.recognises = recognises,
                                             .list = list,
                                             .decode = decode,
                                             .ending = ".safetensors",
                                             .lay_out = lay_out};
