/* The pass that gives each value of a model its fact; see facts.h. */
#include "onnx/intent/evaluation/follow.h"

#include "onnx/intent/evaluation/facts.h"
#include "onnx/intent/evaluation/uses.h"

static weft_status keep(analysis *a, const fact *made, const fact **kept) {
    WEFT_TRY_POINTER(*kept = weft_arena_copy(a->scratch, made, 1, sizeof *made));
    return NULL;
}

static weft_status define(analysis *a, const char *name, fact made) {
    const fact *kept;
    WEFT_TRY(keep(a, &made, &kept));
    return weft_table_name(a->scratch, &a->facts, name, (void *)kept);
}

static bool draws(const weft_onnx_node *node) {
    return weft_node_is_among(
        node,
        "RandomUniform RandomUniformLike RandomNormal RandomNormalLike Bernoulli Multinomial");
}

/* Whether each element of its result is one of its first input's. */
static bool only_moves(const analysis *a, const weft_onnx_node *node) {
    fact_kind kind = input(a, node, 0)->kind;
    if (weft_node_is_among(node, "Cast CastLike"))
        return kind > NUMBER && kind <= DATA;
    if (weft_node_is(node, "Gather")) /* ids from the data make a table's rows depend on the data */
        return !is_random(input(a, node, 1)) && (kind == NUMBER || kind > DATA);
    if (weft_node_is_among(node, "Slice Split SplitToSequence SequenceAt Resize"))
        return kind == NUMBER || kind > DATA;
    return weft_node_is_among(node,
                              "Identity Reshape Expand Squeeze Unsqueeze Transpose Flatten Tile");
}

static weft_status find_fact(analysis *a, weft_onnx_node *node, const fact **found) {
    fact made;
    *found = input(a, node, 0);
    if (only_moves(a, node))
        return NULL;
    if (draws(node)) {
        if (weft_node_is_among(node, "Bernoulli Multinomial"))
            WEFT_TRY(weft_meet_draws(a, node, &made));
        WEFT_TRY(weft_start_draw(a, node, &made));
    } else if (weft_derive_fact(a, node, &made)) {
        made.maker = node;
    } else {
        WEFT_TRY(weft_meet_draws(a, node, &made));
    }
    return keep(a, &made, found);
}

static weft_status follow_nodes(analysis *a, weft_onnx_node *nodes, int count) {
    for (weft_onnx_node *node = nodes; node < nodes + count; node++) {
        const fact *found;
        if (weft_node_is(node, "Constant") && weft_table_find(&a->facts, weft_node_result(node)))
            continue; /* a weight, which is among the initializers */
        WEFT_TRY(find_fact(a, node, &found));
        for (int i = 0; i < node->attribute_count; i++) {
            const weft_onnx_subgraph *graph = node->attributes[i].graph;
            if (!graph)
                continue;
            found = &data;
            WEFT_TRY(follow_nodes(a, graph->nodes, graph->node_count));
            for (int k = 0; k < graph->output_count; k++)
                WEFT_TRY(weft_use_as_output(a, graph->outputs[k], WEFT_DRAW_IS_PASSED));
        }
        for (int i = 0; i < node->output_count; i++) {
            if (i > 0 && found->kind == DATA) /* the parts of a Split do not measure each other */
                WEFT_TRY(keep(a, found, &found));
            WEFT_TRY(weft_table_name(a->scratch, &a->facts, node->outputs[i], (void *)found));
        }
    }
    return NULL;
}

static weft_status follow(analysis *a, const weft_onnx_model *model) {
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i];
        bool scalar = port->has_shape && port->shape.rank == 0;
        WEFT_TRY(define(a, port->name, (fact){scalar ? SETTING : DATA, .dtype = port->dtype}));
    }
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        WEFT_TRY(define(a, one->name,
                        one->default_use == WEFT_ONNX_CONSTANT
                            ? weft_fact_of_constant(one->dtype, &one->shape, one->data)
                            : (fact){SETTING, .dtype = one->dtype}));
    }
    WEFT_TRY(follow_nodes(a, model->nodes, model->node_count));
    for (int i = 0; i < model->output_count; i++)
        WEFT_TRY(weft_use_as_output(a, model->outputs[i].name, WEFT_DRAW_IS_OUTPUT));
    for (int i = 0; i < a->draw_count; i++) {
        const weft_draw *root = weft_draw_root(a->draws[i]);
        a->draws[i]->effects = root->effects;
        a->draws[i]->meetings = root->meetings;
    }
    return NULL;
}

static weft_status note_if_random(void *any, const weft_onnx_node *node) {
    *(bool *)any |= draws(node);
    return NULL;
}

weft_status weft_follow_draws(weft_arena *arena, const weft_onnx_model *model, weft_draw ***draws,
                              int *count) {
    weft_arena scratch = {0};
    analysis a = {.arena = arena, .scratch = &scratch};
    bool any = false;
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, note_if_random, &any));
    weft_status status = any ? follow(&a, model) : NULL;
    weft_arena_release(&scratch);
    *draws = a.draws;
    *count = a.draw_count;
    return status;
}
