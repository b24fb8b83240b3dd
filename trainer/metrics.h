/* What validation reports beside the loss. Each metric is a sum over the samples, which the
 * validation step gives as an output, divided by the loss's count.
 *
 * To add one: build its sum in ops/training/metrics.c, mark that as an output in
 * coordinator/step/step.c, give weft_validation_report a field, and add a row to the table. It then
 * reaches the callbacks and metrics.jsonl. */
#ifndef WEFT_TRAINER_METRICS_H
#define WEFT_TRAINER_METRICS_H

#include "weft/weft.h"

typedef struct weft_metric {
    const char *key;    /* in metrics.jsonl */
    const char *output; /* of the validation step; a loss without this metric has no such output */
    size_t field;       /* the offset of its double in weft_validation_report */
} weft_metric;

/* Ends with a row that has no key. */
extern const weft_metric weft_metrics[];

double weft_metric_get(const weft_validation_report *report, const weft_metric *metric);
void weft_metric_set(weft_validation_report *report, const weft_metric *metric, double value);

#endif
