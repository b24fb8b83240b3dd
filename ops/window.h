/* Convolution and pooling: a window sliding over floating-point [N, C, 1 to 3 spatial axes]. */
#ifndef WEFT_OPS_WINDOW_H
#define WEFT_OPS_WINDOW_H

#include "graph/builder.h"

#define WEFT_MAX_SPATIAL 3

/* Entry i is for tensor axis 2 + i. A dilation of 1 is dense. */
typedef struct weft_window {
    int64_t size[WEFT_MAX_SPATIAL], stride[WEFT_MAX_SPATIAL], dilation[WEFT_MAX_SPATIAL];
    int64_t pad_before[WEFT_MAX_SPATIAL], pad_after[WEFT_MAX_SPATIAL];
} weft_window;

/* The shape that the window leaves of x, channels unchanged. With `ceil_mode` the last window may
 * hang over the padded end, provided that it starts before the padding. */
WEFT_CHECKED weft_status weft_window_output(const weft_window *window, bool ceil_mode,
                                            const weft_shape *x, weft_shape *y);

typedef struct weft_conv_attributes {
    weft_window window;
    int64_t groups;
} weft_conv_attributes;

/* (x, w [O, C / groups, window...], optional bias [O]) -> y */
extern const weft_op_def weft_op_conv;
/* (dy, w) -> dx of the given shape. Also the transposed convolution. */
extern const weft_op_def weft_op_conv_grad_input;
/* (x, dy) -> dw, dbias */
extern const weft_op_def weft_op_conv_grad_weights;

typedef struct weft_pool_attributes {
    weft_window window;
    int64_t ceil_mode;
    int64_t count_padding; /* an average's divisor includes padding, though never the overhang */
} weft_pool_attributes;

/* (x) -> y, and saved: int32 of y's shape, the row-major place in its window of the first maximum
 */
extern const weft_op_def weft_op_max_pool;
/* (dy, places) -> dx of the given shape */
extern const weft_op_def weft_op_max_pool_grad;
/* (x) -> y */
extern const weft_op_def weft_op_average_pool;
/* (dy) -> dx of the given shape */
extern const weft_op_def weft_op_average_pool_grad;

/* `bias` may be NULL. */
weft_value *weft_conv(weft_builder *b, weft_value *x, weft_value *w, weft_value *bias,
                      const weft_conv_attributes *attributes);
/* `shape` is the result's: one that the convolution would take to x's. */
weft_value *weft_conv_transpose(weft_builder *b, weft_value *x, weft_value *w, weft_shape shape,
                                const weft_conv_attributes *attributes);
weft_value *weft_max_pool(weft_builder *b, weft_value *x, const weft_pool_attributes *attributes);
weft_value *weft_average_pool(weft_builder *b, weft_value *x,
                              const weft_pool_attributes *attributes);

#endif
