/* Finds how each parameter is to be updated, and which ones have a moving average. */
#include "coordinator/step/updates.h"

#include "graph/plan.h"
#include "ops/match.h"
#include "ops/matmul.h"
#include "ops/training/update.h"

/* What the layers that read a matrix say of its axes. */
enum {
    OUTPUTS_FIRST = 1, /* as in PyTorch's Linear; a table, [ids, width], counts as that too */
    INPUTS_FIRST = 2,
};

static weft_status find_orientations(const weft_graph *graph, int **orientations) {
    WEFT_TRY_NEW(graph->arena, *orientations, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (node->section == WEFT_FORWARD && node->op->looks_up)
            (*orientations)[node->inputs[0]->id] |= OUTPUTS_FIRST;
        if (node->section != WEFT_FORWARD || node->op != &weft_op_matmul)
            continue;
        const weft_matmul_attributes *a = node->attributes;
        (*orientations)[weft_without_reshape(node->inputs[0])->id] |=
            a->transpose_a ? INPUTS_FIRST : OUTPUTS_FIRST;
        (*orientations)[weft_without_reshape(node->inputs[1])->id] |=
            a->transpose_b ? OUTPUTS_FIRST : INPUTS_FIRST;
    }
    return NULL;
}

/* A parameter that no plan updates is its own average. One that only the plans for other shapes
 * update stands still in this plan, and its average goes on nearing it. */
static void add_averages(weft_builder *b, double decay, const weft_parameter *parameters, int count,
                         weft_value *const *gradients, weft_value *step) {
    b->origin = "the moving average";
    for (const weft_parameter *p = parameters; p < parameters + count; p++) {
        bool is_updated = p->value && *gradients++;
        if (is_updated || p->is_conditional)
            weft_average_weight(
                b, p->value ? p->value : weft_variable(b, p->name, p->dtype, p->shape, p->source),
                step, decay);
    }
}

weft_status weft_add_updates(weft_builder *b, const weft_optimizer *optimizer,
                             const weft_parameter *parameters, int count,
                             weft_value *const *gradients) {
    weft_value **values;
    weft_update_variant *variants;
    int *orientations, found = 0;
    WEFT_TRY(weft_builder_finish(b));
    WEFT_TRY_NEW(b->graph->arena, values, count);
    WEFT_TRY_NEW(b->graph->arena, variants, count);
    WEFT_TRY(find_orientations(b->graph, &orientations));
    for (const weft_parameter *p = parameters; p < parameters + count; p++) {
        if (!p->value)
            continue;
        variants[found] = (weft_update_variant){
            p->overrides, !p->has_pytorchs_axes && orientations[p->value->id] == INPUTS_FIRST};
        values[found++] = p->value;
    }

    b->origin = "the optimizer";
    weft_value *rate = weft_input(b, WEFT_LEARNING_RATE_INPUT, WEFT_F64, (weft_shape){0});
    weft_value *step = weft_input(b, WEFT_STEP_INPUT, WEFT_I64, (weft_shape){0});
    weft_value *norm =
        weft_build_updates(b, optimizer, rate, step, values, gradients, found, variants);
    if (norm)
        weft_mark_output(b, "gradient_norm", norm);
    if (optimizer->ema_decay > 0)
        add_averages(b, optimizer->ema_decay, parameters, count, gradients, step);
    b->origin = "the optimizer";
    return NULL;
}
