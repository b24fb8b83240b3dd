/* Walking through the spans of a bucket. */
#include "comm/bucket.h"

#include <string.h>

weft_bucket weft_bucket_of(const weft_span *spans, int count, weft_dtype dtype) {
    weft_bucket bucket = {.span = spans, .dtype = dtype};
    for (int i = 0; i < count; i++)
        bucket.left += (size_t)spans[i].count * weft_dtype_size(dtype);
    return bucket;
}

size_t weft_bucket_take(weft_bucket *bucket, size_t most, char **piece) {
    size_t size = weft_dtype_size(bucket->dtype), bytes;
    while (!(bytes = (size_t)bucket->span->count * size - bucket->offset)) {
        bucket->span++;
        bucket->offset = 0;
    }
    if (bytes > most)
        bytes = most;
    *piece = (char *)bucket->span->data + bucket->offset;
    bucket->offset += bytes;
    bucket->left -= bytes;
    return bytes;
}

void weft_bucket_pack(weft_bucket *bucket, char *to, size_t bytes) {
    char *piece;
    for (size_t done = 0, size; done < bytes; done += size) {
        size = weft_bucket_take(bucket, bytes - done, &piece);
        memcpy(to + done, piece, size);
    }
}

void weft_bucket_unpack(weft_bucket *bucket, const char *from, size_t bytes) {
    char *piece;
    for (size_t done = 0, size; done < bytes; done += size) {
        size = weft_bucket_take(bucket, bytes - done, &piece);
        memcpy(piece, from + done, size);
    }
}

void weft_bucket_skip(weft_bucket *bucket, size_t bytes) {
    char *piece;
    while (bytes)
        bytes -= weft_bucket_take(bucket, bytes, &piece);
}
