/* Reasons why training a file would not give what its author's framework gives. They are found when
 * the model is read, but only training is refused, and only for one that could change the result
 * under the flags and the output that were chosen. */
#ifndef WEFT_ONNX_INTENT_TRAINING_OBJECTIONS_H
#define WEFT_ONNX_INTENT_TRAINING_OBJECTIONS_H

#include "onnx/intent/inquiry.h"

/* The settings of --batch-norm under which an objection stands. */
typedef enum weft_objection_norms {
    WEFT_UNDER_ANY_NORMS,
    WEFT_UNLESS_NORMS_FROZEN,
    WEFT_IF_NORMS_MADE_TO_TRAIN,
} weft_objection_norms;

typedef struct weft_intent_objection {
    const char *reason; /* the cause, and how to export instead */

    /* The objection applies if all of these hold. Each is a value's name, or NULL for no
     * condition. */
    const char *needed;  /* the loss depends on this */
    const char *reached; /* the loss's gradient reaches this */
    const char *learned; /* a gradient at this would reach a parameter that trains */
    weft_objection_norms norms;

    /* The user may waive it by `--train NAME`, or by a --freeze that matches. May be NULL. */
    const char *train, *freeze;
    bool waived;
} weft_intent_objection;

/* Keeps an objection, whose reason the format gives. The names must live as long as the model. */
WEFT_CHECKED WEFT_PRINTF(3) weft_status
    weft_object(weft_inquiry *q, weft_intent_objection objection, const char *format, ...);

/* Refuses to train on the outputs in use if an objection stands, or if the gradient reaches an
 * initializer that is undecided. The message has the flags to paste. */
WEFT_CHECKED weft_status weft_intent_check_training(const weft_onnx_model *model,
                                                    weft_batch_norm_mode batch_norm);

#endif
