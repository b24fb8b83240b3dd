/* Kernels that work element by element. An item is an element, or for a sum a vector or a pack. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_MAPS_ELEMENTWISE_H
#define WEFT_DEVICES_CUDA_KERNELS_MAPS_ELEMENTWISE_H

#include "core/random.h"
#include "core/short_floats.h"
#include "devices/cuda/kernels/thread.h"

typedef struct weft_map {
    weft_walk walk; /* of y and then the inputs */
    weft_tensor y, inputs[WEFT_WALK_OPERANDS - 1];
    int64_t function, size; /* y's element size */
    double alpha, beta;
    bool is_signed; /* the first input */
    /* For a cast to integers: the type's range, and the bits of its lowest number. */
    double low, high;
    uint64_t lowest;
    weft_alarm alarm;
} weft_map;

WEFT_BODY void weft_unary_integers(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    uint64_t x = weft_load_integer(&a->inputs[0], at.of[1]);
    weft_store_integer(&a->y, at.of[0],
                       weft_integer_unary((weft_unary_function)a->function, a->is_signed, x));
}

WEFT_BODY void weft_binary_integers(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    weft_binary_function function = (weft_binary_function)a->function;
    uint64_t left = weft_load_integer(&a->inputs[0], at.of[1]);
    uint64_t right = weft_load_integer(&a->inputs[1], at.of[2]);
    if (!right && (function == WEFT_DIV || function == WEFT_MOD || function == WEFT_FMOD))
        weft_raise(&a->alarm, WEFT_BAD_DIVISOR, at.of[2], 0, 0);
    else
        weft_store_integer(&a->y, at.of[0],
                           weft_integer_binary(function, a->is_signed, left, right));
}

WEFT_BODY void weft_choose(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    bool first = ((const uint8_t *)a->inputs[0].data)[at.of[1]] != 0;
    weft_copy_unit(a->y.data, at.of[0], a->inputs[first ? 1 : 2].data, at.of[first ? 2 : 3],
                   a->size);
}

WEFT_BODY int weft_fraction_of(weft_dtype dtype) {
    return dtype == WEFT_F16 ? WEFT_F16_FRACTION : WEFT_BF16_FRACTION;
}

WEFT_BODY double weft_number_at(const weft_tensor *x, bool is_signed, int64_t at) {
    if (x->dtype <= WEFT_F64)
        return weft_float_at(x, at);
    if (x->dtype <= WEFT_BF16)
        return weft_from_short_float(((const uint16_t *)x->data)[at], weft_fraction_of(x->dtype));
    uint64_t bits = weft_load_integer(x, at);
    return is_signed ? (double)(int64_t)bits : (double)bits;
}

WEFT_BODY uint64_t weft_saturate(const weft_map *a, double x) {
    if (a->y.dtype == WEFT_BOOL)
        return x != 0;
    if (x != x)
        return 0;
    if (x <= a->low || x >= a->high)
        return x <= a->low ? a->lowest : ~a->lowest;
    return x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x;
}

WEFT_BODY void weft_change_type(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    const weft_tensor *x = &a->inputs[0], *y = &a->y;
    if (x->dtype > WEFT_BF16 && y->dtype > WEFT_BF16) {
        weft_store_integer(y, at.of[0], weft_load_integer(x, at.of[1]));
        return;
    }
    double number = weft_number_at(x, a->is_signed, at.of[1]);
    if (y->dtype <= WEFT_F64)
        weft_set_float(y, at.of[0], number);
    else if (y->dtype <= WEFT_BF16)
        ((uint16_t *)y->data)[at.of[0]] = weft_to_short_float(number, weft_fraction_of(y->dtype));
    else
        weft_store_integer(y, at.of[0], weft_saturate(a, number));
}

typedef struct weft_drawing {
    weft_random_attributes random;
    const uint64_t *key;
    float *y;
    int64_t count;
} weft_drawing;

/* An item is a vector, since finding its place in the whole tensor costs more than a draw. */
WEFT_BODY void weft_draw(const weft_drawing *a, weft_thread t) {
    const weft_share *share = &a->random.share;
    uint64_t key = weft_random_key(*a->key, (uint64_t)a->random.stream);
    int64_t at = t.item * WEFT_VECTOR, run = at / share->length, along = at % share->length;
    int64_t start = weft_share_run_start(share, run);
    weft_vector numbers;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++) {
        if (along == share->length) {
            start = weft_share_run_start(share, ++run);
            along = 0;
        }
        numbers.at[k] = weft_random_uniform(key, (uint64_t)(start + along++));
    }
    if (at + WEFT_VECTOR <= a->count)
        weft_store_vector(a->y, false, at, numbers);
    else
        weft_store_some(a->y, false, at, a->count - at, numbers);
}

