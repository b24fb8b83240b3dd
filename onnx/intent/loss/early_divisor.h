/* Recognising a sum whose terms were divided by a total of the batch, as in
 * (errors * mask / mask.sum()).sum(). It equals the plain sum over that total. */
#ifndef WEFT_ONNX_INTENT_LOSS_EARLY_DIVISOR_H
#define WEFT_ONNX_INTENT_LOSS_EARLY_DIVISOR_H

#include "onnx/intent/samples/trace.h"

/* The origin of the division, if the node is such a sum, and otherwise NULL. */
const char *weft_find_early_division(const weft_probe *probe, const weft_node *sum);

/* The divisor of that division in any import of the model. NULL unless exactly one has that origin.
 */
weft_value *weft_divisor_at(const weft_graph *graph, const char *origin);

#endif
