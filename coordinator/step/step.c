/* Adds the gradients, the optimizer or the metrics to a forward pass and its loss. */
#include "coordinator/step/step.h"

#include "coordinator/step/autocast.h"
#include "coordinator/step/gates.h"
#include "coordinator/step/gradient_sum.h"
#include "coordinator/step/rounded_products.h"
#include "coordinator/step/updates.h"
#include "coordinator/step/validation.h"
#include "graph/edit.h"
#include "graph/passes.h"
#include "ops/elementwise.h"
#include "ops/training/update.h"
#include "proto/plan.h"

/* Notes what trains and what does not. gradients[i] is that of the i-th parameter with a value. */
static weft_status count_trained(weft_arena *arena, const weft_step_spec *spec,
                                 weft_value *const *gradients, weft_step_facts *facts) {
    for (int i = 0; i < spec->parameter_count; i++) {
        const weft_parameter *parameter = &spec->parameters[i];
        if (parameter->value && *gradients++)
            facts->trained += weft_shape_count(&parameter->value->shape);
        else
            WEFT_TRY_APPEND(arena, facts->unused, facts->unused_count, parameter->original_name);
    }
    if (facts->trained == 0)
        return weft_refuse("nothing to train: the loss depends on no parameter that is not frozen; "
                           "see `weft inspect` and --train");
    return NULL;
}

/* Drops the nodes that would change BatchNorm's statistics. */
static weft_status drop_mutations(weft_graph *graph) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(graph->arena, graph, &edit));
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op->mutates)
            weft_edit_drop(&edit, graph->nodes[n]);
    return weft_edit_finish(&edit);
}

static void give_gradients(weft_builder *b, weft_value *const *parameters,
                           weft_value *const *gradients, int count) {
    weft_record(b, drop_mutations(b->graph));
    b->origin = "the gradients";
    b->section = WEFT_UPDATE;
    for (int i = 0; i < count; i++)
        if (gradients[i])
            weft_mark_output(b, parameters[i]->name, weft_dense(b, gradients[i]));
}

static weft_status add_training(weft_builder *b, const weft_step_spec *spec,
                                weft_step_facts *facts) {
    weft_value **parameters, **gradients;
    int count = 0;
    WEFT_TRY_NEW(b->graph->arena, parameters, spec->parameter_count);
    WEFT_TRY_NEW(b->graph->arena, gradients, spec->parameter_count);
    for (int i = 0; i < spec->parameter_count; i++)
        if (spec->parameters[i].value)
            parameters[count++] = spec->parameters[i].value;

    weft_value *mean = weft_total_loss(b, &spec->loss, spec->added, spec->added_count);
    weft_mark_output(b, "loss", mean);
    weft_differentiate(b, mean, weft_scalar_like(b, mean, 1), parameters, count, weft_sum_gradients,
                       gradients);

    if (spec->optimizer)
        WEFT_TRY(weft_add_updates(b, spec->optimizer, spec->parameters, spec->parameter_count,
                                  gradients));
    else
        give_gradients(b, parameters, gradients, count);
    WEFT_TRY(weft_builder_finish(b));
    if (!spec->allows_unreachable)
        WEFT_TRY(weft_check_unreachable_parameters(b->graph, mean, parameters, count, gradients));
    WEFT_TRY(count_trained(b->graph->arena, spec, gradients, facts));
    return spec->optimizer
               ? weft_gate_updates(b, spec->parameters, spec->parameter_count, spec->defers_faults)
               : NULL;
}

/* Sweeping an element of a table through the optimizer is bound by memory, and takes about as long
 * as a hundred operations of a matrix product. A step has fixed costs too. */
static double lazy_speedup(const weft_graph *graph) {
    double swept = 0, rest = 1e7;
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (!node->op->updates) {
            rest += weft_node_cost(node);
            continue;
        }
        const weft_value *gradient = node->inputs[WEFT_UPDATE_GRADIENT];
        double all = 100 * (double)weft_shape_count(&gradient->shape), touched = all;
        if (gradient->kind == WEFT_ROWS && all > 0)
            touched *= (double)gradient->capacity / (double)gradient->shape.dims[0];
        rest += touched;
        swept += weft_update_skips_rows(node->attributes) ? 0 : all - touched;
    }
    return 1 + swept / rest;
}

weft_status weft_complete_step(weft_builder *b, const weft_step_spec *spec,
                               weft_step_facts *facts) {
    *facts = (weft_step_facts){.classes = spec->loss.classes};
    WEFT_TRY_NEW(b->graph->arena, facts->added_classes, spec->added_count);
    for (int i = 0; i < spec->added_count; i++)
        facts->added_classes[i] = spec->added[i].loss.classes;
    if (spec->purpose == WEFT_TRAINING)
        WEFT_TRY(add_training(b, spec, facts));
    else if (spec->purpose == WEFT_VALIDATION)
        weft_add_validation(b, &spec->loss, spec->added, spec->added_count, spec->metrics);
    WEFT_TRY(weft_builder_finish(b));
    WEFT_TRY(weft_graph_prune(b->graph));
    if (spec->precision == WEFT_PRECISION_BF16)
        WEFT_TRY(weft_autocast(b->graph));
    else if (spec->precision == WEFT_PRECISION_TF32)
        WEFT_TRY(weft_allow_tf32(b->graph));
    facts->lazy_speedup = lazy_speedup(b->graph);
    return NULL;
}
