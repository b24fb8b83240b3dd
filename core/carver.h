/* Laying pieces out in one block of memory. Each piece starts on a multiple of 64 bytes. */
#ifndef WEFT_CORE_CARVER_H
#define WEFT_CORE_CARVER_H

#include <stddef.h>

typedef struct weft_carver {
    char *start; /* NULL only measures the block */
    size_t used;
} weft_carver;

/* The next piece, or NULL while measuring. */
static inline void *weft_carve(weft_carver *carver, size_t bytes) {
    size_t at = carver->used;
    carver->used += (bytes + 63) / 64 * 64;
    return carver->start ? carver->start + at : NULL;
}

#endif
