/* Some converters write every tensor as a Constant node, weights included. PyTorch writes a
 * Constant node only for what is not a parameter, such as a fixed filter or the all-ones scale of a
 * norm without weights. */
#include "onnx/intent/training/constant_weights.h"

#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/training/layers.h"

typedef struct candidates {
    weft_inquiry *q;
    weft_onnx_initializer *tensors; /* the model's initializers, and then its Constants of floats */
    int count;
    bool has_stored_floats;
    weft_table chosen; /* from the address of a weight's data to its name */
} candidates;

static weft_status collect(void *context, const weft_onnx_node *node) {
    candidates *c = context;
    const char *name = weft_node_result(node);
    if (!weft_node_is(node, "Constant") || node->input_count || node->output_count != 1 ||
        node->attribute_count != 1 || !*name || weft_table_find(&c->q->initializers, name))
        return NULL;
    const weft_onnx_attribute *value = node->attributes;
    bool is_dense = (value->kind == WEFT_ONNX_TENSOR && !strcmp(value->name, "value")) ||
                    (value->kind == WEFT_ONNX_FLOATS && !strcmp(value->name, "value_floats"));
    if (is_dense && weft_dtype_is_float(value->dtype) && weft_shape_count(&value->shape) > 0)
        WEFT_TRY_APPEND(c->q->scratch, c->tensors, c->count,
                        (weft_onnx_initializer){.name = name,
                                                .dtype = value->dtype,
                                                .shape = value->shape,
                                                .data = value->data,
                                                .source.kind = WEFT_FROM_COORDINATOR,
                                                .in_constant_node = true});
    return NULL;
}

static bool is_weight(const candidates *c, const weft_onnx_initializer *tensor,
                      const weft_tensor_roles *roles) {
    const weft_inquiry *q = c->q;
    if (q->record.present)
        return weft_table_find(&q->record.by_name, tensor->name);
    if ((weft_is_layers_name(tensor->name) || weft_is_statistics_name(tensor->name)) &&
        strchr(tensor->name, '.'))
        return true;
    /* A traced function or a frozen module has no parameters, and its weights are constants. */
    if (weft_is_from_pytorch(q->model) && c->has_stored_floats)
        return false;
    return tensor->statistic_reads || (roles->on_data && (roles->operand || !weft_is_mask(tensor)));
}

/* The name of the weight that has this tensor's data, or NULL. */
static const char *const *weight_of(const candidates *c, const weft_onnx_initializer *tensor) {
    return (const char *const *)weft_table_get(&c->chosen, (const void *)&tensor->data,
                                               sizeof tensor->data);
}

static weft_status adopt(candidates *c, const weft_onnx_initializer *tensor) {
    weft_onnx_model *model = c->q->model;
    weft_onnx_initializer *added = &model->initializers[model->initializer_count++];
    *added = *tensor;
    model->inner_initializer_count++;
    return weft_table_put(c->q->scratch, &c->chosen, (const void *)&tensor->data,
                          sizeof tensor->data, (void *)&added->name);
}

/* A function's Constant is written out at each call, and all of those are one weight. */
static void join_copy(const candidates *c, const weft_onnx_initializer *tensor) {
    const char *const *weight = weight_of(c, tensor);
    if (!weight || *weight == tensor->name)
        return;
    weft_onnx_node *node = weft_table_find(&c->q->producers, tensor->name);
    node->type = "Identity";
    node->inputs = weight;
    node->input_count = 1;
    node->attribute_count = 0;
}

weft_status weft_intent_find_constant_weights(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    candidates c = {.q = q};
    int stored = model->initializer_count;
    for (int i = 0; i < stored; i++) {
        WEFT_TRY_APPEND(q->scratch, c.tensors, c.count, model->initializers[i]);
        c.has_stored_floats |= weft_dtype_is_float(model->initializers[i].dtype);
    }
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, collect, &c));
    if (c.count == stored)
        return NULL;
    weft_tensor_roles *roles;
    WEFT_TRY(weft_find_roles(q->scratch, model, c.tensors, c.count, &roles));
    WEFT_TRY_POINTER(model->initializers =
                         weft_arena_copy(q->arena, c.tensors, c.count, sizeof *c.tensors));
    for (int i = stored; i < c.count; i++)
        if (!weight_of(&c, &c.tensors[i]) && is_weight(&c, &c.tensors[i], &roles[i]))
            WEFT_TRY(adopt(&c, &c.tensors[i]));
    for (int i = stored; i < c.count; i++)
        join_copy(&c, &c.tensors[i]);
    return NULL;
}
