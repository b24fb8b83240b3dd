/* Checks for shape rules. */
#include "ops/rules.h"

#include <inttypes.h>

weft_status weft_set_output(weft_node *node, int output, const weft_shape *shape) {
    node->outputs[output]->dtype = node->inputs[0]->dtype;
    node->outputs[output]->shape = *shape;
    return NULL;
}

weft_status weft_expect_dtype(const weft_node *node, int input, weft_dtype dtype) {
    weft_dtype found = node->inputs[input]->dtype;
    bool mixes = node->op->mixes_floats;
    if (mixes ? weft_arithmetic_dtype(found) != weft_arithmetic_dtype(dtype) : found != dtype)
        return weft_refuse("input %d of %s is %s, expected %s", input, node->op->name,
                           weft_dtype_name(found), weft_dtype_name(dtype));
    return NULL;
}

weft_status weft_expect_one_dtype(const weft_node *node, int first, int end) {
    for (int i = first + 1; i < end && i < node->input_count; i++)
        WEFT_TRY(weft_expect_dtype(node, i, node->inputs[first]->dtype));
    return NULL;
}

weft_status weft_expect_floats(const weft_node *node, int end) {
    if (!weft_dtype_is_float(node->inputs[0]->dtype))
        return weft_refuse("%s takes floating-point numbers, not %s", node->op->name,
                           weft_dtype_name(node->inputs[0]->dtype));
    return weft_expect_one_dtype(node, 0, end);
}

weft_status weft_expect_shape(const weft_node *node, int first, int end, weft_shape shape) {
    for (int i = first; i < end && i < node->input_count; i++)
        if (!weft_shape_equal(weft_input_shape(node, i), &shape))
            return weft_refuse("input %d of %s has shape %s, expected %s", i, node->op->name,
                               WEFT_SHAPE_TEXT(weft_input_shape(node, i)), WEFT_SHAPE_TEXT(&shape));
    return NULL;
}

weft_status weft_expect_rank(const weft_node *node, int input, int lowest, int highest) {
    const weft_shape *shape = weft_input_shape(node, input);
    if (shape->rank < lowest || shape->rank > highest)
        return weft_refuse("input %d of %s has shape %s, expected %s%d axes", input, node->op->name,
                           WEFT_SHAPE_TEXT(shape),
                           lowest == highest      ? ""
                           : shape->rank < lowest ? "at least "
                                                  : "at most ",
                           shape->rank < lowest ? lowest : highest);
    return NULL;
}

weft_status weft_expect_below(const weft_node *node, int64_t attribute, int64_t end) {
    if (attribute < 0 || attribute >= end)
        return weft_refuse("an attribute of %s is %" PRId64 ", expected 0 to %" PRId64,
                           node->op->name, attribute, end - 1);
    return NULL;
}

weft_status weft_infer_like_inputs(weft_node *node) {
    WEFT_TRY(weft_expect_floats(node, node->input_count));
    WEFT_TRY(weft_expect_shape(node, 1, node->input_count, node->inputs[0]->shape));
    return weft_set_output(node, 0, weft_input_shape(node, 0));
}

void weft_place_pointwise(const weft_node *node, weft_placing *placing) {
    weft_place_broadcasting(placing, node->outputs[0]->shape.rank);
}

void weft_place_linear(const weft_node *node, weft_placing *placing) {
    weft_place_pointwise(node, placing);
    weft_place_all(placing, WEFT_TERM);
}

double weft_costs_nothing(const weft_node *node) {
    (void)node;
    return 0;
}
