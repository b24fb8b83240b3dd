/* What the bodies of weft's own GPU kernels are written in. They are C that nvcc compiles for the
 * GPU, and that the tests compile for the host. A body does one item of a launch, alone or as one
 * lane of a team.
 *
 * Each header in this folder has its kernels' arguments, the bodies for any dtype, and then a
 * template of the bodies for floats, for which bodies.h defines `real` and TYPED. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_THREAD_H
#define WEFT_DEVICES_CUDA_KERNELS_THREAD_H

#include <math.h>

#include "devices/cpu/support/integers.h"
#include "devices/cpu/support/walk.h"
#include "devices/cuda/kernels/vector.h"

enum {
    /* The sizes that a team can have. */
    WEFT_ALONE = 1,
    WEFT_WARP = 32,
    WEFT_BLOCK = 256,
    /* The elements of a pack, which is a vector for kernels that also compute in float64. */
    WEFT_PACK = 4,
};

typedef struct weft_thread {
    int64_t item;
    int lane, lanes;
} weft_thread;

typedef enum weft_fault_kind {
    WEFT_NO_FAULT,
    WEFT_BAD_ID,      /* the id, the height */
    WEFT_BAD_LABEL,   /* the label, the classes */
    WEFT_BAD_BAG,     /* its first and its end, the number of ids */
    WEFT_BAD_DIVISOR, /* its index */
} weft_fault_kind;

/* In pinned memory, so that the host reads it without a copy. */
typedef struct weft_fault {
    int claimed;
    weft_fault_kind kind; /* written last */
    const char *origin;
    int64_t numbers[3];
} weft_fault;

typedef struct weft_alarm {
    weft_fault *fault;
    const char *origin;
} weft_alarm;

/* What threads do together, which kernels.cu and the tests each define.
 *
 * WEFT_SHARED declares an array in a block's shared memory, which starts as garbage. A kernel has
 * at most one, of up to 32 KB, and its teams are blocks. */
#ifdef __CUDACC__
#define WEFT_TOGETHER [[maybe_unused]] WEFT_BODY
#define WEFT_SHARED(type, name, count) __shared__ __align__(16) type name[count]
#else
#define WEFT_TOGETHER
#define WEFT_SHARED(type, name, count) type *name = weft_shared_memory((count) * sizeof(type))
void *weft_shared_memory(size_t bytes);
#endif

/* Every lane must call it, and gets the sum of their numbers, or else the largest, NaN if any is.
 */
WEFT_TOGETHER double weft_across(weft_thread t, double x, bool largest);
WEFT_TOGETHER float weft_across_f32(weft_thread t, float x, bool largest);
/* Every lane of a block must call it, and then sees what the others wrote to shared memory. */
WEFT_TOGETHER void weft_barrier(void);
/* Changes a flag from 0 to 1. True for the one thread that did. */
WEFT_TOGETHER bool weft_claim(int *flag);
/* The host sees this thread's earlier writes before its later ones. */
WEFT_TOGETHER void weft_publish(void);

WEFT_BODY double weft_combine(double a, double b, bool largest) {
    return !largest ? a + b : a > b || a != a ? a : b;
}

WEFT_BODY double weft_team_sum(weft_thread t, double x) {
    return weft_across(t, x, false);
}

WEFT_BODY float weft_team_sum_f32(weft_thread t, float x) {
    return weft_across_f32(t, x, false);
}

WEFT_BODY float weft_team_max_f32(weft_thread t, float x) {
    return weft_across_f32(t, x, true);
}

/* A lane of a block as a lane of its warp, which is a team for sums and maxima. */
WEFT_BODY weft_thread weft_in_warp(weft_thread t) {
    weft_thread member = {t.item, t.lane % WEFT_WARP, WEFT_WARP};
    return member;
}

/* Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery, 1994).
 * The host makes it, of a divisor from 1 to 2^31. */
typedef struct weft_divisor {
    uint32_t value, multiplier, shift;
} weft_divisor;

static inline weft_divisor weft_make_divisor(int64_t value) {
    uint32_t shift = 0;
    while (INT64_C(1) << shift < value)
        shift++;
    uint64_t excess = (UINT64_C(1) << shift) - (uint64_t)value;
    weft_divisor d = {(uint32_t)value, (uint32_t)((excess << 32) / (uint64_t)value + 1), shift};
    return d;
}

WEFT_BODY uint32_t weft_quotient(uint32_t n, weft_divisor d) {
    return ((uint32_t)((uint64_t)n * d.multiplier >> 32) + n) >> d.shift;
}

WEFT_BODY void weft_raise(const weft_alarm *alarm, weft_fault_kind kind, int64_t first,
                          int64_t second, int64_t third) {
    weft_fault *fault = alarm->fault;
    if (!weft_claim(&fault->claimed))
        return;
    fault->origin = alarm->origin;
    fault->numbers[0] = first;
    fault->numbers[1] = second;
    fault->numbers[2] = third;
    weft_publish();
    *(volatile weft_fault_kind *)&fault->kind = kind;
}

/* The row that an id names. A bad id raises the alarm, and gives the height. */
WEFT_BODY int64_t weft_checked_row(const weft_alarm *alarm, int64_t id, int64_t height) {
    if (id >= -height && id < height)
        return weft_row_of(id, height);
    weft_raise(alarm, WEFT_BAD_ID, id, height, 0);
    return height;
}

