/* Attention and RotaryEmbedding. Both work on [batch, heads, length, width], and take
 * [batch, length, heads x width] too. */
#include <inttypes.h>
#include <math.h>

#include "ops/onnx/rule.h"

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

/* [batch, length, heads, width] */
static weft_value *split_heads(weft_builder *b, weft_value *x, int64_t heads) {
    const int64_t *size = x->shape.dims;
    if (x->shape.rank != 3 || heads < 1 || size[2] % heads)
        return weft_reject(b, "cannot divide %s into %" PRId64 " heads", WEFT_SHAPE_TEXT(&x->shape),
                           heads);
    return weft_reshape(b, x, WEFT_SHAPE(size[0], size[1], heads, size[2] / heads));
}

static weft_value *by_head(weft_builder *b, weft_onnx_call *node, int input, int past) {
    weft_value *x = node->inputs[input];
    int64_t heads = weft_onnx_int(b, node, input == Q ? "q_num_heads" : "kv_num_heads", 0);
    if (x->shape.rank != 4)
        x = swap_heads_and_length(b, split_heads(b, x, heads));
    return past && node->inputs[past] ? weft_concat(b, WEFT_VALUES(node->inputs[past], x), 2) : x;
}

/* Neighbouring heads of queries share a head of keys and values. */
static weft_value *for_each_head(weft_builder *b, weft_value *x, int64_t heads) {
    const int64_t *size = x->shape.dims;
    if (size[1] == heads)
        return x;
    if (size[1] == 0 || heads % size[1])
        return weft_reject(b, "%" PRId64 " heads of queries cannot share %" PRId64 " of keys",
                           heads, size[1]);
    weft_value *groups = weft_reshape(b, x, WEFT_SHAPE(size[0], size[1], 1, size[2], size[3]));
    groups =
        weft_broadcast(b, groups, WEFT_SHAPE(size[0], size[1], heads / size[1], size[2], size[3]));
    return weft_reshape(b, groups, WEFT_SHAPE(size[0], heads, size[2], size[3]));
}

static weft_value *only_where(weft_builder *b, weft_value *seen, weft_value *mask) {
    return weft_select(b, seen, mask, weft_scalar_like(b, mask, -INFINITY));
}

/* What is added to the scores. A mask that is too short hides the keys beyond it. */
static weft_value *mask_of(weft_builder *b, weft_onnx_call *node, const weft_value *q,
                           int64_t keys) {
    weft_value *given = node->inputs[MASK], *mask = weft_scalar_like(b, q, 0);
    weft_value *columns = weft_onnx_count_up(b, keys);
    if (given) {
        mask =
            given->dtype == WEFT_BOOL ? only_where(b, given, mask) : weft_cast(b, given, q->dtype);
        int last = weft_axis(b, mask, -1);
        int64_t length = mask->shape.dims[last];
        if (length < keys && (length > 1 || node->opset >= 24))
            mask =
                weft_onnx_pad(b, mask, last, 0, keys - length, weft_scalar_like(b, q, -INFINITY));
    }
    if (weft_onnx_flag(b, node, "is_causal", false)) {
        int64_t queries = q->shape.dims[2];
        int64_t past = node->inputs[PAST_K] ? node->inputs[PAST_K]->shape.dims[2] : 0;
        weft_value *rows = weft_reshape(b, weft_onnx_count_up(b, queries), WEFT_SHAPE(queries, 1));
        rows = weft_add(b, rows, weft_scalar(b, WEFT_I64, (double)past));
        mask = only_where(b, weft_binary(b, WEFT_LESS_EQUAL, columns, rows), mask);
    }
    if (node->input_count > KEY_COUNTS && node->inputs[KEY_COUNTS]) {
        weft_value *counts =
            weft_reshape(b, node->inputs[KEY_COUNTS], WEFT_SHAPE(q->shape.dims[0], 1, 1, 1));
        mask = only_where(b, weft_binary(b, WEFT_LESS, columns, counts), mask);
    }
    return mask;
}

enum {
    SCALED,
    MASKED,
    CAPPED,
    PROBABILITIES,
    STAGE_COUNT
};

/* The primitive has no cap, and shows no scores. What the mask hides stays hidden under the cap. */
static void spell_out(weft_builder *b, weft_value *q, weft_value *k, weft_value *mask, double scale,
                      double cap, weft_value **stages) {
    stages[SCALED] = weft_scale(b, weft_matmul(b, q, weft_move_axis(b, k, -1, -2), NULL), scale);
    stages[MASKED] = stages[CAPPED] = weft_add(b, stages[SCALED], mask);
    if (cap > 0) {
        weft_value *curve = weft_unary(b, WEFT_TANH, weft_scale(b, stages[MASKED], 1 / cap));
        weft_value *seen = weft_binary(b, WEFT_LESS, weft_scalar_like(b, q, -INFINITY), mask);
        stages[CAPPED] = only_where(b, seen, weft_scale(b, curve, cap));
    }
    stages[PROBABILITIES] = weft_softmax(b, stages[CAPPED], -1, false);
}

