/* The N-ary sum and the all-reduce of selected rows, against sums by hand. */
#include "weft/sums.h"

#include "tests/library/host.h"

#define DENSE(data, ...) ((weft_term){.values = TENSOR(FLOAT32, data, __VA_ARGS__)})
#define ROWS(values, ids, count, height)                                                           \
    ((weft_term){TENSOR(FLOAT32, values, count, 2), TENSOR(INT64, ids, count), height})

static void dense_terms_may_be_the_sum_or_overlap_it(void **state) {
    (void)state;
    float a[] = {1, 2, 3, 4}, b[] = {10, 20, 30, 40, 50};
    weft_term terms[] = {DENSE(a, 2, 2), DENSE(NULL, 0), DENSE(b + 1, 2, 2), DENSE(b, 2, 2),
                         DENSE(b + 1, 2, 2)};
    terms[0].values.strides = (int64_t[]){1, 2};
    assert_ok(weft_sum_terms(terms, 5, &terms[2], NULL));
    assert_close(&terms[2].values, (float[]){51, 83, 112, 144}, 4);
    assert_refused(weft_sum_terms(terms, 1, &DENSE(b, 4), NULL),
                   "term 0: it stands for float32 [2, 2]");
    assert_refused(weft_sum_terms(terms, 1, terms, NULL), "must be row-major");
    assert_ok(weft_sum_terms(NULL, 0, &terms[2], NULL));
    assert_close(&terms[2].values, (float[4]){0}, 4);
}

static void selected_rows_add_up(void **state) {
    (void)state;
    float values[] = {1, 2, 3, 4, 5, 6}, table[8] = {1, 1, 1, 1, 1, 1, 1, 1}, out[4];
    int64_t ids[] = {3, 0, 3}, out_ids[2], rows;
    weft_term terms[] = {ROWS(values, ids, 3, 4), ROWS(NULL, NULL, 0, 4),
                         ROWS(values, ids + 1, 1, 4), DENSE(table, 4, 2)};
    weft_term sum = ROWS(out, out_ids, 2, 4);
    assert_refused(weft_sum_terms(terms, 3, &ROWS(out, out_ids, 1, 4), &rows), "room for 1");
    assert_int_equal(rows, 2);
    assert_ok(weft_sum_terms(terms, 3, &sum, &rows));
    assert_true(rows == 2 && out_ids[0] == 0 && out_ids[1] == 3);
    assert_close(&sum.values, (float[]){4, 6, 6, 8}, 4);
    assert_ok(weft_sum_terms(terms, 4, &terms[3], NULL));
    assert_close(&terms[3].values, (float[]){5, 7, 1, 1, 1, 1, 7, 9}, 8);
    assert_ok(weft_sum_terms(terms, 1, &terms[3], NULL));
    assert_close(&terms[3].values, (float[]){3, 4, 0, 0, 0, 0, 6, 8}, 8);
    assert_refused(weft_sum_terms(terms, 4, &sum, NULL), "dense");
    assert_refused(weft_sum_terms(terms, 1, &ROWS(out, out_ids, 2, 5), NULL), "[5, 2]");
    ids[1] = 4;
    assert_refused(weft_sum_terms(terms, 1, &sum, NULL), "the id 4");
}

/* All but rank 1 have the last row twice, and row r. */
static void ranks_sum_their_rows(void **state) {
    const host *h = *state;
    const int64_t height = INT64_C(1) << 40;
    weft_job *jobs[] = {h->job, h->by_messages};
    for (int i = 0; i < 2; i++) {
        float values[] = {1, 2, 10, (float)h->rank, 3, 4};
        int64_t ids[] = {height - 1, h->rank, height - 1}, rows, givers = h->ranks - (h->ranks > 1);
        weft_term own = ROWS(values, ids, h->rank == 1 ? 0 : 3, height);
        assert_refused(weft_all_reduce_rows(jobs[i], &own, &ROWS(NULL, NULL, 0, height), &rows),
                       "room");
        assert_int_equal(rows, givers + 1);
        assert_ok(weft_all_reduce_rows(jobs[i], &own, &ROWS(values, ids, 3, height), &rows));
        for (int64_t k = 0; k < givers; k++)
            assert_true(ids[k] == 2 * k && values[2 * k] == 10 &&
                        values[2 * k + 1] == (float)ids[k]);
        assert_true(ids[givers] == height - 1 && values[2 * givers] == (float)(4 * givers) &&
                    values[2 * givers + 1] == (float)(6 * givers));
    }
    weft_term unlike = ROWS(NULL, NULL, 0, 5 + h->rank);
    if (h->ranks > 1)
        assert_refused(weft_all_reduce_rows(h->job, &unlike, &unlike, NULL), "differ");
}

int test_sums(host *h) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(dense_terms_may_be_the_sum_or_overlap_it),
                                       cmocka_unit_test(selected_rows_add_up),
                                       cmocka_unit_test_prestate(ranks_sum_their_rows, h)};
    return cmocka_run_group_tests_name("sums", tests, NULL, NULL);
}