/* Where each operand has a walk's element. */
typedef struct weft_places {
    int64_t of[WEFT_WALK_OPERANDS];
} weft_places;

WEFT_BODY weft_places weft_locate(const weft_walk *walk, int64_t index) {
    weft_places at = {{0}};
    for (int axis = walk->last; axis >= 0; axis--) {
        int64_t outer = axis ? index / walk->sizes[axis] : 0;
        WEFT_UNROLL
        for (int i = 0; i < WEFT_WALK_OPERANDS; i++)
            at.of[i] += (index - outer * walk->sizes[axis]) * walk->strides[axis][i];
        index = outer;
    }
    return at;
}

/* An index into [outer, length, inner], taken apart. */
typedef struct weft_triple {
    int64_t outer, middle, inner;
} weft_triple;

WEFT_BODY weft_triple weft_take_apart(int64_t index, int64_t length, int64_t inner) {
    int64_t row = index / inner;
    weft_triple parts = {row / length, row % length, index % inner};
    return parts;
}

/* For a float32 or float64 tensor. Setting also takes bfloat16. */
WEFT_BODY double weft_float_at(const weft_tensor *x, int64_t at) {
    return x->dtype == WEFT_F32 ? ((const float *)x->data)[at] : ((const double *)x->data)[at];
}

WEFT_BODY void weft_set_float(const weft_tensor *y, int64_t at, double number) {
    if (y->dtype == WEFT_F32)
        ((float *)y->data)[at] = (float)number;
    else if (y->dtype == WEFT_BF16)
        ((uint16_t *)y->data)[at] = weft_round_to_bf16((float)number);
    else
        ((double *)y->data)[at] = number;
}

/* Copies a unit of 1, 2, 4, 8 or 16 bytes, between arrays that are aligned to its size. */
WEFT_BODY void weft_copy_unit(void *to, int64_t i, const void *from, int64_t k, int64_t size) {
    if (size == 16)
        ((weft_16_bytes *)to)[i] = ((const weft_16_bytes *)from)[k];
    else if (size == 8)
        ((uint64_t *)to)[i] = ((const uint64_t *)from)[k];
    else if (size == 4)
        ((uint32_t *)to)[i] = ((const uint32_t *)from)[k];
    else if (size == 2)
        ((uint16_t *)to)[i] = ((const uint16_t *)from)[k];
    else
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[k];
}

typedef struct __attribute__((aligned(8))) weft_rounded_pack {
    uint16_t at[WEFT_PACK];
} weft_rounded_pack;

#endif

#ifdef real

typedef struct __attribute__((aligned(16))) {
    real at[WEFT_PACK];
} TYPED(weft_pack);

/* A `rounded` array holds bfloat16. */
WEFT_BODY real TYPED(weft_get)(const void *x, bool rounded, int64_t at) {
    return rounded ? weft_widen_bf16(((const uint16_t *)x)[at]) : ((const real *)x)[at];
}

WEFT_BODY void TYPED(weft_put)(void *y, bool rounded, int64_t at, real number) {
    if (rounded)
        ((uint16_t *)y)[at] = weft_round_to_bf16((float)number);
    else
        ((real *)y)[at] = number;
}

/* `width` elements, and then zeros. For a whole pack, `at` is a multiple of its size. */
WEFT_BODY TYPED(weft_pack)
    TYPED(weft_load)(const void *x, bool rounded, int64_t at, int64_t width) {
    if (width >= WEFT_PACK && !rounded)
        return *(const TYPED(weft_pack) *)((const real *)x + at);
    TYPED(weft_pack) pack;
    if (width >= WEFT_PACK) {
        weft_rounded_pack narrow = *(const weft_rounded_pack *)((const uint16_t *)x + at);
        WEFT_UNROLL
        for (int k = 0; k < WEFT_PACK; k++)
            pack.at[k] = weft_widen_bf16(narrow.at[k]);
        return pack;
    }
    WEFT_UNROLL
    for (int k = 0; k < WEFT_PACK; k++)
        pack.at[k] = k < width ? TYPED(weft_get)(x, rounded, at + k) : 0;
    return pack;
}

WEFT_BODY void TYPED(weft_store)(void *y, bool rounded, int64_t at, int64_t width,
                                 TYPED(weft_pack) pack) {
    if (width < WEFT_PACK) {
        WEFT_UNROLL
        for (int k = 0; k < WEFT_PACK; k++)
            if (k < width)
                TYPED(weft_put)(y, rounded, at + k, pack.at[k]);
    } else if (rounded) {
        weft_rounded_pack narrow;
        WEFT_UNROLL
        for (int k = 0; k < WEFT_PACK; k++)
            narrow.at[k] = weft_round_to_bf16((float)pack.at[k]);
        *(weft_rounded_pack *)((uint16_t *)y + at) = narrow;
    } else {
        *(TYPED(weft_pack) *)((real *)y + at) = pack;
    }
}

WEFT_BODY TYPED(weft_pack) TYPED(weft_add_packs)(TYPED(weft_pack) a, TYPED(weft_pack) b) {
    WEFT_UNROLL
    for (int k = 0; k < WEFT_PACK; k++)
        a.at[k] += b.at[k];
    return a;
}

WEFT_BODY real TYPED(weft_inverse_deviation)(real variance, double epsilon) {
    return 1 / sqrt(variance + (real)epsilon);
}

#endif
