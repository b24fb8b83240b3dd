/* Looking things up in a model, for the decisions about training. */
#include "onnx/intent/inquiry.h"

static weft_status index_node(void *context, const weft_onnx_node *node) {
    weft_inquiry *q = context;
    for (int i = 0; i < node->input_count; i++) {
        if (weft_table_find(&q->readers, node->inputs[i]))
            WEFT_TRY(weft_table_name(q->scratch, &q->shared, node->inputs[i], q));
        WEFT_TRY(weft_table_name(q->scratch, &q->readers, node->inputs[i], (void *)node));
    }
    for (int i = 0; i < node->output_count; i++)
        if (*node->outputs[i])
            WEFT_TRY(weft_table_name(q->scratch, &q->producers, node->outputs[i], (void *)node));
    return NULL;
}

weft_status weft_inquiry_index(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    q->initializers = q->producers = q->readers = q->shared = (weft_table){0};
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(weft_table_name(q->scratch, &q->initializers, model->initializers[i].name,
                                 &model->initializers[i]));
    return weft_onnx_visit(model->nodes, model->node_count, index_node, q);
}

weft_status weft_inquiry_append(weft_inquiry *q, const weft_onnx_initializer *more, int count) {
    weft_onnx_model *model = q->model;
    weft_onnx_initializer *all;
    if (!count)
        return NULL;
    WEFT_TRY_NEW(q->arena, all, model->initializer_count + count);
    memcpy(all, model->initializers, (size_t)model->initializer_count * sizeof *all);
    memcpy(all + model->initializer_count, more, (size_t)count * sizeof *all);
    model->initializers = all;
    model->initializer_count += count;
    model->inner_initializer_count += count;
    return weft_inquiry_index(q);
}

const weft_onnx_initializer *weft_own_initializer(const weft_inquiry *q, const char *name) {
    const weft_onnx_initializer *found = weft_table_find(&q->initializers, name);
    int own = q->model->initializer_count - q->model->inner_initializer_count;
    return found && found - q->model->initializers < own ? found : NULL;
}

bool weft_is_uniform(const weft_onnx_initializer *tensor) {
    size_t size = weft_dtype_size(tensor->dtype),
           all = weft_bytes_of(tensor->dtype, &tensor->shape);
    return !all || !memcmp(tensor->data, (const char *)tensor->data + size, all - size);
}

bool weft_is_from_pytorch(const weft_onnx_model *model) {
    return model->producer && weft_starts_with(model->producer, "pytorch");
}

bool weft_norm_trains(const weft_onnx_model *model, const weft_onnx_node *node) {
    if (node->traced.training_mode)
        return true;
    if (weft_onnx_opset_of(model, node) < 14)
        return node->output_count > 1;
    return weft_node_integer(node, "training_mode", 0) != 0;
}
