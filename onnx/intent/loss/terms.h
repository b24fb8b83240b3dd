/* The terms of a job's loss, as its options give them: the main loss, and each --add-loss. */
#ifndef WEFT_ONNX_INTENT_LOSS_TERMS_H
#define WEFT_ONNX_INTENT_LOSS_TERMS_H

#include "onnx/model/model.h"
#include "ops/training/loss.h"

typedef struct weft_loss_term {
    int index; /* 0 for the main loss, and then in the order of the flags */
    weft_loss_kind kind;
    int output;
    /* The array of its labels, and the step's input that takes it. NULL for WEFT_LOSS_OUTPUT. */
    const char *label, *label_input;
    double weight;
    int class_axis;          /* --class-axis: an axis of the output, perhaps from the end, or 0 */
    weft_output_holds holds; /* --output-holds */
    weft_loss_options options;
} weft_loss_term;

typedef struct weft_loss_terms {
    const weft_loss_term *items; /* there is always the first */
    int count;
} weft_loss_terms;

/* Refuses an option that is out of range or belongs to another kind of loss, and all of them in a
 * job that does not train. The result is in `arena`, and borrows nothing from `options`. */
WEFT_CHECKED weft_status weft_loss_terms_read(weft_arena *arena, const weft_onnx_model *model,
                                              const weft_train_options *options, bool trains,
                                              weft_loss_terms *terms);

/* The names of the arrays that the terms take their labels from. */
WEFT_CHECKED weft_status weft_loss_terms_labels(weft_arena *arena, weft_loss_terms terms,
                                                weft_strings *labels);

/* An added term as --add-loss would spell it, with all that it sets in a fixed order. NULL if
 * memory ran out. */
const char *weft_loss_term_text(weft_arena *arena, const weft_onnx_model *model,
                                const weft_loss_term *term);

/* The index of the term whose labels a step's input of this name takes. -1 if it is no added
 * term's: the main loss's input is WEFT_LABEL_NAME, as an input of the model may be. */
int weft_added_term_of_input(const char *name);

/* Whether validation has the term. It leaves out an added term on an output that only training has.
 */
static inline bool weft_term_is_validated(const weft_onnx_model *model,
                                          const weft_loss_term *term) {
    return term->index == 0 || !model->outputs[term->output].only_in_training;
}

/* Asks the model for the terms' outputs, in training or in validation. */
WEFT_CHECKED weft_status weft_ask_for_terms(weft_onnx_model *model, weft_loss_terms terms,
                                            bool training);

#endif
