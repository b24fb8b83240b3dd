/* The passes that make a rank's own graph faster before it is bound. None changes the result, and
 * each does nothing where the device lacks the kernels that it would need. */
#ifndef WEFT_WORKER_PASSES_PASSES_H
#define WEFT_WORKER_PASSES_PASSES_H

#include "worker/state.h"

/* All of them, in order. With `plain_exchanges` no update is divided. */
WEFT_CHECKED weft_status weft_rewrite(const weft_worker *worker, bool plain_exchanges,
                                      weft_graph *graph);

/* Spares the layer before a cross-entropy its work on rows whose labels are ignored. */
WEFT_CHECKED weft_status weft_skip_ignored_rows(const weft_device *device, weft_graph *graph);

/* Has attention work on views. */
WEFT_CHECKED weft_status weft_fold_views(const weft_device *device, weft_graph *graph);

/* Joins batch norms with the residuals and activations beside them. */
WEFT_CHECKED weft_status weft_join_norms(const weft_device *device, weft_graph *graph);

/* Joins elementwise nodes into chains. */
WEFT_CHECKED weft_status weft_fuse(const weft_device *device, weft_graph *graph);

/* Joins each dense sum over the data axis to the update that alone reads it. */
WEFT_CHECKED weft_status weft_divide_updates(weft_graph *graph);

/* Whether the device has a kernel for a node that a pass would make, whose operands are dense and
 * no more than a chain can have. */
bool weft_has_kernel_for(const weft_device *device, const weft_node *node);

#endif
