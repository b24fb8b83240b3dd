/* The kernels around cuDNN's fused attention. They make its bias and its dropout mask, and repair
 * the rows that it cannot compute.
 *
 * cuDNN sums up a row by its logsumexp. If a mask hides all of a row's keys, that is about as low
 * as the mask, and has lost the row's sum. Nor does cuDNN know weft's guards and fills, or that
 * such a row may see its future. So a row whose logsumexp is *irregular* is computed again here, in
 * plain loops. With ordinary masks there is none, and these kernels read only the logsumexps. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_ATTENTION_FUSED_ATTENTION_H
#define WEFT_DEVICES_CUDA_KERNELS_ATTENTION_FUSED_ATTENTION_H

#include "devices/cuda/kernels/attention/attention.h"

/* The bias of a hidden key. It absorbs any ordinary score, and is a power of two, so that cuDNN's
 * change to base 2 neither overflows nor rounds. */
#define WEFT_HIDDEN_BIAS (-0x1p100F)
/* With this logsumexp, cuDNN's backward pass gives a row no probabilities. */
#define WEFT_EXCLUDING_LOGSUMEXP 0x1p126F

/* An item is a row of the bias, which is [samples, heads, queries, row_stride]. */
typedef struct weft_bias_rounding {
    const float *mask;
    uint16_t *bias;
    weft_walk rows; /* of the mask */
    int32_t queries, keys, row_stride, mask_step;
    /* If not NULL, the bias has one row for each sample, and these get the samples' lengths. */
    int32_t *query_counts, *key_counts;
} weft_bias_rounding;

/* An item is a row of the scores, from `first_row` on. */
typedef struct weft_keep_drawing {
    weft_score_rules rules;
    int64_t first_row, row_stride;
    uint16_t *keep;
} weft_keep_drawing;

/* [samples, heads, positions, channels] in bfloat16, with strides in elements. */
typedef struct weft_heads {
    uint16_t *data;
    int64_t sample_stride, head_stride, position_stride;
} weft_heads;

/* An irregular row's probabilities are exp(score - peak) inverse. */
typedef struct __attribute__((aligned(16))) weft_row_softmax {
    float peak, inverse; /* the inverse is 0 if the row adds nothing to any result */
    float shared;        /* dy . y */
} weft_row_softmax;

/* The work is `count` pieces, each a vector of channels of a row or a key. Each of `threads` takes
 * several, since nearly all need nothing done. In a forward pass the gradients have no data. */
typedef struct weft_repair {
    weft_score_rules rules;
    weft_heads q, k, v, y, dy, dq, dk, dv;
    uint32_t heads, group, depth, width; /* q's heads, those for each of k's, and D and E */
    uint32_t count, threads;
    weft_divisor vectors, positions, heads_of_result; /* take a piece's number apart */
    const float *logsumexp;
    const int32_t *key_counts; /* or NULL */
    weft_row_softmax *softmaxes;
    /* For a backward pass: the logsumexps that cuDNN is to read, and for each sample a flag, at
     * first 0, that some irregular row has a gradient. */
    float *excluding;
    int *has_gradients;
} weft_repair;

WEFT_BODY void weft_round_bias(const weft_bias_rounding *a, weft_thread t) {
    const float *mask = a->mask + weft_locate(&a->rows, t.item).of[0];
    int length = a->keys < 2 ? a->keys : 2; /* cuDNN wants two keys, even if they are hidden */
    for (int first = t.lane * WEFT_VECTOR; first < a->keys; first += t.lanes * WEFT_VECTOR) {
        weft_vector bias;
        WEFT_UNROLL_ALL
        for (int i = 0; i < WEFT_VECTOR; i++) {
            float x = first + i < a->keys ? mask[(first + i) * a->mask_step] : -INFINITY;
            bool hides = x <= (float)WEFT_HIDING_FILL;
            bias.at[i] = hides ? WEFT_HIDDEN_BIAS : x;
            length = hides || first + i < length ? length : first + i + 1;
        }
        weft_store_vector(a->bias, true, t.item * a->row_stride + first, bias);
    }
    if (!a->key_counts)
        return;
    a->key_counts[t.item] = (int32_t)weft_across(t, length, true);
    a->query_counts[t.item] = a->queries;
}

WEFT_BODY void weft_draw_keep_mask(const weft_keep_drawing *a, weft_thread t) {
    weft_score_row row = weft_score_row_at(&a->rules, a->first_row + t.item);
    for (int first = t.lane * WEFT_VECTOR; first < a->row_stride; first += t.lanes * WEFT_VECTOR) {
        weft_vector keep = weft_splat(0);
        if (first < row.future) {
            WEFT_UNROLL_ALL
            for (int i = 0; i < WEFT_VECTOR; i++)
                keep.at[i] = weft_drops(&a->rules, row, first + i) ? 0 : 1;
        }
        weft_store_vector(a->keep, true, t.item * a->row_stride + first, keep);
    }
}

