/* Greedy packing: largest buffer first, each into the lowest gap that its contemporaries leave. */
#include "graph/offsets.h"

#include <stdlib.h>

static size_t end_of(const weft_lifetime *buffer) {
    size_t mask = WEFT_BUFFER_ALIGNMENT - 1;
    return buffer->offset + ((buffer->bytes + mask) & ~mask);
}

static int larger_first(const void *left, const void *right) {
    const weft_lifetime *a = *(weft_lifetime *const *)left, *b = *(weft_lifetime *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->first != b->first ? a->first - b->first : a->last - b->last;
}

/* `placed` is sorted by offset. */
static size_t lowest_gap(const weft_lifetime *buffer, weft_lifetime *const *placed, int count) {
    size_t offset = 0;
    for (int i = 0; i < count && placed[i]->offset < offset + buffer->bytes; i++)
        if (placed[i]->first <= buffer->last && buffer->first <= placed[i]->last &&
            end_of(placed[i]) > offset)
            offset = end_of(placed[i]);
    return offset;
}

weft_status weft_plan_offsets(weft_arena *scratch, weft_lifetime *const *buffers, int count,
                              size_t *arena_bytes) {
    /* Its front holds the placed buffers, by offset, and its back the others, by size. */
    weft_lifetime **order = weft_arena_copy(scratch, buffers, count, sizeof(weft_lifetime *));
    WEFT_TRY_POINTER(order);
    qsort(order, (size_t)count, sizeof(weft_lifetime *), larger_first);
    *arena_bytes = 0;
    for (int i = 0; i < count; i++) {
        weft_lifetime *buffer = order[i];
        buffer->offset = lowest_gap(buffer, order, i);
        if (buffer->offset > SIZE_MAX / 2 || buffer->bytes > SIZE_MAX / 4)
            return weft_refuse("a step needs more memory than can be addressed");
        if (end_of(buffer) > *arena_bytes)
            *arena_bytes = end_of(buffer);
        int at = i;
        for (; at > 0 && order[at - 1]->offset > buffer->offset; at--)
            order[at] = order[at - 1];
        order[at] = buffer;
    }
    return NULL;
}
