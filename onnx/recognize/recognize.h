/* Finds the primitives that an exporter has spelled out in small operators, before autodiff. It
 * looks at primitives, not at ONNX nodes, so one pattern serves every exporter and opset.
 *
 * To add a pattern, write it in a file of its own with ops/match.h, declare it in patterns.h, and
 * list it in recognize.c. */
#ifndef WEFT_ONNX_RECOGNIZE_RECOGNIZE_H
#define WEFT_ONNX_RECOGNIZE_RECOGNIZE_H

#include "graph/builder.h"

/* Returns a value equal to y, built from a fused primitive, or else y. Call it on each step of a
 * computation, since a pattern may grow from an earlier result. Nothing is removed: a step that
 * something else reads stays, and pruning drops the rest. */
weft_value *weft_recognize(weft_builder *b, weft_value *y);

/* For the finished graph: gives each attention the causal flag, the smallest mask and the grouped
 * heads that stand for its inputs. `stored` has, for each value's id, the contents of a variable
 * that never changes, or else NULL. Errors go to the builder. */
void weft_recognize_attention_forms(weft_builder *b, const void *const *stored);

#endif