#define WEFT_MOST_TERMS 8

/* y may be the memory of any term. */
typedef struct weft_terms {
    weft_tensor y, terms[WEFT_MOST_TERMS];
    int term_count;
    int64_t count;
} weft_terms;

WEFT_BODY void weft_sum_integers(const weft_terms *a, weft_thread t) {
    uint64_t total = 0;
    for (int i = 0; i < a->term_count; i++)
        total += weft_load_integer(&a->terms[i], t.item);
    weft_store_integer(&a->y, t.item, total);
}

WEFT_BODY weft_array weft_term(const weft_terms *a, int i) {
    weft_array term = {i < a->term_count ? a->terms[i].data : NULL, a->terms[i].dtype == WEFT_BF16};
    return term;
}

/* For a count of whole vectors. The terms are fetched in pairs. */
WEFT_BODY void weft_sum_vectors(const weft_terms *a, weft_thread t) {
    int64_t at = t.item * WEFT_VECTOR;
    weft_vector total = weft_splat(0);
    for (int i = 0; i < a->term_count; i += 2) {
        weft_array left = weft_term(a, i), right = weft_term(a, i + 1);
        weft_fetched first = weft_fetch(left, at, true), second = weft_fetch(right, at, true);
        total = weft_add_vectors(total, weft_unpack(left, first));
        total = weft_add_vectors(total, weft_unpack(right, second));
    }
    weft_store_vector(a->y.data, a->y.dtype == WEFT_BF16, at, total);
}

#endif

#ifdef real

WEFT_BODY real TYPED(weft_input_at)(const weft_map *a, int input, const weft_places *at) {
    const weft_tensor *x = &a->inputs[input];
    return TYPED(weft_get)(x->data, x->dtype == WEFT_BF16, at->of[1 + input]);
}

WEFT_BODY void TYPED(weft_set_output)(const weft_map *a, const weft_places *at, real y) {
    if (a->y.dtype == WEFT_BOOL)
        ((uint8_t *)a->y.data)[at->of[0]] = y != 0;
    else
        TYPED(weft_put)(a->y.data, a->y.dtype == WEFT_BF16, at->of[0], y);
}

WEFT_BODY void TYPED(weft_unary_floats)(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    real y = TYPED(weft_unary_value)((weft_unary_function)a->function, (real)a->alpha,
                                     (real)a->beta, TYPED(weft_input_at)(a, 0, &at));
    TYPED(weft_set_output)(a, &at, y);
}

WEFT_BODY void TYPED(weft_unary_gradient)(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    real slope = TYPED(weft_unary_slope)((weft_unary_function)a->function, (real)a->alpha,
                                         (real)a->beta, TYPED(weft_input_at)(a, 1, &at));
    TYPED(weft_set_output)(a, &at, TYPED(weft_gate)(slope, TYPED(weft_input_at)(a, 0, &at)));
}

WEFT_BODY void TYPED(weft_binary_floats)(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    real y =
        TYPED(weft_binary_value)((weft_binary_function)a->function, TYPED(weft_input_at)(a, 0, &at),
                                 TYPED(weft_input_at)(a, 1, &at));
    TYPED(weft_set_output)(a, &at, y);
}

WEFT_BODY void TYPED(weft_choose_floats)(const weft_map *a, weft_thread t) {
    weft_places at = weft_locate(&a->walk, t.item);
    bool first = ((const uint8_t *)a->inputs[0].data)[at.of[1]] != 0;
    TYPED(weft_set_output)
    (a, &at, first ? TYPED(weft_input_at)(a, 1, &at) : TYPED(weft_input_at)(a, 2, &at));
}

WEFT_BODY void TYPED(weft_sum_floats)(const weft_terms *a, weft_thread t) {
    int64_t at = t.item * WEFT_PACK, width = a->count - at;
    TYPED(weft_pack) total = {{0}};
    for (const weft_tensor *x = a->terms; x < a->terms + a->term_count; x++)
        total = TYPED(weft_add_packs)(total,
                                      TYPED(weft_load)(x->data, x->dtype == WEFT_BF16, at, width));
    TYPED(weft_store)(a->y.data, a->y.dtype == WEFT_BF16, at, width, total);
}

#endif
