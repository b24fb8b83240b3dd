/* Validation metrics. Each is a sum over the batch, so that it adds up over ranks and batches. */
#ifndef WEFT_OPS_TRAINING_METRICS_H
#define WEFT_OPS_TRAINING_METRICS_H

#include "ops/training/loss.h"

/* Accuracy: a float64 scalar, how many of the loss's `count` predictions are right. NULL for a loss
 * that predicts no class. */
weft_value *weft_count_correct(weft_builder *b, const weft_loss *loss);

#endif
