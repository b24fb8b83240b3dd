/* Which names are near enough to be suggested. */
#include "core/spelling.h"
#include "tests/support/check.h"

static void suggests_the_nearest_name_or_none(void **state) {
    (void)state;
    static const char *const names[] = {"x", "labels", "label", "image", "attention_mask"};
    static const char *const cases[][2] = {
        {"X", "x"},          {"lable", "label"}, {"imgae", "image"},
        {"Images", "image"}, {"img", "image"},   {"atention-masks", "attention_mask"},
        {"y", NULL},         {"", NULL},         {"target", NULL}};
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        weft_guess guess = {.typed = cases[i][0]};
        for (int k = 0; k < WEFT_COUNT_OF(names); k++)
            weft_guess_consider(&guess, names[k]);
        if (cases[i][1])
            assert_string_equal(guess.meant, cases[i][1]);
        else
            assert_string_equal(WEFT_GUESS_TEXT(&guess), "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(suggests_the_nearest_name_or_none)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
