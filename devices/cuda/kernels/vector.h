/* Eight neighbouring elements as float32 in a thread's registers. In memory they are 16 bytes of
 * bfloat16, or twice 16 bytes of float32. An array is `rounded` if it holds bfloat16.
 * nvcc, NVRTC and the tests' host compiler all read this file. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_VECTOR_H
#define WEFT_DEVICES_CUDA_KERNELS_VECTOR_H

#include <stdbool.h>
#include <stdint.h>

/* An array stays in registers only if every loop over it is WEFT_UNROLL_ALL. */
#ifdef __CUDACC__
#define WEFT_BODY static __device__ __forceinline__
#define WEFT_UNROLL _Pragma("unroll 4")
#define WEFT_UNROLL_ALL _Pragma("unroll")
#define WEFT_CHECK_ALIGNED(address)
#else
#define WEFT_BODY static inline
#define WEFT_UNROLL
#define WEFT_UNROLL_ALL
/* A GPU faults on a misaligned access, so the host does too. */
#define WEFT_CHECK_ALIGNED(address) ((uint64_t)(address) % 16 ? __builtin_trap() : (void)0)
#endif

enum {
    WEFT_VECTOR = 8,
};

typedef struct weft_vector {
    float at[WEFT_VECTOR];
} weft_vector;

/* What one instruction loads or stores. */
typedef struct __attribute__((aligned(16), may_alias)) weft_16_bytes {
    uint32_t words[4];
} weft_16_bytes;

#ifdef __CUDACC__

WEFT_BODY float weft_float_of_bits(uint32_t bits) {
    return __uint_as_float(bits);
}

WEFT_BODY uint32_t weft_bits_of_float(float x) {
    return __float_as_uint(x);
}

WEFT_BODY uint32_t weft_round_pair(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

#else

WEFT_BODY float weft_float_of_bits(uint32_t bits) {
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

WEFT_BODY uint32_t weft_bits_of_float(float x) {
    uint32_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

WEFT_BODY uint32_t weft_round_by_hand(float x) {
    uint32_t bits = weft_bits_of_float(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

WEFT_BODY uint32_t weft_round_pair(float low, float high) {
    return weft_round_by_hand(low) | weft_round_by_hand(high) << 16;
}

#endif

/* To nearest even. A NaN stays one. */
WEFT_BODY uint16_t weft_round_to_bf16(float x) {
    return (uint16_t)weft_round_pair(x, 0);
}

WEFT_BODY float weft_widen_bf16(uint16_t rounded) {
    return weft_float_of_bits((uint32_t)rounded << 16);
}

WEFT_BODY weft_16_bytes weft_load_16_bytes(const void *address) {
    WEFT_CHECK_ALIGNED(address);
    return *(const weft_16_bytes *)address;
}

WEFT_BODY void weft_store_16_bytes(void *address, weft_16_bytes bytes) {
    WEFT_CHECK_ALIGNED(address);
#ifdef __CUDACC__ /* nvcc splits an assignment into four stores in some unrolled loops */
    asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(bytes.words[0]),
                 "r"(bytes.words[1]), "r"(bytes.words[2]), "r"(bytes.words[3])
                 : "memory");
#else
    *(weft_16_bytes *)address = bytes;
#endif
}

WEFT_BODY weft_vector weft_widen_vector(weft_16_bytes rounded) {
    weft_vector x;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR / 2; k++) {
        x.at[2 * k] = weft_float_of_bits(rounded.words[k] << 16);
        x.at[2 * k + 1] = weft_float_of_bits(rounded.words[k] & 0xffff0000);
    }
    return x;
}

WEFT_BODY weft_16_bytes weft_round_vector(weft_vector x) {
    weft_16_bytes rounded;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR / 2; k++)
        rounded.words[k] = weft_round_pair(x.at[2 * k], x.at[2 * k + 1]);
    return rounded;
}

WEFT_BODY weft_vector weft_splat(float number) {
    weft_vector x = {{number, number, number, number, number, number, number, number}};
    return x;
}

WEFT_BODY weft_vector weft_add_vectors(weft_vector a, weft_vector b) {
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        a.at[k] += b.at[k];
    return a;
}

/* From element `at` on, whose address is a multiple of 16. */
WEFT_BODY weft_vector weft_load_vector(const void *x, bool rounded, int64_t at) {
    if (rounded)
        return weft_widen_vector(weft_load_16_bytes((const uint16_t *)x + at));
    weft_16_bytes low = weft_load_16_bytes((const float *)x + at);
    weft_16_bytes high = weft_load_16_bytes((const float *)x + at + WEFT_VECTOR / 2);
    weft_vector vector;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR / 2; k++) {
        vector.at[k] = weft_float_of_bits(low.words[k]);
        vector.at[k + WEFT_VECTOR / 2] = weft_float_of_bits(high.words[k]);
    }
    return vector;
}

WEFT_BODY void weft_store_vector(void *y, bool rounded, int64_t at, weft_vector vector) {
    if (rounded) {
        weft_store_16_bytes((uint16_t *)y + at, weft_round_vector(vector));
        return;
    }
    weft_16_bytes low, high;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR / 2; k++) {
        low.words[k] = weft_bits_of_float(vector.at[k]);
        high.words[k] = weft_bits_of_float(vector.at[k + WEFT_VECTOR / 2]);
    }
    weft_store_16_bytes((float *)y + at, low);
    weft_store_16_bytes((float *)y + at + WEFT_VECTOR / 2, high);
}

