/* LinearAttention: a recurrence over the tokens, which is unrolled. Its state is one matrix of key
 * width by value width for each head. */
#include <math.h>

#include "onnx/import/precision.h"
#include "onnx/import/scope.h"
#include "onnx/lower/heads.h"
#include "onnx/lower/sequences.h"

enum {
    Q,
    K,
    V,
    PAST_STATE,
    DECAY,
    RATE,
    INPUT_COUNT
};

/* The bits of the place of "update_rule" among its choices. */
enum {
    NO_DECAY = 1,
    NO_RATE = 2
};

#define NODES_FOR_A_TOKEN 4

/* An input as [batch, heads, length, width], in float32 or wider. */
static weft_value *by_head(weft_builder *b, const weft_onnx_call *node, int input, int64_t heads) {
    weft_value *x = node->inputs[input];
    const int64_t *size = node->inputs[Q]->shape.dims;
    if (!weft_onnx_expect_float(b, x) ||
        !weft_onnx_expect_shape(b, node->source->inputs[input], x,
                                WEFT_SHAPE(size[0], size[1], x->shape.dims[2])))
        return &b->poison;
    x = weft_onnx_cast(b, x, node->inputs[Q]->dtype == WEFT_F64 ? WEFT_F64 : WEFT_F32);
    return weft_move_axis(b, weft_onnx_split_heads(b, x, heads), 2, 1);
}

/* The inputs that are present decide what is computed, and must be those of the update rule. */
static void check_update_rule(weft_builder *b, weft_onnx_call *node) {
    int rule = weft_onnx_choice(b, node, "update_rule",
                                WEFT_ONNX_CHOICES("gated_delta", "delta", "gated", "linear"));
    if (rule != (node->inputs[DECAY] ? 0 : NO_DECAY) + (node->inputs[RATE] ? 0 : NO_RATE))
        weft_reject(b,
                    "needs \"decay\" exactly when \"update_rule\" is gated, and \"beta\" exactly "
                    "when it is a delta rule");
}

/* Gives each input the state's heads, except that q may have several for each. */
static bool read_inputs(weft_builder *b, weft_onnx_call *node, weft_value **in) {
    int64_t query_heads = weft_onnx_required_int(b, node, "q_num_heads");
    int64_t key_heads = weft_onnx_required_int(b, node, "kv_num_heads");
    int64_t asked = node->opset >= 29 ? weft_onnx_int(b, node, "v_num_heads", 0) : 0;
    int64_t heads = asked ? asked : key_heads;
    check_update_rule(b, node);
    in[Q] = by_head(b, node, Q, query_heads);
    in[K] = by_head(b, node, K, key_heads);
    in[V] = by_head(b, node, V, heads);
    if (node->inputs[DECAY])
        in[DECAY] = by_head(b, node, DECAY, heads);
    if (node->inputs[RATE]) /* one may serve all heads */
        in[RATE] = by_head(b, node, RATE, node->inputs[RATE]->shape.dims[2] == 1 ? 1 : heads);
    if (weft_failed(b))
        return false;
    int64_t width = in[K]->shape.dims[3], decays = in[DECAY] ? in[DECAY]->shape.dims[3] : 1;
    if ((asked ? query_heads != key_heads : query_heads % key_heads != 0) || width == 0 ||
        in[Q]->shape.dims[3] != width || (decays != 1 && decays != width) ||
        (in[RATE] && in[RATE]->shape.dims[3] != 1))
        weft_reject(b, "the inputs' heads or widths do not fit each other");
    in[K] = weft_onnx_for_each_head(b, in[K], heads);
    in[Q] = asked ? weft_onnx_for_each_head(b, in[Q], heads) : in[Q];
    return !weft_failed(b);
}

/* [batch, heads, key width, value width] */
static weft_value *first_state(weft_builder *b, const weft_onnx_call *node, const weft_value *k,
                               const weft_value *v) {
    weft_value *past = node->inputs[PAST_STATE];
    weft_shape shape = v->shape;
    shape.dims[2] = k->shape.dims[3];
    if (past && weft_onnx_expect_shape(b, "past_state", past, shape))
        return weft_onnx_cast(b, past, v->dtype);
    return weft_broadcast(b, weft_scalar_like(b, v, 0), shape);
}

