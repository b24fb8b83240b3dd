/* The rotary embedding, in the two ways that models write it:
 *
 *     x cos + join(-b, a) sin
 *     join(a cos - b sin, b cos + a sin)
 *
 * where a and b are the halves of x's rows, or their even and odd numbers. A concat that puts the
 * rest of a partly turned row back is then taken in too. */
#include "onnx/recognize/patterns.h"

/* The first and the second numbers of the pairs. */
typedef struct pairs {
    weft_value *a, *b;
    bool interleaved;
} pairs;

static int64_t width_of(const weft_value *x) {
    return x && x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
}

static weft_pair match_row_concat(const weft_value *y) {
    const weft_node *node = weft_match(y, &weft_op_concat);
    if (!y || !node || node->input_count != 2 ||
        ((const weft_axis_attributes *)node->attributes)->axis != y->shape.rank - 1)
        return (weft_pair){0};
    return (weft_pair){node->inputs[0], node->inputs[1]};
}

/* The x of y = x[..., start::step], cut to any length. */
static weft_value *match_row_slice(const weft_value *y, int64_t start, int64_t step) {
    const weft_node *node = weft_match(y, &weft_op_slice);
    const weft_slice_attributes *a = node ? node->attributes : NULL;
    bool matches = y && a && a->axis == y->shape.rank - 1 && a->start == start &&
                   (a->step == step || width_of(y) == 1);
    return matches ? node->inputs[0] : NULL;
}

/* y = concat(a, b), or stack(a, b) on a new last axis, flattened. */
static pairs match_join(weft_value *y) {
    if (!y)
        return (pairs){0};
    weft_value *stack = weft_without_reshape(y);
    weft_pair parts = match_row_concat(stack);
    if (!parts.left || (stack != y && width_of(stack) != 2))
        return (pairs){0};
    if (stack != y)
        parts = (weft_pair){weft_without_reshape(parts.left), weft_without_reshape(parts.right)};
    weft_shape half = y->shape;
    if (half.rank == 0 || half.dims[half.rank - 1] % 2)
        return (pairs){0};
    half.dims[half.rank - 1] /= 2;
    if (!weft_shape_equal(&parts.left->shape, &half) ||
        !weft_shape_equal(&parts.right->shape, &half))
        return (pairs){0};
    return (pairs){parts.left, parts.right, stack != y};
}

/* The x of y's shape that falls into these pairs. */
static weft_value *match_split(pairs p, const weft_value *y) {
    int64_t step = p.interleaved ? 2 : 1, count = width_of(y) / 2;
    weft_value *x = match_row_slice(p.a, 0, step);
    bool matches = x && x == match_row_slice(p.b, p.interleaved ? 1 : count, step) &&
                   width_of(p.a) == count && width_of(p.b) == count &&
                   weft_shape_equal(&x->shape, &y->shape);
    return matches ? x : NULL;
}

/* The t of y = x t. */
static weft_value *match_factor(const weft_value *y, const weft_value *x) {
    weft_pair factors = weft_match_binary(y, WEFT_MUL);
    return !x ? NULL : factors.left == x ? factors.right : factors.right == x ? factors.left : NULL;
}

static weft_pair either_way(weft_pair pair, int swaps) {
    return swaps ? weft_swapped(pair) : pair;
}

/* Two uses of one table may each have added the leading axes. */
static bool is_same_table(weft_value *a, weft_value *b) {
    return a && b && weft_without_reshape(a) == weft_without_reshape(b) &&
           weft_shape_equal(&a->shape, &b->shape);
}

static weft_value *turn(weft_builder *b, weft_value *x, weft_value *cosines, weft_value *sines,
                        int64_t entries, bool interleaved) {
    if (!x || !cosines || !sines || !weft_shape_equal(&cosines->shape, &sines->shape) ||
        width_of(cosines) != entries || entries == 0)
        return NULL;
    return weft_rotary(b, x, cosines, sines, (weft_rotary_attributes){width_of(x), interleaved});
}

static weft_value *match_sum(weft_builder *b, weft_value *y) {
    weft_value *found = NULL;
    for (int order = 0; order < 4 && !found; order++) {
        weft_pair terms = either_way(weft_match_binary(y, WEFT_ADD), order & 1);
        weft_pair factors = either_way(weft_match_binary(terms.right, WEFT_MUL), order & 2);
        pairs turned = match_join(factors.left);
        pairs p = {turned.b, weft_match_unary(turned.a, WEFT_NEG), turned.interleaved};
        weft_value *x = match_split(p, y);
        found = turn(b, x, match_factor(terms.left, x), factors.right, width_of(y), p.interleaved);
    }
    return found;
}

static weft_value *match_pairwise(weft_builder *b, weft_value *y) {
    pairs results = match_join(y);
    weft_pair first = weft_match_binary(results.a, WEFT_SUB);
    weft_value *found = NULL;
    for (int order = 0; order < 8 && !found; order++) {
        weft_pair a_cos = either_way(weft_match_binary(first.left, WEFT_MUL), order & 1);
        weft_pair b_sin = either_way(weft_match_binary(first.right, WEFT_MUL), order & 2);
        weft_pair second = either_way(weft_match_binary(results.b, WEFT_ADD), order & 4);
        pairs p = {a_cos.left, b_sin.left, results.interleaved};
        if (is_same_table(a_cos.right, match_factor(second.left, p.b)) &&
            is_same_table(b_sin.right, match_factor(second.right, p.a)))
            found = turn(b, match_split(p, y), a_cos.right, b_sin.right, width_of(y) / 2,
                         p.interleaved);
    }
    return found;
}

/* y = concat(rotary(x[..., :n]), x[..., n:]) */
static weft_value *match_partial(weft_builder *b, weft_value *y) {
    weft_pair parts = match_row_concat(y);
    const weft_node *rotary = weft_match(parts.left, &weft_op_rotary);
    weft_value *x = rotary ? match_row_slice(rotary->inputs[0], 0, 1) : NULL;
    if (!x || x != match_row_slice(parts.right, width_of(parts.left), 1) ||
        width_of(x) != width_of(y))
        return NULL;
    return weft_rotary(b, x, rotary->inputs[1], rotary->inputs[2],
                       *(const weft_rotary_attributes *)rotary->attributes);
}

weft_value *weft_recognize_rotary(weft_builder *b, weft_value *y) {
    weft_value *found = match_sum(b, y);
    found = found ? found : match_pairwise(b, y);
    return found ? found : match_partial(b, y);
}
