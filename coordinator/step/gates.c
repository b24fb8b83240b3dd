/* An update does nothing if its step number is 0. This pass replaces each update's step number by a
 * select that gives 0 when the update must be skipped. */
#include "coordinator/step/gates.h"

#include <math.h>

#include "coordinator/step/branches.h"
#include "coordinator/step/faults.h"
#include "core/table.h"
#include "graph/passes.h"
#include "ops/elementwise.h"
#include "ops/training/update.h"
#include "proto/plan.h"

typedef struct gating {
    weft_builder *b;
    const weft_parameter *parameters;
    int parameter_count;
    bool defers_faults;
    weft_arena scratch;
    weft_edit edit;
    weft_node **updates; /* with the running averages */
    int update_count;
    weft_value *step; /* the step's number, or 0 if the step has failed */
    bool counts_skips;
    weft_table conditional; /* by name: the parameters that control flow can bypass */
} gating;

static weft_status find_updates(gating *g) {
    const weft_graph *graph = g->b->graph;
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        if (node->op->updates) {
            g->step = node->inputs[WEFT_UPDATE_STEP];
            g->counts_skips = weft_update_reads_step(node->attributes);
        }
        if (node->op->mutates)
            WEFT_TRY_APPEND(&g->scratch, g->updates, g->update_count, node);
    }
    return NULL;
}

static weft_value *step_if(weft_builder *b, weft_value *condition, weft_value *step) {
    return weft_select(b, condition, step, weft_scalar_like(b, step, 0));
}

static weft_value *is_finite(weft_builder *b, weft_value *x) {
    return weft_binary(b, WEFT_LESS, weft_unary(b, WEFT_ABS, x), weft_scalar_like(b, x, INFINITY));
}

static weft_value *nan_unless(weft_builder *b, weft_value *condition, weft_value *loss) {
    return weft_select(b, condition, loss, weft_scalar_like(b, loss, NAN));
}

/* The host hears of a fault, or of the last step's bad loss, too late to hold this step back. */
static weft_value *nan_after_failure(gating *g, weft_value *loss) {
    weft_builder *b = g->b;
    weft_value *faults = weft_flag_faults(b, &g->edit);
    weft_value *previous = weft_input(b, WEFT_PREVIOUS_LOSS_INPUT, WEFT_F64, (weft_shape){0});
    if (faults)
        loss =
            nan_unless(b, weft_binary(b, WEFT_EQUAL, faults, weft_scalar_like(b, faults, 0)), loss);
    return nan_unless(b, is_finite(b, previous), loss);
}

/* torch.optim counts steps for each parameter, and not those that gave it no gradient. Returns the
 * parameter's own number for this step, which counts as skipped unless `reached`. */
static weft_value *own_step(gating *g, const char *parameter, weft_value *reached) {
    weft_builder *b = g->b;
    const char *name = weft_arena_printf(b->graph->arena, "%s" WEFT_SKIPPED_SUFFIX, parameter);
    if (!name)
        weft_record(b, weft_out_of_memory());
    weft_value *skipped =
        weft_variable(b, name, WEFT_F64, (weft_shape){0}, (weft_source){.kind = WEFT_FROM_ZEROS});
    weft_value *number = weft_sub(b, g->step, weft_cast(b, skipped, WEFT_I64));
    weft_value *counted = weft_add(b, skipped, weft_cast(b, weft_not(b, reached), WEFT_F64));
    weft_emit(b, &weft_op_running_average, &(weft_running_average_attributes){.keep = 0}, NULL,
              WEFT_VALUES(skipped, counted, g->step));
    return number;
}

/* `reached` is NULL for a parameter that always has a gradient in this plan. */
static weft_value *step_of(gating *g, const weft_value *parameter, weft_value *reached) {
    weft_builder *b = g->b;
    weft_value *step = g->step;
    if (g->counts_skips && (reached || weft_table_find(&g->conditional, parameter->name)))
        step = own_step(g, parameter->name, reached ? reached : weft_scalar(b, WEFT_BOOL, 1));
    return reached ? step_if(b, reached, step) : step;
}

/* Shapes may choose a branch or a loop's length too, and then the plans for two batch sizes update
 * different weights. Counts a skip for each weight that only other plans update. */
static weft_status count_absent_updates(gating *g) {
    weft_table updated = {0};
    for (int i = 0; i < g->update_count; i++)
        WEFT_TRY(weft_table_name(&g->scratch, &updated, g->updates[i]->inputs[0]->name, g));
    for (int i = 0; i < g->parameter_count; i++) {
        const char *name = g->parameters[i].name;
        if (!g->parameters[i].is_conditional)
            continue;
        WEFT_TRY(weft_table_name(&g->scratch, &g->conditional, name, g));
        if (!weft_table_find(&updated, name))
            own_step(g, name, weft_scalar(g->b, WEFT_BOOL, 0));
    }
    return NULL;
}

/* Replaces the update by one that comes after its new step number. */
static void gate_update(gating *g, const weft_node *node, weft_value *step) {
    weft_builder *b = g->b;
    b->origin = node->origin;
    weft_edit_drop(&g->edit, node);
    if (node->op->updates) {
        node->inputs[WEFT_UPDATE_STEP] = step;
        weft_emit(b, node->op, node->attributes, NULL, node->inputs, node->input_count);
    } else {
        weft_emit(b, node->op, node->attributes, NULL,
                  WEFT_VALUES(node->inputs[0], node->inputs[1], step));
    }
}

static weft_status gate(gating *g) {
    weft_builder *b = g->b;
    weft_value **loss = &b->graph->outputs[WEFT_TRAINING_LOSS].value, **variables, **steps;
    WEFT_TRY(weft_graph_prune(b->graph)); /* or a flag would keep an unused lookup alive */
    WEFT_TRY(weft_edit_start(&g->scratch, b->graph, &g->edit));
    WEFT_TRY(find_updates(g));
    WEFT_TRY_NEW(&g->scratch, variables, g->update_count);
    WEFT_TRY_NEW(&g->scratch, steps, g->update_count);
    for (int i = 0; i < g->update_count; i++)
        variables[i] = g->updates[i]->inputs[0];
    weft_find_reached(b, *loss, variables, g->update_count, steps);

    *loss = g->defers_faults ? nan_after_failure(g, *loss) : *loss;
    g->step = step_if(b, is_finite(b, *loss), g->step);
    if (g->counts_skips)
        WEFT_TRY(count_absent_updates(g));
    /* All conditions first, so that the updates stay neighbours and can share a launch. */
    for (int i = 0; i < g->update_count; i++)
        steps[i] = g->updates[i]->op->updates ? step_of(g, variables[i], steps[i]) : g->step;
    for (int i = 0; i < g->update_count; i++)
        gate_update(g, g->updates[i], steps[i]);
    return weft_edit_finish(&g->edit);
}

weft_status weft_gate_updates(weft_builder *b, const weft_parameter *parameters, int count,
                              bool defers_faults) {
    gating g = {b, parameters, count, .defers_faults = defers_faults};
    b->section = WEFT_UPDATE;
    weft_status status = gate(&g);
    weft_arena_release(&g.scratch);
    return weft_first_error(status, weft_builder_finish(b));
}
