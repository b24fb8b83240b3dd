/* The table of metrics. */
#include "trainer/metrics.h"

#define FIELD(name) offsetof(weft_validation_report, name)

const weft_metric weft_metrics[] = {
    {"val_accuracy", "accuracy", true, FIELD(accuracy)},
    {"val_top5", "top-5 accuracy", true, FIELD(top5)},
    {"val_f1", "F1", false, FIELD(f1)},
    {"val_auc", "AUC", false, FIELD(auc)},
    {"val_mae", "MAE", false, FIELD(mae)},
    {"val_perplexity", "perplexity", false, FIELD(perplexity)},
};

double weft_metric_get(const weft_validation_report *report, const weft_metric *metric) {
    return *(const double *)((const char *)report + metric->field);
}

void weft_metric_set(weft_validation_report *report, const weft_metric *metric, double value) {
    *(double *)((char *)report + metric->field) = value;
}
