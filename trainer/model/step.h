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
} weft_outcome;

/* Collective. Does the batch's action, after planning it if its sizes are new. `next` is the data
 * set's batch that will follow, or NULL: it is read from disk and sent to a GPU meanwhile.
 *
 * A step whose loss is not finite changes nothing, is not counted, and fails on all ranks. So does
 * a bad value in a caller's tensors. A bad value in a file fails on the rank that reads it, since
 * agreeing on every batch would slow each step down. */
WEFT_CHECKED weft_status weft_model_compute(weft_model *model, const weft_batch *batch,
                                            const weft_batch *next, weft_outcome *outcome);

/* The same for batch `index` of a data set, in that order. */
WEFT_CHECKED weft_status weft_model_compute_loaded(weft_model *model, weft_loader *loader,
                                                   weft_order order, int64_t index,
                                                   weft_outcome *outcome);

#endif
