/* Moving a window's strides into the channels. A worker makes these nodes, where its device has
 * kernels for them; plans never hold them. */
#ifndef WEFT_OPS_FUSED_SPACE_TO_DEPTH_H
#define WEFT_OPS_FUSED_SPACE_TO_DEPTH_H

#include "ops/window.h"

/* Both have a weft_window for attributes, of which they read the strides and the padding before.
 * The padded x is cut into boxes of the strides' sizes, each of which becomes a position of y. With
 * B elements in a box, channel c B + i of y is element i of the box, row-major, in channel c of x.
 * What that leaves of y's shape holds zeros. */

/* (x) -> y */
extern const weft_op_def weft_op_space_to_depth;
/* (y, which has all of x) -> x */
extern const weft_op_def weft_op_depth_to_space;

#endif
