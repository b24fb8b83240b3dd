/* The instructions that microkernels_loops.h is written in, for each vector width, and the choice.
 */
#include "devices/cpu/products/microkernels.h"

static void multiply_by_blas(const weft_small_product *p) {
    weft_blas_multiply(p->dtype, p->m, p->n, p->k, p->a, p->b, p->c, p->adds);
}

static void transpose_plainly(weft_dtype dtype, int64_t rows, int64_t columns,
                              const weft_matrix *from, const weft_matrix *to) {
    int64_t size = (int64_t)weft_dtype_size(dtype);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            weft_copy_element((char *)to->data + (j * to->stride + i) * size,
                              (char *)from->data + (i * from->stride + j) * size, size);
}

#ifdef __x86_64__
#include <immintrin.h>

#define INLINED TARGETED inline __attribute__((always_inline))

/* A block of the result is at most MOST_ROWS by two vectors, and stays in registers. */
#define TARGETED static __attribute__((target("avx512f")))
#define WIDE(name) name##_512
#define LANES INT64_C(16)
#define MOST_ROWS 10
#define ROW_COUNTS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10)
#define vector __m512
#define lane_mask __mmask16
#define first_lanes(count) ((__mmask16)((1U << (count)) - 1))
#define splat _mm512_set1_ps
#define load_all _mm512_loadu_ps
#define store_all _mm512_storeu_ps
#define load_some(from, mask) _mm512_maskz_loadu_ps(mask, from)
#define store_some _mm512_mask_storeu_ps
#define multiply_add _mm512_fmadd_ps

/* pair[0] and pair[1] = a0 b0 a1 b1 ... */
INLINED void interleave_512(__m512 *pair, __m512 a, __m512 b) {
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    pair[0] = _mm512_permutex2var_ps(a, low, b);
    pair[1] = _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(8)), b);
}

#include "devices/cpu/products/microkernels_loops.h"

#define TARGETED static __attribute__((target("avx2,fma")))
#define WIDE(name) name##_256
#define LANES INT64_C(8)
#define MOST_ROWS 6
#define ROW_COUNTS(X) X(1) X(2) X(3) X(4) X(5) X(6)
#define vector __m256
#define lane_mask __m256i
#define first_lanes(count)                                                                         \
    _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
#define splat _mm256_set1_ps
#define load_all _mm256_loadu_ps
#define store_all _mm256_storeu_ps
#define load_some _mm256_maskload_ps
#define store_some _mm256_maskstore_ps
#define multiply_add _mm256_fmadd_ps

INLINED void interleave_256(__m256 *pair, __m256 a, __m256 b) {
    __m256 low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    pair[0] = _mm256_permute2f128_ps(low, high, 0x20);
    pair[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

#include "devices/cpu/products/microkernels_loops.h" // NOLINT(readability-duplicate-include): a template
#endif

weft_microkernels weft_microkernels_within(weft_dtype dtype, int bits) {
    if (dtype == WEFT_F32 && bits >= 256) {
#ifdef __x86_64__
        if (bits >= 512 && __builtin_cpu_supports("avx512f"))
            return (weft_microkernels){multiply_512, transpose_512, true};
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
            return (weft_microkernels){multiply_256, transpose_256, true};
#endif
    }
    return (weft_microkernels){multiply_by_blas, transpose_plainly, false};
}
