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

bool weft_is_among(const char *text, size_t length, const char *words) {
    for (size_t size; *words; words += size + (words[size] == ' '))
        if ((size = strcspn(words, " ")) == length && !strncmp(words, text, length))
            return true;
    return false;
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
    for (int i = 0; i < node->attribute_count; i++) {
        const weft_onnx_attribute *attribute = &node->attributes[i];
        if (!strcmp(attribute->name, "training_mode") && attribute->kind == WEFT_ONNX_INT)
            return *(const int64_t *)attribute->data != 0;
    }
    return false;
}
