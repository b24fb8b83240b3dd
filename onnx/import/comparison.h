/* A model imported at two batch sizes (see fixed_batch.h), and what their differences show. */
#ifndef WEFT_ONNX_IMPORT_COMPARISON_H
#define WEFT_ONNX_IMPORT_COMPARISON_H

#include "onnx/import/scope.h"
#include "onnx/model/node.h"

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
    /* If the model was exported with one sample, any axis of size 1 might be the batch's. This is
     * the first Reshape or random node at which the refit had to pick one, or NULL. */
    const weft_onnx_node *guess;
} weft_onnx_refit;

enum {
    WEFT_NO_BATCH_AXIS = -1,
    WEFT_OUT_OF_PROPORTION = -2
};

/* NULL if there is none. A sequence is judged by its first tensor. */
weft_value *weft_onnx_value_in(const weft_onnx_scope *scope, const char *name);

/* The first axis of the named value that is in proportion to the batch, or one of the two negative
 * numbers above. */
int weft_onnx_batch_axis(const weft_onnx_scope *scope, const char *name);

/* Where the samples lie in the named value; NULL unless they are known to lie apart. */
const weft_placement *weft_onnx_samples_in(const weft_onnx_scope *scope, const char *name);

/* Whether a constant differs between the two imports, as one computed from shapes may. */
bool weft_onnx_is_dynamic(const weft_onnx_scope *scope, const char *name);

/* The traced placement of a value; NULL if it depends on no sample. */
const weft_placement *weft_onnx_traced(const weft_onnx_refit *refit, const weft_value *value);

/* Starts the trace at the named value, if one of its axes is exactly as long as the batch. */
WEFT_CHECKED weft_status weft_onnx_trace_plain_axis(const weft_onnx_scope *scope, const char *name);

/* Carries the trace from a primitive's inputs to its outputs. */
WEFT_CHECKED weft_status weft_onnx_trace_primitive(weft_onnx_refit *refit, const weft_node *node);

#endif
