/* Propagates sets of names forwards and backwards through a model's nodes, without lowering
 * them. */
#include "onnx/intent/training/dependence.h"

#include "onnx/intent/inquiry.h"

bool weft_is_setting(const weft_onnx_node *node, int input) {
    return weft_node_is_among(node, "MelWeightMatrix Range") ||
           (input >= 1 && weft_node_is_among(node, "Dropout OneHot Pad Resize Upsample")) ||
           (input >= 2 &&
            weft_node_is_among(node, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"));
}

static bool casts_to_integers(const weft_onnx_node *node) {
    weft_dtype dtype;
    return weft_node_is(node, "Cast") &&
           !weft_onnx_dtype(weft_node_integer(node, "to", 0), &dtype) &&
           !weft_dtype_is_float(dtype);
}

bool weft_depends(const weft_onnx_node *node, int input, weft_dependence kind) {
    if (kind >= WEFT_DEPENDS_ON_VALUES &&
        (weft_node_is_among(node, "EyeLike RandomNormalLike RandomUniformLike Shape Size") ||
         (input == 1 && weft_node_is(node, "CastLike"))))
        return false;
    if (kind >= WEFT_DEPENDS_BY_GRADIENT &&
        (node->traced.stops_gradient || weft_is_setting(node, input) || casts_to_integers(node) ||
         (input == 1 && weft_node_is_among(node, "Gather GatherElements GatherND")) ||
         weft_node_is_among(node, "ArgMax ArgMin Bernoulli Equal Greater GreaterOrEqual Hardmax "
                                  "IsInf IsNaN Less LessOrEqual Multinomial")))
        return false;
    return kind < WEFT_DEPENDS_BY_SLOPE || !weft_node_is_among(node, "Ceil Floor Round Sign");
}

typedef struct walk {
    weft_arena *arena;
    weft_dependence kind;
    weft_table *names;
    bool on_every_path; /* only what is reached whichever branches and loop bodies run */
    /* In the second branch of an If: a name that the first branch reached too goes to `outer`. */
    const weft_table *first_branch;
    const struct walk *outer;
} walk;

static weft_status add_all(const walk *w, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        if (*names[i])
            WEFT_TRY(weft_table_name(w->arena, w->names, names[i], w->names));
        if (w->first_branch && weft_table_find(w->first_branch, names[i]))
            WEFT_TRY(add_all(w->outer, &names[i], 1));
    }
    return NULL;
}

static bool has_any(const walk *w, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (weft_table_find(w->names, names[i]))
            return true;
    return false;
}

/* A loop's body may be handed anything by its earlier runs, so its inputs always count. */
static weft_status walk_forward(const walk *w, const weft_onnx_node *nodes, int count) {
    for (const weft_onnx_node *node = nodes; count--; node++) {
        bool depends = false;
        for (int i = 0; i < node->input_count && !depends; i++)
            depends = has_any(w, &node->inputs[i], 1) && weft_depends(node, i, w->kind);
        for (int i = 0; i < node->attribute_count; i++) {
            const weft_onnx_subgraph *graph = node->attributes[i].graph;
            if (!graph)
                continue;
            WEFT_TRY(add_all(w, graph->inputs, graph->input_count));
            WEFT_TRY(walk_forward(w, graph->nodes, graph->node_count));
            depends |= has_any(w, graph->outputs, graph->output_count);
        }
        if (depends)
            WEFT_TRY(add_all(w, node->outputs, node->output_count));
    }
    return NULL;
}

static weft_status walk_backward(const walk *w, const weft_onnx_node *nodes, int count);

/* Adds what both branches of an If reach. */
static weft_status walk_both_branches(const walk *w, const weft_onnx_node *node) {
    weft_table reached[2] = {0};
    for (int i = 0, side = 0; i < node->attribute_count && side < 2; i++) {
        const weft_onnx_subgraph *graph = node->attributes[i].graph;
        if (!graph)
            continue;
        walk branch = {w->arena, w->kind, &reached[side], true, side ? &reached[0] : NULL, w};
        for (int k = 0; k < node->output_count && k < graph->output_count; k++)
            if (has_any(w, &node->outputs[k], 1))
                WEFT_TRY(add_all(&branch, &graph->outputs[k], 1));
        WEFT_TRY(walk_backward(&branch, graph->nodes, graph->node_count));
        side++;
    }
    return NULL;
}

static weft_status walk_backward(const walk *w, const weft_onnx_node *nodes, int count) {
    for (int n = count - 1; n >= 0; n--) {
        const weft_onnx_node *node = &nodes[n];
        if (!has_any(w, node->outputs, node->output_count))
            continue;
        if (w->on_every_path && weft_node_is(node, "If"))
            WEFT_TRY(walk_both_branches(w, node));
        if (w->on_every_path && weft_node_is_among(node, "If Loop Scan SequenceMap"))
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (weft_depends(node, i, w->kind))
                WEFT_TRY(add_all(w, &node->inputs[i], 1));
        for (int i = 0; i < node->attribute_count; i++) {
            const weft_onnx_subgraph *graph = node->attributes[i].graph;
            if (!graph)
                continue;
            WEFT_TRY(add_all(w, graph->outputs, graph->output_count));
            WEFT_TRY(walk_backward(w, graph->nodes, graph->node_count));
        }
    }
    return NULL;
}

weft_status weft_follow_inputs(weft_arena *arena, const weft_onnx_model *model, weft_table *names) {
    walk w = {arena, WEFT_DEPENDS_ON_VALUES, .names = names};
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(add_all(&w, &model->inputs[i].name, 1));
    return walk_forward(&w, model->nodes, model->node_count);
}

weft_status weft_follow_parameters(weft_arena *arena, const weft_onnx_model *model,
                                   weft_dependence kind, weft_table *names) {
    walk w = {arena, kind, .names = names};
    for (int i = 0; i < model->initializer_count; i++)
        if (model->initializers[i].use == WEFT_ONNX_PARAMETER)
            WEFT_TRY(add_all(&w, &model->initializers[i].name, 1));
    return walk_forward(&w, model->nodes, model->node_count);
}

static weft_status walk_from_outputs(const walk *w, const weft_onnx_model *model) {
    for (int i = 0; i < model->output_count; i++) {
        const char *name = weft_onnx_output_value(model, i);
        WEFT_TRY(add_all(w, &name, !model->outputs[i].unused));
    }
    return walk_backward(w, model->nodes, model->node_count);
}

weft_status weft_trace_outputs(weft_arena *arena, const weft_onnx_model *model,
                               weft_dependence kind, weft_table *names) {
    return walk_from_outputs(&(walk){arena, kind, .names = names}, model);
}

weft_status weft_find_conditional_parameters(weft_arena *arena, const weft_onnx_model *model,
                                             weft_table *names) {
    weft_table reached[2] = {0}; /* on some path, and on every path */
    for (int i = 0; i < 2; i++) {
        walk w = {arena, WEFT_DEPENDS_BY_GRADIENT, &reached[i], .on_every_path = i};
        WEFT_TRY(walk_from_outputs(&w, model));
    }
    for (int i = 0; i < model->initializer_count; i++) {
        const char *name = model->initializers[i].name;
        if (model->initializers[i].use == WEFT_ONNX_PARAMETER &&
            weft_table_find(&reached[0], name) && !weft_table_find(&reached[1], name))
            WEFT_TRY(weft_table_name(arena, names, name, names));
    }
    return NULL;
}
