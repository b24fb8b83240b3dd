/* Random changes to a file. Each is a function of its arguments alone. */
#ifndef WEFT_TESTS_FUZZ_MUTATE_H
#define WEFT_TESTS_FUZZ_MUTATE_H

#include "core/file.h"

/* Changes, repeats or removes a few bytes, or takes some from `donor`. */
weft_bytes mutate_bytes(weft_arena *arena, weft_bytes input, weft_bytes donor, uint64_t key);

/* Changes, repeats or removes one field of a protobuf message, at any depth, or takes one from the
 * same place in `donor`. The lengths round it are put right, so that the change gets to be read. */
weft_bytes mutate_field(weft_arena *arena, weft_bytes input, weft_bytes donor, uint64_t key);

#endif
