/* Kernels that move elements: strided copies, conversions between layouts, and lookups. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_MAPS_MOVEMENT_H
#define WEFT_DEVICES_CUDA_KERNELS_MAPS_MOVEMENT_H

#include "devices/cuda/kernels/thread.h"

typedef struct weft_move {
    weft_walk walk; /* of `to`, `from` and `bias` */
    void *to;
    const void *from;
    int64_t size; /* of a unit, which is what a copy's walk counts and an item moves */

    /* The rest is for a conversion, whose item is `width` neighbouring elements. */
    int64_t width;
    const void *bias;
    bool to_rounded, from_rounded, adds;
} weft_move;

WEFT_BODY void weft_move_units(const weft_move *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    weft_copy_unit(a->to, at.of[0], a->from, at.of[1], a->size);
}

enum {
    WEFT_TILE = 64,
};

/* A stack of matrices, each of which is transposed: element (row, column) moves from
 * row from_stride + column to column to_stride + row. An item is a block, which takes a tile
 * through shared memory, so that its warps both read and write neighbouring elements. */
typedef struct weft_turn {
    weft_walk stack; /* of `to` and `from` */
    void *to;
    const void *from;
    int64_t rows, columns, to_stride, from_stride;
    bool is_short; /* an element has 2 bytes, and not 4 */
} weft_turn;

WEFT_BODY void weft_turn_tiles(const weft_turn *a, weft_thread t) {
    enum {
        PITCH = WEFT_TILE + 1, /* so that a column's elements lie in different banks */
        BAND = WEFT_BLOCK / WEFT_TILE,
    };
    WEFT_SHARED(uint32_t, tile, WEFT_TILE * PITCH);
    weft_triple place = weft_take_apart(t.item, weft_divide_up(a->rows, WEFT_TILE),
                                        weft_divide_up(a->columns, WEFT_TILE));
    weft_places start = weft_locate(&a->stack, place.outer);
    int64_t row = place.middle * WEFT_TILE, column = place.inner * WEFT_TILE;
    int rows = (int)weft_least(WEFT_TILE, a->rows - row);
    int columns = (int)weft_least(WEFT_TILE, a->columns - column), along = t.lane % WEFT_TILE;
    int64_t from = start.of[1] + row * a->from_stride + column + along;
    int64_t to = start.of[0] + column * a->to_stride + row + along;
    WEFT_UNROLL_ALL
    for (int turn = 0; turn < WEFT_TILE / BAND; turn++) {
        int r = turn * BAND + t.lane / WEFT_TILE;
        int64_t at = from + r * a->from_stride;
        tile[r * PITCH + along] = r >= rows || along >= columns ? 0
                                  : a->is_short                 ? ((const uint16_t *)a->from)[at]
                                                                : ((const uint32_t *)a->from)[at];
    }
    weft_barrier();
    for (int c = t.lane / WEFT_TILE; c < columns && along < rows; c += BAND) {
        if (a->is_short)
            ((uint16_t *)a->to)[to + c * a->to_stride] = (uint16_t)tile[along * PITCH + c];
        else
            ((uint32_t *)a->to)[to + c * a->to_stride] = tile[along * PITCH + c];
    }
}

/* The table is [outer, height, width], and the result [outer, count, width], in units. An item is
 * one of the result's. */
typedef struct weft_lookup {
    const void *table;
    const int64_t *ids;
    void *result;
    int64_t height, count, width, size;
    bool by_element; /* the ids have the result's shape, and not [count] */
    weft_alarm alarm;
} weft_lookup;

WEFT_BODY void weft_look_up(const weft_lookup *a, weft_thread t) {
    weft_triple at = weft_take_apart(t.item, a->count, a->width);
    int64_t id = a->ids[a->by_element ? t.item : at.middle];
    int64_t row = weft_checked_row(&a->alarm, id, a->height);
    if (row < a->height)
        weft_copy_unit(a->result, t.item, a->table,
                       (at.outer * a->height + row) * a->width + at.inner, a->size);
}

#endif

#ifdef real

WEFT_BODY void TYPED(weft_convert_floats)(const weft_move *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item * a->width);
    TYPED(weft_pack) x = TYPED(weft_load)(a->from, a->from_rounded, at.of[1], a->width);
    int64_t bias_step = a->walk.strides[a->walk.last][2];
    WEFT_UNROLL
    for (int k = 0; k < WEFT_PACK; k++)
        if (a->bias && k < a->width)
            x.at[k] += ((const real *)a->bias)[at.of[2] + k * bias_step];
    if (a->adds)
        x = TYPED(weft_add_packs)(x, TYPED(weft_load)(a->to, a->to_rounded, at.of[0], a->width));
    TYPED(weft_store)(a->to, a->to_rounded, at.of[0], a->width, x);
}

#endif
