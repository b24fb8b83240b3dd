/* The bits of float16 and bfloat16, to and from float64. */
#ifndef WEFT_CORE_SHORT_FLOATS_H
#define WEFT_CORE_SHORT_FLOATS_H

#include <math.h>
#include <stdint.h>

#include "core/inline.h"

/* Both 16-bit formats are a sign, 15 - `fraction` bits of exponent, and `fraction` bits. */
enum {
    WEFT_F16_FRACTION = 10,
    WEFT_BF16_FRACTION = 7
};

WEFT_INLINE double weft_from_short_float(uint16_t bits, int fraction) {
    int top = (1 << (15 - fraction)) - 1, bias = top / 2;
    int exponent = (bits >> fraction) & top, digits = bits & ((1 << fraction) - 1);
    double magnitude = exponent == top ? (digits ? NAN : INFINITY)
                       : exponent
                           ? ldexp((double)(digits + (1 << fraction)), exponent - bias - fraction)
                           : ldexp((double)digits, 1 - bias - fraction);
    return bits >> 15 ? -magnitude : magnitude;
}

WEFT_INLINE uint16_t weft_to_short_float(double x, int fraction) {
    int top = (1 << (15 - fraction)) - 1, bias = top / 2;
    int sign = signbit(x) ? 1 << 15 : 0, infinity = top << fraction;
    if (isnan(x))
        return (uint16_t)(sign | infinity | 1 << (fraction - 1));
    int exponent = ilogb(fmax(fabs(x), ldexp(1.0, 1 - bias)));
    if (exponent > bias)
        return (uint16_t)(sign | infinity);
    /* The leading digit, and any carry out of the rounding, adds into the exponent field. */
    int digits = (int)nearbyint(ldexp(fabs(x), fraction - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction) + digits));
}

#endif
