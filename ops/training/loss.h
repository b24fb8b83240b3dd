/* Losses, as sums and counts, so that the mean is over the global batch however it is split. */
#ifndef WEFT_OPS_TRAINING_LOSS_H
#define WEFT_OPS_TRAINING_LOSS_H

#include "graph/builder.h"
#include "weft/weft.h"

/* The input, and the array of the data, that a loss compares an output with. */
#define WEFT_LABEL_NAME "label"

typedef struct weft_loss {
    weft_loss_kind kind;
    /* float64 scalars. The loss is sum / count, or 0 where nothing counts. */
    weft_value *sum, *count;
    /* What was compared, for metrics.h; `labels` is NULL if the loss has none. Cross-entropy has
     * scores [rows, classes], and labels of that shape or [rows]. BCE's scores are logits. */
    weft_value *scores, *labels;
    int class_axis; /* of bce: where its columns lie; 0 if that is not known */
    /* The rest is of cross-entropy, and otherwise 0. */
    int64_t classes;
    bool probabilities;    /* the scores are those, and not logits */
    weft_value *plain_sum; /* what `sum` would be without class weights and smoothing */
} weft_loss;

/* As the arguments of PyTorch's losses. All zeros are the defaults. The lists are borrowed. */
typedef struct weft_loss_options {
    weft_numbers class_weights;    /* of cross-entropy: one for each class */
    double label_smoothing;        /* of cross-entropy */
    weft_numbers positive_weights; /* of bce: one, or one for each entry of the class axis */
    double huber_delta;            /* 0 for 1 */
} weft_loss_options;

/* How a loss reads the output and the labels. All zeros: logits, with the classes last. */
typedef struct weft_loss_form {
    int class_axis;   /* of cross-entropy, or of bce's columns */
    bool soft_labels; /* of cross-entropy: probabilities in the output's shape, not class numbers */
    bool probabilities; /* the output holds those, and not logits */
    weft_loss_options options;
    bool on_host; /* the CPU computes it, whose cross-entropy can smooth the labels itself */
    /* The graph's input for the labels, and what messages call them. NULL for WEFT_LABEL_NAME. */
    const char *label_input, *label_name;
} weft_loss_form;

/* A caller of the library may pass any number as the kind. */
bool weft_loss_is_known(weft_loss_kind kind);

static inline bool weft_loss_classifies(weft_loss_kind kind) {
    return kind == WEFT_LOSS_CROSS_ENTROPY || kind == WEFT_LOSS_BCE;
}

/* Adds an input for the labels, of the given shape, if the loss needs one. Its shape may differ
 * from what the output asks for in axes of size one. */
weft_loss weft_build_loss(weft_builder *b, weft_loss_kind kind, weft_value *output,
                          const weft_shape *label_shape, weft_loss_form form);

/* Whether labels of that shape have a class number for each position, with the classes on `axis`.
 */
bool weft_labels_fit(const weft_shape *output, int axis, const weft_shape *labels);

/* Whether they have a number for each of the output's. */
bool weft_labels_are_soft(const weft_shape *output, const weft_shape *labels);

weft_value *weft_loss_mean(weft_builder *b, const weft_loss *loss);

/* A further term of the loss, whose mean is added to the main loss's. */
typedef struct weft_added_loss {
    weft_loss loss;
    double weight;
} weft_added_loss;

/* The main loss's mean, plus each added term's mean times its weight. */
weft_value *weft_total_loss(weft_builder *b, const weft_loss *loss, const weft_added_loss *added,
                            int added_count);

#endif
