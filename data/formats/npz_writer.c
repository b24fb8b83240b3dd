/* The zip records round the arrays of an .npz file of results. libzip writes one member after
 * another, but a run makes all its outputs together, so their places must be known beforehand.
 * Members are stored, and sizes and offsets are always zip64's. */
#include <jansson.h>
#include <string.h>
#include <zlib.h>

#include "data/format.h"

enum {
    ZIP64_VERSION = 45,
    UTF8_NAME_FLAG = 1 << 11,
    JANUARY_1980 = 1 << 5 | 1, /* the earliest date, so that equal results are equal files */
    ZIP64_EXTRA_TAG = 1,
    LOCAL_HEADER_BYTES = 30,
    LOCAL_EXTRA_BYTES = 20,
    CENTRAL_EXTRA_BYTES = 28,
    ZIP64_END_BYTES = 56,
    LONGEST_RECORD_BYTES = UINT16_MAX + 128
};

#define SEE_ZIP64 UINT32_MAX

typedef struct record {
    uint8_t *bytes;
    size_t size;
} record;

static void put_bytes(record *r, const void *bytes, size_t size) {
    memcpy(r->bytes + r->size, bytes, size);
    r->size += size;
}

static void put(record *r, uint64_t number, size_t size) {
    put_bytes(r, &number, size);
}

static weft_status write_record(weft_new_file *file, record *r, int64_t *offset) {
    WEFT_TRY(weft_file_write_at(file, *offset, r->bytes, r->size));
    *offset += (int64_t)r->size;
    r->size = 0;
    return NULL;
}

static size_t name_bytes(const weft_stored_array *array) {
    return strlen(array->name) + strlen(WEFT_NPZ_MEMBER_ENDING);
}

static int64_t local_header_bytes(const weft_stored_array *array) {
    return LOCAL_HEADER_BYTES + (int64_t)name_bytes(array) + LOCAL_EXTRA_BYTES;
}

static int64_t member_offset(const weft_stored_array *array) {
    return array->offset - (int64_t)array->header.size - local_header_bytes(array);
}

static bool is_utf8(const char *text) {
    json_t *checked = json_string(text);
    json_decref(checked);
    return checked != NULL;
}

/* What a member's local header and its entry in the central directory both say. */
static void put_common_fields(record *r, const weft_stored_array *array, size_t extra_bytes) {
    uLong of_header = crc32_z(0, array->header.data, array->header.size);
    put(r, ZIP64_VERSION, 2);
    put(r, is_utf8(array->name) ? UTF8_NAME_FLAG : 0, 2);
    put(r, 0, 4); /* no compression, and midnight */
    put(r, JANUARY_1980, 2);
    put(r, crc32_combine(of_header, array->crc, weft_stored_bytes(array)), 4);
    put(r, SEE_ZIP64, 4); /* the compressed size */
    put(r, SEE_ZIP64, 4); /* the size */
    put(r, name_bytes(array), 2);
    put(r, extra_bytes, 2);
}

static void put_name_and_sizes(record *r, const weft_stored_array *array, size_t extra_bytes) {
    uint64_t size = array->header.size + (uint64_t)weft_stored_bytes(array);
    put_bytes(r, array->name, strlen(array->name));
    put_bytes(r, WEFT_NPZ_MEMBER_ENDING, strlen(WEFT_NPZ_MEMBER_ENDING));
    put(r, ZIP64_EXTRA_TAG, 2);
    put(r, extra_bytes - 4, 2);
    put(r, size, 8);
    put(r, size, 8);
}

static void put_central_entry(record *r, const weft_stored_array *array) {
    put_bytes(r, "PK\x01\x02", 4);
    put(r, ZIP64_VERSION, 2);
    put_common_fields(r, array, CENTRAL_EXTRA_BYTES);
    put(r, 0, 4);         /* no comment, and disk 0 */
    put(r, 0, 6);         /* no attributes */
    put(r, SEE_ZIP64, 4); /* the offset */
    put_name_and_sizes(r, array, CENTRAL_EXTRA_BYTES);
    put(r, (uint64_t)member_offset(array), 8);
}

static void put_end(record *r, uint64_t count, uint64_t directory_at, uint64_t end_at) {
    put_bytes(r, "PK\x06\x06", 4); /* zip64's end record */
    put(r, ZIP64_END_BYTES - 12, 8);
    put(r, ZIP64_VERSION, 2);
    put(r, ZIP64_VERSION, 2);
    put(r, 0, 8); /* disk 0, twice */
    put(r, count, 8);
    put(r, count, 8);
    put(r, end_at - directory_at, 8);
    put(r, directory_at, 8);
    put_bytes(r, "PK\x06\x07", 4); /* where that record is */
    put(r, 0, 4);
    put(r, end_at, 8);
    put(r, 1, 4);                  /* one disk */
    put_bytes(r, "PK\x05\x06", 4); /* the classic end record, which defers to zip64's */
    put(r, 0, 4);
    put(r, SEE_ZIP64, 4); /* both counts */
    put(r, SEE_ZIP64, 4);
    put(r, SEE_ZIP64, 4);
    put(r, 0, 2); /* no comment */
}

weft_status weft_npz_lay_out(weft_arena *arena, weft_new_file *file, weft_stored_array *arrays,
                             int count) {
    (void)file;
    int64_t end = 0;
    for (weft_stored_array *array = arrays; array < arrays + count; array++) {
        if (name_bytes(array) > UINT16_MAX)
            return weft_refuse("the name \"%.40s...\" is too long for an .npz; write .safetensors",
                               array->name);
        if (array->tensor.dtype == WEFT_BF16) /* NumPy cannot load it; float32 holds it exactly */
            array->tensor.dtype = WEFT_F32;
        WEFT_TRY(weft_npy_header(arena, &array->tensor, &array->header));
        array->offset = end + local_header_bytes(array) + (int64_t)array->header.size;
        end = array->offset + weft_stored_bytes(array);
    }
    return NULL;
}

weft_status weft_npz_finish(weft_arena *arena, weft_new_file *file, const weft_stored_array *arrays,
                            int count) {
    record r = {0};
    WEFT_TRY_NEW(arena, r.bytes, LONGEST_RECORD_BYTES);
    int64_t directory_at = arrays[count - 1].offset + weft_stored_bytes(&arrays[count - 1]);
    int64_t end = directory_at;
    for (const weft_stored_array *array = arrays; array < arrays + count; array++) {
        int64_t offset = member_offset(array);
        put_bytes(&r, "PK\x03\x04", 4);
        put_common_fields(&r, array, LOCAL_EXTRA_BYTES);
        put_name_and_sizes(&r, array, LOCAL_EXTRA_BYTES);
        WEFT_TRY(write_record(file, &r, &offset));
        WEFT_TRY(weft_file_write_at(file, offset, array->header.data, array->header.size));
        put_central_entry(&r, array);
        WEFT_TRY(write_record(file, &r, &end));
    }
    put_end(&r, (uint64_t)count, (uint64_t)directory_at, (uint64_t)end);
    return write_record(file, &r, &end);
}
