/* The table of metrics. */
#include "trainer/metrics.h"

const weft_metric weft_metrics[] = {
    {"val_accuracy", "correct", offsetof(weft_validation_report, accuracy)},
    {0},
};

double weft_metric_get(const weft_validation_report *report, const weft_metric *metric) {
    return *(const double *)((const char *)report + metric->field);
}

void weft_metric_set(weft_validation_report *report, const weft_metric *metric, double value) {
    *(double *)((char *)report + metric->field) = value;
}
