/* Newton-Schulz iteration moves a matrix's singular values towards 1, and keeps its singular
 * vectors. The constants are PyTorch's defaults. */
#include "ops/training/muon.h"

#include <math.h>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

#define ITERATIONS 5
#define LINEAR 3.4445
#define CUBIC (-4.7750)
#define QUINTIC 2.0315
#define LEAST_NORM 1e-7
/* The momentum of a unit that gets no gradient decays for ever. Products of elements below this
 * would be subnormal, where arithmetic is many times slower. */
#define NEGLIGIBLE 1e-18

/* PyTorch iterates in bfloat16, so a GPU may well round the factors to TF32. */
static weft_value *product(weft_builder *b, weft_value *x, weft_value *y,
                           weft_matmul_attributes transposes) {
    weft_node *node = weft_emit(b, &weft_op_matmul, &transposes, NULL, WEFT_VALUES(x, y));
    node->allows_tf32 = true;
    return node->outputs[0];
}

/* No singular value of the result is above 1. */
static weft_value *normalize(weft_builder *b, weft_value *x) {
    weft_value *norm = weft_unary(b, WEFT_SQRT, weft_reduce_all(b, WEFT_REDUCE_SQUARES, x));
    x = weft_div(b, x, weft_binary(b, WEFT_MAX, norm, weft_scalar_like(b, x, LEAST_NORM)));
    weft_value *is_negligible =
        weft_binary(b, WEFT_LESS, weft_unary(b, WEFT_ABS, x), weft_scalar_like(b, x, NEGLIGIBLE));
    return weft_select(b, is_negligible, weft_scalar_like(b, x, 0), x);
}

/* X = a X + (b G + c G G) X, with G = X X'. For a tall X that equals a X + X (b G + c G G), with
 * the smaller G = X' X. */
static weft_value *iterate(weft_builder *b, weft_value *x) {
    const weft_matmul_attributes plain = {0};
    bool is_tall = x->shape.dims[0] > x->shape.dims[1];
    weft_value *gram = product(b, x, x, (weft_matmul_attributes){is_tall, !is_tall});
    weft_value *square = product(b, gram, gram, plain);
    weft_value *factor = weft_add(b, weft_scale(b, gram, CUBIC), weft_scale(b, square, QUINTIC));
    weft_value *change = is_tall ? product(b, x, factor, plain) : product(b, factor, x, plain);
    return weft_add(b, weft_scale(b, x, LINEAR), change);
}

weft_value *weft_muon_direction(weft_builder *b, weft_value *gradient, weft_value *buffer,
                                double momentum, bool is_transposed) {
    /* The new buffer is g + m (buffer - g), and Nesterov's form is g + m (new buffer - g). */
    weft_value *x =
        weft_add(b, gradient, weft_scale(b, weft_sub(b, buffer, gradient), momentum * momentum));
    if (weft_failed(b))
        return x;
    double outputs = (double)x->shape.dims[is_transposed];
    double inputs = (double)x->shape.dims[!is_transposed];
    x = normalize(b, x);
    for (int i = 0; i < ITERATIONS; i++)
        x = iterate(b, x);
    return outputs > inputs ? weft_scale(b, x, sqrt(outputs / inputs)) : x;
}
