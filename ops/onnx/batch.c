/* Feeding a model another batch size than the one that it was exported with.
 *
 * The exporter has then written that size into constants, which can fit by accident: a Reshape to
 * [8, -1] takes 16 samples without complaint, and mixes them. So each node's shapes are compared
 * with those at the exported size. The samples must keep an axis that grows with the batch. */
#include <inttypes.h>
#include <string.h>

#include "ops/list.h"
#include "ops/onnx/scope.h"

enum {
    NO_BATCH_AXIS = -1,
    OUT_OF_PROPORTION = -2
};

/* A sequence is judged by its first tensor. */
static const weft_value *value_in(const weft_onnx_scope *scope, const char *name) {
    const weft_onnx_binding *binding = weft_table_find(&scope->bindings, name);
    const weft_value *value = binding ? binding->value : NULL;
    return value && value->length ? value->items[0].tensor : value;
}

/* The first axis of the named value that is in proportion to the batch. */
static int batch_axis(const weft_onnx_scope *scope, const char *name) {
    const weft_value *now = value_in(scope, name), *then = value_in(scope->exported, name);
    if (!now || !then)
        return NO_BATCH_AXIS;
    if (now->shape.rank != then->shape.rank)
        return OUT_OF_PROPORTION;
    int found = NO_BATCH_AXIS;
    for (int axis = now->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = now->shape.dims[axis], exported = then->shape.dims[axis];
        if (size == exported)
            continue;
        if ((double)size * (double)scope->exported_batch != (double)exported * (double)scope->batch)
            return OUT_OF_PROPORTION;
        found = axis;
    }
    return found;
}

static bool is(const weft_onnx_node *node, const char *type) {
    return !strcmp(node->type, type);
}

/* A reshape is known to keep samples apart if it leaves alone the axes before theirs. */
static bool keeps_leading_axes(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    int axis = batch_axis(scope, node->inputs[0]);
    const weft_value *x = value_in(scope, node->inputs[0]), *y = value_in(scope, node->outputs[0]);
    if (axis < 0 || !x || !y)
        return true;
    return batch_axis(scope, node->outputs[0]) == axis &&
           !memcmp(x->shape.dims, y->shape.dims, (size_t)axis * sizeof *x->shape.dims);
}

static bool follows_batch(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    if (!strncmp(node->type, "Sequence", strlen("Sequence"))) /* these only pass tensors on */
        return true;
    bool reads_samples = false;
    int data_inputs = is(node, "CastLike") ? 1 : node->input_count;
    if (!is(node, "Shape") && !is(node, "Size"))
        for (int i = 0; i < data_inputs; i++)
            reads_samples |= batch_axis(scope, node->inputs[i]) >= 0;
    for (int i = 0; i < node->output_count; i++) {
        int axis = batch_axis(scope, node->outputs[i]);
        if (axis == OUT_OF_PROPORTION || (axis == NO_BATCH_AXIS && reads_samples && i == 0))
            return false;
    }
    return !(is(node, "Reshape") || is(node, "Flatten")) || keeps_leading_axes(scope, node);
}

/* A node that joins samples with, say, a constant expanded to the exported size is not to blame. */
static const weft_onnx_node *culprit(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_onnx_binding *input = weft_table_find(&scope->bindings, node->inputs[i]);
        if (input && input->producer && input->value && input->value->shape.rank > 1 &&
            input->value->shape.dims[0] == scope->exported_batch &&
            batch_axis(scope, node->inputs[i]) == NO_BATCH_AXIS)
            return input->producer;
    }
    return node;
}

void weft_onnx_check_batch(weft_builder *b, const weft_onnx_scope *scope,
                           const weft_onnx_node *node) {
    /* BatchNorm has refusals of its own, which the import at the exported size does not meet. */
    if (weft_failed(b) ? is(node, "BatchNormalization") : follows_batch(scope, node))
        return;
    weft_status cause = weft_builder_finish(b);
    const weft_onnx_node *pin = culprit(scope, node);
    weft_status refusal = weft_refuse(
        "%s node %s pins the batch size to the exported %" PRId64 ", but a batch has %" PRId64
        " samples%s%s%s; export the model with a dynamic batch axis (dynamic_shapes or "
        "dynamic_axes in torch.onnx.export), or feed it only batches of %" PRId64,
        pin->type, pin->name, scope->exported_batch, scope->batch, cause ? " (" : "",
        cause ? weft_status_message(cause) : "", cause ? ")" : "", scope->exported_batch);
    weft_status_free(cause);
    b->origin = "";
    weft_record(b, refusal);
}
