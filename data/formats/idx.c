/* IDX, the format of MNIST: two zero bytes, a type, a rank, 32-bit sizes, values; all big-endian.
 */
#include "data/format.h"

enum {
    MAGIC_BYTES = 4,
    SIZE_BYTES = 4
};

static const struct {
    uint8_t code;
    weft_dtype dtype;
} types[] = {{0x08, WEFT_U8},  {0x09, WEFT_I8},  {0x0b, WEFT_I16},
             {0x0c, WEFT_I32}, {0x0d, WEFT_F32}, {0x0e, WEFT_F64}};

static weft_dtype dtype_of(uint8_t code) {
    for (int i = 0; i < WEFT_COUNT_OF(types); i++)
        if (types[i].code == code)
            return types[i].dtype;
    return WEFT_DTYPE_COUNT;
}

static bool recognises(weft_bytes start) {
    return start.size >= MAGIC_BYTES && !start.data[0] && !start.data[1] &&
           dtype_of(start.data[2]) != WEFT_DTYPE_COUNT;
}

static weft_status read_header(weft_arena *arena, weft_bytes start, weft_array_part *part,
                               size_t *values_at) {
    (void)arena;
    size_t rank = start.data[3];
    *values_at = MAGIC_BYTES + SIZE_BYTES * rank;
    if (start.size < *values_at)
        return weft_refuse("is truncated within its IDX header; copy or download it again");
    int64_t dims[UINT8_MAX] = {0};
    for (size_t i = 0; i < SIZE_BYTES * rank; i++)
        dims[i / SIZE_BYTES] = dims[i / SIZE_BYTES] << 8 | start.data[MAGIC_BYTES + i];
    part->dtype = dtype_of(start.data[2]);
    part->big_endian = weft_dtype_size(part->dtype) > 1;
    return weft_shape_from(dims, (int64_t)rank, &part->shape);
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    weft_bytes file = member->bytes;
    size_t values_at;
    WEFT_TRY(read_header(arena, file, part, &values_at));
    return weft_part_take_values(part, file.data + values_at, file.size - values_at);
}

const weft_format weft_idx_format = {
    .recognises = recognises, .decode = decode, .read_header = read_header};
