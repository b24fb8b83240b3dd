/* What validation's metrics need of a batch. Each value is a sum over the samples, so that it adds
 * up over ranks and micro-batches under any strategy. All are float64, but for the scores. */
#ifndef WEFT_OPS_TRAINING_METRICS_H
#define WEFT_OPS_TRAINING_METRICS_H

#include "ops/training/loss.h"

/* Refuses a name that is no metric, or one that the loss cannot have. */
WEFT_CHECKED weft_status weft_check_metrics(weft_strings names, weft_loss_kind loss);

bool weft_asks_for_metric(weft_strings names, const char *name);

/* Of cross-entropy or bce. Scalars: the predictions whose label is not ignored, whatever their
 * class weighs, and those of them that are right. */
weft_value *weft_count_predictions(weft_builder *b, const weft_loss *loss);
weft_value *weft_count_correct(weft_builder *b, const weft_loss *loss);

/* Of cross-entropy. A scalar: the labels that are among their five likeliest classes. */
weft_value *weft_count_top5(weft_builder *b, const weft_loss *loss);

/* One number for each class of cross-entropy, or each column of bce. A class's F1 is
 * 2 hits / mentions. */
typedef struct weft_class_counts {
    weft_value *hits;     /* true positives */
    weft_value *mentions; /* how often it is predicted, plus how often it is the label */
} weft_class_counts;

weft_class_counts weft_count_classes(weft_builder *b, const weft_loss *loss);

/* The whole batch's scores and labels, for a metric that ranks them. */
typedef struct weft_scored_rows {
    weft_value *scores; /* [rows, classes or columns], in the output's type */
    /* [rows] class numbers, which may be WEFT_IGNORED_LABEL; for bce 0 or 1 for each score */
    weft_value *labels;
} weft_scored_rows;

weft_scored_rows weft_collect_scores(weft_builder *b, const weft_loss *loss);

/* Of a regression: the sum of |output - label| for each element of a sample's label. */
weft_value *weft_sum_absolute_errors(weft_builder *b, const weft_loss *loss);

#endif
