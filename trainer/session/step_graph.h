/* From an ONNX model to its step graph: the one place where onnx/ meets the coordinator. */
#ifndef WEFT_TRAINER_SESSION_STEP_GRAPH_H
#define WEFT_TRAINER_SESSION_STEP_GRAPH_H

#include "coordinator/step/step.h"
#include "onnx/intent/loss/target.h"

typedef struct weft_step_request {
    weft_onnx_feed feed;
    weft_purpose purpose;
    weft_precision precision;

    /* For training and validation. */
    weft_loss_target target;
    const weft_loss_target *added;
    int added_count;

    weft_strings metrics; /* for validation: those of --metric */

    /* For training. */
    /* If NULL, nothing changes, and the gradients follow the loss under their parameters' names. */
    const weft_optimizer *optimizer;
    weft_batch_norm_mode batch_norm;
    bool defers_faults; /* the device's kernels go on after a bad id; see devices/driver.h */
} weft_step_request;

/* Fills an empty graph, pruned, with the inputs and outputs that proto/plan.h names. */
WEFT_CHECKED weft_status weft_build_step(const weft_step_request *request, weft_graph *graph,
                                         weft_step_facts *facts);

#endif
