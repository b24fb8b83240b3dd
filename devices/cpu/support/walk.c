/* Making walks, and finding a place in one. */
#include "devices/cpu/support/walk.h"

void weft_walk_add_axis(weft_walk *walk, int64_t size, const int64_t *strides) {
    if (size == 1)
        return;
    bool merges = true;
    for (int i = 0; i < WEFT_WALK_OPERANDS; i++)
        merges = merges && walk->strides[walk->last][i] == size * strides[i];
    if (!merges && walk->sizes[walk->last] != 1)
        walk->sizes[++walk->last] = 1;
    walk->sizes[walk->last] *= size;
    walk->count *= size;
    memcpy(walk->strides[walk->last], strides, sizeof walk->strides[0]);
}

int64_t weft_stride(const weft_shape *shape, int axis) {
    return shape->dims[axis] == 1 ? 0 : weft_shape_span(shape, axis + 1, shape->rank);
}

weft_walk weft_walk_broadcasting(const weft_shape *const *shapes, int count, int axes) {
    weft_walk walk = WEFT_NEW_WALK;
    for (int axis = 0; axis < axes; axis++) {
        int64_t strides[WEFT_WALK_OPERANDS] = {0};
        for (int i = 0; i < count; i++)
            strides[i] = weft_stride(shapes[i], axis);
        weft_walk_add_axis(&walk, shapes[0]->dims[axis], strides);
    }
    return walk;
}

weft_cursor weft_first_run(const weft_walk *walk, int64_t first, int64_t end) {
    weft_cursor run = {.steps = walk->strides[walk->last], .walk = walk, .left = end - first};
    for (int axis = walk->last; first > 0 && axis >= 0; axis--) {
        weft_cursor_move(&run, axis, first % walk->sizes[axis]);
        first /= walk->sizes[axis];
    }
    run.length = weft_least(run.left, walk->sizes[walk->last] - run.index[walk->last]);
    return run;
}
