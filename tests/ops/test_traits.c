/* The primitives' traits agree with each other and with their other fields. */
#include "ops/ops.h"
#include "tests/support/building.h"

static void implies(const weft_op_def *op, bool premise, bool conclusion, const char *rule) {
    if (premise && !conclusion)
        fail_msg("%s: %s", op->name, rule);
}

#define IMPLIES(premise, conclusion)                                                               \
    implies(op, premise, conclusion, #premise " but not " #conclusion)

static void traits_are_consistent(void **state) {
    (void)state;
    for (const weft_op_def *const *next = weft_ops; *next; next++) {
        const weft_op_def *op = *next;
        bool is_pure = !op->mutates && !op->exchanges && !op->sends;
        IMPLIES(op->is_view, op->rearranges);
        IMPLIES(op->rearranges, op->moves_data && op->max_inputs == 1);
        IMPLIES(op->moves_data, is_pure && op->outputs == 1 && op->cost);
        IMPLIES(op->elementwise, is_pure && op->outputs == 1 && op->place);
        IMPLIES(op->looks_up, op->checks & 1U << 1);
        IMPLIES(op->checks, is_pure && op->checks >> op->min_inputs == 0);
        IMPLIES(op->factors, op->factors >= 2 && op->factors <= op->min_inputs && op->cost);
        IMPLIES(op->factors, is_pure && !op->elementwise && !op->moves_data && !op->looks_up);
        IMPLIES(op->updates, op->mutates & 1U << WEFT_UPDATE_PARAMETER);
        IMPLIES(op->mutates, op->outputs == 0 && !op->gradient);
        IMPLIES(op->in_place, op->elementwise || op->exchanges);
        IMPLIES(op->positional, !op->elementwise);
        IMPLIES(op->sends, op->exchanges);
        IMPLIES(op->detaches, !op->gradient);
        assert_false(op->opaque);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(traits_are_consistent)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