/* An array whose type is known only at run time. Without data it is absent. */
typedef struct weft_array {
    void *data;
    bool rounded;
} weft_array;

/* A vector as it was in memory. A thread waits for a load where it first uses it, which for
 * weft_load_vector of a run-time type is at once. Fetching all operands before unpacking any keeps
 * their loads in flight together. */
typedef struct weft_fetched {
    weft_16_bytes low, high;
} weft_fetched;

/* Zeros, unless the array is there and the vector is wanted. */
WEFT_BODY weft_fetched weft_fetch(weft_array x, int64_t at, bool wanted) {
    weft_fetched fetched = {{{0}}, {{0}}};
    if (wanted && x.data)
        fetched.low = weft_load_16_bytes((const char *)x.data + at * (x.rounded ? 2 : 4));
    if (wanted && x.data && !x.rounded)
        fetched.high = weft_load_16_bytes((const float *)x.data + at + WEFT_VECTOR / 2);
    return fetched;
}

WEFT_BODY weft_vector weft_unpack(weft_array x, weft_fetched fetched) {
    weft_vector vector = weft_widen_vector(fetched.low);
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        if (!x.rounded)
            vector.at[k] =
                weft_float_of_bits(k < 4 ? fetched.low.words[k % 4] : fetched.high.words[k % 4]);
    return vector;
}

WEFT_BODY void weft_write(weft_array y, int64_t at, weft_vector vector) {
    if (y.data)
        weft_store_vector(y.data, y.rounded, at, vector);
}

/* For ends and odd shapes: up to `width` elements at any address, one by one, and then zeros. */
WEFT_BODY weft_vector weft_load_some(const void *x, bool rounded, int64_t at, int64_t width) {
    weft_vector vector;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        vector.at[k] = k >= width ? 0
                       : rounded  ? weft_widen_bf16(((const uint16_t *)x)[at + k])
                                  : ((const float *)x)[at + k];
    return vector;
}

WEFT_BODY void weft_store_some(void *y, bool rounded, int64_t at, int64_t width,
                               weft_vector vector) {
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++) {
        if (k < width && rounded)
            ((uint16_t *)y)[at + k] = weft_round_to_bf16(vector.at[k]);
        else if (k < width)
            ((float *)y)[at + k] = vector.at[k];
    }
}

#endif
