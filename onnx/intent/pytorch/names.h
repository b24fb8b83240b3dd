/* What the names in a PyTorch export say. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_NAMES_H
#define WEFT_ONNX_INTENT_PYTORCH_NAMES_H

#include <stdbool.h>

/* The part after the last dot: "weight" of "layers.0.weight". */
const char *weft_leaf_of(const char *name);

/* Whether torch.nn gives this name to a layer's weight or bias; or to a norm's running statistic.
 */
bool weft_is_layers_name(const char *name);
bool weft_is_statistics_name(const char *name);

/* Whether an exporter or a simplifier made it up for a result of constant folding. */
bool weft_is_made_up_name(const char *name);

/* Whether it is that of a TorchScript Constant node, which a later tool made an initializer. */
bool weft_is_constants_name(const char *name);

#endif
