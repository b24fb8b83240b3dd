/* What the names in a PyTorch export say. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_NAMES_H
#define WEFT_ONNX_INTENT_PYTORCH_NAMES_H

#include <stdbool.h>

#include "core/arena.h"

/* The part after the last dot: "weight" of "layers.0.weight". */
const char *weft_leaf_of(const char *name);

/* The name of the same module's tensor `leaf`: "fc.bias" beside "fc.weight". NULL on exhaustion. */
const char *weft_sibling_name(weft_arena *arena, const char *name, const char *leaf);

/* Whether torch.nn gives this name to a layer's weight or bias, and whether to a norm's running
 * statistic. */
bool weft_is_layers_name(const char *name);
bool weft_is_statistics_name(const char *name);

/* Whether an exporter or a simplifier made the name up for a result of constant folding. */
bool weft_is_made_up_name(const char *name);

/* Whether the name is that of a TorchScript Constant node, which a later tool made an
 * initializer. */
bool weft_is_constants_name(const char *name);

#endif
