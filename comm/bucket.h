/* A cursor over scattered memory, such as the gradients of one bucket, as if that were one array of
 * bytes. */
#ifndef WEFT_COMM_BUCKET_H
#define WEFT_COMM_BUCKET_H

#include "comm/types.h"

/* The bytes that remain of a list of spans, or of equal runs at a fixed stride. Advancing a copy of
 * the struct leaves the original where it was. */
typedef struct weft_bucket {
    char *at;
    size_t contiguous; /* bytes from there */
    size_t left;       /* bytes, in all */
    const weft_span *next;
    size_t length, gap; /* of runs, where there is no next span */
    weft_dtype dtype;
} weft_bucket;

weft_bucket weft_bucket_of(const weft_span *spans, int count, weft_dtype dtype);
/* `length` and `stride` are in bytes. */
weft_bucket weft_bucket_of_runs(void *first, size_t runs, size_t length, size_t stride,
                                weft_dtype dtype);
weft_bucket weft_bucket_of_bytes(void *data, size_t bytes);

/* Moves past the next contiguous piece, of at most `most` bytes, and returns its size. Some bytes
 * must be left. */
size_t weft_bucket_take(weft_bucket *bucket, size_t most, char **piece);

/* Moves past the next `most` bytes, or all that are left, and returns them as a bucket. */
weft_bucket weft_bucket_cut(weft_bucket *bucket, size_t most);

/* Makes `count` parts, of which the first `filled` are about equal and the others empty. */
void weft_bucket_divide(weft_bucket bucket, int filled, weft_bucket *parts, int count);

/* The bytes left in the longest of them. */
size_t weft_longest_bucket(const weft_bucket *buckets, int count);

/* Where all its bytes are, or NULL if they are scattered. */
char *weft_bucket_address(weft_bucket bucket);

/* Each copies all that is left out of the bucket, or into it. */
void weft_bucket_pack(weft_bucket bucket, char *to);
void weft_bucket_unpack(weft_bucket bucket, const char *from);

/* Adds the bucket's elements to those of `sum`. */
void weft_bucket_add(weft_bucket bucket, char *sum);
void weft_add_terms(weft_dtype dtype, void *restrict sum, const void *restrict term, size_t bytes);

/* Adds `count` bfloat16 arrays, whose starts are `stride` bytes apart, in float32, and rounds once.
 * `sum` may be one of the arrays. */
void weft_sum_bf16(void *sum, const char *terms, size_t stride, int count, size_t bytes);

#endif
