/* Converting arrays between float32 and bfloat16. Compilers vectorise the plain loops poorly, so
 * processors that have AVX-512 BF16 get loops of their own, which round several times as fast. */
#include "core/bf16.h"

#include "core/vectorized.h"

WEFT_VECTORIZED static void widen_portably(float *to, const weft_bf16 *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = weft_bf16_to_float(from[i]);
}

WEFT_VECTORIZED static void round_portably(weft_bf16 *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = weft_bf16_from_float(from[i]);
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX512_BF16 __attribute__((target("avx512bf16,avx512dq")))

enum {
    LANES = 16,
    /* Kernels widen a tile and then compute on it. Meanwhile the next tile should be loading. */
    PREFETCH_BYTES = 2048,
    SUBNORMAL = 0x20, /* a class of _mm512_fpclass_ps_mask */
};

/* Each returns how many elements it converted: all that fill whole vectors. */

AVX512_BF16 static int64_t widen_vectors(float *to, const weft_bf16 *from, int64_t count) {
    int64_t done = 0;
    for (; count - done >= LANES; done += LANES) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the array
        __builtin_prefetch((const void *)((uintptr_t)(from + done) + PREFETCH_BYTES));
        __m512i halves = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(from + done)));
        _mm512_storeu_si512(to + done, _mm512_slli_epi32(halves, 16));
    }
    return done;
}

AVX512_BF16 static int64_t round_vectors(weft_bf16 *to, const float *from, int64_t count) {
    int64_t done = 0;
    for (; count - done >= 2 * LANES; done += 2 * LANES) {
        __m512 low = _mm512_loadu_ps(from + done), high = _mm512_loadu_ps(from + done + LANES);
        /* The instruction would flush subnormal numbers to zero. */
        if (_mm512_kortestz(_mm512_fpclass_ps_mask(low, SUBNORMAL),
                            _mm512_fpclass_ps_mask(high, SUBNORMAL)))
            _mm512_storeu_si512(to + done, (__m512i)_mm512_cvtne2ps_pbh(high, low));
        else
            round_portably(to + done, from + done, 2 * LANES);
    }
    return done;
}
#endif

void weft_bf16_widen(float *to, const weft_bf16 *from, int64_t count) {
    int64_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bf16"))
        done = widen_vectors(to, from, count);
#endif
    if (done < count)
        widen_portably(to + done, from + done, count - done);
}

void weft_bf16_round(weft_bf16 *to, const float *from, int64_t count) {
    int64_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bf16"))
        done = round_vectors(to, from, count);
#endif
    if (done < count)
        round_portably(to + done, from + done, count - done);
}
