/* What validation reports beside the loss. metrics.jsonl, TensorBoard's events and the report all
 * follow this table. "Where to add things" in CONTRIBUTING.md says how to add a row. */
#ifndef WEFT_TRAINER_METRICS_H
#define WEFT_TRAINER_METRICS_H

#include "weft/weft.h"

typedef struct weft_metric {
    const char *key;  /* in metrics.jsonl and the events */
    const char *name; /* in the report, after "validation" */
    bool is_percent;  /* there */
    size_t field;     /* the offset of its double in weft_validation_report */
} weft_metric;

enum {
    WEFT_METRIC_COUNT = 6
};

extern const weft_metric weft_metrics[WEFT_METRIC_COUNT];

/* A metric that was not measured is NAN. */
double weft_metric_get(const weft_validation_report *report, const weft_metric *metric);
void weft_metric_set(weft_validation_report *report, const weft_metric *metric, double value);

#endif
