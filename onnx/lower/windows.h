/* Reading the sliding window of a convolution or a pool from a node. */
#ifndef WEFT_ONNX_LOWER_WINDOWS_H
#define WEFT_ONNX_LOWER_WINDOWS_H

#include "onnx/lower/formulas.h"

/* The window over the node's first input, with automatic padding resolved. Its size comes from the
 * weights, if there are any. */
weft_window weft_onnx_window(weft_builder *b, weft_onnx_call *node, const weft_value *weights);

/* int64 [places in the window, windows]: the coordinate of each on spatial axis i, which is
 * negative in the padding before. `y` is [N, C, windows...]. */
weft_value *weft_onnx_window_coordinates(weft_builder *b, const weft_window *window,
                                         const weft_shape *y, int i);

#endif
