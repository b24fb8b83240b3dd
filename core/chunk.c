/* Where a chunk and a share meet. */
#include "core/chunk.h"

#include <string.h>

#include "core/sizes.h"

weft_chunk weft_chunk_at(int64_t first, int64_t end, weft_dtype dtype, void *data) {
    size_t size = weft_dtype_size(dtype);
    return (weft_chunk){first, weft_least(end - first, (int64_t)(WEFT_CHUNK_BYTES / size)), size,
                        data};
}

/* How many of the share's elements lie before element `index` of the whole. */
static int64_t count_before(const weft_share *share, int64_t index) {
    int64_t rest = index - share->offset;
    if (rest <= 0 || weft_share_count(share) == 0)
        return 0;
    int64_t group =
        share->groups > 1 ? weft_least(rest / share->group_stride, share->groups - 1) : 0;
    rest -= group * share->group_stride;
    int64_t run = share->runs > 1 ? weft_least(rest / share->stride, share->runs - 1) : 0;
    rest -= run * share->stride;
    return (group * share->runs + run) * share->length + weft_least(rest, share->length);
}

int64_t weft_chunk_overlap(const weft_chunk *chunk, const weft_share *share, int64_t *start) {
    *start = count_before(share, chunk->first);
    return count_before(share, chunk->first + chunk->count) - *start;
}

/* The part of the chunk that holds the share's elements from `index` to the end of their run, or
 * to `end`. */
static weft_chunk run_at(const weft_chunk *chunk, const weft_share *share, int64_t index,
                         int64_t end) {
    int64_t first = weft_share_index(share, index);
    size_t size = chunk->element_size;
    return (weft_chunk){first, weft_least(end - index, share->length - index % share->length), size,
                        (char *)chunk->data + (size_t)(first - chunk->first) * size};
}

void weft_chunk_pick_range(const weft_chunk *chunk, const weft_share *share, int64_t first,
                           int64_t end, void *out) {
    for (int64_t index = first; index < end;) {
        weft_chunk run = run_at(chunk, share, index, end);
        memcpy((char *)out + (size_t)(index - first) * run.element_size, run.data,
               weft_chunk_bytes(&run));
        index += run.count;
    }
}

void weft_chunk_pick(const weft_chunk *chunk, const weft_share *share, void *own) {
    int64_t start, count = weft_chunk_overlap(chunk, share, &start);
    if (count)
        weft_chunk_pick_range(chunk, share, start, start + count,
                              (char *)own + (size_t)start * chunk->element_size);
}

void weft_chunk_fill(const weft_chunk *chunk, const weft_share *share, const void *overlap) {
    int64_t start, count = weft_chunk_overlap(chunk, share, &start);
    for (int64_t index = start; index < start + count;) {
        weft_chunk run = run_at(chunk, share, index, start + count);
        memcpy(run.data, (const char *)overlap + (size_t)(index - start) * run.element_size,
               weft_chunk_bytes(&run));
        index += run.count;
    }
}
