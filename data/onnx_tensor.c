/* An ONNX TensorProto, the .pb of ONNX's test data. Its values are used where they lie, unless
 * they are varints or come in several runs. */
#include <inttypes.h>
#include <string.h>

#include "core/wire.h"
#include "data/format.h"

/* The numbers of its fields. */
enum {
    DIMS = 1,
    DATA_TYPE = 2,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    INT64_DATA = 7,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13,
};

static const struct {
    uint64_t code, field;
} types[WEFT_DTYPE_COUNT] = {
    [WEFT_F32] = {1, FLOAT_DATA},   [WEFT_F64] = {11, DOUBLE_DATA}, [WEFT_F16] = {10, INT32_DATA},
    [WEFT_BF16] = {16, INT32_DATA}, [WEFT_I8] = {3, INT32_DATA},    [WEFT_I16] = {5, INT32_DATA},
    [WEFT_I32] = {6, INT32_DATA},   [WEFT_I64] = {7, INT64_DATA},   [WEFT_U8] = {2, INT32_DATA},
    [WEFT_U16] = {4, INT32_DATA},   [WEFT_U32] = {12, UINT64_DATA}, [WEFT_U64] = {13, UINT64_DATA},
    [WEFT_BOOL] = {9, INT32_DATA},
};

/* It has no magic, but is written in the order of its fields: sizes, and then a type of one byte.
 */
static bool recognises(weft_bytes start) {
    weft_wire_field field;
    while (weft_wire_read_field(&start, &field))
        if (field.number != DIMS)
            return field.number == DATA_TYPE && !field.length_bytes && field.contents.size == 1;
    return false;
}

static weft_status damaged(void) {
    return weft_refuse("is a truncated or corrupt ONNX tensor; copy or save it again");
}

/* Where the tensor has one field: packed or not, each time gives a run of its numbers. */
typedef struct runs {
    weft_bytes last;
    size_t size; /* of them all */
} runs;

static weft_status find_fields(weft_bytes rest, runs fields[EXTERNAL_DATA + 1]) {
    for (weft_wire_field field; rest.size;) {
        if (!weft_wire_read_field(&rest, &field))
            return damaged();
        if (field.number <= EXTERNAL_DATA)
            fields[field.number] =
                (runs){field.contents, fields[field.number].size + field.contents.size};
    }
    return NULL;
}

static weft_status join_runs(weft_arena *arena, weft_bytes rest, uint64_t number, runs found,
                             weft_bytes *joined) {
    *joined = (weft_bytes){found.size ? found.last.data : rest.data, found.size};
    if (found.last.size == found.size)
        return NULL;
    uint8_t *next;
    WEFT_TRY_NEW(arena, next, (int64_t)found.size);
    joined->data = next;
    for (weft_wire_field field; weft_wire_read_field(&rest, &field);)
        if (field.number == number)
            next = mempcpy(next, field.contents.data, field.contents.size);
    return NULL;
}

/* Keeps the low `size` bytes of each, which for a 16-bit float are its bits. */
static weft_status expand_varints(weft_arena *arena, size_t size, weft_bytes *bytes) {
    int64_t count = 0;
    for (size_t i = 0; i < bytes->size; i++)
        count += bytes->data[i] < 0x80;
    weft_bytes rest = *bytes;
    uint8_t *next = weft_arena_alloc(arena, count, size);
    WEFT_TRY_POINTER(next);
    *bytes = (weft_bytes){next, (size_t)count * size};
    for (uint64_t number; weft_wire_read_varint(&rest, &number);)
        next = mempcpy(next, &number, size);
    return rest.size ? damaged() : NULL;
}

static weft_status read_dtype(weft_bytes field, weft_dtype *dtype) {
    uint64_t code;
    if (!weft_wire_read_varint(&field, &code))
        return damaged();
    for (*dtype = 0; *dtype < WEFT_DTYPE_COUNT; ++*dtype)
        if (types[*dtype].code == code)
            return NULL;
    return weft_refuse("has ONNX's element type %" PRIu64 ", expected floats of 16 to 64 bits, "
                       "integers or bools; convert it before saving",
                       code);
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    runs fields[EXTERNAL_DATA + 1] = {0};
    weft_bytes dims, values;
    WEFT_TRY(find_fields(member->bytes, fields));
    if (fields[EXTERNAL_DATA].size)
        return weft_refuse("keeps its values in another file; save them with numpy.save");
    WEFT_TRY(read_dtype(fields[DATA_TYPE].last, &part->dtype));
    WEFT_TRY(join_runs(arena, member->bytes, DIMS, fields[DIMS], &dims));
    WEFT_TRY(expand_varints(arena, sizeof(int64_t), &dims));
    WEFT_TRY(weft_shape_from((const void *)dims.data, (int64_t)(dims.size / sizeof(int64_t)),
                             &part->shape));
    uint64_t number = fields[RAW_DATA].size ? RAW_DATA : types[part->dtype].field;
    WEFT_TRY(join_runs(arena, member->bytes, number, fields[number], &values));
    if (number == INT32_DATA || number == INT64_DATA || number == UINT64_DATA)
        WEFT_TRY(expand_varints(arena, weft_dtype_size(part->dtype), &values));
    return weft_part_take_values(part, values.data, values.size);
}

const weft_format weft_onnx_tensor_format = {.recognises = recognises, .decode = decode};
