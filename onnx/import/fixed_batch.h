/* Feeding a model another batch size than the one that it was exported with.
 *
 * The exporter has then written that size into constants, which can fit by accident: a Reshape to
 * [8, -1] takes 16 samples without complaint, and mixes them. So each node is lowered twice: at the
 * exported size, into a graph that is thrown away, and at the new size, with its constants refitted
 * (refit.c). The two are compared (comparison.c), and a node that does not follow the batch is
 * refused.
 */
#ifndef WEFT_ONNX_IMPORT_FIXED_BATCH_H
#define WEFT_ONNX_IMPORT_FIXED_BATCH_H

#include "onnx/import/scope.h"

/* Sets scope->refit if an input has another batch size than the model fixes. */
WEFT_CHECKED weft_status weft_onnx_start_refit(weft_builder *b, weft_onnx_scope *scope);

/* weft_onnx_lower_node, for a scope that has a refit. */
void weft_onnx_refit_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node);

void weft_onnx_check_refitted_output(weft_builder *b, const weft_onnx_scope *scope,
                                     const char *name);

#endif
