/* Warnings about an export that trains correctly, but perhaps not as its author expects. Anything
 * that changes the result is refused instead; see objections.h. */
#include "onnx/intent/training/warnings.h"

#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/pytorch/torchscript.h"

typedef struct survey {
    weft_arena *arena;
    const weft_onnx_model *model;
    weft_table initializers;    /* by name */
    weft_table constants;       /* from a name to its Constant node's attribute */
    const char *norm, *dropout; /* the first nodes that are in eval mode */
    const char **lines;
    int count;
} survey;

#define WARN(s, ...) add_line(s, weft_arena_printf((s)->arena, __VA_ARGS__))

static weft_status add_line(survey *s, const char *line) {
    WEFT_TRY_POINTER(line);
    WEFT_TRY_APPEND(s->arena, s->lines, s->count, line);
    return NULL;
}

static weft_status warn_of_renamed_weights(survey *s) {
    bool traced = !s->model->signature && weft_is_from_pytorch(s->model);
    for (int i = 0; i < s->model->initializer_count; i++) {
        const weft_onnx_initializer *weight = &s->model->initializers[i];
        bool renamed = traced ? weft_is_made_up_name(weight->name)
                              : strcmp(weight->name, weight->original_name) != 0;
        if (renamed && weight->use == WEFT_ONNX_PARAMETER)
            return WARN(s,
                        "the exporter renamed and may have transposed weights, such as \"%s\", so "
                        "PyTorch cannot load them back by name; %s",
                        weight->name,
                        traced ? WEFT_EXPORT_FOR_TRAINING
                               : "use weft.export, or export with optimize=False");
    }
    return NULL;
}

static bool is_false(weft_dtype dtype, const weft_shape *shape, const void *data) {
    return data && dtype == WEFT_BOOL && weft_shape_count(shape) == 1 && !*(const char *)data;
}

static bool dropout_is_off(const survey *s, const weft_onnx_node *node) {
    const char *mode = weft_node_input(node, 2);
    const weft_onnx_initializer *stored = weft_table_find(&s->initializers, mode);
    const weft_onnx_attribute *value = weft_table_find(&s->constants, mode);
    if (node->traced.training_mode)
        return false;
    if (stored)
        return is_false(stored->dtype, &stored->shape, stored->data);
    if (value)
        return is_false(value->dtype, &value->shape, value->data);
    return !*mode && weft_onnx_opset_of(s->model, node) >= 12;
}

/* A BatchNorm without running statistics has no mode. */
static weft_status note_mode(void *context, const weft_onnx_node *node) {
    survey *s = context;
    if (weft_node_is(node, "Constant") && node->output_count && node->attribute_count)
        return weft_table_name(s->arena, &s->constants, node->outputs[0], (void *)node->attributes);
    if (!s->norm && !node->unused && weft_node_is(node, "BatchNormalization") &&
        !weft_norm_trains(s->model, node) &&
        weft_table_find(&s->initializers, weft_node_input(node, 3)))
        s->norm = node->name;
    if (!s->dropout && !node->unused && weft_node_is(node, "Dropout") && dropout_is_off(s, node))
        s->dropout = node->name;
    return NULL;
}

/* Only a file from PyTorch gets advice on PyTorch's exporters. */
static weft_status warn_of_eval_mode(survey *s, weft_batch_norm_mode batch_norm) {
    bool from_pytorch = weft_is_from_pytorch(s->model);
    WEFT_TRY(weft_onnx_visit(s->model->nodes, s->model->node_count, note_mode, s));
    if (s->norm && batch_norm == WEFT_BATCH_NORM_AS_EXPORTED)
        WEFT_TRY(WARN(s,
                      "BatchNorm is in eval mode, first at node %s, so its statistics stay fixed; "
                      "choose with --batch-norm%s",
                      s->norm, from_pytorch ? ", or " WEFT_EXPORT_FOR_TRAINING : ""));
    if (s->dropout)
        WEFT_TRY(
            WARN(s, "Dropout is in eval mode, first at node %s, so it drops nothing%s", s->dropout,
                 from_pytorch ? "; use weft.export, or export the model in training mode" : ""));
    return NULL;
}

weft_status weft_onnx_list_warnings(weft_arena *arena, const weft_onnx_model *model,
                                    weft_batch_norm_mode batch_norm, weft_strings *warnings) {
    survey s = {.arena = arena, .model = model};
    *warnings = (weft_strings){0};
    if (model->record) /* which has names and modes as the author meant them */
        return NULL;
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(weft_table_name(arena, &s.initializers, model->initializers[i].name,
                                 &model->initializers[i]));
    WEFT_TRY(warn_of_renamed_weights(&s));
    WEFT_TRY(warn_of_eval_mode(&s, batch_norm));
    *warnings = (weft_strings){s.lines, s.count};
    return NULL;
}
