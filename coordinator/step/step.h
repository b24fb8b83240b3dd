/* The step graph: one whole batch through the whole model, as if there were one rank. */
#ifndef WEFT_COORDINATOR_STEP_STEP_H
#define WEFT_COORDINATOR_STEP_STEP_H

#include "coordinator/step/parameter.h"
#include "ops/training/loss.h"
#include "ops/training/optimizer.h"

typedef enum weft_purpose {
    WEFT_TRAINING,   /* the loss, its gradients and the update */
    WEFT_VALIDATION, /* the loss's sums, in inference mode */
    WEFT_INFERENCE,  /* the model's outputs */
} weft_purpose;

/* A model's forward pass, which is already in the graph, and what to add to it. */
typedef struct weft_step_spec {
    weft_purpose purpose;
    weft_precision precision;

    /* For training and validation: the main loss, and the terms that are added to it. */
    weft_loss loss;
    const weft_added_loss *added;
    int added_count;

    weft_strings metrics; /* for validation: those of --metric */

    /* For training. */
    const weft_parameter *parameters; /* those that are not frozen */
    int parameter_count;
    /* If NULL, nothing changes, and the gradients follow the loss under their parameters' names. */
    const weft_optimizer *optimizer;
    /* A parameter may reach the loss only through nodes without a gradient. It then stays as it
     * is, as in PyTorch. Otherwise that is taken for a sign of a lost gradient, and refused. */
    bool allows_unreachable;
    bool defers_faults; /* the device's kernels go on after a bad id; see devices/driver.h */
} weft_step_spec;

/* What building a step finds out. */
typedef struct weft_step_facts {
    int64_t classes;        /* that labels may name; 0 unless the loss is cross-entropy */
    int64_t *added_classes; /* likewise, for each added term */
    int64_t trained;        /* elements that the update changes */
    const char **unused;    /* the parameters that no gradient reaches */
    int unused_count;
    double lazy_speedup; /* a rough guess at what lazy updates would gain; 1 for nothing */
} weft_step_facts;

/* Adds the gradients and updates of training, or the sums of validation, as the outputs that
 * proto/plan.h names, and prunes the graph. For inference the caller has marked the outputs. */
WEFT_CHECKED weft_status weft_complete_step(weft_builder *b, const weft_step_spec *spec,
                                            weft_step_facts *facts);

#endif
