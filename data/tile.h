/* The piece of an array that is converted and checked at once, while it is in cache. */
#ifndef WEFT_DATA_TILE_H
#define WEFT_DATA_TILE_H

#include "data/array.h"
#include "data/format.h"

enum {
    WEFT_TILE = 1024 /* elements */
};

/* Up to WEFT_TILE elements of a part, from its element `first` in row-major order. */
typedef struct weft_tile {
    const weft_array_part *part;
    int64_t first, count;
    const uint8_t *stored; /* row-major and little-endian, in the part's dtype */
} weft_tile;

/* Refuses a value that the column does not allow. `fed` is what the tile was converted to. */
WEFT_CHECKED weft_status weft_tile_check(const weft_tile *tile, const weft_column *column,
                                         const void *fed);

#endif
