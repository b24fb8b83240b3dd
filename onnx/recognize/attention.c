/* Attention: a product of queries and keys, scaled and masked in any order, then softmax, perhaps
 * a guard against NaN and dropout, and a product with the values. */
#include <math.h>

#include "onnx/recognize/patterns.h"

typedef struct parts {
    weft_value *q, *k, *mask, *key;
    weft_attention_attributes attributes;
} parts;

static bool has_same_matrices(const weft_shape *a, const weft_shape *b) {
    return a->rank >= 2 && a->dims[a->rank - 1] == b->dims[b->rank - 1] &&
           a->dims[a->rank - 2] == b->dims[b->rank - 2];
}

/* x with its last two axes swapped. Where x came from a transpose, even between reshapes of the
 * leading axes, the two become one transpose or none. */
static weft_value *swap_last_axes(weft_builder *b, weft_value *x) {
    weft_value *inner = weft_without_reshape(x);
    const weft_node *node = weft_match(inner, &weft_op_transpose);
    if (!node || !has_same_matrices(&inner->shape, &x->shape))
        return weft_move_axis(b, x, -1, -2);
    const weft_transpose_attributes *given = node->attributes;
    weft_transpose_attributes swapped = *given;
    weft_shape shape = x->shape;
    for (int i = 1; i <= 2; i++) {
        swapped.axes[inner->shape.rank - i] = given->axes[inner->shape.rank - (3 - i)];
        shape.dims[shape.rank - i] = x->shape.dims[shape.rank - (3 - i)];
    }
    weft_value *source = weft_transpose(b, node->inputs[0], swapped.axes);
    weft_value *before = weft_without_reshape(source);
    return weft_reshape(b, weft_shape_equal(&before->shape, &shape) ? before : source, shape);
}

/* Whether x has as many entries as y on the axes before `end`. */
static bool is_stacked_like(const weft_value *x, const weft_value *y, int end) {
    return weft_shape_count(&x->shape) > 0 &&
           weft_shape_span(&x->shape, 0, end) == weft_shape_span(&y->shape, 0, end);
}

/* A product without a bias, of stacks that are not empty. Only the second may broadcast, and only
 * over heads, as the keys and values of multi-query attention do. */
static const weft_node *match_product(const weft_value *y) {
    const weft_node *node = weft_match(y, &weft_op_matmul);
    int rows = y->shape.rank - 2, heads = rows - 1;
    bool matches = node && node->input_count == 2 && is_stacked_like(node->inputs[0], y, rows) &&
                   is_stacked_like(node->inputs[1], y, heads > 0 ? heads : rows);
    return matches ? node : NULL;
}

static void take_queries_and_keys(weft_builder *b, const weft_node *product, parts *found) {
    const weft_matmul_attributes *stored = product->attributes;
    found->attributes.scale = 1;
    weft_value *q = weft_without_scale(product->inputs[0], &found->attributes.scale);
    weft_value *k = weft_without_scale(product->inputs[1], &found->attributes.scale);
    found->q = stored->transpose_a ? swap_last_axes(b, q) : q;
    found->k = stored->transpose_b ? k : swap_last_axes(b, k);
}

static bool match_scores(weft_builder *b, weft_value *y, int depth, parts *found);

/* Whether `inner`, an operand of y, is the scores at an earlier stage. */
static bool continues(weft_builder *b, const weft_value *y, weft_value *inner, int depth,
                      parts *found) {
    return inner && depth < WEFT_MATCH_DEPTH && weft_shape_equal(&inner->shape, &y->shape) &&
           match_scores(b, inner, depth + 1, found);
}

/* The fill becomes a mask that replaces the scores. In a row that is all filled, a finite fill
 * leaves probabilities, and a query of zeros keeps their gradient from the queries and keys. That
 * holds unless other masks or scales are in play. */
static bool match_filled(weft_builder *b, const weft_node *select, int depth, parts *found) {
    weft_value *y = select->outputs[0], *condition = select->inputs[0];
    bool fills_where_true = !isnan(weft_match_number(select->inputs[1]));
    double fill = weft_match_number(select->inputs[fills_where_true ? 1 : 2]);
    if (!(fill <= WEFT_HIDING_FILL) ||
        !continues(b, y, select->inputs[fills_where_true ? 2 : 1], depth, found))
        return false;
    weft_value *seen = fills_where_true ? weft_not(b, condition) : condition;
    weft_value *zero = weft_scalar_like(b, y, 0);
    if (isfinite(fill)) {
        if (depth > 0 || found->mask)
            return false;
        weft_value *any = weft_reduce(b, WEFT_REDUCE_MAX, seen, INT64_C(1) << (y->shape.rank - 1));
        found->q = weft_select(b, any, found->q, zero);
    }
    found->attributes.options |=
        isfinite(fill) ? WEFT_ATTENTION_FINITE_FILL : WEFT_ATTENTION_INFINITE_FILL;
    found->mask =
        weft_select(b, seen, found->mask ? found->mask : zero, weft_scalar_like(b, y, fill));
    return true;
}

