/* Following each axis, by the placement rules, to the nearest layer that gives it a role. The walk
 * goes with the data and against it, so a target that is only compared with a convolution's result
 * has that result's axes. */
#include "onnx/intent/picture_axes.h"

#include "graph/placement_rule.h"
#include "ops/ops.h"

typedef enum axis_role {
    NO_ROLE,
    CHANNELS, /* of a convolution, a pooling or a BatchNorm */
    SPATIAL,  /* a window slides along it */
    FEATURES, /* a linear layer reads or writes just this axis */
} axis_role;

/* A value, with the factor of one of its axes that is being followed. */
typedef struct lead {
    const weft_value *value;
    weft_placement split;
} lead;

typedef struct node_list {
    const weft_node **items;
    int count;
} node_list;

typedef struct search {
    weft_arena scratch;
    bool *fed;           /* by value: it depends on an input */
    node_list *touching; /* by value: the nodes that write or read it */
    bool *seen;          /* by value */
    lead *leads;
    int count;
    axis_role role;
} search;

static weft_status add_lead(search *s, const weft_value *x, weft_placement split) {
    if (split.kind != WEFT_SPLIT || !s->fed[x->id] || s->seen[x->id])
        return NULL;
    s->seen[x->id] = true;
    WEFT_TRY_APPEND(&s->scratch, s->leads, s->count, (lead){x, split});
    return NULL;
}

static weft_status add_whole_axis(search *s, const weft_value *x, int axis) {
    weft_placement split;
    if (weft_shape_count(&x->shape) == 0 || x->shape.dims[axis] == 1)
        return NULL;
    WEFT_TRY(weft_split_evenly(&s->scratch, axis, x->shape.dims[axis], 1, &split));
    return add_lead(s, x, split);
}

static bool slides_a_window(const weft_op_def *op) {
    return op == &weft_op_conv || op == &weft_op_conv_grad_input || op == &weft_op_max_pool ||
           op == &weft_op_average_pool;
}

static axis_role role_at_layer(const search *s, const weft_node *node, int operand, lead at) {
    bool is_data = operand == 0 || operand == node->input_count;
    if (!is_data || at.split.axis == 0 || at.split.outer > 1 || at.split.inner > 1)
        return NO_ROLE;
    if (slides_a_window(node->op))
        return at.split.axis == 1 ? CHANNELS : SPATIAL;
    if (node->op != &weft_op_matmul || s->fed[node->inputs[1]->id])
        return NO_ROLE;
    const weft_matmul_attributes *product = node->attributes;
    int features = at.value->shape.rank - 1 - (operand == 0 && product->transpose_a);
    return at.split.axis == features ? FEATURES : NO_ROLE;
}

static bool is_channels_of_norm(const weft_node *node, int operand, lead at) {
    return node->op == &weft_op_batch_norm && operand == 0 && at.split.axis == 1 &&
           at.split.outer == 1 && at.split.inner == 1 && at.value->shape.rank > 2;
}

static weft_status follow_through(search *s, const weft_node *node, int operand, lead at) {
    int operands = node->input_count + node->output_count;
    weft_placement *placements;
    WEFT_TRY_NEW(&s->scratch, placements, operands);
    bool has_rule = weft_place_node(node, operand, &at.split, placements);
    /* Without a rule the node works along the axis, as a slice or a norm does, and keeps it. */
    bool keeps_axis = !node->op->is_view && at.split.outer == 1 && at.split.inner == 1;
    for (int i = 0; i < operands; i++) {
        const weft_value *x = weft_node_operand(node, i);
        if (has_rule)
            WEFT_TRY(add_lead(s, x, placements[i]));
        else if (keeps_axis && x->shape.rank == at.value->shape.rank)
            WEFT_TRY(add_whole_axis(s, x, at.split.axis));
    }
    return NULL;
}