/* Above the lower limit, a row has a key that is not hidden, and float32 holds its sum well. */
WEFT_BODY bool weft_is_regular(float logsumexp) {
    return logsumexp > -0x1p12F && logsumexp < 0x1p24F;
}

/* A query or a key. */
typedef struct weft_token {
    uint32_t sample, head, position;
} weft_token;

WEFT_BODY weft_token weft_token_of(const weft_repair *a, uint32_t number) {
    uint32_t head = weft_quotient(number, a->positions);
    uint32_t sample = weft_quotient(head, a->heads_of_result);
    weft_token token = {sample, head - sample * a->heads_of_result.value,
                        number - head * a->positions.value};
    return token;
}

WEFT_BODY uint16_t *weft_channels_of(const weft_heads *x, weft_token token) {
    return x->data + token.sample * x->sample_stride + token.head * x->head_stride +
           token.position * x->position_stride;
}

WEFT_BODY float weft_dot_channels(const uint16_t *x, const uint16_t *y, uint32_t count) {
    float total = 0;
    for (uint32_t first = 0; first < count; first += WEFT_VECTOR) {
        weft_vector a = weft_load_vector(x, true, first), b = weft_load_vector(y, true, first);
        WEFT_UNROLL_ALL
        for (int i = 0; i < WEFT_VECTOR; i++)
            total += a.at[i] * b.at[i];
    }
    return total;
}

WEFT_BODY void weft_add_channels(weft_vector *total, float weight, const uint16_t *x) {
    weft_vector term = weft_load_vector(x, true, 0);
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_VECTOR; i++)
        total->at[i] += weight * term.at[i];
}

typedef struct weft_irregular_row {
    weft_token query;
    weft_score_row row;
    /* cuDNN met no NaN in it, so a mask that would absorb a score need not have it computed. */
    bool is_finite;
} weft_irregular_row;

WEFT_BODY weft_irregular_row weft_irregular_row_at(const weft_repair *a, uint32_t number,
                                                   weft_token query) {
    float logsumexp = a->logsumexp[number];
    weft_irregular_row r = {query, weft_score_row_at(&a->rules, number),
                            logsumexp < 0 && logsumexp > -INFINITY};
    return r;
}

WEFT_BODY float weft_exact_score(const weft_repair *a, const weft_irregular_row *r,
                                 weft_token key) {
    float mask = WEFT_MASK_AT(float, &a->rules, r->row, key.position);
    if (mask <= (float)a->rules.fill_limit || (r->is_finite && mask <= WEFT_HIDDEN_BIAS))
        return mask;
    float product = weft_dot_channels(weft_channels_of(&a->q, r->query),
                                      weft_channels_of(&a->k, key), a->depth);
    return product * (float)a->rules.attributes.scale + mask;
}

/* The weight of a key's v in a row's y, and in a backward pass that of its k in the row's dq. */
typedef struct weft_key_weights {
    float probability, gradient;
} weft_key_weights;

WEFT_BODY weft_key_weights weft_weigh_key(const weft_repair *a, const weft_irregular_row *r,
                                          weft_row_softmax softmax, weft_token key) {
    const weft_attention_attributes *attributes = &a->rules.attributes;
    float p = expf(weft_exact_score(a, r, key) - softmax.peak) * softmax.inverse;
    float gain = !a->rules.key                                 ? 1
                 : weft_drops(&a->rules, r->row, key.position) ? 0
                                                               : (float)attributes->gain;
    weft_key_weights weights = {p * gain, 0};
    if (a->dy.data && p != 0) {
        float dp = weft_dot_channels(weft_channels_of(&a->dy, r->query),
                                     weft_channels_of(&a->v, key), a->width);
        weights.gradient = p * (gain * dp - softmax.shared) * (float)attributes->scale;
    }
    return weights;
}

WEFT_BODY weft_row_softmax weft_exact_softmax(const weft_repair *a, const weft_irregular_row *r) {
    weft_row_softmax softmax = {-INFINITY, 0, 0};
    if (a->dy.data) {
        const uint16_t *dy = weft_channels_of(&a->dy, r->query);
        if (r->is_finite && weft_dot_channels(dy, dy, a->width) == 0)
            return softmax;
        softmax.shared = weft_dot_channels(dy, weft_channels_of(&a->y, r->query), a->width);
    }
    weft_token key = {r->query.sample, r->query.head / a->group, 0};
    bool is_blind = true;
    for (; key.position < a->rules.keys; key.position++) {
        softmax.peak = fmaxf(softmax.peak, weft_exact_score(a, r, key));
        is_blind = is_blind && WEFT_MASK_AT(float, &a->rules, r->row, key.position) == -INFINITY;
    }
    float total = 0;
    for (key.position = 0; key.position < a->rules.keys; key.position++)
        total += expf(weft_exact_score(a, r, key) - softmax.peak);
    softmax.inverse = weft_is_void(&a->rules, total != total, is_blind) ? 0 : 1 / total;
    return softmax;
}

