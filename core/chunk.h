/* Moving a large tensor in parts: between a chunk on the whole, and a share of it. */
#ifndef WEFT_CORE_CHUNK_H
#define WEFT_CORE_CHUNK_H

#include "core/dtype.h"
#include "core/share.h"

/* The most of a tensor that loading or saving holds at a time. A multiple of each element size. */
#define WEFT_CHUNK_BYTES ((size_t)4 << 20)

/* Consecutive elements of a row-major tensor. */
typedef struct weft_chunk {
    int64_t first, count;
    size_t element_size;
    void *data;
} weft_chunk;

/* The longest chunk from `first` that ends by `end`. */
weft_chunk weft_chunk_at(int64_t first, int64_t end, weft_dtype dtype, void *data);

static inline size_t weft_chunk_bytes(const weft_chunk *chunk) {
    return (size_t)chunk->count * chunk->element_size;
}

/* A share's elements ascend, so those in a chunk are consecutive within the share. Returns how
 * many they are, and in *start where they begin. */
int64_t weft_chunk_overlap(const weft_chunk *chunk, const weft_share *share, int64_t *start);

/* Copies the share's elements from the chunk to their places in `own`, which holds the share. */
void weft_chunk_pick(const weft_chunk *chunk, const weft_share *share, void *own);

/* Copies the share's elements [first, end), which must lie in the chunk, to the start of `out`. */
void weft_chunk_pick_range(const weft_chunk *chunk, const weft_share *share, int64_t first,
                           int64_t end, void *out);

/* Copies the share's elements into the chunk from `overlap`, which holds only those in the chunk.
 */
void weft_chunk_fill(const weft_chunk *chunk, const weft_share *share, const void *overlap);

#endif
