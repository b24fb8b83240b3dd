/* Finding an operator's rule, and reading a node's attributes and known inputs. */
#include "onnx/lower/rule.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/table.h"

const weft_onnx_family weft_onnx_families[] = {
    {"activations", weft_onnx_activation_rules},
    {"arithmetic and logic", weft_onnx_arithmetic_rules},
    {"attention", weft_onnx_attention_rules},
    {"bags", weft_onnx_bag_rules},
    {"constants", weft_onnx_constant_rules},
    {"control flow", weft_onnx_control_rules},
    {"einsum", weft_onnx_einsum_rules},
    {"indexing", weft_onnx_indexing_rules},
    {"layers", weft_onnx_layer_rules},
    {"linear attention", weft_onnx_linear_attention_rules},
    {"losses", weft_onnx_loss_rules},
    {"normalization", weft_onnx_norm_rules},
    {"packing", weft_onnx_packing_rules},
    {"pieces", weft_onnx_piece_rules},
    {"random", weft_onnx_random_rules},
    {"recurrent", weft_onnx_recurrent_rules},
    {"reductions", weft_onnx_reduction_rules},
    {"resizing", weft_onnx_resize_rules},
    {"sampling", weft_onnx_sampling_rules},
    {"sequences", weft_onnx_sequence_rules},
    {"shapes", weft_onnx_shape_rules},
    {"signals", weft_onnx_signal_rules},
    {"windows", weft_onnx_window_rules},
    {0},
};

const weft_onnx_rule *weft_onnx_find_rule(const char *op_type, int64_t opset) {
    const weft_onnx_rule *found = NULL;
    for (const weft_onnx_family *family = weft_onnx_families; family->name && !found; family++)
        for (const weft_onnx_rule *rule = family->rules; rule->op_type; rule++)
            if (rule->since_opset <= opset && !strcmp(rule->op_type, op_type))
                found = rule;
    return found;
}

const weft_onnx_rule *weft_onnx_rule_of(const weft_onnx_model *model, const weft_onnx_node *node) {
    if (model->operators && weft_table_find(model->operators, node->type))
        return &weft_onnx_custom_rule;
    return weft_onnx_find_rule(node->type, weft_onnx_opset_of(model, node));
}

static const char *const kind_names[] = {
    [WEFT_ONNX_OTHER] = "of another kind",
    [WEFT_ONNX_FLOAT] = "a float",
    [WEFT_ONNX_INT] = "an integer",
    [WEFT_ONNX_STRING] = "a string",
    [WEFT_ONNX_TENSOR] = "a tensor",
    [WEFT_ONNX_FLOATS] = "a list of floats",
    [WEFT_ONNX_INTS] = "a list of integers",
    [WEFT_ONNX_GRAPH] = "a graph",
    [WEFT_ONNX_STRINGS] = "a list of strings",
};

const weft_onnx_attribute *weft_onnx_attribute_of(weft_builder *b, weft_onnx_call *node,
                                                  const char *name, weft_onnx_attribute_kind kind) {
    for (int i = 0; i < node->source->attribute_count; i++) {
        const weft_onnx_attribute *attribute = &node->source->attributes[i];
        if (strcmp(attribute->name, name) != 0)
            continue;
        node->attributes_read[i] = true;
        if (attribute->kind == kind)
            return attribute;
        weft_reject(b, "attribute \"%s\" is %s, but must be %s", name, kind_names[attribute->kind],
                    kind_names[kind]);
        break;
    }
    return NULL;
}

int64_t weft_onnx_int(weft_builder *b, weft_onnx_call *node, const char *name, int64_t otherwise) {
    const weft_onnx_attribute *attribute = weft_onnx_attribute_of(b, node, name, WEFT_ONNX_INT);
    return attribute ? *(const int64_t *)attribute->data : otherwise;
}

int64_t weft_onnx_required_int(weft_builder *b, weft_onnx_call *node, const char *name) {
    if (!weft_onnx_attribute_of(b, node, name, WEFT_ONNX_INT))
        weft_reject(b, "attribute \"%s\" is missing", name);
    return weft_onnx_int(b, node, name, 0);
}

bool weft_onnx_flag(weft_builder *b, weft_onnx_call *node, const char *name, bool otherwise) {
    int64_t value = weft_onnx_int(b, node, name, otherwise);
    if (value != 0 && value != 1)
        weft_reject(b, "attribute \"%s\" is %" PRId64 ", but must be 0 or 1", name, value);
    return value != 0;
}

double weft_onnx_float(weft_builder *b, weft_onnx_call *node, const char *name, double otherwise) {
    const weft_onnx_attribute *attribute = weft_onnx_attribute_of(b, node, name, WEFT_ONNX_FLOAT);
    return attribute ? *(const float *)attribute->data : otherwise;
}

weft_onnx_list weft_onnx_ints(weft_builder *b, weft_onnx_call *node, const char *name) {
    const weft_onnx_attribute *attribute = weft_onnx_attribute_of(b, node, name, WEFT_ONNX_INTS);
    return attribute ? (weft_onnx_list){attribute->data, (int)attribute->shape.dims[0]}
                     : (weft_onnx_list){0};
}

