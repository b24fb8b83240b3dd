/* The part of a model's meaning that shows once its inputs have shapes: where the samples lie, and
 * what a loss finds in its output. */
#ifndef WEFT_ONNX_INTENT_BATCH_H
#define WEFT_ONNX_INTENT_BATCH_H

#include "onnx/intent/decisions.h"
#include "onnx/intent/loss/target.h"

typedef struct weft_batch_questions {
    weft_strings sample_axes;         /* the flags, each NAME=AXIS */
    const weft_loss_question *losses; /* the main loss, and then the added terms */
    int loss_count;                   /* 0 in inference */
    bool spans_batches; /* results of several batches are joined, or make one validation loss */
} weft_batch_questions;

typedef struct weft_batch_intent {
    weft_sample_axes axes;
    weft_loss_target target; /* of the main loss */
    weft_loss_target *added; /* of the other questions, in their order */
    int added_count;
} weft_batch_intent;

/* The answers are in `arena`, and hold for any number of rows. A refusal starts with the path. */
WEFT_CHECKED weft_status weft_intent_of_batch(weft_arena *arena, const weft_onnx_feed *feed,
                                              const weft_batch_questions *questions,
                                              weft_batch_intent *intent);

#endif
