/* How the kernels of batch norms and pools read and write: a group of elements at a time. A body
 * takes its weft_access as a constant, so that each kind has a loop without branches. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_IMAGES_CHANNELS_H
#define WEFT_DEVICES_CUDA_KERNELS_IMAGES_CHANNELS_H

#include "devices/cuda/kernels/thread.h"

typedef enum weft_access {
    WEFT_BY_ELEMENT,     /* a group is one element, of any type */
    WEFT_BY_VECTOR,      /* it is a vector of float32 or of bfloat16 */
    WEFT_BY_BF16_VECTOR, /* and all the arrays are bfloat16 */
} weft_access;

WEFT_INLINE int weft_group_width(weft_access access) {
    return access == WEFT_BY_ELEMENT ? 1 : WEFT_VECTOR;
}

/* The same array, whose type the compiler then knows if the access tells it. */
WEFT_BODY weft_array weft_as_accessed(weft_array x, weft_access access) {
    x.rounded = x.rounded || access == WEFT_BY_BF16_VECTOR;
    return x;
}

#define WEFT_FOR_GROUP(k, access) WEFT_UNROLL_ALL for (int k = 0; k < weft_group_width(access); k++)

/* Calls body(arguments..., access) with a constant for `access`. float64 has no vectors. */
#define WEFT_WITH_ACCESS(access, body, ...)                                                        \
    (sizeof(real) == sizeof(double) || (access) == WEFT_BY_ELEMENT                                 \
         ? body(__VA_ARGS__, WEFT_BY_ELEMENT)                                                      \
     : (access) == WEFT_BY_VECTOR ? body(__VA_ARGS__, WEFT_BY_VECTOR)                              \
                                  : body(__VA_ARGS__, WEFT_BY_BF16_VECTOR))

#endif

#ifdef real

typedef struct {
    real at[WEFT_VECTOR];
} TYPED(weft_group);

/* A group between its load and its use. bfloat16 waits as it was stored, in half the registers, so
 * that a thread can have more loads in flight. */
typedef struct {
    weft_fetched vector;
    real element;
} TYPED(weft_pending);

WEFT_BODY TYPED(weft_group) TYPED(weft_group_of)(weft_vector x) {
    TYPED(weft_group) group;
    WEFT_FOR_GROUP (k, WEFT_BY_VECTOR)
        group.at[k] = x.at[k];
    return group;
}

/* An array without data gives zeros. */
WEFT_BODY TYPED(weft_pending)
    TYPED(weft_fetch_group)(weft_array x, int64_t at, weft_access access) {
    TYPED(weft_pending) pending = {{{{0}}, {{0}}}, 0};
    if (access != WEFT_BY_ELEMENT)
        pending.vector = weft_fetch(weft_as_accessed(x, access), at, true);
    else if (x.data)
        pending.element = TYPED(weft_get)(x.data, x.rounded, at);
    return pending;
}

WEFT_BODY TYPED(weft_group)
    TYPED(weft_open)(weft_array x, TYPED(weft_pending) pending, weft_access access) {
    if (access != WEFT_BY_ELEMENT)
        return TYPED(weft_group_of)(weft_unpack(weft_as_accessed(x, access), pending.vector));
    TYPED(weft_group) group = {{pending.element}};
    return group;
}

WEFT_BODY TYPED(weft_group) TYPED(weft_load_group)(weft_array x, int64_t at, weft_access access) {
    return TYPED(weft_open)(x, TYPED(weft_fetch_group)(x, at, access), access);
}

WEFT_BODY void TYPED(weft_store_group)(weft_array y, int64_t at, TYPED(weft_group) group,
                                       weft_access access) {
    if (access == WEFT_BY_ELEMENT) {
        TYPED(weft_put)(y.data, y.rounded, at, group.at[0]);
        return;
    }
    weft_vector vector;
    WEFT_FOR_GROUP (k, WEFT_BY_VECTOR)
        vector.at[k] = (float)group.at[k];
    weft_store_vector(y.data, weft_as_accessed(y, access).rounded, at, vector);
}

#endif
