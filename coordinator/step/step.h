/* The step graph: one whole batch through the whole model, as if there were one rank. */
#ifndef WEFT_COORDINATOR_STEP_STEP_H
#define WEFT_COORDINATOR_STEP_STEP_H

#include "onnx/intent/loss/target.h"
#include "ops/training/optimizer.h"

typedef enum weft_purpose {
    WEFT_TRAINING,   /* the loss, its gradients and the update */
    WEFT_VALIDATION, /* the loss's sums, in inference mode */
    WEFT_INFERENCE,  /* the model's outputs */
} weft_purpose;

typedef struct weft_step_request {
    weft_onnx_feed feed;
    weft_purpose purpose;
    weft_precision precision;

    /* For training and validation. */
    weft_loss_target target;
    weft_shape label_shape; /* axis 0 is not read */

    /* For training. */
    /* If NULL, nothing changes, and the gradients follow the loss under their parameters' names. */
    const weft_optimizer *optimizer;
    weft_batch_norm_mode batch_norm;
    bool defers_faults; /* the device's kernels go on after a bad id; see devices/driver.h */
} weft_step_request;

/* What building a step finds out. */
typedef struct weft_step_facts {
    int64_t classes;     /* that labels may name; 0 unless the loss is cross-entropy */
    int64_t trained;     /* elements that the update changes */
    const char **unused; /* the parameters that no gradient reaches */
    int unused_count;
    double lazy_speedup; /* a rough guess at what lazy updates would gain; 1 for nothing */
} weft_step_facts;

/* Fills an empty graph, pruned, with the inputs and outputs that proto/plan.h names. */
WEFT_CHECKED weft_status weft_build_step(const weft_step_request *request, weft_graph *graph,
                                         weft_step_facts *facts);

#endif