/* An item is a row. */
WEFT_BODY void weft_find_irregular_rows(const weft_repair *a, weft_thread t) {
    uint32_t number = (uint32_t)t.item;
    bool is_regular = weft_is_regular(a->logsumexp[number]);
    if (a->excluding)
        a->excluding[number] = is_regular ? a->logsumexp[number] : WEFT_EXCLUDING_LOGSUMEXP;
    if (is_regular)
        return;
    weft_irregular_row r = weft_irregular_row_at(a, number, weft_token_of(a, number));
    weft_row_softmax softmax = a->softmaxes[number] = weft_exact_softmax(a, &r);
    if (a->has_gradients && softmax.inverse != 0)
        (void)weft_claim(&a->has_gradients[r.query.sample]);
}

/* Writes the irregular rows of y, or in a backward pass those of dq. */
WEFT_BODY void weft_repair_queries(const weft_repair *a, weft_thread t) {
    bool backward = a->dy.data != NULL;
    for (uint32_t piece = (uint32_t)t.item; piece < a->count; piece += a->threads) {
        uint32_t number = weft_quotient(piece, a->vectors);
        if (weft_is_regular(a->logsumexp[number]))
            continue;
        uint32_t channel = (piece - number * a->vectors.value) * WEFT_VECTOR;
        weft_irregular_row r = weft_irregular_row_at(a, number, weft_token_of(a, number));
        weft_row_softmax softmax = a->softmaxes[number];
        weft_vector total = weft_splat(0);
        weft_token key = {r.query.sample, r.query.head / a->group, 0};
        for (; softmax.inverse != 0 && key.position < a->rules.keys; key.position++) {
            weft_key_weights weights = weft_weigh_key(a, &r, softmax, key);
            weft_add_channels(&total, backward ? weights.gradient : weights.probability,
                              weft_channels_of(backward ? &a->k : &a->v, key) + channel);
        }
        weft_store_vector(weft_channels_of(backward ? &a->dq : &a->y, r.query), true, channel,
                          total);
    }
}

/* Adds what the irregular rows of a key's group give to a vector of its dk, or else of its dv. */
WEFT_BODY void weft_add_irregular_rows(const weft_repair *a, weft_token key, bool to_dk,
                                       uint32_t channel, weft_vector *total) {
    uint32_t queries = (uint32_t)a->rules.queries;
    weft_token query = {key.sample, key.head * a->group, 0};
    uint32_t number = (query.sample * a->heads + query.head) * queries;
    for (; query.head < (key.head + 1) * a->group; query.head++) {
        for (query.position = 0; query.position < queries; query.position++, number++) {
            if (weft_is_regular(a->logsumexp[number]) || a->softmaxes[number].inverse == 0)
                continue;
            weft_irregular_row r = weft_irregular_row_at(a, number, query);
            weft_key_weights weights = weft_weigh_key(a, &r, a->softmaxes[number], key);
            weft_add_channels(total, to_dk ? weights.gradient : weights.probability,
                              weft_channels_of(to_dk ? &a->q : &a->dy, query) + channel);
        }
    }
}

/* Zeroes the gradients of the keys that cuDNN skipped, and adds those from irregular rows. A key's
 * pieces are its dk and then its dv. */
WEFT_BODY void weft_repair_keys(const weft_repair *a, weft_thread t) {
    for (uint32_t piece = (uint32_t)t.item; piece < a->count; piece += a->threads) {
        uint32_t number = weft_quotient(piece, a->vectors);
        weft_token key = weft_token_of(a, number);
        bool skipped = a->key_counts && key.position >= (uint32_t)a->key_counts[key.sample];
        bool grows = a->has_gradients[key.sample];
        if (!skipped && !grows)
            continue;
        uint32_t channel = (piece - number * a->vectors.value) * WEFT_VECTOR;
        bool of_dk = channel < a->depth;
        channel -= of_dk ? 0 : a->depth;
        uint16_t *gradient = weft_channels_of(of_dk ? &a->dk : &a->dv, key);
        weft_vector total = skipped ? weft_splat(0) : weft_load_vector(gradient, true, channel);
        if (grows)
            weft_add_irregular_rows(a, key, of_dk, channel, &total);
        weft_store_vector(gradient, true, channel, total);
    }
}

#endif
