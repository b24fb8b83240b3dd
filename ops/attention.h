/* Scaled dot-product attention, in floating point:
 *
 *     y = dropout(softmax(scale q k' + mask)) v
 *
 * The backward ops compute the probabilities again, so nothing of their size is kept. Nor is a
 * row's logsumexp: under a mask of the lowest float it rounds to that, and loses the row's sum.
 * A kernel that wants it all the same has ops of its own, in ops/fused/views.h. */
#ifndef WEFT_OPS_ATTENTION_H
#define WEFT_OPS_ATTENTION_H

#include <math.h>

#include "ops/random.h"

/* A score of this or less gets no weight from the softmax, if its row has any ordinary score. */
#define WEFT_HIDING_FILL (-1e9)

typedef enum weft_attention_option {
    /* A row whose softmax is NaN, as a fully masked one's is, counts as zeros. */
    WEFT_ATTENTION_GUARDED = 1,
    /* A mask of -inf replaces its score, as a Where does, instead of being added to it. This
     * matters where the score is NaN or infinite. */
    WEFT_ATTENTION_INFINITE_FILL = 2,
    /* A mask of WEFT_HIDING_FILL or less replaces its score likewise. */
    WEFT_ATTENTION_FINITE_FILL = 4,
    /* The mask is a single zero, which a kernel need not read. */
    WEFT_ATTENTION_UNMASKED = 8,
    /* Key j is in the future of query i if j > i + diagonal, and there the mask counts as
     * `future_mask`. The fills above then apply to it as to any mask. */
    WEFT_ATTENTION_CAUSAL = 16,
    /* With the above: in the future the mask counts as its own value plus `future_mask`. */
    WEFT_ATTENTION_ADDS_FUTURE = 32,
    /* A row whose masks are all -inf counts as zeros. Unlike the guard, this hides no other NaN. */
    WEFT_ATTENTION_ZEROS_IF_BLIND = 64,
} weft_attention_option;

typedef struct weft_attention_attributes {
    double scale;
    int64_t options;
    /* For WEFT_ATTENTION_CAUSAL. The diagonal is 0, or the number of keys before the first query's
     * own; it is never negative. `future_mask` is WEFT_HIDING_FILL or less, so a kernel may skip
     * the future of a query that sees a key. If it is finite, a query whose past is all padding
     * does attend to its future, as in PyTorch. */
    int64_t diagonal;
    double future_mask;
    /* With a key, a probability is dropped where weft_op_random would draw less than `ratio` for a
     * tensor [..., M, N], and is otherwise multiplied by `gain`. */
    double ratio, gain;
    weft_random_attributes random;
} weft_attention_attributes;

/* A mask of this or less replaces its score. NaN, which compares false, if every mask is added. */
static inline double weft_attention_fill_limit(const weft_attention_attributes *attributes) {
    if (attributes->options & WEFT_ATTENTION_FINITE_FILL)
        return WEFT_HIDING_FILL;
    return attributes->options & WEFT_ATTENTION_INFINITE_FILL ? -INFINITY : NAN;
}

/* (q [..., M, D], k [..., N, D], v [..., N, E], mask, optional uint64 scalar key) -> y [..., M, E].
 * q, k and v have the same leading axes, but for grouped heads: on the last of those axes q may
 * have G times as many as k and v, and its head h then reads their head h / G. The mask has their
 * rank, and broadcasts to q's [..., M, N]; one for padding is [B, 1, 1, N], and may hold any
 * values. */
extern const weft_op_def weft_op_attention;
/* (q, k, v, mask, dy, optional key) -> dq, dk, dv. Those of k and v are summed over each group. */
extern const weft_op_def weft_op_attention_grad;
/* The same inputs -> the gradient [..., M, N] of the softmax's input, for a mask that trains. */
extern const weft_op_def weft_op_attention_grad_scores;

/* Whether a mask is a single constant zero, as WEFT_ATTENTION_UNMASKED says. */
bool weft_masks_nothing(const weft_value *mask);

/* `mask` and `key` may be NULL. The share and WEFT_ATTENTION_UNMASKED are filled in. */
weft_value *weft_attention(weft_builder *b, weft_value *q, weft_value *k, weft_value *v,
                           weft_value *mask, weft_value *key, weft_attention_attributes attributes);

#endif
