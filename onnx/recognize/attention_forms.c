/* Causal masks, masks of keys alone, and grouped heads, which exporters spell out as large tensors.
 * A model's layers share their mask, so this is a pass over the whole import and not a pattern. */
#include "graph/edit.h"
#include "onnx/lower/formulas.h"
#include "onnx/recognize/mask_sides.h"
#include "onnx/recognize/recognize.h"
#include "ops/match.h"

enum {
    Q,
    K,
    V,
    MASK,
    KEY
};

static weft_value *without_reshapes(weft_value *x) {
    for (int depth = 0; depth < WEFT_MATCH_DEPTH; depth++)
        x = weft_without_reshape(x);
    return x;
}

/* If a broadcast repeats each block of `block` elements in place, how often. Otherwise 1. */
static int64_t repeats_of(const weft_node *broadcast, int64_t block) {
    const weft_shape *from = &broadcast->inputs[0]->shape, *to = &broadcast->outputs[0]->shape;
    int64_t repeats = weft_shape_count(to) / weft_shape_count(from);
    for (int axis = 0; axis < to->rank; axis++)
        if (to->dims[axis] == repeats && from->dims[axis] == 1)
            return weft_shape_span(to, axis + 1, to->rank) == block ? repeats : 1;
    return 1;
}

/* The value of which x repeats each entry of an axis, as repeat_kv does. Otherwise x. */
static weft_value *without_repeats(weft_builder *b, weft_value *x, int axis, int depth) {
    const weft_node *transpose = weft_match(x, &weft_op_transpose);
    if (transpose && depth < WEFT_MATCH_DEPTH) {
        const int64_t *axes = ((const weft_transpose_attributes *)transpose->attributes)->axes;
        weft_value *inner = without_repeats(b, transpose->inputs[0], (int)axes[axis], depth + 1);
        return inner == transpose->inputs[0] ? x : weft_transpose(b, inner, axes);
    }
    const weft_node *broadcast = weft_match(without_reshapes(x), &weft_op_broadcast);
    weft_shape shape = x->shape;
    int64_t block = weft_shape_span(&shape, axis + 1, shape.rank);
    int64_t repeats = broadcast ? repeats_of(broadcast, block) : 1;
    if (repeats == 1 || shape.dims[axis] % repeats)
        return x;
    shape.dims[axis] /= repeats;
    return weft_reshape(b, without_reshapes(broadcast->inputs[0]), shape);
}

static void group_heads(weft_builder *b, weft_value **inputs) {
    int axis = inputs[Q]->shape.rank - 3;
    if (axis < 1) /* the only leading axis counts the samples */
        return;
    weft_value *k = without_repeats(b, inputs[K], axis, 0);
    weft_value *v = without_repeats(b, inputs[V], axis, 0);
    if (!weft_failed(b) && k->shape.dims[axis] == v->shape.dims[axis]) {
        inputs[K] = k;
        inputs[V] = v;
    }
}

/* Makes the attributes causal, if they can say what the future holds. A mask that trains gets the
 * scores' gradient in the future too, which is wrong if a finite number replaces it there. */
static bool make_causal(weft_sides mask, weft_attention_attributes *attributes) {
    double future = weft_match_number(mask.future);
    bool adds = isnan(future);
    if (adds && weft_match_with_number(mask.future, WEFT_ADD, &future) != mask.past)
        return false;
    if (!(future <= WEFT_HIDING_FILL) || (!adds && isfinite(future) && mask.past->from_weight))
        return false;
    attributes->options |= WEFT_ATTENTION_CAUSAL | (adds ? WEFT_ATTENTION_ADDS_FUTURE : 0);
    attributes->diagonal = mask.diagonal;
    attributes->future_mask = future;
    return true;
}

static void shrink_mask(weft_side_finder *f, weft_value **inputs,
                        weft_attention_attributes *attributes) {
    weft_sides mask = weft_sides_of(f, inputs[MASK]);
    if (mask.past != mask.future && !make_causal(mask, attributes))
        return;
    inputs[MASK] = weft_with_rank(f->b, mask.past, inputs[Q]->shape.rank);
    if (weft_masks_nothing(inputs[MASK]))
        attributes->options |= WEFT_ATTENTION_UNMASKED;
}

