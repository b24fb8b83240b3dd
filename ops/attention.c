/* Attention. */
#include "ops/attention.h"

#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/rules.h"

enum {
    Q,
    K,
    V,
    MASK,
    DY
};

static int64_t rows_of(const weft_value *x) {
    return x->shape.dims[x->shape.rank - 2];
}

static int64_t columns_of(const weft_value *x) {
    return x->shape.dims[x->shape.rank - 1];
}

/* The shape of a matrix for each of q's. */
static weft_shape stacked(const weft_value *q, int64_t rows, int64_t columns) {
    weft_shape shape = q->shape;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

static weft_shape scores_shape(const weft_value *q, const weft_value *k) {
    return stacked(q, rows_of(q), rows_of(k));
}

/* The shape of a matrix for each group of q's heads, if k's heads divide them. */
static weft_shape grouped(const weft_value *q, const weft_value *k, int64_t columns) {
    weft_shape shape = stacked(q, rows_of(k), columns);
    int axis = shape.rank - 3;
    int64_t groups = axis < 0 ? 0 : k->shape.dims[axis];
    if (groups > 0 && shape.dims[axis] > 0 && shape.dims[axis] % groups == 0)
        shape.dims[axis] = groups;
    return shape;
}

static weft_status check_inputs(const weft_node *node) {
    const weft_value *q = node->inputs[Q], *k = node->inputs[K], *v = node->inputs[V];
    int key = node->op->min_inputs;
    WEFT_TRY(weft_expect_floats(node, key));
    WEFT_TRY(weft_expect_rank(node, Q, 2, WEFT_MAX_RANK));
    for (int i = K; i <= MASK; i++)
        WEFT_TRY(weft_expect_rank(node, i, q->shape.rank, q->shape.rank));
    WEFT_TRY(weft_expect_shape(node, K, K + 1, grouped(q, k, columns_of(q))));
    WEFT_TRY(weft_expect_shape(node, V, V + 1, grouped(q, k, columns_of(v))));
    WEFT_TRY(weft_expect_shape(node, DY, key, stacked(q, rows_of(q), columns_of(v))));
    if (!rows_of(q) || !rows_of(k) || !columns_of(q) || !columns_of(v))
        return weft_refuse("attention cannot take empty matrices");
    const weft_attention_attributes *attributes = node->attributes;
    WEFT_TRY(weft_expect_below(node, attributes->diagonal, WEFT_MAX_ELEMENTS));
    weft_shape scores = scores_shape(q, k), joined;
    WEFT_TRY(weft_shape_check(&scores));
    if (!weft_shape_broadcast(weft_input_shape(node, MASK), &scores, &joined) ||
        !weft_shape_equal(&joined, &scores))
        return weft_refuse("a mask of shape %s does not broadcast to scores of shape %s",
                           WEFT_SHAPE_TEXT(weft_input_shape(node, MASK)), WEFT_SHAPE_TEXT(&scores));
    WEFT_TRY(weft_expect_shape(node, key, key + 1, (weft_shape){0}));
    return node->input_count > key ? weft_expect_dtype(node, key, WEFT_U64) : NULL;
}

static weft_status infer_attention(weft_node *node) {
    WEFT_TRY(check_inputs(node));
    const weft_value *q = node->inputs[Q];
    weft_shape y = stacked(q, rows_of(q), columns_of(node->inputs[V]));
    return weft_set_output(node, 0, &y);
}

static weft_status infer_attention_grad(weft_node *node) {
    WEFT_TRY(check_inputs(node));
    for (int i = Q; i <= V; i++)
        WEFT_TRY(weft_set_output(node, i, weft_input_shape(node, i)));
    return NULL;
}

static weft_status infer_attention_grad_scores(weft_node *node) {
    WEFT_TRY(check_inputs(node));
    weft_shape scores = scores_shape(node->inputs[Q], node->inputs[K]);
    return weft_set_output(node, 0, &scores);
}

static void attention_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                               weft_value **dx) {
    weft_value *const *in = node->inputs;
    weft_value *key = node->input_count > node->op->min_inputs ? in[MASK + 1] : NULL;
    weft_value *inputs[] = {in[Q], in[K], in[V], in[MASK], dy[0], key};
    const weft_node *backward = weft_emit_backward(b, &weft_op_attention_grad_scores, node, NULL,
                                                   inputs, WEFT_COUNT_OF(inputs));
    dx[MASK] = weft_sum_to(b, backward->outputs[0], &in[MASK]->shape);
    backward =
        weft_emit_backward(b, &weft_op_attention_grad, node, NULL, inputs, WEFT_COUNT_OF(inputs));
    for (int i = Q; i <= V; i++)
        dx[i] = backward->outputs[i];
}

/* Whether an operand is k, v or the gradient of one. */
static bool is_of_keys(const weft_node *node, int operand) {
    int index = operand < node->input_count ? operand : operand - node->input_count;
    return index == K || index == V;
}

