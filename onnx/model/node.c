/* Reading a node's integer attributes, and finding a word in a list. */
#include "onnx/model/node.h"

int64_t weft_node_integer(const weft_onnx_node *node, const char *name, int64_t otherwise) {
    const weft_onnx_attribute *attribute = weft_onnx_find_attribute(node, name);
    if (!attribute)
        return otherwise;
    return attribute->kind == WEFT_ONNX_INT ? *(const int64_t *)attribute->data : -1;
}

bool weft_is_among(const char *text, size_t length, const char *words) {
    for (size_t size; *words; words += size + (words[size] == ' '))
        if ((size = strcspn(words, " ")) == length && !strncmp(words, text, length))
            return true;
    return false;
}
