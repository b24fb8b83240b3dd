/* A back end that only converts to and from layouts of its own, so that the portable kernels meet
 * layouts of each kind whatever libraries are built. */
#ifndef WEFT_TESTS_DEVICES_BLOCKED_H
#define WEFT_TESTS_DEVICES_BLOCKED_H

#include "tests/devices/interpreter.h"

void add_blocked_backend(machine *m);

/* Stores [N, C, ...] as [N, C / block, ..., block], padded where `block` does not divide C. */
const weft_layout *blocked_layout(machine *m, const weft_tensor *tensor, int64_t block);

#endif
