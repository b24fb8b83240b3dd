/* Feeding a model another batch size than the one that it was exported with.
 *
 * The exporter has then written that size into constants, which can fit by accident: a Reshape to
 * [8, -1] takes 16 samples without complaint, and mixes them. So each node is lowered twice: at the
 * exported size, into a graph that is thrown away, and at the new size, with its constants refitted
 * (refit.c). The two are compared, and a node that does not follow the batch is refused (batch.c).
 */
#ifndef WEFT_ONNX_IMPORT_FIXED_BATCH_H
#define WEFT_ONNX_IMPORT_FIXED_BATCH_H

#include <string.h>

#include "onnx/import/scope.h"

typedef struct weft_onnx_refit {
    int64_t exported_batch, batch;
    weft_graph graph; /* the import at the exported size */
    weft_builder builder;
    weft_onnx_import import;
    weft_onnx_scope exported;
    /* Where the samples lie in each value is followed as a split of the batch, by the placement
     * rules, in whichever import has more than one. A partial sum marks samples that were mixed. */
    const weft_onnx_scope *traced;
    weft_table splits; /* by value */
    int64_t bounds[2];
    /* The first Reshape or random node at which the axis of a single exported sample had to be
     * chosen. */
    const weft_onnx_node *guess;
} weft_onnx_refit;

/* Sets scope->refit if an input has another batch size than the model fixes. */
WEFT_CHECKED weft_status weft_onnx_start_refit(weft_builder *b, weft_onnx_scope *scope);

/* weft_onnx_lower_node, for a scope that has a refit. */
void weft_onnx_refit_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node);

/* Replaces those of a call's inputs that hold the exported size, where that is sure to be right. */
void weft_onnx_refit_inputs(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node);

void weft_onnx_check_refitted_output(weft_builder *b, const weft_onnx_scope *scope,
                                     const char *name);

/* ---- What the two files share ---- */

static inline bool weft_onnx_has_type(const weft_onnx_node *node, const char *type) {
    return !strcmp(node->type, type);
}

/* NULL if there is none. A sequence is judged by its first tensor. */
weft_value *weft_onnx_value_in(const weft_onnx_scope *scope, const char *name);

/* The first axis of the named value that is in proportion to the batch; negative if none is. */
int weft_onnx_batch_axis(const weft_onnx_scope *scope, const char *name);

/* Where the samples lie in the named value; NULL unless they are known to lie apart. */
const weft_placement *weft_onnx_samples_in(const weft_onnx_scope *scope, const char *name);

/* Whether a constant differs between the two imports, as one computed from shapes may. */
bool weft_onnx_is_dynamic(const weft_onnx_scope *scope, const char *name);

#endif
