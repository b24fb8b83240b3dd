/* Attention and RotaryEmbedding. Both work on [batch, heads, length, width], and take
 * [batch, length, heads x width] too. */
#include <inttypes.h>
#include <math.h>

#include "onnx/lower/formulas.h"
#include "onnx/lower/heads.h"

enum {
    Q,
    K,
    V,
    MASK,
    PAST_K,
    PAST_V,
    KEY_COUNTS
};

static weft_value *swap_heads_and_length(weft_builder *b, weft_value *x) {
    return weft_move_axis(b, x, 2, 1);
}

static weft_value *by_head(weft_builder *b, weft_onnx_call *node, int input, int past) {
    weft_value *x = node->inputs[input];
    int64_t heads = weft_onnx_int(b, node, input == Q ? "q_num_heads" : "kv_num_heads", 0);
    if (x->shape.rank != 4)
        x = swap_heads_and_length(b, weft_onnx_split_heads(b, x, heads));
    return past && node->inputs[past] ? weft_concat(b, WEFT_VALUES(node->inputs[past], x), 2) : x;
}

static weft_value *only_where(weft_builder *b, weft_value *seen, weft_value *mask) {
    return weft_select(b, seen, mask, weft_scalar_like(b, mask, -INFINITY));
}

/* int64 [batch, 1, 1, 1]: how many of each sample's keys are not padding. NULL if all are not. */
static weft_value *key_counts(weft_builder *b, const weft_onnx_call *node, const weft_value *q) {
    if (node->input_count <= KEY_COUNTS || !node->inputs[KEY_COUNTS])
        return NULL;
    if (node->inputs[PAST_K])
        return weft_reject(b, "has both \"past_key\" and \"nonpad_kv_seqlen\"");
    return weft_reshape(b, node->inputs[KEY_COUNTS], WEFT_SHAPE(q->shape.dims[0], 1, 1, 1));
}

/* How many keys a query sees before and after its own place; -1 for all. */
typedef struct key_window {
    int64_t before, after;
} key_window;

static key_window key_window_of(weft_builder *b, weft_onnx_call *node) {
    key_window window = {-1, -1};
    if (node->opset >= 25) {
        window.before = weft_onnx_int(b, node, "left_window_size", -1);
        window.after = weft_onnx_int(b, node, "right_window_size", -1);
    }
    if (window.before < -1 || window.after < -1)
        weft_reject(b, "a window's size must be -1 or more");
    if (weft_onnx_flag(b, node, "is_causal", false))
        window.after = 0;
    return window;
}

/* int64 [..., queries, 1]: the queries' places among the keys. They follow the past keys, or are
 * the last of a sample's counted keys. */
static weft_value *query_places(weft_builder *b, const weft_onnx_call *node, int64_t queries,
                                weft_value *counts) {
    weft_value *places = weft_onnx_add_axis(b, weft_onnx_count_up(b, queries), 1);
    if (counts)
        return weft_add(b, weft_onnx_plus(b, places, -(double)queries), counts);
    const weft_value *past = node->inputs[PAST_K];
    return weft_onnx_plus(b, places, past ? (double)past->shape.dims[2] : 0);
}

/* A mask that is too short hides the keys beyond it. */
static weft_value *given_mask(weft_builder *b, const weft_onnx_call *node, const weft_value *q,
                              int64_t keys) {
    weft_value *given = node->inputs[MASK], *mask = weft_scalar_like(b, q, 0);
    if (!given)
        return mask;
    mask = given->dtype == WEFT_BOOL ? only_where(b, given, mask) : weft_cast(b, given, q->dtype);
    int last = weft_axis(b, mask, -1);
    int64_t length = mask->shape.dims[last];
    if (length >= keys || (length == 1 && node->opset < 24))
        return mask;
    return weft_onnx_pad(b, mask, last, 0, keys - length, weft_scalar_like(b, q, -INFINITY));
}

typedef struct masking {
    weft_value *added; /* to the scores */
    weft_value *blind; /* bool [..., queries, 1]: the query sees no key. NULL if none can be so */
} masking;

static masking masking_of(weft_builder *b, weft_onnx_call *node, const weft_value *q,
                          int64_t keys) {
    weft_value *mask = given_mask(b, node, q, keys), *counts = key_counts(b, node, q);
    weft_value *columns = weft_onnx_count_up(b, keys);
    weft_value *places = query_places(b, node, q->shape.dims[2], counts);
    key_window window = key_window_of(b, node);
    if (window.after >= 0) {
        weft_value *last = weft_onnx_plus(b, places, fmin((double)window.after, WEFT_MAX_ELEMENTS));
        mask = only_where(b, weft_binary(b, WEFT_LESS_EQUAL, columns, last), mask);
    }
    if (window.before >= 0) {
        weft_value *first =
            weft_onnx_plus(b, places, -fmin((double)window.before, WEFT_MAX_ELEMENTS));
        mask = only_where(b, weft_binary(b, WEFT_LESS_EQUAL, first, columns), mask);
    }
    if (counts)
        mask = only_where(b, weft_binary(b, WEFT_LESS, columns, counts), mask);
    if (!node->inputs[MASK] && !counts && window.before < 0)
        return (masking){mask, NULL};
    weft_value *peak = weft_reduce(b, WEFT_REDUCE_MAX, mask, INT64_C(1) << weft_axis(b, mask, -1));
    return (masking){mask, weft_onnx_equals(b, peak, -INFINITY)};
}

/* A query that sees no key is computed without its mask, and its result is then replaced by zeros.
 * A guard on the softmax would also hide the NaN of a run that has diverged. */
