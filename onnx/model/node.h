/* Small questions about an ONNX node: its type, its operands and its integer attributes. */
#ifndef WEFT_ONNX_MODEL_NODE_H
#define WEFT_ONNX_MODEL_NODE_H

#include <string.h>

#include "onnx/model/model.h"

static inline bool weft_starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static inline bool weft_node_is(const weft_onnx_node *node, const char *type) {
    return node && !strcmp(node->type, type);
}

/* Each returns "" for one that the node lacks. */
static inline const char *weft_node_input(const weft_onnx_node *node, int input) {
    return input < node->input_count ? node->inputs[input] : "";
}

static inline const char *weft_node_result(const weft_onnx_node *node) {
    return node->output_count ? node->outputs[0] : "";
}

/* The node's integer attribute of this name, or `otherwise` if it has none. An attribute of another
 * kind gives -1. */
int64_t weft_node_integer(const weft_onnx_node *node, const char *name, int64_t otherwise);

/* Whether the first `length` characters of `text` are one of `words`, which spaces separate. */
bool weft_is_among(const char *text, size_t length, const char *words);

static inline bool weft_node_is_among(const weft_onnx_node *node, const char *types) {
    return node && weft_is_among(node->type, strlen(node->type), types);
}

#endif