/* Changes `found` only if y is scale q k' + mask. */
static bool match_scores(weft_builder *b, weft_value *y, int depth, parts *found) {
    double factor = 1;
    weft_value *unscaled = weft_without_scale(y, &factor);
    weft_pair terms = weft_match_binary(y, WEFT_ADD);
    parts inner = *found;
    if (match_product(y)) {
        take_queries_and_keys(b, y->producer, &inner);
    } else if (unscaled != y && continues(b, y, unscaled, depth, &inner)) {
        inner.attributes.scale *= factor;
        inner.mask = inner.mask ? weft_scale(b, inner.mask, factor) : NULL;
    } else if (continues(b, y, terms.left, depth, &inner)) {
        inner.mask = inner.mask ? weft_add(b, inner.mask, terms.right) : terms.right;
    } else if (continues(b, y, terms.right, depth, &inner)) {
        inner.mask = inner.mask ? weft_add(b, inner.mask, terms.left) : terms.left;
    } else if (!weft_match(y, &weft_op_select) || !match_filled(b, y->producer, depth, &inner)) {
        return false;
    }
    *found = inner;
    return true;
}

/* The p of y = ratio <= random ? gain p : 0, or else y. */
static weft_value *without_dropout(weft_value *y, parts *found) {
    const weft_node *select = weft_match(y, &weft_op_select);
    if (!select || weft_match_number(select->inputs[2]) != 0)
        return y;
    weft_pair kept = weft_match_binary(select->inputs[0], WEFT_LESS_EQUAL);
    const weft_node *random = weft_match(kept.right, &weft_op_random);
    double ratio = weft_match_number(kept.left);
    if (!random || isnan(ratio) || !weft_shape_equal(&kept.right->shape, &y->shape))
        return y;
    found->key = random->inputs[0];
    found->attributes.random = *(const weft_random_attributes *)random->attributes;
    found->attributes.ratio = ratio;
    found->attributes.gain = 1;
    return weft_without_scale(select->inputs[1], &found->attributes.gain);
}

/* The p of y = not p == p ? 0 : p, or else y. */
static weft_value *without_guard(weft_value *y, parts *found) {
    const weft_node *select = weft_match(y, &weft_op_select);
    if (!select || weft_match_number(select->inputs[1]) != 0)
        return y;
    weft_pair negation = weft_match_binary(select->inputs[0], WEFT_EQUAL);
    weft_pair test = weft_match_binary(negation.left, WEFT_EQUAL);
    weft_value *p = select->inputs[2];
    if (weft_match_number(negation.right) != 0 || test.left != p || test.right != p)
        return y;
    found->attributes.options |= WEFT_ATTENTION_GUARDED;
    return p;
}

weft_value *weft_recognize_attention(weft_builder *b, weft_value *y) {
    const weft_node *product = match_product(y);
    if (!product)
        return NULL;
    parts found = {0};
    weft_value *weights = product->inputs[0], *v = product->inputs[1];
    weft_value *p = without_guard(without_dropout(weights, &found), &found);
    const weft_node *softmax = weft_match(p, &weft_op_softmax);
    const weft_matmul_attributes *stored = product->attributes;
    if (!softmax || stored->transpose_a || !weft_shape_equal(&p->shape, &weights->shape))
        return NULL;
    /* Without leading axes the rows are the samples, which the primitive cannot share out. */
    const weft_softmax_attributes *along = softmax->attributes;
    if (p->shape.rank < 3 || along->logarithm || along->axis != p->shape.rank - 1 ||
        !match_scores(b, softmax->inputs[0], 0, &found) ||
        !is_stacked_like(found.k, v, p->shape.rank - 2))
        return NULL;
    v = stored->transpose_b ? swap_last_axes(b, v) : v;
    return weft_attention(b, found.q, found.k, v, found.mask, found.key, found.attributes);
}
