/* Walking through the spans of a bucket as if they were one array of bytes. */
#ifndef WEFT_COMM_BUCKET_H
#define WEFT_COMM_BUCKET_H

#include "comm/comm.h"

/* What is left of a bucket. A copy keeps its place. */
typedef struct weft_bucket {
    const weft_span *span;
    size_t offset; /* bytes into that span */
    size_t left;   /* bytes, in all spans */
    weft_dtype dtype;
} weft_bucket;

weft_bucket weft_bucket_of(const weft_span *spans, int count, weft_dtype dtype);

/* Moves past the next contiguous piece, of at most `most` bytes, and returns its size. Some bytes
 * must be left. */
size_t weft_bucket_take(weft_bucket *bucket, size_t most, char **piece);

/* Each moves past the next `bytes`, which it copies out of the bucket, or into it. */
void weft_bucket_pack(weft_bucket *bucket, char *to, size_t bytes);
void weft_bucket_unpack(weft_bucket *bucket, const char *from, size_t bytes);

void weft_bucket_skip(weft_bucket *bucket, size_t bytes);

#endif
