/* Which axis of an output has the classes, from the layer that produces it. */
#ifndef WEFT_ONNX_INTENT_LOSS_CLASS_AXIS_H
#define WEFT_ONNX_INTENT_LOSS_CLASS_AXIS_H

#include "graph/graph.h"

/* Sets layers[axis], for each axis of y but the first, to the node whose features that axis holds:
 * a convolution's filters, a linear layer's units, a table's columns or a softmax's axis. It is
 * NULL for an axis of positions. `fed` says, by value, what depends on the model's inputs. */
WEFT_CHECKED weft_status weft_find_feature_axes(const weft_value *y, const bool *fed,
                                                const weft_node **layers);

#endif
