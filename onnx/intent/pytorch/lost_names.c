/* A Linear's bias keeps its name, which gives the weight's. The nodes' names cannot do that: they
 * leave out containers, so "/layers.0/fc/MatMul" may be of "backbone.layers.0.fc". */
#include "onnx/intent/pytorch/lost_names.h"

#include "onnx/intent/pytorch/names.h"

/* The length of "/fc" in "/fc/MatMul". */
static size_t module_length(const weft_onnx_node *node) {
    const char *slash = strrchr(node->name, '/');
    return slash ? (size_t)(slash - node->name) : 0;
}

/* The name of what the same module adds to x @ weight, or "". */
static const char *addend_of(const weft_inquiry *q, const char *weight) {
    const weft_onnx_node *product = weft_table_find(&q->readers, weight);
    if (!product || !weft_node_is(product, "MatMul") ||
        strcmp(weft_node_input(product, 1), weight) != 0)
        return "";
    const char *result = weft_node_result(product);
    const weft_onnx_node *sum = weft_table_find(&q->readers, result);
    if (!sum || !weft_node_is(sum, "Add") || module_length(sum) != module_length(product) ||
        strncmp(sum->name, product->name, module_length(sum)) != 0)
        return "";
    return weft_node_input(sum, strcmp(weft_node_input(sum, 0), result) == 0);
}

weft_status weft_intent_recover_names(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    if (!weft_is_from_pytorch(model) || q->record.present)
        return NULL;
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *one = &model->initializers[i];
        one->has_lost_name = weft_is_made_up_name(one->name);
        const weft_onnx_node *reader = weft_table_find(&q->readers, one->name);
        if (one->has_lost_name && reader && !weft_table_find(&q->shared, one->name))
            one->reader = reader->name;
        const char *bias = one->has_lost_name ? addend_of(q, one->name) : "";
        const char *leaf = !strcmp(weft_leaf_of(bias), "bias")           ? "weight"
                           : !strcmp(weft_leaf_of(bias), "in_proj_bias") ? "in_proj_weight"
                                                                         : NULL;
        if (leaf)
            WEFT_TRY_POINTER(one->recovered_name = weft_sibling_name(q->arena, bias, leaf));
    }
    return NULL;
}

/* Older exporters number the tensors. "[0-9]*" would also match a Sequential's "0.weight". */
#define NUMBERS_GLOB "[0-9]*[0-9]"

const char *weft_glob_for_made_up(const weft_onnx_model *model, const char *name) {
    for (int i = 0; i < model->initializer_count; i++)
        if (model->initializers[i].recovered_name)
            return name;
    return weft_starts_with(name, "onnx::") ? "onnx::*" : *name == '/' ? "/*" : NUMBERS_GLOB;
}

bool weft_glob_is_for_made_up(const char *glob) {
    return weft_is_made_up_name(glob) || !strcmp(glob, NUMBERS_GLOB);
}

/* The length of "/head/" in "/head/fc/Gemm"; 0 for a node of the outermost module itself. */
static size_t child_length(const char *node) {
    const char *slash = *node == '/' ? strchr(node + 1, '/') : NULL;
    return slash ? (size_t)(slash - node) + 1 : 0;
}

/* `length` is the node's child_length. A child's second call is named as in "/head_1/Gemm". */
static bool is_in_same_child(const char *reader, const char *node, size_t length) {
    if (strncmp(reader, node, length - 1) != 0)
        return false;
    const char *rest = reader + length - 1;
    return rest[*rest == '_' ? 1 + strspn(rest + 1, "0123456789") : 0] == '/';
}

/* Whether the glob stays within a child of the outermost module, as "head.*" does where a node is
 * named "/head/Gemm", and the reader is in another child. */
static bool names_another_child(const weft_onnx_model *model, const char *glob,
                                const char *reader) {
    for (int i = 0; reader && child_length(reader) && i < model->node_count; i++) {
        const char *node = model->nodes[i].name;
        size_t length = child_length(node);
        if (length > 2 && !strncmp(glob, node + 1, length - 2) && glob[length - 2] == '.')
            return !is_in_same_child(reader, node, length);
    }
    return false;
}

bool weft_glob_may_mean(const weft_onnx_model *model, const char *glob,
                        const weft_onnx_initializer *initializer) {
    if (!initializer->has_lost_name || initializer->recovered_name || !strpbrk(glob, "*?[") ||
        !strcmp(glob, "*") || weft_glob_is_for_made_up(glob))
        return false;
    size_t length = strlen(glob), tail = strlen("bias");
    if (length >= tail && !strcmp(glob + length - tail, "bias") && initializer->shape.rank > 1)
        return false;
    return !names_another_child(model, glob, initializer->reader);
}
