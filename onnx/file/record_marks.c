/* From a node's metadata to the options that weft's record gives it. */
#include "onnx/file/record_marks.h"

#include "onnx/model/node.h"

/* *value is NULL if the node lacks this mark, which only a node of `type` may have. */
static weft_status read_mark(const Weft__Onnxpb__Node *message, const weft_onnx_node *node,
                             const char *key, const char *type, const char **value) {
    *value = WEFT_ONNX_METADATA(message, key);
    if (*value && !weft_node_is(node, type))
        return weft_refuse("\"%s\" belongs on a node of type %s", key, type);
    return NULL;
}

static weft_status read_flag(const Weft__Onnxpb__Node *message, const weft_onnx_node *node,
                             const char *key, const char *type, bool *flag) {
    const char *value;
    WEFT_TRY(read_mark(message, node, key, type, &value));
    if (value && strcmp(value, "1") != 0)
        return weft_refuse("\"%s\" is \"%s\", but must be \"1\" or absent", key, value);
    *flag = value != NULL;
    return NULL;
}

static weft_status read_marks(const Weft__Onnxpb__Node *message, weft_onnx_node *node) {
    weft_onnx_traced_options *options = &node->traced;
    const char *padding;
    WEFT_TRY(read_flag(message, node, "weft.stops_gradient", "Identity", &options->stops_gradient));
    WEFT_TRY(read_mark(message, node, "weft.padding_id", "Gather", &padding));
    WEFT_TRY(
        read_mark(message, node, "weft.batch_count", "BatchNormalization", &options->batch_count));
    WEFT_TRY(
        read_flag(message, node, "weft.cumulative", "BatchNormalization", &options->cumulative));
    options->has_padding_id = padding != NULL;
    if (padding && (options->padding_id = weft_onnx_natural_number(padding)) < 0)
        return weft_refuse("\"weft.padding_id\" is \"%s\", but must be a row, from 0", padding);
    if (options->cumulative && !options->batch_count)
        return weft_refuse("\"weft.cumulative\" needs \"weft.batch_count\"");
    node->requirement = WEFT_ONNX_METADATA(message, "weft.requires");
    if (node->requirement && (node->output_count != 1 || !*node->outputs[0]))
        return weft_refuse("\"weft.requires\" belongs on a node with one output");
    return NULL;
}

weft_status weft_onnx_read_marks(const Weft__Onnxpb__Node *message, weft_onnx_node *node) {
    return weft_within(read_marks(message, node), "%s node %s: in weft's record", node->type,
                       node->name);
}
