/* Counter-based random streams: a number is a function of its key and index, and of nothing else,
 * so any rank or thread can draw any part of a stream. */
#ifndef WEFT_CORE_RANDOM_H
#define WEFT_CORE_RANDOM_H

#include <stdint.h>

#include "core/inline.h"

/* The 64 bits at `index` of the stream `key`, with SplitMix64's constants. */
WEFT_INLINE uint64_t weft_random_bits(uint64_t key, uint64_t index) {
    uint64_t z = key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

/* The key of the stream that `key` has under `label`: a step, a node, an epoch. */
WEFT_INLINE uint64_t weft_random_key(uint64_t key, uint64_t label) {
    return weft_random_bits(weft_random_bits(key, 0), label);
}

/* In [0, 1), with 24 bits, so that it is the same number in float32 and float64. */
WEFT_INLINE float weft_random_uniform(uint64_t key, uint64_t index) {
    return (float)(int32_t)(weft_random_bits(key, index) >> 40) * 0x1p-24F;
}

#endif
