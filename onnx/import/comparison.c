/* Finds the batch axis by comparing shapes, and follows the samples by the placement rules. */
#include "onnx/import/comparison.h"

#include "graph/placement_rule.h"

weft_value *weft_onnx_value_in(const weft_onnx_scope *scope, const char *name) {
    const weft_onnx_binding *binding = weft_onnx_binding_of(scope, name);
    weft_value *value = binding ? binding->value : NULL;
    return value && value->length > 0 ? value->items[0].tensor : value;
}

int weft_onnx_batch_axis(const weft_onnx_scope *scope, const char *name) {
    const weft_onnx_refit *refit = scope->refit;
    const weft_value *now = weft_onnx_value_in(scope, name);
    const weft_value *then = weft_onnx_value_in(&refit->exported, name);
    if (!now || !then)
        return WEFT_NO_BATCH_AXIS;
    if (now->shape.rank != then->shape.rank)
        return WEFT_OUT_OF_PROPORTION;
    int found = WEFT_NO_BATCH_AXIS;
    for (int axis = now->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = now->shape.dims[axis], exported = then->shape.dims[axis];
        if (size == exported)
            continue;
        if ((double)size * (double)refit->exported_batch != (double)exported * (double)refit->batch)
            return WEFT_OUT_OF_PROPORTION;
        found = axis;
    }
    return found;
}

bool weft_onnx_is_dynamic(const weft_onnx_scope *scope, const char *name) {
    const weft_value *now = weft_onnx_value_in(scope, name);
    const weft_value *then = weft_onnx_value_in(&scope->refit->exported, name);
    return now && then && now->data && then->data &&
           (!weft_shape_equal(&now->shape, &then->shape) ||
            memcmp(now->data, then->data, weft_bytes_of(now->dtype, &now->shape)) != 0);
}

const weft_placement *weft_onnx_traced(const weft_onnx_refit *refit, const weft_value *value) {
    return weft_table_get(&refit->splits, &value, sizeof(weft_value *));
}

static weft_status mark(weft_onnx_refit *refit, const weft_value *value, weft_placement placement) {
    weft_arena *scratch = refit->exported.scratch;
    void *copy = weft_arena_copy(scratch, &placement, 1, sizeof placement);
    WEFT_TRY_POINTER(copy);
    return weft_table_put(scratch, &refit->splits, &value, sizeof(weft_value *), copy);
}

const weft_placement *weft_onnx_samples_in(const weft_onnx_scope *scope, const char *name) {
    const weft_placement *split =
        weft_onnx_traced(scope->refit, weft_onnx_value_in(scope->refit->traced, name));
    return split && split->kind == WEFT_SPLIT ? split : NULL;
}

/* An axis that is as long as the batch needs no tracing. */
weft_status weft_onnx_trace_plain_axis(const weft_onnx_scope *scope, const char *name) {
    weft_onnx_refit *refit = scope->refit;
    int axis = weft_onnx_batch_axis(scope, name);
    if (axis < 0 || weft_onnx_value_in(scope, name)->shape.dims[axis] != refit->batch)
        return NULL;
    return mark(refit, weft_onnx_value_in(refit->traced, name),
                (weft_placement){WEFT_SPLIT, axis, 1, 1, 1, refit->bounds});
}

/* The samples stay apart if the node could run on any share of them, with no exchange. */
weft_status weft_onnx_trace_primitive(weft_onnx_refit *refit, const weft_node *node) {
    int first = 0;
    while (first < node->input_count && !weft_onnx_traced(refit, node->inputs[first]))
        first++;
    if (first == node->input_count)
        return NULL;
    weft_placement *placements;
    WEFT_TRY_NEW(refit->exported.scratch, placements, node->input_count + node->output_count);
    bool apart =
        weft_place_node(node, first, weft_onnx_traced(refit, node->inputs[first]), placements);
    for (int i = first; apart && i < node->input_count; i++) {
        const weft_placement *given = weft_onnx_traced(refit, node->inputs[i]);
        apart =
            !given || (given->kind == WEFT_SPLIT && weft_placement_equal(given, &placements[i]));
    }
    for (int i = 0; i < node->output_count; i++) {
        const weft_placement *result = &placements[node->input_count + i];
        WEFT_TRY(mark(refit, node->outputs[i],
                      apart && result->kind == WEFT_SPLIT
                          ? *result
                          : (weft_placement){.kind = WEFT_PARTIAL}));
    }
    return NULL;
}
