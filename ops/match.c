/* The vocabulary of patterns. */
#include "ops/match.h"

#include <float.h>
#include <math.h>
#include <string.h>

const weft_node *weft_match(const weft_value *y, const weft_op_def *op) {
    const weft_node *node = y ? y->producer : NULL;
    return node && node->op == op && node->outputs[0] == y ? node : NULL;
}

weft_value *weft_match_unary(const weft_value *y, weft_unary_function function) {
    const weft_node *node = weft_match(y, &weft_op_unary);
    bool matches = node && ((const weft_unary_attributes *)node->attributes)->function == function;
    return matches ? node->inputs[0] : NULL;
}

bool weft_is_rounding(const weft_node *node) {
    return node && node->op == &weft_op_cast && node->outputs[0]->dtype == WEFT_BF16;
}

weft_pair weft_match_binary(const weft_value *y, weft_binary_function function) {
    const weft_node *node = weft_match(y, &weft_op_binary), *sum = weft_match(y, &weft_op_sum);
    if (node && ((const weft_binary_attributes *)node->attributes)->function == function)
        return (weft_pair){node->inputs[0], node->inputs[1]};
    if (sum && function == WEFT_ADD && sum->input_count == 2 &&
        weft_shape_equal(&sum->inputs[0]->shape, &sum->inputs[1]->shape))
        return (weft_pair){sum->inputs[0], sum->inputs[1]};
    return (weft_pair){0};
}

double weft_match_number(const weft_value *y) {
    for (int depth = 0; depth < WEFT_MATCH_DEPTH; depth++)
        if (weft_match(y, &weft_op_reshape) || weft_match(y, &weft_op_broadcast))
            y = y->producer->inputs[0];
    if (!y || y->role != WEFT_CONSTANT || weft_shape_count(&y->shape) == 0)
        return NAN;
    size_t size = weft_dtype_size(y->dtype);
    if (memcmp(y->data, (const char *)y->data + size, weft_bytes_of(y->dtype, &y->shape) - size) !=
        0)
        return NAN;
    double number;
    weft_convert(&number, WEFT_F64, y->data, y->dtype, 1);
    return number;
}

weft_value *weft_match_with_number(const weft_value *y, weft_binary_function function,
                                   double *number) {
    weft_pair pair = weft_match_binary(y, function);
    if ((function == WEFT_ADD || function == WEFT_MUL) && isnan(weft_match_number(pair.right)))
        pair = weft_swapped(pair);
    *number = weft_match_number(pair.right);
    return pair.left && isfinite(*number) && weft_shape_equal(&pair.left->shape, &y->shape)
               ? pair.left
               : NULL;
}

weft_value *weft_without_scale(weft_value *y, double *factor) {
    for (int depth = 0; depth < WEFT_MATCH_DEPTH; depth++) {
        double number;
        weft_value *x = weft_match_with_number(y, WEFT_MUL, &number);
        if (!x) {
            x = weft_match_with_number(y, WEFT_DIV, &number);
            number = 1 / number;
        }
        if (!x || !isnormal(number))
            break;
        *factor *= number;
        y = x;
    }
    return y;
}

weft_value *weft_without_reshape(weft_value *y) {
    return weft_match(y, &weft_op_reshape) ? y->producer->inputs[0] : y;
}

bool weft_is_row_of(const weft_value *x, const weft_value *y) {
    int last = y->shape.rank - 1;
    return x && last >= 0 && x->shape.rank == y->shape.rank &&
           x->shape.dims[last] == y->shape.dims[last] && weft_shape_span(&x->shape, 0, last) == 1;
}

bool weft_is_about(const weft_value *y, double found, double expected) {
    double epsilon = y->dtype == WEFT_F32 ? FLT_EPSILON : DBL_EPSILON;
    return fabs(found - expected) <= 4 * epsilon * fabs(expected);
}
