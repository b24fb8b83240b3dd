/* Scaled dot-product attention, in floating point:
 *
 *     y = dropout(softmax(scale q k' + mask)) v
 *
 * The backward ops compute the probabilities again, so nothing of their size is kept. Nor is a
 * row's logsumexp: under a mask of the lowest float it rounds to that, and loses the row's sum. */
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
} weft_attention_option;

typedef struct weft_attention_attributes {
    double scale;
    int64_t options;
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