static weft_value *token(weft_builder *b, weft_value *x, int64_t t) {
    return weft_slice(b, x, 2, t, 1, 1);
}

/* S = exp(decay) S, and then S + k' u, where u is v, or rate (v - k S) under a delta rule. */
static weft_value *next_state(weft_builder *b, weft_value *state, weft_value *const *in,
                              int64_t t) {
    weft_value *k = token(b, in[K], t), *u = token(b, in[V], t);
    if (in[DECAY])
        state = weft_mul(b, state, weft_move_axis(b, token(b, in[DECAY], t), 2, 3));
    if (in[RATE])
        u = weft_mul(b, token(b, in[RATE], t), weft_sub(b, u, weft_matmul(b, k, state, NULL)));
    return weft_add(b, state, weft_mul(b, weft_move_axis(b, k, 2, 3), u));
}

/* Stacks one tensor for each token on axis 1. Without tokens, `like` gives the other sizes. */
static weft_value *by_token(weft_builder *b, weft_value **items, int length, weft_shape like) {
    if (length)
        return weft_onnx_stack(b, items, length, 1);
    weft_value *zeros = weft_broadcast(b, weft_scalar(b, WEFT_F32, 0), like);
    return weft_slice(b, weft_onnx_add_axis(b, zeros, 1), 1, 0, 0, 1);
}

/* Token t's result is scale q[t] S, with the state S that includes the token. The state keeps the
 * type of the past state, so this lowering converts its 16-bit floats by itself. */
static weft_value *lower_linear_attention(weft_builder *b, weft_onnx_call *node) {
    weft_value *in[INPUT_COUNT] = {0}, *past = node->inputs[PAST_STATE];
    weft_onnx_int(b, node, "chunk_size", 0); /* a hint for kernels */
    if (!read_inputs(b, node, in) ||
        !weft_onnx_unroll(b, node, in[Q]->shape.dims[2], NODES_FOR_A_TOKEN))
        return &b->poison;
    const int64_t *size = in[Q]->shape.dims, heads = in[V]->shape.dims[1];
    int length = (int)size[2];
    weft_value **results = weft_builder_alloc(b, length, sizeof(weft_value *));
    weft_value **states = weft_builder_alloc(b, length, sizeof(weft_value *));
    double scale = weft_onnx_float(b, node, "scale", 0);
    weft_value *q = weft_scale(b, in[Q], scale != 0 ? scale : 1 / sqrt((double)size[3]));
    weft_value *state = first_state(b, node, in[K], in[V]);
    in[DECAY] = in[DECAY] ? weft_unary(b, WEFT_EXP, in[DECAY]) : NULL;
    weft_shape grouped = WEFT_SHAPE(size[0], heads, size[1] / heads, size[3]);
    weft_shape result = WEFT_SHAPE(size[0], size[1], in[V]->shape.dims[3]);
    for (int t = 0; results && states && t < length; t++) {
        states[t] = state = next_state(b, state, in, t);
        weft_value *queries = weft_reshape(b, token(b, q, t), grouped);
        results[t] = weft_reshape(b, weft_matmul(b, queries, state, NULL), result);
    }
    if (weft_failed(b))
        return &b->poison;
    weft_dtype given = node->inputs[Q]->dtype, state_type = past ? past->dtype : given;
    if (node->output_count > 1)
        node->outputs[1] = weft_cast(b, state, state_type);
    if (node->output_count > 2 && node->opset >= 29)
        node->outputs[2] = weft_cast(b, by_token(b, states, length, state->shape), state_type);
    return weft_cast(b, weft_onnx_join_heads(b, by_token(b, results, length, result)), given);
}

const weft_onnx_rule weft_onnx_linear_attention_rules[] = {
    {"LinearAttention", 27, 3, 6, lower_linear_attention, 0},
    {0},
};
