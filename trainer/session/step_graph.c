/* Imports the model, adds its loss, and tells the coordinator which values are parameters. */
#include "trainer/session/step_graph.h"

#include <string.h>

#include "onnx/intent/inquiry.h"
#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/training/dependence.h"
#include "onnx/intent/training/objections.h"
#include "trainer/session/groups.h"

static weft_status add_loss(weft_builder *b, const weft_step_request *request,
                            const weft_onnx_import *import, const weft_loss_target *target,
                            weft_loss *loss) {
    const char *name = import->model->outputs[target->output].name;
    weft_value *output = import->outputs[target->output];
    WEFT_TRY_POINTER(b->origin = weft_arena_printf(b->graph->arena, "the %sloss on \"%s\"",
                                                   target->term ? "added " : "", name));
    if (target->formula) {
        loss->sum = weft_loss_formula_terms(b, target->formula, output, request->feed.rows);
        loss->count = weft_scalar(b, WEFT_F64, (double)request->feed.rows);
    } else {
        *loss = weft_build_target_loss(b, target, output, request->feed.rows);
    }
    return weft_builder_finish(b);
}

static weft_status add_losses(weft_arena *scratch, weft_builder *b,
                              const weft_step_request *request, const weft_onnx_import *import,
                              weft_step_spec *spec) {
    weft_added_loss *added;
    WEFT_TRY_NEW(scratch, added, request->added_count);
    WEFT_TRY(add_loss(b, request, import, &request->target, &spec->loss));
    for (int i = 0; i < request->added_count; i++) {
        WEFT_TRY(add_loss(b, request, import, &request->added[i], &added[i].loss));
        added[i].weight = request->added[i].weight;
    }
    spec->added = added;
    spec->added_count = request->added_count;
    return NULL;
}

/* PyTorch's exporters fold a Linear's transpose into its weight, which then loses its name. */
static bool has_pytorchs_axes(const weft_onnx_model *model, const weft_onnx_initializer *one) {
    if (model->record)
        return true;
    return weft_is_from_pytorch(model) && !weft_is_made_up_name(one->name) &&
           !strcmp(one->name, one->original_name);
}

static weft_status list_parameters(weft_arena *scratch, const weft_onnx_import *import,
                                   weft_step_spec *spec) {
    const weft_onnx_model *model = import->model;
    weft_table conditional = {0};
    weft_parameter *parameters;
    WEFT_TRY(weft_find_conditional_parameters(scratch, model, &conditional));
    WEFT_TRY_NEW(scratch, parameters, model->initializer_count);
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *initializer = &model->initializers[i];
        if (initializer->use == WEFT_ONNX_PARAMETER)
            parameters[spec->parameter_count++] = (weft_parameter){
                .name = initializer->name,
                .original_name = initializer->original_name,
                .value = import->initializers[i],
                .is_conditional = weft_table_find(&conditional, initializer->name) != NULL,
                .overrides = spec->optimizer ? weft_groups_apply(spec->optimizer, initializer)
                                             : (weft_overrides){0},
                .has_pytorchs_axes = has_pytorchs_axes(model, initializer),
                .dtype = initializer->dtype,
                .shape = initializer->shape,
                .source = initializer->source};
    }
    spec->parameters = parameters;
    return NULL;
}

static weft_status build(weft_arena *scratch, weft_builder *b, const weft_step_request *request,
                         weft_step_facts *facts) {
    const weft_onnx_model *model = request->feed.model;
    weft_onnx_import import = {.training = request->purpose == WEFT_TRAINING,
                               .batch_norm = request->batch_norm};
    weft_step_spec spec = {.purpose = request->purpose,
                           .precision = request->precision,
                           .metrics = request->metrics,
                           .optimizer = request->optimizer,
                           .allows_unreachable = model->record != NULL,
                           .defers_faults = request->defers_faults};
    WEFT_TRY(weft_onnx_import_fed(b, &request->feed, &import));
    if (request->purpose == WEFT_TRAINING) {
        WEFT_TRY(weft_intent_check_training(model, request->batch_norm));
        WEFT_TRY(list_parameters(scratch, &import, &spec));
    }
    if (request->purpose != WEFT_INFERENCE)
        WEFT_TRY(add_losses(scratch, b, request, &import, &spec));
    for (int i = 0; request->purpose == WEFT_INFERENCE && i < model->output_count; i++)
        if (import.outputs[i])
            weft_mark_output(b, model->outputs[i].name, import.outputs[i]);
    return weft_complete_step(b, &spec, facts);
}

weft_status weft_build_step(const weft_step_request *request, weft_graph *graph,
                            weft_step_facts *facts) {
    weft_arena scratch = {0};
    weft_builder b;
    weft_builder_start(&b, graph, request->feed.evaluate);
    weft_status status = build(&scratch, &b, request, facts);
    status = weft_first_error(status, weft_builder_finish(&b));
    weft_arena_release(&scratch);
    return weft_within(status, "%s", request->feed.model->path);
}
