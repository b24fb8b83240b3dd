/* Checking a record's requirements, and lowering its updates of buffers. */
#include "onnx/import/record.h"

#include "ops/training/update.h"

/* Such as `"x" is [2, 7], "mask" is [2, 7]`. NULL if there is no memory. */
static const char *describe_inputs(weft_arena *arena, const weft_onnx_import *import) {
    enum {
        MOST_NAMED = 16
    };
    const char *text = "";
    for (int i = 0; text && i < import->model->input_count && i < MOST_NAMED; i++)
        text = weft_arena_printf(arena, "%s%s\"%s\" is %s", text, i ? ", " : "",
                                 import->model->inputs[i].name,
                                 WEFT_SHAPE_TEXT(&import->inputs[i]->shape));
    return text;
}

void weft_onnx_check_requirement(weft_builder *b, weft_onnx_scope *scope,
                                 const weft_onnx_node *node) {
    if (!node->requirement || node->unused || scope->import->is_trial || weft_failed(b))
        return;
    const weft_value *holds = weft_onnx_look_up(b, scope, node->outputs[0], false);
    if (holds->dtype != WEFT_BOOL || weft_shape_count(&holds->shape) != 1 || !holds->data) {
        weft_reject(b, WEFT_ONNX_DAMAGED_RECORD
                    ": a requirement must be one bool that follows from the inputs' shapes");
    } else if (!*(const char *)holds->data) {
        const char *sizes = describe_inputs(scope->scratch, scope->import);
        b->origin = "";
        weft_record(b, sizes ? weft_refuse(WEFT_ONNX_UNMET_REQUIREMENT " (%s): %s", sizes,
                                           node->requirement)
                             : weft_out_of_memory());
    }
}

weft_value **weft_onnx_next_value(weft_builder *b, weft_onnx_scope *scope, const char *buffer) {
    for (; scope->outer; scope = scope->outer)
        if (scope->gate)
            weft_reject(b, "it is under a condition that depends on the data, so it cannot keep "
                           "running statistics; use --batch-norm frozen");
    weft_value *present = weft_onnx_look_up(b, scope, buffer, false);
    if (weft_failed(b))
        return NULL;
    weft_onnx_binding *binding = weft_onnx_binding_of(scope, buffer);
    binding->next = binding->next ? binding->next : present;
    return &binding->next;
}

static void take_update(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_update *update) {
    const weft_onnx_initializer *buffer = &scope->import->model->initializers[update->buffer];
    weft_value *x = weft_onnx_look_up(b, scope, update->value, false);
    weft_value **next = weft_onnx_next_value(b, scope, buffer->name);
    if (!next)
        return;
    if (x->dtype != buffer->dtype || !weft_shape_equal(&x->shape, &buffer->shape))
        weft_reject(b, "the buffer \"%s\" is %s %s, but weft's record updates it to %s %s",
                    buffer->name, weft_dtype_name(buffer->dtype), WEFT_SHAPE_TEXT(&buffer->shape),
                    weft_dtype_name(x->dtype), WEFT_SHAPE_TEXT(&x->shape));
    *next = x;
}

void weft_onnx_update_buffers(weft_builder *b, weft_onnx_scope *scope) {
    const weft_onnx_model *model = scope->import->model;
    for (int i = 0; i < model->record->update_count; i++)
        take_update(b, scope, &model->record->updates[i]);
    for (int i = 0; i < model->initializer_count && !weft_failed(b); i++) {
        const char *name = model->initializers[i].name;
        const weft_onnx_binding *binding = weft_onnx_binding_of(scope, name);
        if (!binding->next)
            continue;
        const char *origin = weft_arena_printf(b->graph->arena, "the update of \"%s\"", name);
        b->origin = origin ? origin : "";
        if (weft_record(b, origin ? NULL : weft_out_of_memory()))
            weft_assign(b, binding->value, binding->next);
    }
}
