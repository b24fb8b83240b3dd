/* Finding the two factors of a sum of products, and whether one of them holds weights. */
#include "onnx/intent/loss/weighted_mean.h"

#include "graph/evaluate.h"
#include "graph/placement_rule.h"
#include "ops/match.h"

/* A bit for each axis that the node sums; 0 if it is no sum. */
static int64_t summed_axes(const weft_node *node) {
    const weft_reduce_attributes *a = node && node->op == &weft_op_reduce ? node->attributes : NULL;
    return a && a->function == WEFT_REDUCE_SUM ? a->axes : 0;
}

bool weft_find_factors(const weft_node *node, weft_factor factors[2]) {
    if (node->op == &weft_op_matmul && node->input_count == 2) {
        const weft_matmul_attributes *a = node->attributes;
        int rank = node->outputs[0]->shape.rank;
        factors[0] = (weft_factor){node->inputs[0], rank - (a->transpose_a ? 2 : 1)};
        factors[1] = (weft_factor){node->inputs[1], rank - (a->transpose_b ? 1 : 2)};
        return true;
    }
    int64_t axes = summed_axes(node);
    weft_pair product = weft_match_binary(node->inputs[0], WEFT_MUL);
    if (!axes || axes & (axes - 1) || !product.left)
        return false;
    int axis = __builtin_ctzll((uint64_t)axes);
    factors[0] = (weft_factor){product.left, axis};
    factors[1] = (weft_factor){product.right, axis};
    return factors[0].value->shape.dims[axis] == factors[1].value->shape.dims[axis];
}

bool weft_divides_by_own_sum(const weft_node *node) {
    const weft_node *sum = node->inputs[1]->producer;
    while (sum && (sum->op->is_view || sum->op == &weft_op_broadcast))
        sum = sum->inputs[0]->producer;
    return summed_axes(sum) && sum->inputs[0] == node->inputs[0];
}

static bool constant_sums_to_one(const weft_value *x, int axis) {
    weft_shape flat = weft_shape_flat_3d(&x->shape, axis, axis + 1);
    int64_t length = flat.dims[1], stride = flat.dims[2];
    for (int64_t line = 0; line < flat.dims[0] * stride; line++) {
        double sum = 0, number;
        for (int64_t i = 0; i < length; i++) {
            size_t at = (size_t)((line / stride * length + i) * stride + line % stride);
            weft_convert(&number, WEFT_F64, (const char *)x->data + at * weft_dtype_size(x->dtype),
                         x->dtype, 1);
            if (!(number >= 0) || (sum += number) > 1 + 1e-6)
                return false;
        }
    }
    return true;
}

/* Follows the axis back through the nodes that only rearrange, to a softmax along it. */
static bool comes_from_softmax(const weft_value *x, int axis) {
    int64_t bounds[] = {0, x->shape.dims[axis]};
    weft_placement split = {WEFT_SPLIT, axis, 1, 1, 1, bounds}, placements[2];
    const weft_node *node = x->producer;
    while (node &&
           (node->op->rearranges || node->op == &weft_op_broadcast || node->op == &weft_op_cast) &&
           weft_place_node(node, 1, &split, placements) && placements[0].kind == WEFT_SPLIT) {
        split = placements[0];
        node = node->inputs[0]->producer;
    }
    const weft_softmax_attributes *a =
        node && node->op == &weft_op_softmax ? node->attributes : NULL;
    return a && !a->logarithm && a->axis == split.axis;
}

bool weft_sums_to_one(weft_factor factor, weft_evaluator evaluate) {
    if (weft_shape_count(&factor.value->shape) == 0)
        return false;
    if (!evaluate)
        return comes_from_softmax(factor.value, factor.axis);
    weft_evaluation evaluation = {.evaluate = evaluate};
    const weft_value *known = weft_evaluate(&evaluation, factor.value);
    bool sums_to_one = known && constant_sums_to_one(known, factor.axis);
    weft_arena_release(&evaluation.scratch);
    return sums_to_one;
}
