/* exp, log and related functions in float32, without a call or a branch, so that loops over them
 * vectorise. They pass NaN on, and give the same bits at every vector width. The polynomials are
 * fitted for the least relative error. */
#ifndef WEFT_DEVICES_CPU_SUPPORT_EXPONENTIALS_H
#define WEFT_DEVICES_CPU_SUPPORT_EXPONENTIALS_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define WEFT_IN_LOOP static inline __attribute__((always_inline))

/* exp(x) = 2^power (1 + rest) */
typedef struct weft_exp_parts {
    int32_t power;
    float rest;
} weft_exp_parts;

WEFT_IN_LOOP weft_exp_parts weft_split_exp(float x) {
    /* Adding 1.5 x 2^23 rounds to an integer, and leaves that integer in the lowest bits. */
    const float rounder = 0x1.8p23F;
    float rounded = x * (float)M_LOG2E + rounder, n = rounded - rounder;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    /* log(2) is split in two. The first part has so few digits that its product with n is exact. */
    float r = x - n * 0x1.62e4p-1F - n * (float)(M_LN2 - 0x1.62e4p-1), square = r * r;
    float low = 0.49999994F + 0.166665211F * r;
    float high = 0.041668389F + 0.00836873613F * r + 0.0013814558F * square;
    return (weft_exp_parts){(int32_t)(bits - 0x4b400000U), r + square * (low + square * high)};
}

/* For powers from -126 to 127. */
WEFT_IN_LOOP float weft_power_of_two(int32_t power) {
    uint32_t bits = ((uint32_t)power + 127) << 23;
    float y;
    memcpy(&y, &bits, sizeof y);
    return y;
}

/* The power of two is applied in two halves, so that the result can be infinite or subnormal. */
WEFT_IN_LOOP float weft_exp(float x) {
    weft_exp_parts y = weft_split_exp(fabsf(x) > 105 ? copysignf(105, x) : x);
    int32_t half = y.power >> 1;
    return (1 + y.rest) * weft_power_of_two(half) * weft_power_of_two(y.power - half);
}

/* Below this, exp adds nothing to a sum of at least 1. Cutting it off keeps the products that
 * follow clear of subnormal numbers. */
#define WEFT_LOWEST_EXPONENT (-60)

/* exp(x) as a term of a softmax, where x is at most zero. */
WEFT_IN_LOOP float weft_weight_f32(float x) {
    weft_exp_parts y = weft_split_exp(x);
    float weight = (1 + y.rest) * weft_power_of_two(y.power);
    return x < WEFT_LOWEST_EXPONENT ? 0 : weight;
}

WEFT_IN_LOOP double weft_weight_f64(double x) {
    return x < WEFT_LOWEST_EXPONENT ? 0 : exp(x);
}

/* erfc(|x|) exp(x^2) is close to a polynomial in t. */
WEFT_IN_LOOP float weft_erfc(float x) {
    float t = 1 / (1 + 0.4F * fabsf(x)), square = t * t;
    float low = 0.225635618F + 0.226419598F * t + square * (0.202053845F + 0.192749307F * t);
    float high = 0.0812543631F + 0.0858152881F * t +
                 square * (0.0858497173F - 0.141213119F * t + 0.0414354354F * square);
    float tail = t * (low + square * square * high) * weft_exp(-x * x);
    return x < 0 ? 2 - tail : tail;
}

/* From exp(2 |x|) - 1, in which nothing cancels. Past 10 it rounds to 1. */
WEFT_IN_LOOP float weft_tanh(float x) {
    weft_exp_parts y = weft_split_exp(fabsf(x) > 10 ? 20 : 2 * fabsf(x));
    float scale = weft_power_of_two(y.power), growth = scale * y.rest + (scale - 1);
    return copysignf(growth / (growth + 2), x);
}

/* With x = 2^power m, and m within a factor of sqrt(2) of 1, log(m) = 2 atanh(s), whose series is
 * short. */
WEFT_IN_LOOP float weft_log(float x) {
    const uint32_t root_of_half = 0x3f3504f3;
    bool tiny = x < FLT_MIN;
    float m = x * (tiny ? 0x1p24F : 1);
    uint32_t bits;
    memcpy(&bits, &m, sizeof bits);
    int32_t power = (int32_t)(bits - root_of_half) >> 23;
    bits -= (uint32_t)power << 23;
    memcpy(&m, &bits, sizeof m);
    float s = (m - 1) / (m + 1), square = s * s;
    float rest = square * (2.F / 3 + square * (2.F / 5 + square * (2.F / 7 + square * (2.F / 9))));
    float y = ((float)power - (tiny ? 24.F : 0)) * (float)M_LN2 + (2 * s + s * rest);
    float otherwise = x < 0 ? NAN : x == 0 ? -INFINITY : x;
    return x > 0 && x < INFINITY ? y : otherwise;
}

/* `lost` corrects for the digits of x that rounding 1 + x loses. */
WEFT_IN_LOOP float weft_log1p(float x) {
    float sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return weft_log(sum) + (lost == lost ? lost : 0);
}

#endif
