/* Counting the pairs that a classifier puts in the right order. */
#include "trainer/auc.h"

#include <math.h>
#include <stdlib.h>

typedef struct weft_auc_column {
    double *positives, *negatives;
    int64_t positive_count, negative_count;
    double pairs, right_pairs;
} column;

weft_status weft_auc_start(weft_arena *arena, weft_auc_form form, int64_t columns,
                           int64_t most_negatives, weft_auc *auc) {
    *auc = (weft_auc){arena, form, .column_count = columns, .room = most_negatives};
    WEFT_TRY_NEW(arena, auc->columns, columns);
    WEFT_TRY_NEW(arena, auc->row, columns);
    return NULL;
}

/* log1p keeps confident rows apart, whose probabilities would all round to 1. */
static void log_softmax(double *row, int64_t count) {
    int64_t top = 0;
    for (int64_t i = 1; i < count; i++)
        top = row[i] > row[top] ? i : top;
    double highest = row[top], others = 0;
    for (int64_t i = 0; i < count; i++)
        others += i == top ? 0 : exp(row[i] - highest);
    double logarithm = log1p(others);
    for (int64_t i = 0; i < count; i++)
        row[i] = (row[i] - highest) - logarithm;
}

static int64_t count_positives_below(const column *c, double score, bool or_equal) {
    int64_t low = 0, high = c->positive_count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (c->positives[middle] < score || (or_equal && c->positives[middle] == score))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void pair_with_positives(column *c, double negative) {
    int64_t below = count_positives_below(c, negative, false);
    bool has_ties = below < c->positive_count && c->positives[below] == negative;
    int64_t ties = has_ties ? count_positives_below(c, negative, true) - below : 0;
    c->pairs += (double)c->positive_count;
    c->right_pairs += (double)(c->positive_count - below) - 0.5 * (double)ties;
}

static weft_status add_score(weft_auc *auc, column *c, double score, bool is_positive) {
    if (isnan(score))
        auc->has_nan = true;
    else if (auc->is_ranked && !is_positive)
        pair_with_positives(c, score);
    else if (!auc->is_ranked && is_positive)
        WEFT_TRY_APPEND(auc->arena, c->positives, c->positive_count, score);
    else if (!auc->is_ranked && --auc->room >= 0)
        WEFT_TRY_APPEND(auc->arena, c->negatives, c->negative_count, score);
    return NULL;
}

weft_status weft_auc_add(weft_auc *auc, const weft_tensor *scores, const double *labels) {
    int64_t width = auc->column_count;
    size_t row_bytes = (size_t)width * weft_dtype_size(scores->dtype);
    bool has_classes = auc->form != WEFT_AUC_OF_COLUMNS;
    for (int64_t r = 0; r < scores->shape.dims[0]; r++) {
        if (has_classes && labels[r] < 0)
            continue;
        weft_convert(auc->row, WEFT_F64, (const char *)scores->data + (size_t)r * row_bytes,
                     scores->dtype, width);
        if (auc->form == WEFT_AUC_OF_LOGITS)
            log_softmax(auc->row, width);
        for (int64_t i = 0; i < width; i++)
            WEFT_TRY(add_score(auc, &auc->columns[i], auc->row[i],
                               has_classes ? labels[r] == (double)i : labels[r * width + i] != 0));
    }
    return NULL;
}

static int compare_scores(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void weft_auc_rank(weft_auc *auc) {
    for (column *c = auc->columns; c < auc->columns + auc->column_count; c++) {
        if (!c->positives)
            continue;
        qsort(c->positives, (size_t)c->positive_count, sizeof(double), compare_scores);
        for (int64_t i = 0; !weft_auc_needs_rows_again(auc) && i < c->negative_count; i++)
            pair_with_positives(c, c->negatives[i]);
    }
    auc->is_ranked = true;
}

double weft_auc_value(const weft_auc *auc) {
    double sum = 0, count = 0;
    for (const column *c = auc->columns; c < auc->columns + auc->column_count; c++)
        if (c->pairs > 0) {
            sum += c->right_pairs / c->pairs;
            count++;
        }
    return count > 0 && !auc->has_nan ? sum / count : NAN;
}
