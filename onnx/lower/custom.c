/* The operators that the user has registered. */
#include "ops/custom.h"
#include "onnx/lower/rule.h"

/* The declared attribute with the node's value, if the node has one. */
static weft_attribute resolve(weft_builder *b, weft_onnx_call *node, weft_attribute declared) {
    const weft_onnx_attribute *given =
        weft_onnx_attribute_of(b, node, declared.name, (weft_onnx_attribute_kind)declared.kind);
    if (!given) {
        if (declared.required)
            weft_reject(b, "attribute \"%s\" is missing", declared.name);
        return declared;
    }
    switch (declared.kind) {
    case WEFT_ATTRIBUTE_FLOAT:
        declared.real = *(const float *)given->data;
        break;
    case WEFT_ATTRIBUTE_INT:
        declared.integer = *(const int64_t *)given->data;
        break;
    case WEFT_ATTRIBUTE_STRING:
        declared.string = given->string;
        break;
    case WEFT_ATTRIBUTE_FLOATS:
        declared.reals = given->data;
        declared.count = (int)given->shape.dims[0];
        break;
    case WEFT_ATTRIBUTE_INTS:
        declared.integers = given->data;
        declared.count = (int)given->shape.dims[0];
        break;
    }
    return declared;
}

static int count_inputs(weft_builder *b, const weft_onnx_call *node) {
    int count = node->input_count;
    while (count > 0 && !node->inputs[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        if (!node->inputs[i])
            weft_reject(b, "input %d is left out, but only the last ones may be", i);
    return count;
}

static weft_value *lower_custom(weft_builder *b, weft_onnx_call *node) {
    const weft_operator *registered =
        weft_table_find(node->import->model->operators, node->source->type);
    weft_attribute *attributes =
        weft_builder_alloc(b, registered->attribute_count, sizeof *attributes);
    for (int i = 0; attributes && i < registered->attribute_count; i++)
        attributes[i] = resolve(b, node, registered->attributes[i]);
    for (int i = 0; i < node->source->attribute_count; i++)
        if (!node->attributes_read[i])
            weft_reject(b, "attribute \"%s\" is repeated, or not among those that are registered",
                        node->source->attributes[i].name);
    if (node->output_count > registered->outputs)
        weft_reject(b, "has %d outputs, but gives at most %d", node->output_count,
                    registered->outputs);
    const weft_node *made =
        weft_custom(b, registered, attributes, node->inputs, count_inputs(b, node));
    for (int i = 1; i < node->output_count && !weft_failed(b); i++)
        node->outputs[i] = made->outputs[i];
    return made->outputs[0];
}

const weft_onnx_rule weft_onnx_custom_rule = {"custom", 0, 1, WEFT_OPERATOR_LIMIT, lower_custom, 0};
