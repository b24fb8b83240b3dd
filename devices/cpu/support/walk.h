/* Iterating over several strided operands together, in runs along the innermost axis. Axes are
 * merged where they can be, so that the runs are long. */
#ifndef WEFT_DEVICES_CPU_SUPPORT_WALK_H
#define WEFT_DEVICES_CPU_SUPPORT_WALK_H

#include "devices/cpu/kernels.h"

#define WEFT_WALK_OPERANDS 4

/* Axes, outermost first, with each operand's stride in elements. It starts as WEFT_NEW_WALK. */
typedef struct weft_walk {
    int last;      /* the axis along which runs go */
    int64_t count; /* the product of the sizes */
    int64_t sizes[WEFT_MAX_RANK], strides[WEFT_MAX_RANK][WEFT_WALK_OPERANDS];
} weft_walk;

#define WEFT_NEW_WALK ((weft_walk){.count = 1, .sizes = {1}})
#define WEFT_STRIDES(...) ((const int64_t[WEFT_WALK_OPERANDS]){__VA_ARGS__})

/* Adds an innermost axis, merging it with the one before where the strides allow. */
void weft_walk_add_axis(weft_walk *walk, int64_t size, const int64_t *strides);

/* An axis's row-major stride, or 0 if its size is one, so that it broadcasts. */
int64_t weft_stride(const weft_shape *shape, int axis);

/* Walks the first `axes` axes of shapes[0], to which the other shapes broadcast. */
weft_walk weft_walk_broadcasting(const weft_shape *const *shapes, int count, int axes);

/* A run of `length` elements, of which operand i has the first at at[i] and the others steps[i]
 * apart:
 *     for (weft_cursor run = weft_first_run(walk, first, end); run.length; weft_next_run(&run)) */
typedef struct weft_cursor {
    int64_t length, at[WEFT_WALK_OPERANDS];
    const int64_t *steps;

    const weft_walk *walk;
    int64_t left, index[WEFT_MAX_RANK];
} weft_cursor;

/* The first run of the walk's elements [first, end). */
weft_cursor weft_first_run(const weft_walk *walk, int64_t first, int64_t end);

static inline __attribute__((always_inline)) void weft_cursor_move(weft_cursor *run, int axis,
                                                                   int64_t distance) {
    run->index[axis] += distance;
    for (int i = 0; i < WEFT_WALK_OPERANDS; i++)
        run->at[i] += distance * run->walk->strides[axis][i];
}

static inline __attribute__((always_inline)) void weft_next_run(weft_cursor *run) {
    const weft_walk *walk = run->walk;
    run->left -= run->length;
    run->length = weft_least(run->left, walk->sizes[walk->last]);
    if (!run->length)
        return;
    if (run->index[walk->last])
        weft_cursor_move(run, walk->last, -run->index[walk->last]);
    int axis = walk->last - 1;
    for (; run->index[axis] == walk->sizes[axis] - 1; axis--)
        weft_cursor_move(run, axis, -run->index[axis]);
    weft_cursor_move(run, axis, 1);
}

#endif
