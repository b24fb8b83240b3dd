/* What the file formats give to the rest of data/. */
#ifndef WEFT_DATA_FORMAT_H
#define WEFT_DATA_FORMAT_H

#include "core/file.h"
#include "core/tensor.h"

/* The most that a data set may inflate to, since every rank holds its own copy. */
#define WEFT_MAX_INFLATED_GIB 16
#define WEFT_MAX_INFLATED_BYTES ((size_t)WEFT_MAX_INFLATED_GIB << 30)
#define WEFT_INFLATED_IN_MEMORY_BYTES ((size_t)1 << 30)

/* No byte of a deflate stream stands for more bytes than this. */
#define WEFT_DEFLATE_RATIO 1032

/* An array up to this size is checked whole at start-up: its checksum and its values. */
#define WEFT_QUICK_BYTES ((size_t)64 << 20)

#define WEFT_GZIP_MAGIC "\x1f\x8b\x08"
#define WEFT_MEGATRON_INDEX_MAGIC "MMIDIDX"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the formats assume a little-endian host");

/* One file's array, as it lies there. */
typedef struct weft_array_part {
    const char *path;
    int64_t first_row;   /* in the joined array */
    const uint8_t *data; /* of any alignment */
    weft_dtype dtype;
    weft_shape shape;
    bool big_endian, fortran_order;
    /* For values that do not lie in the file as they are read, such as compressed chunks, `data` is
     * NULL. This then copies `count` elements from element `first`, row-major and little-endian.
     * Any thread may call it, and its errors name the file and the array. */
    weft_status (*fetch)(const struct weft_array_part *part, int64_t first, int64_t count,
                         uint8_t *out);
    void *fetcher; /* the format's own */
    /* Of an archive's member that is too large to check at start-up: the bytes that are left to
     * check, the CRC-32 of those before them, and the one that the archive states. */
    weft_bytes unverified;
    uint32_t crc, stated_crc;
} weft_array_part;

/* The bytes that a data set has cost so far, which are bounded however many files it has. */
typedef struct weft_effort {
    size_t inflated, in_memory; /* `in_memory` is the part that is not in temporary files */
    size_t checksummed;
    bool is_shuffled;              /* rows will be read in a random order */
    struct weft_slab_cache *slabs; /* of all its HDF5 files, once one needs it */
    const char *slow_to_read;      /* a note for the user about an array, or NULL */
} weft_effort;

/* An array that has been seen in a file, and not yet decoded. */
typedef struct weft_member {
    const char *name;
    weft_bytes bytes;    /* that the array lies within */
    void *handle;        /* the format's own */
    uint64_t index;      /* the format's own */
    size_t inflated;     /* the bytes that decoding it will inflate */
    weft_effort *effort; /* set by the data set */
} weft_member;

typedef struct weft_members {
    weft_member *items;
    int count;
} weft_members;

/* Where one array of results lies in its file. */
typedef struct weft_stored_array {
    const char *name;
    weft_tensor tensor; /* without data, and of the dtype that the file holds */
    int64_t offset;     /* of the values */
    weft_bytes header;  /* what precedes them, if the format has that for each array */
    uint32_t crc;       /* the values' CRC-32, for `finish` */
} weft_stored_array;

static inline int64_t weft_stored_bytes(const weft_stored_array *array) {
    return (int64_t)weft_tensor_bytes(&array->tensor);
}

/* Its errors leave the path and the name of the array to the caller. */
typedef struct weft_format {
    /* `start` is at least the first 16 bytes of a file that has so many. */
    bool (*recognises)(weft_bytes start);
    /* NULL for a format that holds one array, without a name. */
    weft_status (*list)(weft_arena *arena, weft_bytes file, weft_members *members);
    weft_status (*decode)(weft_arena *arena, const weft_member *member, weft_array_part *part);
    /* Sets all of a part but its data. NULL unless a file is a header, and then only values. */
    weft_status (*read_header)(weft_arena *arena, weft_bytes start, weft_array_part *part,
                               size_t *values_at);
    bool has_groups; /* its members' names are paths */
    /* The rest is NULL for a format that results are not written in. */
    const char *ending;
    /* Gives the arrays ascending offsets, and may give them a dtype that holds theirs exactly. */
    weft_status (*lay_out)(weft_arena *arena, weft_new_file *file, weft_stored_array *arrays,
                           int count);
    /* Writes what depends on the values' checksums. NULL for a format that has none. */
    weft_status (*finish)(weft_arena *arena, weft_new_file *file, const weft_stored_array *arrays,
                          int count);
} weft_format;

extern const weft_format weft_npy_format, weft_npz_format, weft_idx_format, weft_safetensors_format,
    weft_onnx_tensor_format, weft_hdf5_format;

/* These are only recognised, and have no `decode`. */
extern const weft_format weft_parquet_format, weft_picture_format, weft_text_format,
    weft_unknown_format;

/* A refusal says what else the file is. */
WEFT_CHECKED weft_status weft_format_recognise(weft_bytes start, const weft_format **format);

/* Inflates `file`, which is the file at `path`, if it is gzipped. Tells its format by its content,
 * and leaves a file alone whose format has no `decode`. */
WEFT_CHECKED weft_status weft_format_open(weft_arena *arena, weft_effort *effort, const char *path,
                                          weft_bytes *file, const weft_format **format);

/* The format that a path's ending asks results to be written in. */
WEFT_CHECKED weft_status weft_format_for_results(const char *path, const weft_format **format);

/* Gives a part of known dtype and shape its values, which must be exactly as many as those say. */
WEFT_CHECKED weft_status weft_part_take_values(weft_array_part *part, const uint8_t *values,
                                               size_t size);

/* Checks more of a mapped part's CRC, until weft_now passes the deadline. */
WEFT_CHECKED weft_status weft_npz_verify(weft_array_part *part, double deadline);

uint64_t weft_little_endian(const uint8_t *bytes, size_t size);

/* Refuses to inflate `size` bytes more, if that would pass the limit. */
WEFT_CHECKED weft_status weft_check_inflation(const weft_effort *effort, size_t size);

/* Checks that, and gives room for them, which the arena owns. */
WEFT_CHECKED weft_status weft_inflate_buffer(weft_arena *arena, weft_effort *effort, size_t size,
                                             uint8_t **room);

/* Replaces `file`, which is the gzip file at `path`, with what it holds. */
WEFT_CHECKED weft_status weft_gzip_inflate(weft_arena *arena, weft_effort *effort, const char *path,
                                           weft_bytes *file, const weft_format **format);

/* What precedes the values of a row-major array in an .npy file. Not for bfloat16. */
WEFT_CHECKED weft_status weft_npy_header(weft_arena *arena, const weft_tensor *array,
                                         weft_bytes *header);

#define WEFT_NPZ_MEMBER_ENDING ".npy"

WEFT_CHECKED weft_status weft_npz_lay_out(weft_arena *arena, weft_new_file *file,
                                          weft_stored_array *arrays, int count);
WEFT_CHECKED weft_status weft_npz_finish(weft_arena *arena, weft_new_file *file,
                                         const weft_stored_array *arrays, int count);

#endif
