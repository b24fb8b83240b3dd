/* Lowers a model's nodes in order, and collects its outputs. */
#include "onnx/import/import.h"

#include <string.h>

#include "onnx/import/fixed_batch.h"
#include "onnx/import/record.h"
#include "onnx/recognize/recognize.h"

/* What an exporter declares is a hint, but a mistake in a draft would be saved with the model. Axis
 * 0 may follow a batch of another size than the model fixes. */
static void check_output(weft_builder *b, const weft_onnx_scope *scope, const weft_onnx_port *port,
                         const weft_value *y) {
    bool fits = y->dtype == port->dtype && y->shape.rank == port->shape.rank;
    for (int axis = scope->refit ? 1 : 0; fits && axis < y->shape.rank; axis++)
        fits = port->shape.dims[axis] < 0 || port->shape.dims[axis] == y->shape.dims[axis];
    if (!fits)
        weft_reject(b, "output \"%s\" is %s %s, but was declared as %s %s", port->name,
                    weft_dtype_name(y->dtype), WEFT_SHAPE_TEXT(&y->shape),
                    weft_dtype_name(port->dtype), WEFT_SHAPE_TEXT(&port->shape));
}

static void lower_graph(weft_builder *b, weft_onnx_scope *scope) {
    const weft_onnx_model *model = scope->import->model;
    for (int i = 0; i < model->node_count && !weft_failed(b); i++) {
        (scope->refit ? weft_onnx_refit_node : weft_onnx_lower_node)(b, scope, &model->nodes[i]);
        weft_onnx_check_requirement(b, scope, &model->nodes[i]);
    }
    b->origin = "";
    for (int i = 0; i < model->output_count && !weft_failed(b); i++) {
        if (model->outputs[i].unused)
            continue;
        const char *name = weft_onnx_output_value(model, i);
        scope->import->outputs[i] = weft_onnx_look_up(b, scope, name, false);
        if (model->producer && !strcmp(model->producer, WEFT_ONNX_DRAFTED))
            check_output(b, scope, &model->outputs[i], scope->import->outputs[i]);
        if (scope->refit)
            weft_onnx_check_refitted_output(b, scope, name);
    }
    if (model->in_training_graph && scope->import->training && !weft_failed(b))
        weft_onnx_update_buffers(b, scope);
}

/* A buffer such as a causal mask is a variable only because it is too large for a plan. */
static weft_status recognize_attention_forms(weft_arena *scratch, weft_builder *b,
                                             const weft_onnx_import *import) {
    const void **stored;
    WEFT_TRY_NEW(scratch, stored, b->graph->value_count);
    for (int i = 0; i < import->model->initializer_count; i++) {
        const weft_onnx_initializer *initializer = &import->model->initializers[i];
        const weft_value *x = import->initializers[i];
        bool is_fixed =
            initializer->use == WEFT_ONNX_CONSTANT || initializer->use == WEFT_ONNX_FROZEN;
        if (x && is_fixed && !x->from_weight)
            stored[x->id] = initializer->data;
    }
    weft_recognize_attention_forms(b, stored);
    return NULL;
}

void weft_onnx_lower(weft_builder *b, weft_onnx_import *import) {
    const char *origin = b->origin;
    weft_arena scratch = {0};
    weft_onnx_scope scope = {.scratch = &scratch, .import = import};
    if (weft_record(b, weft_onnx_open_scope(b->graph->arena, &scope)) &&
        weft_record(b, weft_onnx_start_refit(b, &scope)))
        lower_graph(b, &scope);
    if (!weft_failed(b))
        weft_record(b, recognize_attention_forms(&scratch, b, import));
    weft_arena_release(&scratch);
    b->origin = origin;
}
