/* bfloat16, which is the upper half of a float32, and the conversions between the two. */
#ifndef WEFT_CORE_BF16_H
#define WEFT_CORE_BF16_H

#include <stdint.h>
#include <string.h>

typedef struct weft_bf16 {
    uint16_t bits;
} weft_bf16;

static inline float weft_bf16_to_float(weft_bf16 x) {
    uint32_t bits = (uint32_t)x.bits << 16;
    float y;
    memcpy(&y, &bits, sizeof y);
    return y;
}

/* Rounds to nearest even. A NaN gets its quiet bit set, so that it cannot become an infinity. */
static inline weft_bf16 weft_bf16_from_float(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    return (weft_bf16){(uint16_t)(bits >> 16)};
}

/* The same for arrays, which must not overlap. Every processor gives the same bits. */
void weft_bf16_widen(float *to, const weft_bf16 *from, int64_t count);
void weft_bf16_round(weft_bf16 *to, const float *from, int64_t count);

#endif