static weft_value *zero_if_blind(weft_builder *b, masking mask, weft_value *x) {
    return mask.blind ? weft_select(b, mask.blind, weft_scalar_like(b, x, 0), x) : x;
}

/* In the order of "qk_matmul_output_mode". */
enum {
    SCALED,
    CAPPED,
    MASKED,
    PROBABILITIES,
    STAGE_COUNT
};

/* The primitive has no cap, and shows no scores. */
static void spell_out(weft_builder *b, weft_value *q, weft_value *k, masking mask, double scale,
                      double cap, weft_value **stages) {
    weft_value *x = weft_scale(b, weft_matmul(b, q, weft_move_axis(b, k, -1, -2), NULL), scale);
    stages[SCALED] = x;
    if (cap > 0)
        x = weft_scale(b, weft_unary(b, WEFT_TANH, weft_scale(b, x, 1 / cap)), cap);
    stages[CAPPED] = x;
    stages[MASKED] = weft_add(b, x, mask.added);
    x = weft_softmax(b, weft_add(b, x, zero_if_blind(b, mask, mask.added)), -1, false);
    stages[PROBABILITIES] = zero_if_blind(b, mask, x);
}

/* Attention(q, k, v) = softmax(cap(scale q k') + mask) v */
static weft_value *lower_attention(weft_builder *b, weft_onnx_call *node) {
    weft_value *q = by_head(b, node, Q, 0), *k = by_head(b, node, K, PAST_K);
    weft_value *v = by_head(b, node, V, PAST_V), *stages[STAGE_COUNT] = {0}, *y;
    int64_t shown = weft_onnx_int(b, node, "qk_matmul_output_mode", SCALED);
    if (weft_failed(b) || shown < 0 || shown >= STAGE_COUNT)
        return weft_reject(b, "attribute \"qk_matmul_output_mode\" must be from 0 to 3");
    for (int i = K; i <= V && i < node->output_count; i++)
        node->outputs[i] = i == K ? k : v;
    weft_dtype given = q->dtype, asked = weft_onnx_type_of(b, node, "softmax_precision", WEFT_F32);
    weft_dtype dtype = given == WEFT_F64 || asked == WEFT_F64 ? WEFT_F64 : WEFT_F32;
    q = weft_cast(b, q, dtype);
    k = weft_onnx_for_each_head(b, weft_cast(b, k, dtype), q->shape.dims[1]);
    v = weft_onnx_for_each_head(b, weft_cast(b, v, dtype), q->shape.dims[1]);
    masking mask = masking_of(b, node, q, k->shape.dims[2]);
    double scale = weft_onnx_float(b, node, "scale", 1 / sqrt((double)q->shape.dims[3]));
    double cap = weft_onnx_float(b, node, "softcap", 0);
    if (cap > 0 || node->output_count > 3)
        spell_out(b, q, k, mask, scale, cap, stages);
    if (node->output_count > 3)
        node->outputs[3] = weft_cast(b, stages[shown], given);
    if (cap > 0) {
        y = weft_matmul(b, stages[PROBABILITIES], v, NULL);
    } else {
        weft_attention_attributes attributes = {
            .scale = scale, .options = mask.blind ? WEFT_ATTENTION_ZEROS_IF_BLIND : 0};
        y = weft_attention(b, q, k, v, mask.added, NULL, attributes);
    }
    y = weft_cast(b, y, given);
    return node->inputs[Q]->shape.rank == 4 ? y
                                            : weft_onnx_join_heads(b, swap_heads_and_length(b, y));
}

/* The cosines or sines, with an axis of size one for the heads. */
static weft_value *angles(weft_builder *b, const weft_onnx_call *node, int input, int64_t pairs,
                          int64_t heads_axis) {
    weft_value *x = node->inputs[input], *positions = node->inputs[3];
    x = positions ? weft_gather(b, x, positions, 0) : x;
    if (x->shape.rank != 3 || x->shape.dims[2] != pairs)
        return weft_reject(
            b, "\"%s\" gives angles of shape %s, but must give [batch, length, %" PRId64 "]",
            node->source->inputs[input], WEFT_SHAPE_TEXT(&x->shape), pairs);
    return weft_onnx_add_axes(b, x, (weft_onnx_list){&heads_axis, 1});
}

/* Turns pairs of a head's first numbers: neighbours if `interleaved`, and else one of each half. */
static weft_value *lower_rotary_embedding(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int64_t heads = weft_onnx_int(b, node, "num_heads", 0), heads_axis = x->shape.rank == 4 ? 1 : 2;
    x = x->shape.rank == 4 ? x : weft_onnx_split_heads(b, x, heads);
    int64_t width = x->shape.dims[3], turned = weft_onnx_int(b, node, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (turned < 2 || turned > width || turned % 2)
        return weft_reject(b, "cannot turn %" PRId64 " of %" PRId64 " numbers in pairs", turned,
                           width);
    bool interleaved = weft_onnx_flag(b, node, "interleaved", false);
    weft_value *cosines = angles(b, node, 1, turned / 2, heads_axis);
    weft_value *sines = angles(b, node, 2, turned / 2, heads_axis);
    weft_value *y =
        weft_rotary(b, x, cosines, sines, (weft_rotary_attributes){turned, interleaved});
    return weft_reshape(b, y, node->inputs[0]->shape);
}

const weft_onnx_rule weft_onnx_attention_rules[] = {
    {"Attention", 23, 3, 6, lower_attention, 0},
    {"Attention", 24, 3, 7, lower_attention, 0},
    {"RotaryEmbedding", 23, 3, 4, lower_rotary_embedding, 0},
    {0},
};