int weft_onnx_choice(weft_builder *b, weft_onnx_call *node, const char *name,
                     const char *const *choices) {
    const weft_onnx_attribute *attribute = weft_onnx_attribute_of(b, node, name, WEFT_ONNX_STRING);
    if (!attribute)
        return 0;
    char listed[128] = "";
    for (int i = 0; choices[i]; i++) {
        if (!strcmp(choices[i], attribute->string))
            return i;
        size_t used = strlen(listed);
        (void)snprintf(listed + used, sizeof listed - used, "%s%s", i ? ", " : "", choices[i]);
    }
    weft_reject(b, "attribute \"%s\" is \"%s\", but weft implements only: %s", name,
                attribute->string, listed);
    return 0;
}

const weft_value *weft_onnx_known(weft_builder *b, const weft_onnx_call *node, int input) {
    const weft_value *value = node->inputs[input];
    if (!value || value->role == WEFT_CONSTANT)
        return value;
    weft_reject(b,
                "the value of \"%s\" must be known when the plan is made, but it depends on the "
                "data or the weights; compute it from constants and shapes only",
                node->source->inputs[input]);
    return NULL;
}

weft_onnx_list weft_onnx_known_ints(weft_builder *b, const weft_onnx_call *node, int input) {
    const weft_value *value = weft_onnx_known(b, node, input);
    if (!value)
        return (weft_onnx_list){0};
    int64_t count = weft_shape_count(&value->shape);
    if (weft_dtype_is_float(value->dtype) || value->shape.rank > 1 || count > INT32_MAX) {
        weft_reject(b, "\"%s\" is %s %s, but must be a list of integers",
                    node->source->inputs[input], weft_dtype_name(value->dtype),
                    WEFT_SHAPE_TEXT(&value->shape));
        return (weft_onnx_list){0};
    }
    int64_t *items = weft_builder_alloc(b, count, sizeof *items);
    if (!items)
        return (weft_onnx_list){0};
    weft_convert(items, WEFT_I64, value->data, value->dtype, count);
    return (weft_onnx_list){items, (int)count};
}

weft_shape weft_onnx_known_shape(weft_builder *b, const weft_onnx_call *node, int input) {
    weft_onnx_list sizes = weft_onnx_known_ints(b, node, input);
    weft_shape shape;
    return weft_record(b, weft_shape_from(sizes.items, sizes.count, &shape)) ? shape
                                                                             : (weft_shape){0};
}

double weft_onnx_known_number(weft_builder *b, const weft_onnx_call *node, int input,
                              double otherwise) {
    const weft_value *value = weft_onnx_known(b, node, input);
    double number = otherwise;
    if (value && weft_shape_count(&value->shape) == 1)
        weft_convert(&number, WEFT_F64, value->data, value->dtype, 1);
    else if (value)
        weft_reject(b, "\"%s\" has shape %s, but must be a single number",
                    node->source->inputs[input], WEFT_SHAPE_TEXT(&value->shape));
    return number;
}

static bool has_moved(weft_builder *b, const weft_onnx_call *node, const char *name, int input,
                      int since) {
    if (node->opset < since && node->inputs[input])
        weft_reject(b, "\"%s\" is an attribute in opset %" PRId64 ", and an input only from %d",
                    name, node->opset, since);
    return node->opset >= since;
}

weft_onnx_list weft_onnx_moved_ints(weft_builder *b, weft_onnx_call *node, const char *name,
                                    int input, int since) {
    return has_moved(b, node, name, input, since) ? weft_onnx_known_ints(b, node, input)
                                                  : weft_onnx_ints(b, node, name);
}

double weft_onnx_moved_number(weft_builder *b, weft_onnx_call *node, const char *name, int input,
                              int since, double otherwise) {
    return has_moved(b, node, name, input, since)
               ? weft_onnx_known_number(b, node, input, otherwise)
               : weft_onnx_float(b, node, name, otherwise);
}

int64_t weft_onnx_axes(weft_builder *b, weft_onnx_list axes, int rank) {
    int64_t bits = 0;
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.items[i] < 0 ? axes.items[i] + rank : axes.items[i];
        if (axis < 0 || axis >= rank)
            weft_reject(b, "axis %" PRId64 " is out of range for %d axes", axes.items[i], rank);
        else if (bits >> axis & 1)
            weft_reject(b, "axis %" PRId64 " is named twice", axis);
        else
            bits |= INT64_C(1) << axis;
    }
    return bits;
}

bool weft_onnx_expect_count(weft_builder *b, const char *name, weft_onnx_list list, int count) {
    if (!list.items)
        weft_reject(b, "\"%s\" is missing", name);
    else if (list.count != count)
        weft_reject(b, "\"%s\" has %d entries, but must have %d", name, list.count, count);
    return list.items && list.count == count;
}
