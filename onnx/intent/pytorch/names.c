/* The names that torch.nn and the TorchScript exporter give to tensors. */
#include "onnx/intent/pytorch/names.h"

#include "onnx/intent/inquiry.h"

#define DIGITS "0123456789"

const char *weft_leaf_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

const char *weft_sibling_name(weft_arena *arena, const char *name, const char *leaf) {
    return weft_arena_printf(arena, "%.*s%s", (int)(weft_leaf_of(name) - name), name, leaf);
}

/* "weight_ih" of a cell, and "bias_hh_l1_reverse" of a recurrent layer. */
static bool is_recurrent_name(const char *leaf) {
    const char *gates = strchr(leaf, '_');
    if (!gates || !weft_is_among(leaf, (size_t)(gates - leaf), "weight bias") ||
        !weft_is_among(gates, strnlen(gates, 3), "_ih _hh _hr"))
        return false;
    const char *rest = gates + 3;
    if (weft_starts_with(rest, "_l"))
        rest += 2 + strspn(rest + 2, DIGITS);
    return !*rest || !strcmp(rest, "_reverse");
}

bool weft_is_layers_name(const char *name) {
    const char *leaf = weft_leaf_of(name);
    if (strstr(name, "parametrizations.") && weft_starts_with(leaf, "original"))
        return true;
    return is_recurrent_name(leaf) ||
           weft_is_among(leaf, strlen(leaf),
                         "weight bias weight_g weight_v weight_orig bias_orig in_proj_weight "
                         "in_proj_bias q_proj_weight k_proj_weight v_proj_weight bias_k bias_v");
}

bool weft_is_statistics_name(const char *name) {
    const char *leaf = weft_leaf_of(name);
    return weft_is_among(leaf, strlen(leaf), "running_mean running_var");
}

/* "onnx::MatMul_12"; a bare number before PyTorch 1.11; or a node's, as "/fc/Transpose_output_0".
 */
bool weft_is_made_up_name(const char *name) {
    return weft_starts_with(name, "onnx::") || *name == '/' ||
           (*name && !name[strspn(name, DIGITS)]);
}

bool weft_is_constants_name(const char *name) {
    return *name == '/' && weft_starts_with(strrchr(name, '/'), "/Constant");
}
