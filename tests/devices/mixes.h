/* A row's nodes with some of their operands in bfloat16. A node must give what the portable kernels
 * give in float32 on the same rounded inputs, rounded once if its output is bfloat16. */
#ifndef WEFT_TESTS_DEVICES_MIXES_H
#define WEFT_TESTS_DEVICES_MIXES_H

#include "tests/devices/rows.h"

/* Whether a kernel must take this node's activations in bfloat16 as they are, and not widened. */
typedef bool direct_rule(const machine *m, const row *r, const weft_executor *executor);

/* `t` is in float32, and has not run. */
void check_mixes(machine *m, const row *r, const trial *t, direct_rule *is_direct);

/* A row-major copy in another dtype. */
weft_operand converted(machine *m, const weft_operand *x, weft_dtype dtype);

/* To the machine's tolerance, and one rounding if `found` is bfloat16. */
void assert_rounded(machine *m, const char *what, const weft_operand *found,
                    const double *expected);

#endif
