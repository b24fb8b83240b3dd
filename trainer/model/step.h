/* Computing on a batch: a training step, gradients, validation or inference. */
#ifndef WEFT_TRAINER_MODEL_STEP_H
#define WEFT_TRAINER_MODEL_STEP_H

#include "trainer/loader/files.h"
#include "trainer/model/model.h"

/* It lasts until the model next computes. */
typedef struct weft_outcome {
    const weft_cached_plan *plan; /* whose program has the outputs */
    double loss;                  /* of a step or of gradients, even if it is not finite */
    double learning_rate;         /* of a step */
    double gradient_norm;         /* of a step that clips, before it does; else NAN */
    double ended_at;              /* by weft_now: when the device was done */
    int64_t exchanged_bytes;
} weft_outcome;

/* The data set's batch that will follow. It is read from disk and sent to a GPU meanwhile. */
typedef struct weft_next_batch {
    const weft_batch *batch; /* or NULL */
    /* Both batches are steps, and no rank needs the weights between them. The second may then be
     * launched before the first has ended. */
    bool may_launch;
} weft_next_batch;

/* Collective. Does the batch's action, after planning it if its sizes are new.
 *
 * A step whose loss is not finite changes nothing, is not counted, and fails on all ranks. So does
 * a bad value in a caller's tensors. A bad value in a file fails on the rank that reads it, since
 * agreeing on every batch would slow each step down. */
WEFT_CHECKED weft_status weft_model_compute(weft_model *model, const weft_batch *batch,
                                            weft_next_batch next, weft_outcome *outcome);

/* The same for batch `index` of a data set that is not shuffled. */
WEFT_CHECKED weft_status weft_model_compute_loaded(weft_model *model, weft_loader *loader,
                                                   int64_t index, weft_outcome *outcome);

/* Alike on all ranks. If so, the next step is under way and is changing the weights, so the model's
 * next call must be weft_model_compute, on that batch. */
static inline bool weft_model_is_ahead(const weft_model *model) {
    return model->ahead.plan != NULL;
}

#endif
