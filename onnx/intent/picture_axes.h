/* Which axes of a value are a picture's channels, height and width. The model's layers say so, and
 * the sizes of the axes never do: [N, 3, 3, 3] may be NCHW or NHWC. */
#ifndef WEFT_ONNX_INTENT_PICTURE_AXES_H
#define WEFT_ONNX_INTENT_PICTURE_AXES_H

#include "core/channel_order.h"
#include "graph/graph.h"

/* Each is 0 if it is in doubt, or if there is no such axis. */
typedef struct weft_picture_axes {
    int channels; /* also the columns of a table, and the features of a sequence */
    int height;   /* the width is the next axis */
} weft_picture_axes;

/* For an input or an output of a probe (samples/trace.h), whose axis 0 counts the samples. */
WEFT_CHECKED weft_status weft_find_picture_axes(const weft_graph *probe, const weft_value *x,
                                                weft_picture_axes *axes);

/* For an array that meets no layer: what needs no choice, or what the user's `order` settles. */
weft_picture_axes weft_picture_axes_of(const weft_shape *shape, weft_channel_order order);

#endif
