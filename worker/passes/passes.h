/* The passes that make a rank's own graph faster before it is bound. None changes the result, and
 * each does nothing where the device lacks the kernels that it would need. */
#ifndef WEFT_WORKER_PASSES_PASSES_H
#define WEFT_WORKER_PASSES_PASSES_H

#include "worker/state.h"

/* All of them, in order, on this rank's graph of the plan. Updates may stand inside the backward
 * pass, so no pass may move a read of a variable past a node that mutates it. */
WEFT_CHECKED weft_status weft_rewrite(const weft_worker *worker, const weft_plan *plan,
                                      weft_graph *graph);

/* Before the others, on a device with streams: gives the exchanges of tables planned sizes, where
 * that is faster. `graph` is as it was localized from `whole`. */
WEFT_CHECKED weft_status weft_plan_rows(const weft_worker *worker, const weft_graph *whole,
                                        weft_graph *graph);

/* Gives sharded updates the nodes that kernels exist for. Binding needs this pass. */
WEFT_CHECKED weft_status weft_lower_sharded_updates(const weft_worker *worker,
                                                    const weft_plan *plan, weft_graph *graph);

/* Joins each cross-entropy with its gradient. */
WEFT_CHECKED weft_status weft_fuse_losses(const weft_device *device, weft_graph *graph);

/* Joins products with the GELUs after them, and rounds their biases once. */
WEFT_CHECKED weft_status weft_add_epilogues(const weft_device *device, weft_graph *graph);

/* Pads products to the sizes that a GPU's tensor cores want. It follows weft_fuse_losses. */
WEFT_CHECKED weft_status weft_align_products(const weft_device *device, weft_graph *graph);

/* Spares the layer before a cross-entropy its work on rows whose labels are ignored. */
WEFT_CHECKED weft_status weft_skip_ignored_rows(const weft_device *device, weft_graph *graph);

/* Has attention work on views. */
WEFT_CHECKED weft_status weft_fold_views(const weft_device *device, const weft_mesh *mesh,
                                         weft_graph *graph);

/* Moves the strides of convolutions that have few channels into those channels. */
WEFT_CHECKED weft_status weft_deepen_stems(const weft_device *device, weft_graph *graph);

/* Joins batch norms with the residuals and activations beside them. */
WEFT_CHECKED weft_status weft_join_norms(const weft_device *device, weft_graph *graph);

/* On a GPU, takes clipping's norm of all gradients in one node, and looks for a fault once. */
WEFT_CHECKED weft_status weft_join_terms(const weft_device *device, weft_graph *graph);

/* Joins the lookups that feed a concat, and the gradients of neighbouring lookups. It follows
 * weft_join_terms, since a fault's flag would count as a second reader of a lookup. */
WEFT_CHECKED weft_status weft_join_tables(const weft_device *device, weft_graph *graph);

/* Joins layer and RMS norms with the sums and casts beside them. */
WEFT_CHECKED weft_status weft_join_residuals(const weft_device *device, weft_graph *graph);

/* On a GPU, has the backward pass compute elementwise activations again, so they are not kept. */
WEFT_CHECKED weft_status weft_recompute_activations(const weft_device *device, weft_graph *graph);

/* On a GPU, moves elementwise nodes together, so that their chains are longer. */
WEFT_CHECKED weft_status weft_hoist_elementwise(const weft_device *device, weft_graph *graph);

/* Joins elementwise nodes into chains. */
WEFT_CHECKED weft_status weft_fuse(const weft_device *device, weft_graph *graph);

/* Whether the device has a kernel for a node that a pass would make, whose operands are dense and
 * no more than a chain can have. */
bool weft_has_kernel_for(const weft_device *device, const weft_node *node);

#endif
