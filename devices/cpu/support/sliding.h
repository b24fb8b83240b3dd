/* The geometry of a sliding window, always on three spatial axes: missing ones lead, with size 1.
 */
#ifndef WEFT_DEVICES_CPU_SUPPORT_SLIDING_H
#define WEFT_DEVICES_CPU_SUPPORT_SLIDING_H

#include "devices/cpu/kernels.h"

/* Tap t of the window at output position o reads input position o stride + t dilation - before. */
typedef struct weft_sliding_axis {
    int64_t input, output, taps, stride, dilation, before, after;
} weft_sliding_axis;

typedef struct weft_sliding {
    weft_sliding_axis axes[WEFT_MAX_SPATIAL];
    int64_t inputs, outputs, taps; /* products over the axes */
} weft_sliding;

static inline weft_sliding weft_sliding_of(const weft_window *window, const weft_shape *x,
                                           const weft_shape *y) {
    weft_sliding sliding = {.inputs = 1, .outputs = 1, .taps = 1};
    for (int axis = 0; axis < WEFT_MAX_SPATIAL; axis++) {
        int i = axis - WEFT_MAX_SPATIAL + x->rank - 2;
        sliding.axes[axis] = i < 0 ? (weft_sliding_axis){1, 1, 1, 1, 1, 0, 0}
                                   : (weft_sliding_axis){x->dims[2 + i],      y->dims[2 + i],
                                                         window->size[i],     window->stride[i],
                                                         window->dilation[i], window->pad_before[i],
                                                         window->pad_after[i]};
        sliding.inputs *= sliding.axes[axis].input;
        sliding.outputs *= sliding.axes[axis].output;
        sliding.taps *= sliding.axes[axis].taps;
    }
    return sliding;
}

WEFT_INLINE int64_t weft_tap_position(const weft_sliding_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride + tap * axis->dilation - axis->before;
}

typedef struct weft_range {
    int64_t first, end;
} weft_range;

/* Those i of [0, count) for which start + i step lies in [0, limit). */
WEFT_INLINE weft_range weft_range_inside(int64_t start, int64_t step, int64_t count,
                                         int64_t limit) {
    int64_t first = start >= 0 ? 0 : weft_least(weft_divide_up(-start, step), count);
    int64_t end = start + (count - 1) * step < limit ? count : weft_divide_up(limit - start, step);
    return (weft_range){first, weft_greatest(first, end)};
}

#endif
