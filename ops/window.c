/* The geometry of a sliding window. */
#include "ops/window.h"

#include <inttypes.h>

static bool within(int64_t number, int64_t lowest) {
    return number >= lowest && number <= INT32_MAX;
}

weft_status weft_window_output(const weft_window *window, bool ceil_mode, const weft_shape *x,
                               weft_shape *y) {
    if (x->rank < 3 || x->rank > 2 + WEFT_MAX_SPATIAL)
        return weft_refuse("expected samples, channels and 1 to 3 spatial axes, found shape %s",
                           WEFT_SHAPE_TEXT(x));
    weft_shape result = *x;
    for (int i = 0; i < x->rank - 2; i++) {
        int64_t stride = window->stride[i], before = window->pad_before[i];
        if (!within(window->size[i], 1) || !within(stride, 1) || !within(window->dilation[i], 1) ||
            !within(before, 0) || !within(window->pad_after[i], 0))
            return weft_refuse("a window's size, stride and dilation must be positive, its padding "
                               "not negative, and each below 2^31");
        int64_t reach = (window->size[i] - 1) * window->dilation[i] + 1;
        int64_t slack = before + x->dims[2 + i] + window->pad_after[i] - reach;
        slack += ceil_mode ? stride - 1 : 0;
        if (slack < 0)
            return weft_refuse("a window of %" PRId64 " does not fit axis %d of %s", reach, 2 + i,
                               WEFT_SHAPE_TEXT(x));
        int64_t last = slack / stride;
        result.dims[2 + i] = last + !(ceil_mode && last * stride >= before + x->dims[2 + i]);
    }
    *y = result;
    return weft_shape_check(y);
}