/* Attention(q, k, v) = softmax(cap(scale q k' + mask)) v */
static weft_value *lower_attention(weft_builder *b, weft_onnx_call *node) {
    weft_value *q = by_head(b, node, Q, 0), *k = by_head(b, node, K, PAST_K);
    weft_value *v = by_head(b, node, V, PAST_V), *stages[STAGE_COUNT] = {0};
    int64_t shown = weft_onnx_int(b, node, "qk_matmul_output_mode", SCALED);
    if (weft_failed(b) || shown < 0 || shown >= STAGE_COUNT)
        return weft_reject(b, "attribute \"qk_matmul_output_mode\" must be from 0 to 3");
    for (int i = K; i <= V && i < node->output_count; i++)
        node->outputs[i] = i == K ? k : v;
    weft_dtype given = q->dtype, asked = WEFT_F32;
    weft_onnx_dtype(weft_onnx_int(b, node, "softmax_precision", 1), &asked);
    weft_dtype dtype = given == WEFT_F64 || asked == WEFT_F64 ? WEFT_F64 : WEFT_F32;
    q = weft_cast(b, q, dtype);
    k = for_each_head(b, weft_cast(b, k, dtype), q->shape.dims[1]);
    v = for_each_head(b, weft_cast(b, v, dtype), q->shape.dims[1]);
    weft_value *mask = mask_of(b, node, q, k->shape.dims[2]);
    double scale = weft_onnx_float(b, node, "scale", 1 / sqrt((double)q->shape.dims[3]));
    double cap = weft_onnx_float(b, node, "softcap", 0);
    if (cap > 0 || node->output_count > 3)
        spell_out(b, q, k, mask, scale, cap, stages);
    if (node->output_count > 3)
        node->outputs[3] = weft_cast(b, stages[shown], given);
    weft_attention_attributes attributes = {.scale = scale, .guarded = true};
    weft_value *y = cap > 0 ? weft_matmul(b, stages[PROBABILITIES], v, NULL)
                            : weft_attention(b, q, k, v, mask, NULL, attributes);
    y = weft_cast(b, y, given);
    if (node->inputs[Q]->shape.rank == 4)
        return y;
    y = swap_heads_and_length(b, y);
    const int64_t *size = y->shape.dims;
    return weft_reshape(b, y, WEFT_SHAPE(size[0], size[1], size[2] * size[3]));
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
    x = x->shape.rank == 4 ? x : split_heads(b, x, heads);
    int64_t width = x->shape.dims[3], turned = weft_onnx_int(b, node, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (turned < 2 || turned > width || turned % 2)
        return weft_reject(b, "cannot turn %" PRId64 " of %" PRId64 " numbers in pairs", turned,
                           width);
    bool interleaved = weft_onnx_flag(b, node, "interleaved", false);
    int64_t pairs = turned / 2, step = interleaved ? 2 : 1;
    weft_value *cosine = angles(b, node, 1, pairs, heads_axis);
    weft_value *sine = angles(b, node, 2, pairs, heads_axis);
    weft_value *first = weft_slice(b, x, 3, 0, pairs, step);
    weft_value *second = weft_slice(b, x, 3, interleaved ? 1 : pairs, pairs, step);
    weft_value *real = weft_mul(b, first, cosine), *imaginary = weft_mul(b, first, sine);
    real = weft_sub(b, real, weft_mul(b, second, sine));
    imaginary = weft_add(b, imaginary, weft_mul(b, second, cosine));
    weft_shape shape = x->shape;
    shape.dims[3] = turned;
    weft_value *y = weft_onnx_stack(b, WEFT_VALUES(real, imaginary), interleaved ? 4 : 3);
    y = weft_reshape(b, y, shape);
    if (turned < width)
        y = weft_concat(b, WEFT_VALUES(y, weft_slice(b, x, 3, turned, width - turned, 1)), 3);
    return weft_reshape(b, y, node->inputs[0]->shape);
}

const weft_onnx_rule weft_onnx_attention_rules[] = {
    {"Attention", 23, 3, 6, lower_attention, 0},
    {"Attention", 24, 3, 7, lower_attention, 0},
    {"RotaryEmbedding", 23, 3, 4, lower_rotary_embedding, 0},
    {0},
};
