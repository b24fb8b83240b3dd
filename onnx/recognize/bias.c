/* A linear layer on more than two axes, which is exported as a product and then an addition. */
#include "onnx/recognize/patterns.h"

static weft_value *add_bias(weft_builder *b, weft_value *y, weft_pair terms) {
    const weft_node *node = weft_match(weft_without_reshape(terms.left), &weft_op_matmul);
    if (!node || node->input_count > 2 || !weft_is_row_of(terms.right, y) ||
        !weft_shape_equal(&terms.left->shape, &y->shape))
        return NULL;
    /* A transposed first operand sums over the samples, and its result must stay a partial sum. */
    const weft_shape *product = &node->outputs[0]->shape;
    if (product->rank != 2 || product->dims[1] != weft_shape_count(&terms.right->shape) ||
        ((const weft_matmul_attributes *)node->attributes)->transpose_a)
        return NULL;
    weft_value *bias =
        weft_reshape(b, weft_without_reshape(terms.right), WEFT_SHAPE(product->dims[1]));
    weft_value *rows = weft_apply(b, node->op, node->attributes, NULL,
                                  WEFT_VALUES(node->inputs[0], node->inputs[1], bias));
    return weft_reshape(b, rows, y->shape);
}

weft_value *weft_recognize_bias(weft_builder *b, weft_value *y) {
    weft_pair terms = weft_match_binary(y, WEFT_ADD);
    weft_value *fused = add_bias(b, y, terms);
    return fused ? fused : add_bias(b, y, weft_swapped(terms));
}
