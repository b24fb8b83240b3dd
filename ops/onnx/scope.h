/* The state of an import: what each of the model's names stands for. */
#ifndef WEFT_OPS_ONNX_SCOPE_H
#define WEFT_OPS_ONNX_SCOPE_H

#include "core/table.h"
#include "ops/onnx/rule.h"

typedef struct weft_onnx_binding {
    weft_value *value; /* NULL for an unread initializer or an unsupported output */
    const weft_onnx_initializer *initializer; /* also for a copy of one by Identity */
    const weft_onnx_node *producer;
} weft_onnx_binding;

typedef struct weft_onnx_scope {
    weft_arena *scratch;
    weft_onnx_import *import;
    weft_table bindings;
    /* If the model fixes its batch size and is fed another: its import at the fixed size. */
    const struct weft_onnx_scope *exported;
    int64_t exported_batch, batch;
} weft_onnx_scope;

/* Called after each node of a scope that has `exported`, whether or not the node failed. Refuses
 * the model if the node works only at the exported batch size. */
void weft_onnx_check_batch(weft_builder *b, const weft_onnx_scope *scope,
                           const weft_onnx_node *node);

#endif
