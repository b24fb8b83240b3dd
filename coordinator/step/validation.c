/* Marks the sums that the validation loss and the metrics are made of. */
#include "coordinator/step/validation.h"

#include "ops/training/metrics.h"

void weft_add_validation(weft_builder *b, const weft_loss *loss, const weft_added_loss *added,
                         int added_count, weft_strings metrics) {
    weft_mark_output(b, "sum", loss->sum);
    weft_mark_output(b, "count", loss->count);
    for (int i = 0; i < added_count; i++) {
        weft_mark_output(b, "added sum", added[i].loss.sum);
        weft_mark_output(b, "added count", added[i].loss.count);
    }
    b->origin = "the metrics";
    if (loss->labels && weft_loss_classifies(loss->kind)) {
        weft_mark_output(b, WEFT_PREDICTIONS_OUTPUT, weft_count_predictions(b, loss));
        weft_mark_output(b, WEFT_CORRECT_OUTPUT, weft_count_correct(b, loss));
    }
    if (weft_asks_for_metric(metrics, "f1")) {
        weft_class_counts counts = weft_count_classes(b, loss);
        weft_mark_output(b, WEFT_HITS_OUTPUT, counts.hits);
        weft_mark_output(b, WEFT_MENTIONS_OUTPUT, counts.mentions);
    }
    if (weft_asks_for_metric(metrics, "top5"))
        weft_mark_output(b, WEFT_TOP5_OUTPUT, weft_count_top5(b, loss));
    if (weft_asks_for_metric(metrics, "auc")) {
        weft_scored_rows rows = weft_collect_scores(b, loss);
        weft_mark_output(b, WEFT_SCORES_OUTPUT, rows.scores);
        weft_mark_output(b, WEFT_LABELS_OUTPUT, rows.labels);
    }
    if (weft_asks_for_metric(metrics, "mae"))
        weft_mark_output(b, WEFT_ERRORS_OUTPUT, weft_sum_absolute_errors(b, loss));
    if (weft_asks_for_metric(metrics, "perplexity"))
        weft_mark_output(b, WEFT_PLAIN_SUM_OUTPUT, loss->plain_sum);
}