static bool has_empty_share(const weft_placement *split) {
    for (int part = 0; part < split->parts; part++)
        if (weft_split_held(split, part) == 0)
            return true;
    return false;
}

/* Grouped heads are split between the groups, each of which takes its keys along. Or every group is
 * split alike: all ranks then read all keys, whose gradients are partial sums. */
static void place_groups(const weft_node *node, weft_placing *placing, int axis) {
    int64_t heads = node->inputs[Q]->shape.dims[axis], groups = node->inputs[K]->shape.dims[axis];
    int64_t group_size = heads / groups;
    weft_placement of_queries = placing->given, of_keys = placing->given;
    if (is_of_keys(node, placing->operand))
        of_queries.inner *= group_size;
    else if (of_queries.inner % group_size == 0)
        of_keys.inner /= group_size;
    else if (of_queries.outer % groups == 0 && !has_empty_share(&of_queries))
        of_keys = (weft_placement){.kind = WEFT_REPLICATED};
    else
        return;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const weft_shape *shape = &weft_node_operand(node, i)->shape;
        weft_placement *placement = &placing->placements[i];
        if (!is_of_keys(node, i))
            *placement = shape->rank && shape->dims[axis] == heads
                             ? of_queries
                             : (weft_placement){.kind = WEFT_REPLICATED};
        else if (i >= node->input_count && of_keys.kind == WEFT_REPLICATED)
            *placement = (weft_placement){.kind = WEFT_PARTIAL};
        else
            *placement = of_keys;
    }
    placing->found = weft_placement_equal(&placing->placements[placing->operand], &placing->given);
}

static void place_attention(const weft_node *node, weft_placing *placing) {
    const weft_shape *q = weft_input_shape(node, Q), *k = weft_input_shape(node, K);
    int axis = q->rank - 3;
    if (placing->given.kind != WEFT_SPLIT || placing->given.axis != axis ||
        q->dims[axis] == k->dims[axis])
        weft_place_broadcasting(placing, q->rank - 2);
    else
        place_groups(node, placing, axis);
}

static void localize_attention(const weft_node *node, const weft_position *position,
                               void *attributes) {
    weft_shape scores = scores_shape(node->inputs[Q], node->inputs[K]);
    ((weft_attention_attributes *)attributes)->random.share =
        weft_share_of(&scores, node->inputs[Q]->placements, position);
}

/* The products that are as deep as q is wide, and those that are as deep or wide as v is. */
static double attention_cost(const weft_node *node) {
    weft_shape scores = scores_shape(node->inputs[Q], node->inputs[K]);
    bool all_gradients = node->op == &weft_op_attention_grad;
    return 2 * (double)weft_shape_count(&scores) *
           ((all_gradients ? 3 : 1) * (double)columns_of(node->inputs[Q]) +
            (all_gradients ? 2 : 1) * (double)columns_of(node->inputs[V]));
}

#define ATTENTION_OP(op_name, inputs, output_count)                                                \
    .name = #op_name, .attributes_size = sizeof(weft_attention_attributes),                        \
    .min_inputs = (inputs), .max_inputs = (inputs) + 1, .outputs = (output_count), .factors = 3,   \
    .infer = infer_##op_name, .place = place_attention, .cost = attention_cost,                    \
    .localize = localize_attention, .mixes_floats = true

const weft_op_def weft_op_attention = {ATTENTION_OP(attention, 4, 1),
                                       .gradient = attention_gradient};
const weft_op_def weft_op_attention_grad = {ATTENTION_OP(attention_grad, 5, 3)};
const weft_op_def weft_op_attention_grad_scores = {ATTENTION_OP(attention_grad_scores, 5, 1)};

bool weft_masks_nothing(const weft_value *mask) {
    double number = NAN;
    if (mask->role == WEFT_CONSTANT && weft_shape_count(&mask->shape) == 1)
        weft_convert(&number, WEFT_F64, mask->data, mask->dtype, 1);
    return number == 0;
}

weft_value *weft_attention(weft_builder *b, weft_value *q, weft_value *k, weft_value *v,
                           weft_value *mask, weft_value *key,
                           weft_attention_attributes attributes) {
    if (q->shape.rank < 2 || k->shape.rank < 2)
        return weft_reject(b, "attention takes matrices of queries and keys");
    weft_shape scores = scores_shape(q, k);
    if (!weft_record(b, weft_shape_check(&scores)))
        return &b->poison;
    attributes.random.share = weft_whole_share(weft_shape_count(&scores));
    if (!mask || weft_masks_nothing(mask))
        attributes.options |= WEFT_ATTENTION_UNMASKED;
    mask = weft_with_rank(b, mask ? mask : weft_scalar_like(b, q, 0), q->shape.rank);
    return weft_apply(b, &weft_op_attention, &attributes, NULL, WEFT_VALUES(q, k, v, mask, key));
}
