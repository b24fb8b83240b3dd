/* The public structs keep the layout that programs built with version 0.1.0 have, and grow only as
 * weft.h says. */
#include "tests/support/check.h"
#include "weft/model.h"
#include "weft/operator.h"
#include "weft/sums.h"

static void no_field_of_the_release_has_moved(void **state) {
    (void)state;
    assert_int_equal(offsetof(weft_job_options, communicator), 44);
    assert_int_equal(offsetof(weft_train_options, plan), 384);
    assert_int_equal(offsetof(weft_export_options, out), 24);
    assert_int_equal(offsetof(weft_run_options, plan), 120);
    assert_int_equal(offsetof(weft_inspect_options, train), 48);
    assert_int_equal(offsetof(weft_explain_options, save), 40);
    assert_int_equal(offsetof(weft_model_options, class_axis), 244);
    assert_int_equal(offsetof(weft_operator, context), 88);
    assert_int_equal(offsetof(weft_step_report, resumed_seconds), 80);
    assert_int_equal(offsetof(weft_validation_report, accuracy), 24);
    assert_int_equal(offsetof(weft_call, threads), 68);
}

static void structs_within_others_have_not_grown(void **state) {
    (void)state;
    assert_int_equal(sizeof(weft_strings), 16);
    assert_int_equal(sizeof(weft_numbers), 16);
    assert_int_equal(sizeof(weft_parallel), 12);
    assert_int_equal(sizeof(weft_tensors), 16);
    assert_int_equal(sizeof(weft_named_tensor), 56);
    assert_int_equal(sizeof(weft_term), 104);
    assert_int_equal(sizeof(weft_attribute), 56);
}

#define assert_ends_with(type, field)                                                              \
    assert_int_equal(offsetof(type, field) + sizeof((type){0}.field), sizeof(type))

/* The next field would fit into such padding, and be read from an older program's garbage. Whoever
 * adds a field names it here. */
static void no_options_end_in_padding(void **state) {
    (void)state;
    assert_ends_with(weft_job_options, communicator);
    assert_ends_with(weft_train_options, token_type);
    assert_ends_with(weft_export_options, average);
    assert_ends_with(weft_run_options, token_type);
    assert_ends_with(weft_inspect_options, train);
    assert_ends_with(weft_explain_options, save);
    assert_ends_with(weft_model_options, outputs);
    assert_ends_with(weft_operator, context);
}

static void a_later_program_sees_which_fields_a_report_has(void **state) {
    (void)state;
    typedef struct later_report {
        int64_t step, epoch;
        double loss, accuracy;
        size_t size;
        double f1, top5, auc, mae, perplexity;
        double later;
    } later_report;
    later_report report = {.size = sizeof(weft_validation_report)};
    assert_true(WEFT_HAS_FIELD(later_report, &report, accuracy));
    assert_false(WEFT_HAS_FIELD(later_report, &report, later));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_field_of_the_release_has_moved),
        cmocka_unit_test(structs_within_others_have_not_grown),
        cmocka_unit_test(no_options_end_in_padding),
        cmocka_unit_test(a_later_program_sees_which_fields_a_report_has)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
