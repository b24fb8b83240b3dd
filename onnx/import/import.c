/* Lowers a model's nodes in order, and collects its outputs. */
#include "onnx/import/import.h"

#include <string.h>

#include "onnx/import/fixed_batch.h"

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
    for (int i = 0; i < model->node_count && !weft_failed(b); i++)
        (scope->refit ? weft_onnx_refit_node : weft_onnx_lower_node)(b, scope, &model->nodes[i]);
    b->origin = "";
    for (int i = 0; i < model->output_count && !weft_failed(b); i++) {
        if (model->outputs[i].unused)
            continue;
        scope->import->outputs[i] = weft_onnx_look_up(b, scope, model->outputs[i].name, false);
        if (model->producer && !strcmp(model->producer, WEFT_ONNX_DRAFTED))
            check_output(b, scope, &model->outputs[i], scope->import->outputs[i]);
        if (scope->refit)
            weft_onnx_check_refitted_output(b, scope, model->outputs[i].name);
    }
}

void weft_onnx_lower(weft_builder *b, weft_onnx_import *import) {
    const char *origin = b->origin;
    weft_arena scratch = {0};
    weft_onnx_scope scope = {.scratch = &scratch, .import = import};
    if (weft_record(b, weft_onnx_open_scope(b->graph->arena, &scope)) &&
        weft_record(b, weft_onnx_start_refit(b, &scope)))
        lower_graph(b, &scope);
    weft_arena_release(&scratch);
    b->origin = origin;
}
