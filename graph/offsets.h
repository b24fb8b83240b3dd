/* Packing buffers into one arena by their lifetimes. */
#ifndef WEFT_GRAPH_OFFSETS_H
#define WEFT_GRAPH_OFFSETS_H

#include "core/arena.h"

#define WEFT_BUFFER_ALIGNMENT 64

typedef struct weft_lifetime {
    size_t bytes;
    int first, last; /* the steps that use it, both included */
    size_t offset;   /* the result */
} weft_lifetime;

/* Gives aligned offsets such that buffers that are alive together do not overlap. */
WEFT_CHECKED weft_status weft_plan_offsets(weft_lifetime *const *buffers, int count,
                                           size_t *arena_bytes);

#endif
