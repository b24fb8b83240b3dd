/* Walking through a bucket: cutting, copying and adding. */
#include "comm/bucket.h"

#include <string.h>

#include "core/bf16.h"
#include "core/vectorized.h"

enum {
    TILE = 512,       /* bfloat16 elements that are summed at a time */
    GRAIN_BYTES = 128 /* parts start on whole elements, and share no pair of cache lines */
};

weft_bucket weft_bucket_of(const weft_span *spans, int count, weft_dtype dtype) {
    weft_bucket bucket = {.next = spans, .dtype = dtype};
    for (int i = 0; i < count; i++)
        bucket.left += (size_t)spans[i].count * weft_dtype_size(dtype);
    return bucket;
}

weft_bucket weft_bucket_of_runs(void *first, size_t runs, size_t length, size_t stride,
                                weft_dtype dtype) {
    return (weft_bucket){.at = first,
                         .contiguous = length,
                         .left = runs * length,
                         .length = length,
                         .gap = stride - length,
                         .dtype = dtype};
}

weft_bucket weft_bucket_of_bytes(void *data, size_t bytes) {
    return weft_bucket_of_runs(data, 1, bytes, bytes, WEFT_U8);
}

size_t weft_bucket_take(weft_bucket *bucket, size_t most, char **piece) {
    while (!bucket->contiguous) {
        const weft_span *span = bucket->next ? bucket->next++ : NULL;
        bucket->at = span ? span->data : bucket->at + bucket->gap;
        bucket->contiguous =
            span ? (size_t)span->count * weft_dtype_size(bucket->dtype) : bucket->length;
    }
    size_t bytes = bucket->contiguous < most ? bucket->contiguous : most;
    *piece = bucket->at;
    bucket->at += bytes;
    bucket->contiguous -= bytes;
    bucket->left -= bytes;
    return bytes;
}

weft_bucket weft_bucket_cut(weft_bucket *bucket, size_t most) {
    weft_bucket front = *bucket;
    if (front.left <= most) {
        bucket->left = 0;
        return front;
    }
    front.left = most;
    for (char *piece; most;)
        most -= weft_bucket_take(bucket, most, &piece);
    return front;
}

void weft_bucket_divide(weft_bucket bucket, int filled, weft_bucket *parts, int count) {
    size_t grains = (bucket.left + GRAIN_BYTES - 1) / GRAIN_BYTES;
    size_t each = (grains + (size_t)filled - 1) / (size_t)filled * GRAIN_BYTES;
    for (int i = 0; i < count; i++)
        parts[i] = weft_bucket_cut(&bucket, each);
}

size_t weft_longest_bucket(const weft_bucket *buckets, int count) {
    size_t longest = 0;
    for (int i = 0; i < count; i++)
        longest = buckets[i].left > longest ? buckets[i].left : longest;
    return longest;
}

char *weft_bucket_address(weft_bucket bucket) {
    char *piece = NULL;
    if (bucket.left)
        weft_bucket_take(&bucket, bucket.left, &piece);
    return bucket.left ? NULL : piece;
}

void weft_bucket_pack(weft_bucket bucket, char *to) {
    char *piece;
    for (size_t size; bucket.left; to += size) {
        size = weft_bucket_take(&bucket, bucket.left, &piece);
        memcpy(to, piece, size);
    }
}

void weft_bucket_unpack(weft_bucket bucket, const char *from) {
    char *piece;
    for (size_t size; bucket.left; from += size) {
        size = weft_bucket_take(&bucket, bucket.left, &piece);
        memcpy(piece, from, size);
    }
}

void weft_bucket_add(weft_bucket bucket, char *sum) {
    char *piece;
    for (size_t size; bucket.left; sum += size) {
        size = weft_bucket_take(&bucket, bucket.left, &piece);
        weft_add_terms(bucket.dtype, sum, piece, size);
    }
}

#define ADD(type)                                                                                  \
    for (size_t i = 0; i < bytes / sizeof(type); i++) {                                            \
        ((type *)sum)[i] += ((const type *)term)[i];                                               \
    }

/* Unsigned sums have the bits of signed ones, and may overflow. Static, since GCC would export a
 * function that has clones. */
WEFT_VECTORIZED static void add_terms(weft_dtype dtype, void *restrict sum,
                                      const void *restrict term, size_t bytes) {
    if (dtype == WEFT_F32) {
        ADD(float)
    } else if (dtype == WEFT_BF16) {
        weft_bf16 *x = sum;
        const weft_bf16 *y = term;
        for (size_t i = 0; i < bytes / sizeof *x; i++)
            x[i] = weft_bf16_from_float(weft_bf16_to_float(x[i]) + weft_bf16_to_float(y[i]));
    } else if (dtype == WEFT_F64) {
        ADD(double)
    } else if (weft_dtype_size(dtype) == sizeof(uint32_t)) {
        ADD(uint32_t)
    } else {
        ADD(uint64_t)
    }
}

void weft_add_terms(weft_dtype dtype, void *restrict sum, const void *restrict term, size_t bytes) {
    add_terms(dtype, sum, term, bytes);
}

void weft_sum_bf16(void *sum, const char *terms, size_t stride, int count, size_t bytes) {
    float total[TILE], term[TILE];
    int64_t length = (int64_t)(bytes / sizeof(weft_bf16));
    for (int64_t at = 0; at < length; at += TILE) {
        int64_t tile = length - at < TILE ? length - at : TILE;
        weft_bf16_widen(total, (const weft_bf16 *)terms + at, tile);
        for (int k = 1; k < count; k++) {
            weft_bf16_widen(term, (const weft_bf16 *)(terms + (size_t)k * stride) + at, tile);
            add_terms(WEFT_F32, total, term, (size_t)tile * sizeof *term);
        }
        weft_bf16_round((weft_bf16 *)sum + at, total, tile);
    }
}
