/* Scaled dot-product attention, in floating point:
 *
 *     y = dropout(softmax(scale q k' + mask)) v
 *
 * The backward ops compute the probabilities again, so nothing of their size is kept. Nor is a
 * row's logsumexp: under a mask of the lowest float it rounds to that, and loses the row's sum. */
#ifndef WEFT_OPS_ATTENTION_H
#define WEFT_OPS_ATTENTION_H

#include "ops/random.h"

typedef struct weft_attention_attributes {
    double scale;
    int64_t guarded; /* a row whose softmax is NaN, as a fully masked one's is, counts as zeros */
    /* With a key, a probability is dropped where weft_op_random would draw less than `ratio` for a
     * tensor [..., M, N], and is otherwise multiplied by `gain`. */
    double ratio, gain;
    weft_random_attributes random;
} weft_attention_attributes;

/* (q [..., M, D], k [..., N, D], v [..., N, E], mask, optional uint64 scalar key) -> y [..., M, E].
 * q, k and v have the same leading axes. The mask has their rank, and broadcasts to [..., M, N]. */
extern const weft_op_def weft_op_attention;
/* (q, k, v, mask, dy, optional key) -> dq, dk, dv */
extern const weft_op_def weft_op_attention_grad;
/* The same inputs -> the gradient [..., M, N] of the softmax's input, for a mask that trains. */
extern const weft_op_def weft_op_attention_grad_scores;

/* `mask` and `key` may be NULL. The share in `attributes` is filled in. */
weft_value *weft_attention(weft_builder *b, weft_value *q, weft_value *k, weft_value *v,
                           weft_value *mask, weft_value *key, weft_attention_attributes attributes);

#endif
