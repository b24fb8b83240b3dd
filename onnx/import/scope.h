/* The state of an import: what each of the model's names stands for. */
#ifndef WEFT_ONNX_IMPORT_SCOPE_H
#define WEFT_ONNX_IMPORT_SCOPE_H

#include "core/table.h"
#include "onnx/lower/rule.h"

typedef struct weft_onnx_binding {
    weft_value *value; /* NULL for an unread initializer or an unsupported output */
    const weft_onnx_initializer *initializer; /* also for a copy of one by Identity */
    const weft_onnx_node *producer;
    weft_value *next; /* of a buffer: its value after the step, or NULL; see record.h */
} weft_onnx_binding;

/* The model's graph, or one run of a subgraph. */
typedef struct weft_onnx_scope {
    weft_arena *scratch;
    weft_onnx_import *import;
    struct {
        int64_t unrolled, streams;
        weft_value **results; /* the first output of each node that a subgraph has run */
        int result_count;
    } * counts; /* of the whole import */
    struct weft_onnx_scope *outer;
    weft_value *gate; /* see weft_onnx_lower_subgraph */
    weft_table bindings;
    struct weft_onnx_refit *refit; /* of the model's graph, if it is fed another batch size */
    /* If not NULL, may replace a node's inputs before it is lowered. A refit sets it. */
    void (*adjust_inputs)(weft_builder *b, const struct weft_onnx_scope *scope,
                          weft_onnx_call *node);
} weft_onnx_scope;

/* Binds the model's inputs and initializers, and allocates the import's results in `arena`. */
WEFT_CHECKED weft_status weft_onnx_open_scope(weft_arena *arena, weft_onnx_scope *scope);

/* NULL if neither the scope nor an outer one has the name. */
weft_onnx_binding *weft_onnx_binding_of(const weft_onnx_scope *scope, const char *name);

/* The value of that name, which is rejected unless it is a tensor or, with `sequence`, a sequence.
 */
weft_value *weft_onnx_look_up(weft_builder *b, weft_onnx_scope *scope, const char *name,
                              bool sequence);

/* Lowers the node and binds its outputs, unless it is unused. */
void weft_onnx_lower_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node);

/* ---- Loops, which are unrolled ---- */

/* What one import may unroll: a subgraph counts its bulk and its nodes', each time it runs. */
#define WEFT_ONNX_MAX_UNROLLED 131072

/* Counts `times` x `nodes` against that limit, and rejects them if they exceed it. */
bool weft_onnx_unroll(weft_builder *b, const weft_onnx_call *node, int64_t times, int64_t nodes);

/* Lowers one run of a subgraph of the node, and returns its outputs; NULL on failure. If the run
 * counts only where the data makes a bool scalar true, that is `gate`, and otherwise NULL. */
weft_value **weft_onnx_lower_subgraph(weft_builder *b, const weft_onnx_call *node,
                                      const weft_onnx_subgraph *graph, weft_value *const *inputs,
                                      weft_value *gate);

#endif
