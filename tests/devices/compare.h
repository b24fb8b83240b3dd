/* The check that every back end gets for every row. */
#ifndef WEFT_TESTS_DEVICES_COMPARE_H
#define WEFT_TESTS_DEVICES_COMPARE_H

#include "tests/devices/rows.h"

trial *run_row(machine *m, const row *r, weft_dtype real);

void compare_outputs(machine *m, const trial *found, const trial *expected, double tolerance);

/* Runs a node again with outputs skipped, in place and added to, and compares with `plain`. */
void check_requests(machine *m, const weft_node *node, const weft_executor *plain,
                    const weft_operand *inputs);

/* Runs a trial, checks it to the machine's tolerance, and returns its executors. */
weft_executor **check_trial(machine *m, const row *r, const trial *t);

#endif
