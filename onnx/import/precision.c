/* Widening a node's 16-bit floats, and narrowing its results. */
#include "onnx/import/precision.h"

#include <string.h>

/* Operators whose names start so choose their results' types, or hand tensors on as they are. */
static const char *const as_they_are[] = {
    "Bernoulli", "BitCast", "Cast",     "EyeLike", "Identity", "If",       "LinearAttention",
    "Loop",      "OneHot",  "Optional", "Random",  "Scan",     "Sequence", "SplitToSequence",
};

static bool is_short(weft_dtype dtype) {
    return dtype == WEFT_F16 || dtype == WEFT_BF16;
}

static weft_value *widened(weft_builder *b, weft_value *x) {
    if (x->kind != WEFT_DENSE || !is_short(x->dtype))
        return x;
    const weft_node *cast = x->producer && x->producer->op == &weft_op_cast ? x->producer : NULL;
    return cast && cast->inputs[0]->dtype == WEFT_F32 ? cast->inputs[0] : weft_cast(b, x, WEFT_F32);
}

static bool keeps_types(const weft_onnx_call *node) {
    const char *type = node->source->type;
    for (int i = 0; i < WEFT_COUNT_OF(as_they_are); i++)
        if (!strncmp(type, as_they_are[i], strlen(as_they_are[i])))
            return true;
    /* A lookup must not convert its whole table. */
    return !strcmp(type, "Gather") && node->inputs[0]->role == WEFT_VARIABLE;
}

static void refuse_short_parameters(weft_builder *b, const weft_onnx_call *node) {
    for (int i = 0; node->import->training && i < node->input_count; i++) {
        const weft_onnx_initializer *weight = node->initializers[i];
        if (weight && weight->use == WEFT_ONNX_PARAMETER && is_short(weight->dtype))
            weft_reject(b,
                        "the parameter \"%s\" is %s, in which small updates round away; export "
                        "the model in float32, or --freeze the parameter",
                        weight->name, weft_dtype_name(weight->dtype));
    }
}

weft_dtype weft_onnx_widen_inputs(weft_builder *b, weft_onnx_call *node) {
    weft_dtype first = WEFT_F32;
    refuse_short_parameters(b, node);
    if (weft_failed(b) || keeps_types(node))
        return first;
    for (int i = node->input_count - 1; i >= 0; i--) {
        weft_value *x = node->inputs[i];
        if (!x || x->kind != WEFT_DENSE || !weft_dtype_is_float(x->dtype))
            continue;
        first = is_short(x->dtype) ? x->dtype : WEFT_F32;
        node->inputs[i] = widened(b, x);
    }
    return first;
}

void weft_onnx_narrow_outputs(weft_builder *b, weft_onnx_call *node, weft_dtype dtype) {
    /* LayerNorm's other results are statistics, which are float32. */
    int count = strcmp(node->source->type, "LayerNormalization") ? node->output_count : 1;
    for (int i = 0; i < count; i++) {
        weft_value *y = node->outputs[i];
        if (y && y->kind == WEFT_DENSE && y->dtype == WEFT_F32)
            node->outputs[i] = weft_cast(b, y, dtype);
    }
}

weft_value *weft_onnx_cast(weft_builder *b, weft_value *x, weft_dtype dtype) {
    if (x->dtype == dtype)
        return x;
    weft_value *y = weft_cast(b, widened(b, x), dtype);
    return is_short(dtype) ? weft_cast(b, weft_cast(b, y, WEFT_F32), dtype) : y;
}