static weft_status follow(search *s, lead at) {
    node_list nodes = s->touching[at.value->id];
    for (int n = 0; n < nodes.count && !s->role; n++) {
        const weft_node *node = nodes.items[n];
        int operand = 0;
        while (weft_node_operand(node, operand) != at.value)
            operand++;
        if (node->op->factors || slides_a_window(node->op))
            s->role = role_at_layer(s, node, operand, at);
        else if (is_channels_of_norm(node, operand, at))
            s->role = CHANNELS;
        else if (!node->op->opaque)
            WEFT_TRY(follow_through(s, node, operand, at));
    }
    return NULL;
}

static weft_status find_roles(search *s, const weft_graph *graph, const weft_value *x,
                              axis_role *roles) {
    WEFT_TRY(weft_graph_find_dependents(&s->scratch, graph, WEFT_INPUT, &s->fed));
    WEFT_TRY_NEW(&s->scratch, s->touching, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count + node->output_count; i++) {
            node_list *list = &s->touching[weft_node_operand(node, i)->id];
            WEFT_TRY_APPEND(&s->scratch, list->items, list->count, node);
        }
    }
    for (int axis = 1; axis < x->shape.rank; axis++) {
        s->count = 0;
        s->leads = NULL;
        s->role = NO_ROLE;
        WEFT_TRY_NEW(&s->scratch, s->seen, graph->value_count);
        WEFT_TRY(add_whole_axis(s, x, axis));
        for (int i = 0; i < s->count && !s->role; i++)
            WEFT_TRY(follow(s, s->leads[i]));
        roles[axis] = s->role;
    }
    return NULL;
}

/* The one axis with that role; 0 for none or several. */
static int only_axis(const axis_role *roles, int rank, axis_role role) {
    int found = 0, count = 0;
    for (int axis = 1; axis < rank; axis++)
        if (roles[axis] == role && count++ == 0)
            found = axis;
    return count == 1 ? found : 0;
}

/* A single channel leaves no trace in the layers, as it can be reshaped to anywhere. It is the axis
 * of size one beside the height and the width. */
static int single_channel(const weft_shape *shape, int height) {
    if (!height || shape->rank != 4 || weft_shape_squeezed(shape).rank > 2 + (shape->dims[0] != 1))
        return 0;
    return height == 1 ? 3 : 1;
}

weft_status weft_find_picture_axes(const weft_graph *probe, const weft_value *x,
                                   weft_picture_axes *axes) {
    axis_role roles[WEFT_MAX_RANK] = {0};
    search s = {0};
    int rank = x->shape.rank;
    weft_status status = find_roles(&s, probe, x, roles);
    weft_arena_release(&s.scratch);
    WEFT_TRY(status);
    *axes = weft_picture_axes_of(&x->shape, WEFT_CHANNELS_UNSTATED);
    int channels = only_axis(roles, rank, CHANNELS);
    axes->height = channels ? 0 : axes->height; /* the other axis alone is no picture */
    for (int axis = 1; axis + 1 < rank; axis++) /* of a volume, the last two */
        if (roles[axis] == SPATIAL && roles[axis + 1] == SPATIAL)
            axes->height = axis;
    bool has_features = rank > 2 && roles[rank - 1] == FEATURES;
    if (channels) /* with both, as in a BatchNorm1d and a Linear over time, it is in doubt */
        axes->channels = has_features ? 0 : channels;
    else if (has_features)
        axes->channels = rank - 1;
    else if (rank > 2)
        axes->channels = single_channel(&x->shape, axes->height);
    return NULL;
}

weft_picture_axes weft_picture_axes_of(const weft_shape *shape, weft_channel_order order) {
    int rank = shape->rank, first_long = 0, long_axes = 0;
    if (rank < 3)
        return (weft_picture_axes){.channels = rank == 2};
    if (order == WEFT_CHANNELS_FIRST)
        return (weft_picture_axes){1, rank - 2};
    if (order == WEFT_CHANNELS_LAST)
        return (weft_picture_axes){rank - 1, rank > 3 ? rank - 3 : 1};
    for (int axis = 1; axis < rank; axis++)
        if (shape->dims[axis] > 1 && long_axes++ == 0)
            first_long = axis;
    bool is_one_plane = long_axes == 2 && shape->dims[first_long + 1] > 1;
    return (weft_picture_axes){.height = is_one_plane ? first_long : 0};
}
