/* Following an axis back from an output, by the placement rules, to the nearest layer. */
#include "onnx/intent/loss/class_axis.h"

#include "core/table.h"
#include "graph/placement_rule.h"
#include "ops/ops.h"

/* A value, with the factor of one of its axes that is being followed. */
typedef struct lead {
    const weft_value *value;
    weft_placement split;
} lead;

typedef struct search {
    weft_arena scratch;
    const bool *fed;
    weft_table seen;
    lead *leads;
    int count;
    const weft_node *layer;
} search;

static weft_status add_lead(search *s, const weft_value *x, weft_placement split) {
    if (split.kind != WEFT_SPLIT || !s->fed[x->id] || !x->producer ||
        weft_table_get(&s->seen, &x, sizeof(weft_value *)))
        return NULL;
    WEFT_TRY(weft_table_put(&s->scratch, &s->seen, &x, sizeof(weft_value *), s));
    WEFT_TRY_APPEND(&s->scratch, s->leads, s->count, (lead){x, split});
    return NULL;
}

static weft_status add_whole_axis(search *s, const weft_value *x, int axis) {
    weft_placement split;
    if (weft_shape_count(&x->shape) == 0)
        return NULL;
    WEFT_TRY(weft_split_evenly(&s->scratch, axis, x->shape.dims[axis], 1, &split));
    return add_lead(s, x, split);
}

/* A product makes the axis if the one operand that has it does not depend on the data. An axis of
 * the data ends at a linear layer, x W, but goes on through any other operand, such as an adjacency
 * matrix that mixes the positions of finished logits. */
static weft_status follow_product(search *s, const weft_node *node,
                                  const weft_placement *placements) {
    for (int i = 0; i < 2; i++) {
        const weft_value *x = node->inputs[i], *other = node->inputs[!i];
        if (placements[i].kind != WEFT_SPLIT)
            continue;
        if (!s->fed[x->id] && placements[!i].kind != WEFT_SPLIT)
            s->layer = node;
        else if (i == 1 || s->fed[other->id] || !other->from_weight)
            WEFT_TRY(add_lead(s, x, placements[i]));
    }
    return NULL;
}

static weft_status follow(search *s, lead at) {
    const weft_node *node = at.value->producer;
    const weft_op_def *op = node->op;
    weft_placement *placements;
    WEFT_TRY_NEW(&s->scratch, placements, node->input_count + node->output_count);
    bool has_rule = weft_place_node(node, node->input_count, &at.split, placements);
    bool is_table = op == &weft_op_gather && !s->fed[node->inputs[0]->id];
    if (op == &weft_op_conv || op == &weft_op_conv_grad_input) {
        s->layer = at.split.axis == 1 ? node : NULL;
    } else if (op == &weft_op_softmax) {
        s->layer = has_rule ? NULL : node;
    } else if (op == &weft_op_matmul || op == &weft_op_bag) {
        return has_rule ? follow_product(s, node, placements) : NULL;
    } else if (is_table) {
        s->layer = has_rule && placements[0].kind == WEFT_SPLIT ? node : NULL;
    } else if (op != &weft_op_attention) {
        /* Without a rule the node works along the axis, as a norm or a slice does, and keeps it. */
        for (int i = 0; i < node->input_count; i++) {
            const weft_value *x = node->inputs[i];
            if (has_rule)
                WEFT_TRY(add_lead(s, x, placements[i]));
            else if (!op->is_view && x->shape.rank == at.value->shape.rank)
                WEFT_TRY(add_whole_axis(s, x, at.split.axis));
        }
    }
    return NULL;
}

static weft_status find_layer(search *s, const weft_value *y, int axis) {
    WEFT_TRY(add_whole_axis(s, y, axis));
    for (int i = 0; i < s->count && !s->layer; i++)
        WEFT_TRY(follow(s, s->leads[i]));
    return NULL;
}

weft_status weft_find_feature_axes(const weft_value *y, const bool *fed, const weft_node **layers) {
    for (int axis = 1; axis < y->shape.rank; axis++) {
        search s = {.fed = fed};
        weft_status status = y->shape.dims[axis] > 1 ? find_layer(&s, y, axis) : NULL;
        weft_arena_release(&s.scratch);
        WEFT_TRY(status);
        layers[axis] = s.layer;
    }
    return NULL;
}
