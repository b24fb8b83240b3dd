/* Random tensors that do not depend on how they are split. */
#ifndef WEFT_OPS_RANDOM_H
#define WEFT_OPS_RANDOM_H

#include "graph/builder.h"

typedef struct weft_random_attributes {
    int64_t stream;
    weft_share share; /* where the result's elements lie in the global tensor */
} weft_random_attributes;

/* (uint64 scalar key) -> float32 of the given shape. The element at global index i is
 * weft_random_uniform(weft_random_key(key, stream), i). */
extern const weft_op_def weft_op_random;

/* `key` changes with the seed and the step; `stream` tells a step's nodes apart. */
weft_value *weft_random(weft_builder *b, weft_value *key, int64_t stream, weft_shape shape);

#endif
