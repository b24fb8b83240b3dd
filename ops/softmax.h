/* Softmax and cross-entropy, in floating point. */
#ifndef WEFT_OPS_SOFTMAX_H
#define WEFT_OPS_SOFTMAX_H

#include "graph/builder.h"

typedef struct weft_softmax_attributes {
    int64_t axis;
    int64_t logarithm;
} weft_softmax_attributes;

/* (x) -> y */
extern const weft_op_def weft_op_softmax;
/* (dy, y) -> dx */
extern const weft_op_def weft_op_softmax_grad;

/* A row with this label has no loss and no gradient. */
#define WEFT_IGNORED_LABEL (-100)

typedef struct weft_cross_entropy_attributes {
    /* The share of each label that is spread evenly over all classes. Only the CPU's kernels take
     * another than 0. */
    double smoothing;
} weft_cross_entropy_attributes;

/* (logits [R, C], int64 labels [R]) -> losses [R], and saved: log(sum(exp(logits))) [R]. Any other
 * label outside [0, C) is an error. */
extern const weft_op_def weft_op_cross_entropy;
/* (dlosses [R], logits, labels, the saved logarithms) -> dlogits */
extern const weft_op_def weft_op_cross_entropy_grad;

weft_value *weft_softmax(weft_builder *b, weft_value *x, int64_t axis, bool logarithm);
weft_value *weft_cross_entropy(weft_builder *b, weft_value *logits, weft_value *labels);
weft_value *weft_smoothed_cross_entropy(weft_builder *b, weft_value *logits, weft_value *labels,
                                        double smoothing);

#endif
