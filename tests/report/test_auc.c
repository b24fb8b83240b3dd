/* The area under the ROC curve, in one pass over the rows and in two. */
#include <math.h>

#include "tests/support/check.h"
#include "trainer/auc.h"

/* Each row is added by itself, as a batch. */
static double area(weft_auc_form form, weft_shape shape, float *scores, const double *labels,
                   int64_t room, int passes) {
    weft_arena arena = {0};
    weft_auc auc;
    int64_t width = shape.dims[1], labels_a_row = form == WEFT_AUC_OF_COLUMNS ? width : 1;
    assert_ok(weft_auc_start(&arena, form, width, room, &auc));
    for (int pass = 0; pass < passes; pass++) {
        for (int64_t r = 0; r < shape.dims[0]; r++) {
            weft_tensor row = {.dtype = WEFT_F32, .shape = WEFT_SHAPE(1, width)};
            row.data = scores + r * width;
            assert_ok(weft_auc_add(&auc, &row, labels + r * labels_a_row));
        }
        if (pass == 0)
            weft_auc_rank(&auc);
    }
    assert_int_equal(weft_auc_needs_rows_again(&auc), passes == 2);
    double value = weft_auc_value(&auc);
    weft_arena_release(&arena);
    return value;
}

/* The positives 2, 2 and 3 meet the negatives 1, 2 and infinity: 3 + 2 + 0 of 9 pairs. The second
 * column has no positive. */
static void ties_count_half_however_few_negatives_are_kept(void **state) {
    (void)state;
    float scores[] = {2, 0, 1, 0, 3, 0, 2, 0, INFINITY, 0, 2, 0};
    const double labels[] = {1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0};
    for (int room = 0; room <= 9; room++)
        assert_true(area(WEFT_AUC_OF_COLUMNS, WEFT_SHAPE(6, 2), scores, labels, room,
                         room < 9 ? 2 : 1) == 5.0 / 9);
    assert_true(isnan(area(WEFT_AUC_OF_COLUMNS, WEFT_SHAPE(1, 2), scores, labels, 9, 1)));
    scores[2] = NAN;
    assert_true(isnan(area(WEFT_AUC_OF_COLUMNS, WEFT_SHAPE(6, 2), scores, labels, 9, 1)));
}

/* Class 1 leads by 50, 60, 70 and 80, so its probability rounds to 1 even in float64. Its own rows
 * have the leads 60 and 80, which win 3 of 4 pairs. The last row is ignored. */
static void confident_rows_stay_apart(void **state) {
    (void)state;
    float logits[] = {50, 100, 0, 60, 20, 90, -70, 10, 0, 500};
    const double labels[] = {0, 1, 0, 1, -100};
    assert_true(area(WEFT_AUC_OF_LOGITS, WEFT_SHAPE(5, 2), logits, labels, 4, 1) == 0.75);
    assert_true(area(WEFT_AUC_OF_LOGITS, WEFT_SHAPE(5, 2), logits, labels, 3, 2) == 0.75);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ties_count_half_however_few_negatives_are_kept),
        cmocka_unit_test(confident_rows_stay_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
