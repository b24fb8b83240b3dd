/* Losses, as sums and counts, so that the mean is over the global batch however it is split. */
#ifndef WEFT_OPS_LOSS_H
#define WEFT_OPS_LOSS_H

#include "graph/builder.h"
#include "weft/weft.h"

#define WEFT_LABEL_NAME "label"

/* The values are float64 scalars. The loss is sum / count, or 0 where nothing counts. */
typedef struct weft_loss {
    weft_value *sum, *count;
    weft_value *correct; /* how many of those counted are predicted; NULL if that means nothing */
    int64_t classes;     /* of cross-entropy; otherwise 0 */
} weft_loss;

/* Among several axes of a sample, the one along which its labels are probabilities of classes. */
typedef enum weft_class_place {
    WEFT_CLASSES_UNKNOWN,
    WEFT_CLASSES_FIRST,
    WEFT_CLASSES_LAST,
} weft_class_place;

/* Adds the input WEFT_LABEL_NAME, of the given shape, if the loss needs one. Its shape may differ
 * from what the output asks for in axes of size one. Cross-entropy takes labels of the output's own
 * shape as probabilities, and only those need `place`. */
weft_loss weft_build_loss(weft_builder *b, weft_loss_kind kind, weft_value *output,
                          const weft_shape *label_shape, weft_class_place place);

weft_value *weft_loss_mean(weft_builder *b, const weft_loss *loss);

#endif
