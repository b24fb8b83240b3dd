/* The outputs of a validation step. */
#ifndef WEFT_COORDINATOR_STEP_VALIDATION_H
#define WEFT_COORDINATOR_STEP_VALIDATION_H

#include "ops/training/loss.h"

/* First come a sum and a count for the main loss, and for each added term. These may follow, and
 * ops/training/metrics.h says what each holds. */
#define WEFT_PREDICTIONS_OUTPUT "predictions"
#define WEFT_CORRECT_OUTPUT "correct"
#define WEFT_TOP5_OUTPUT "top5"
#define WEFT_HITS_OUTPUT "hits"
#define WEFT_MENTIONS_OUTPUT "mentions"
#define WEFT_PLAIN_SUM_OUTPUT "plain sum"
#define WEFT_ERRORS_OUTPUT "absolute errors"
/* These two differ in size from batch to batch, and are not to be added up. */
#define WEFT_SCORES_OUTPUT "scores"
#define WEFT_LABELS_OUTPUT "labels"

void weft_add_validation(weft_builder *b, const weft_loss *loss, const weft_added_loss *added,
                         int added_count, weft_strings metrics);

#endif
