/* The part of attention between its products: the mask, the softmax and dropout. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_ATTENTION_ATTENTION_H
#define WEFT_DEVICES_CUDA_KERNELS_ATTENTION_ATTENTION_H

#include "core/random.h"
#include "devices/cuda/kernels/thread.h"

/* How q k' becomes probabilities. A row is one query of one head, counted through all of q. */
typedef struct weft_score_rules {
    weft_attention_attributes attributes;
    double fill_limit; /* weft_attention_fill_limit */
    weft_walk heads;   /* of q's and the mask's matrices */
    int64_t queries, keys, mask_row_stride, mask_step;
    const void *mask;
    const uint64_t *key; /* NULL without dropout */
} weft_score_rules;

/* What is particular to a row. */
typedef struct weft_score_row {
    int64_t mask_start;
    int64_t future;         /* the first key that a causal mask hides */
    uint64_t stream, place; /* dropout's, and the row's among the scores of all ranks */
} weft_score_row;

/* An item is a row, from `first_row` on. A lane writes only elements that no other lane reads. */
typedef struct weft_scores {
    weft_score_rules rules;
    int64_t first_row;
    /* q k', and for a gradient dy v'. They become the probabilities after dropout, and the
     * gradients of the scores times `gradient_scale`, in place unless those are to be rounded. */
    void *products, *gradients;
    void *probabilities, *score_gradients;
    double gradient_scale;
    bool rounded;
} weft_scores;

WEFT_BODY bool weft_has_option(const weft_score_rules *rules, weft_attention_option option) {
    return (rules->attributes.options & option) != 0;
}

WEFT_BODY weft_score_row weft_score_row_at(const weft_score_rules *rules, int64_t number) {
    int64_t head = number / rules->queries, query = number - head * rules->queries;
    weft_score_row row = {weft_locate(&rules->heads, head).of[1] + query * rules->mask_row_stride,
                          rules->keys, 0, 0};
    if (weft_has_option(rules, WEFT_ATTENTION_CAUSAL))
        row.future = query + rules->attributes.diagonal + 1;
    if (rules->key) {
        const weft_random_attributes *random = &rules->attributes.random;
        row.stream = weft_random_key(*rules->key, (uint64_t)random->stream);
        row.place = (uint64_t)weft_share_index(&random->share, number * rules->keys);
    }
    return row;
}

WEFT_BODY bool weft_drops(const weft_score_rules *rules, weft_score_row row, int64_t key) {
    return rules->key && weft_random_uniform(row.stream, row.place + (uint64_t)key) <
                             (float)rules->attributes.ratio;
}

/* The mask of a row at a key, with the causal one, in `type`, which is the mask's. */
#define WEFT_MASK_AT(type, rules, row, key)                                                        \
    (((key) < (row).future || weft_has_option(rules, WEFT_ATTENTION_ADDS_FUTURE)                   \
          ? ((const type *)(rules)->mask)[(row).mask_start + (key) * (rules)->mask_step]           \
          : 0) +                                                                                   \
     ((key) < (row).future ? 0 : (type)(rules)->attributes.future_mask))

/* Whether a row's probabilities count as zeros. It is blind if its masks are all -inf. */
WEFT_BODY bool weft_is_void(const weft_score_rules *rules, bool is_nan, bool is_blind) {
    return (is_nan && weft_has_option(rules, WEFT_ATTENTION_GUARDED)) ||
           (is_blind && weft_has_option(rules, WEFT_ATTENTION_ZEROS_IF_BLIND));
}

#endif

#ifdef real

WEFT_BODY real TYPED(weft_dropped)(const weft_score_rules *rules, weft_score_row row, int64_t key,
                                   real x) {
    return !rules->key ? x : weft_drops(rules, row, key) ? 0 : (real)rules->attributes.gain * x;
}

/* Turns a row's products into the exponentials of its scores, less the largest. Returns the factor
 * that makes them probabilities, or 0 if the row is void. */
WEFT_BODY real TYPED(weft_exponentiate)(const weft_score_rules *rules, weft_score_row row, real *x,
                                        weft_thread t) {
    real peak = -INFINITY;
    bool sees = false;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < rules->keys; i += t.lanes) {
        real mask = WEFT_MASK_AT(real, rules, row, i);
        x[i] = mask <= (real)rules->fill_limit ? mask : x[i] * (real)rules->attributes.scale + mask;
        peak = x[i] > peak ? x[i] : peak;
        sees = sees || mask != -INFINITY;
    }
    peak = (real)weft_across(t, peak, true);
    double total = 0;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < rules->keys; i += t.lanes)
        total += x[i] = exp(x[i] - peak);
    total = weft_team_sum(t, total);
    bool is_nan = total != total, is_blind = is_nan && weft_team_sum(t, sees) == 0;
    return weft_is_void(rules, is_nan, is_blind) ? 0 : (real)(1 / total);
}

WEFT_BODY void TYPED(weft_weigh_keys)(const weft_scores *a, weft_thread t) {
    const weft_score_rules *rules = &a->rules;
    weft_score_row row = weft_score_row_at(rules, a->first_row + t.item);
    int64_t start = t.item * rules->keys;
    real *x = (real *)a->products + start, inverse = TYPED(weft_exponentiate)(rules, row, x, t);
    const real *gradients = (const real *)a->gradients;
    bool is_void = inverse == 0;
    double total = 0;
    for (int64_t i = t.lane; gradients && !is_void && i < rules->keys; i += t.lanes)
        total += x[i] * TYPED(weft_dropped)(rules, row, i, gradients[start + i]);
    real shared = gradients ? (real)weft_team_sum(t, total) * inverse : 0;
    for (int64_t i = t.lane; i < rules->keys; i += t.lanes) {
        real p = is_void ? 0 : x[i] * inverse;
        if (gradients) {
            real g = TYPED(weft_dropped)(rules, row, i, gradients[start + i]);
            real result = p * (g - shared) * (real)a->gradient_scale;
            TYPED(weft_put)(a->score_gradients, a->rounded, start + i, result);
        }
        real kept = TYPED(weft_dropped)(rules, row, i, p);
        if (a->probabilities)
            TYPED(weft_put)(a->probabilities, a->rounded, start + i, kept);
    }
}

#endif
