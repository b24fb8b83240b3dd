/* The exact area under the ROC curve: the share of pairs of a positive and a negative in which the
 * positive scores higher, with ties counting half. It is averaged over classes or columns.
 *
 * The positives' scores are kept and sorted, and each negative is looked up among them. With C
 * classes a sample has C - 1 negatives, so those are kept only up to a limit. Past it, the caller
 * shows all rows a second time:
 *
 *     start -> add ... -> rank -> add ... if weft_auc_needs_rows_again -> value */
#ifndef WEFT_TRAINER_AUC_H
#define WEFT_TRAINER_AUC_H

#include "core/arena.h"
#include "core/tensor.h"

/* What a row's scores and its labels are. */
typedef enum weft_auc_form {
    WEFT_AUC_OF_COLUMNS,       /* each score has its own label, 0 or 1 */
    WEFT_AUC_OF_PROBABILITIES, /* the row's label is a class number, or is negative and ignored */
    WEFT_AUC_OF_LOGITS,        /* the same, and the rows are ranked by their softmax */
} weft_auc_form;

typedef struct weft_auc {
    weft_arena *arena;
    weft_auc_form form;
    struct weft_auc_column *columns;
    int64_t column_count;
    int64_t room; /* for more negatives; below 0 once one did not fit */
    double *row;
    bool is_ranked, has_nan;
} weft_auc;

/* The arena owns all that is kept. */
WEFT_CHECKED weft_status weft_auc_start(weft_arena *arena, weft_auc_form form, int64_t columns,
                                        int64_t most_negatives, weft_auc *auc);

/* `scores` is [rows, columns], of any floating-point type. */
WEFT_CHECKED weft_status weft_auc_add(weft_auc *auc, const weft_tensor *scores,
                                      const double *labels);

void weft_auc_rank(weft_auc *auc);

static inline bool weft_auc_needs_rows_again(const weft_auc *auc) {
    return auc->room < 0;
}

/* The mean over the columns that have both positives and negatives. NAN if none has, or if a score
 * is NaN. */
double weft_auc_value(const weft_auc *auc);

#endif