/* Whether each query sees a key, where `seen` is false in the future. It does if the first key that
 * is not padding lies in its past. */
static weft_value *sees_its_past(weft_builder *b, const weft_shape *scores, weft_sides seen) {
    int keys = scores->rank - 1;
    weft_value *never = weft_scalar(b, WEFT_I64, 2.0 * WEFT_MAX_ELEMENTS);
    weft_value *first = weft_select(b, seen.past, weft_onnx_indices(b, scores, keys), never);
    first = weft_reduce(b, WEFT_REDUCE_MIN, first, INT64_C(1) << keys);
    weft_value *own = weft_onnx_indices(b, scores, keys - 1);
    return weft_binary(b, WEFT_LESS_EQUAL, first, weft_onnx_plus(b, own, (double)seen.diagonal));
}

/* Under a finite fill, attention.c zeroes the queries that see no key, and finds those from the
 * whole mask. This gives the same queries without it. */
static weft_value *shrink_queries(weft_side_finder *f, weft_value *q) {
    const weft_node *select = weft_match(q, &weft_op_select);
    const weft_node *any = select ? weft_match(select->inputs[0], &weft_op_reduce) : NULL;
    const weft_reduce_attributes *how = any ? any->attributes : NULL;
    if (!how || how->function != WEFT_REDUCE_MAX ||
        how->axes != INT64_C(1) << (q->shape.rank - 1) ||
        !weft_shape_equal(&select->inputs[1]->shape, &q->shape) ||
        weft_shape_count(&any->inputs[0]->shape) == 0)
        return q;
    weft_sides seen = weft_sides_of(f, any->inputs[0]);
    weft_value *sees;
    if (weft_match_number(seen.past) == 1)
        return select->inputs[1];
    if (seen.past == seen.future)
        sees = weft_reduce(f->b, WEFT_REDUCE_MAX, weft_with_rank(f->b, seen.past, q->shape.rank),
                           how->axes);
    else if (weft_match_number(seen.future) == 0)
        sees = sees_its_past(f->b, &any->inputs[0]->shape, seen);
    else
        return q;
    return weft_select(f->b, sees, select->inputs[1], select->inputs[2]);
}

static void recognize_form(weft_side_finder *f, weft_edit *edit, weft_node *node) {
    weft_attention_attributes attributes = *(const weft_attention_attributes *)node->attributes;
    weft_value *inputs[KEY + 1];
    for (int i = 0; i <= KEY; i++)
        inputs[i] = i < node->input_count ? node->inputs[i] : NULL;
    f->b->origin = node->origin;
    group_heads(f->b, inputs);
    shrink_mask(f, inputs, &attributes);
    if (attributes.options & WEFT_ATTENTION_FINITE_FILL)
        inputs[Q] = shrink_queries(f, inputs[Q]);
    if (weft_failed(f->b))
        return;
    weft_node like = *node;
    like.inputs = inputs;
    like.attributes = &attributes;
    weft_edit_insert_before(edit, node);
    weft_edit_rewrite(edit, node, &like);
}

static weft_status recognize_forms(weft_arena *scratch, weft_builder *b, int first,
                                   const void *const *stored) {
    weft_side_finder finder;
    weft_edit edit;
    WEFT_TRY(weft_side_finder_start(scratch, b, stored, &finder));
    WEFT_TRY(weft_edit_start_at(scratch, b->graph, first, &edit));
    for (int n = first, count = b->graph->node_count; n < count && !weft_failed(b); n++) {
        weft_node *node = b->graph->nodes[n];
        if (node->op == &weft_op_attention && weft_shape_count(&node->outputs[0]->shape) > 0)
            recognize_form(&finder, &edit, node);
    }
    return weft_edit_finish(&edit);
}

void weft_recognize_attention_forms(weft_builder *b, const void *const *stored) {
    int first = 0;
    while (first < b->graph->node_count && b->graph->nodes[first]->op != &weft_op_attention)
        first++;
    if (first == b->graph->node_count || !b->evaluate || weft_failed(b))
        return;
    weft_arena scratch = {0};
    const char *origin = b->origin;
    weft_record(b, recognize_forms(&scratch, b, first, stored));
    b->origin = origin;
    weft_arena_release(&scratch);
}
