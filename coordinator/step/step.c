/* Joins the model, the loss, the gradients and the optimizer into one graph. */
#include "coordinator/step/step.h"

#include "coordinator/step/autocast.h"
#include "coordinator/step/gates.h"
#include "graph/edit.h"
#include "graph/passes.h"
#include "onnx/intent/training/objections.h"
#include "onnx/recognize/recognize.h"
#include "ops/elementwise.h"
#include "proto/plan.h"

/* Notes what trains and what does not. gradients[i] is that of the i-th parameter with a value. */
static weft_status take_stock(weft_arena *arena, const weft_onnx_import *import,
                              weft_value *const *gradients, weft_step_facts *facts) {
    for (int i = 0; i < import->model->initializer_count; i++) {
        const weft_onnx_initializer *initializer = &import->model->initializers[i];
        if (initializer->use != WEFT_ONNX_PARAMETER)
            continue;
        if (import->initializers[i] && *gradients++)
            facts->trained += weft_shape_count(&initializer->shape);
        else
            WEFT_TRY_APPEND(arena, facts->unused, facts->unused_count, initializer->original_name);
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

static weft_status add_training(weft_builder *b, const weft_step_request *request,
                                const weft_onnx_import *import, const weft_loss *loss,
                                weft_step_facts *facts) {
    const weft_onnx_model *model = request->feed.model;
    weft_value **parameters, **gradients;
    int count = 0;
    WEFT_TRY_NEW(b->graph->arena, parameters, model->initializer_count);
    WEFT_TRY_NEW(b->graph->arena, gradients, model->initializer_count);
    for (int i = 0; i < model->initializer_count; i++)
        if (model->initializers[i].use == WEFT_ONNX_PARAMETER && import->initializers[i])
            parameters[count++] = import->initializers[i];

    weft_value *mean = weft_loss_mean(b, loss);
    weft_mark_output(b, "loss", mean);
    weft_differentiate(b, mean, weft_scalar_like(b, mean, 1), parameters, count, weft_sum_gradients,
                       gradients);

    b->origin = "the optimizer";
    weft_value *rate = weft_input(b, WEFT_LEARNING_RATE_INPUT, WEFT_F64, (weft_shape){0});
    weft_value *step = weft_input(b, WEFT_STEP_INPUT, WEFT_I64, (weft_shape){0});
    if (request->optimizer)
        weft_build_updates(b, request->optimizer, rate, step, parameters, gradients, count);
    else
        give_gradients(b, parameters, gradients, count);
    WEFT_TRY(weft_builder_finish(b));
    WEFT_TRY(weft_check_unreachable_parameters(b->graph, mean, parameters, count, gradients));
    WEFT_TRY(take_stock(b->graph->arena, import, gradients, facts));
    return request->optimizer ? weft_gate_updates(b, request) : NULL;
}

static weft_status build(weft_builder *b, const weft_step_request *request,
                         weft_step_facts *facts) {
    const weft_onnx_model *model = request->feed.model;
    const weft_loss_target *target = &request->target;
    weft_onnx_import import = {.training = request->purpose == WEFT_TRAINING,
                               .batch_norm = request->batch_norm};
    WEFT_TRY(weft_onnx_import_fed(b, &request->feed, &import));
    if (request->purpose == WEFT_TRAINING)
        WEFT_TRY(weft_intent_check_training(model, request->batch_norm));
    if (request->purpose == WEFT_INFERENCE) {
        for (int i = 0; i < model->output_count; i++)
            if (import.outputs[i])
                weft_mark_output(b, model->outputs[i].name, import.outputs[i]);
        return weft_builder_finish(b);
    }

    const char *name = model->outputs[target->output].name;
    weft_value *output = import.outputs[target->output];
    weft_shape labels = request->label_shape;
    labels.dims[0] = request->feed.rows;
    WEFT_TRY_POINTER(b->origin = weft_arena_printf(b->graph->arena, "the loss on \"%s\"", name));
    weft_loss loss = {0};
    if (target->formula) {
        loss.sum = weft_loss_formula_terms(b, target->formula, output, request->feed.rows);
        loss.count = weft_scalar(b, WEFT_F64, (double)request->feed.rows);
    } else {
        loss = weft_build_target_loss(b, target, output, &labels);
    }
    WEFT_TRY(weft_builder_finish(b));
    facts->classes = loss.classes;
    if (request->purpose == WEFT_TRAINING)
        return add_training(b, request, &import, &loss, facts);
    weft_mark_output(b, "sum", loss.sum);
    weft_mark_output(b, "count", loss.count);
    if (loss.correct)
        weft_mark_output(b, "correct", loss.correct);
    return weft_builder_finish(b);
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

weft_status weft_build_step(const weft_step_request *request, weft_graph *graph,
                            weft_step_facts *facts) {
    weft_builder b;
    weft_builder_start(&b, graph, request->feed.evaluate);
    *facts = (weft_step_facts){0};
    weft_status status = build(&b, request, facts);
    status = weft_first_error(status, weft_builder_finish(&b));
    WEFT_TRY(weft_within(status, "%s", request->feed.model->path));
    WEFT_TRY(weft_graph_prune(graph));
    if (request->precision == WEFT_PRECISION_BF16)
        WEFT_TRY(weft_autocast(graph));
    facts->lazy_speedup = lazy_speedup(graph);
    return NULL;
}
