/* A ReLU before max pooling moves behind it, where it has a fraction of the elements.
 *
 * The gradient stays the same. A leaky ReLU keeps the order of a window. A plain one makes ties
 * only among the elements that it sets to zero, and passes no gradient to whichever of them wins.
 */
#include "onnx/recognize/patterns.h"

/* A window of padding alone has a maximum that no ReLU gave. */
static bool always_covers_an_element(const weft_window *window, int axes) {
    for (int i = 0; i < axes; i++)
        if (window->dilation[i] != 1 || window->pad_before[i] >= window->size[i] ||
            window->pad_after[i] >= window->size[i])
            return false;
    return true;
}

weft_value *weft_recognize_pooled_relu(weft_builder *b, weft_value *y) {
    const weft_node *pool = weft_match(y, &weft_op_max_pool);
    weft_value *x = pool ? weft_match_unary(pool->inputs[0], WEFT_RELU) : NULL;
    if (!x)
        return NULL;
    const weft_pool_attributes *attributes = pool->attributes;
    const weft_unary_attributes *relu = pool->inputs[0]->producer->attributes;
    if (!(relu->alpha >= 0) || weft_shape_count(&y->shape) >= weft_shape_count(&x->shape) ||
        !always_covers_an_element(&attributes->window, x->shape.rank - 2))
        return NULL;
    return weft_unary_with(b, WEFT_RELU, weft_max_pool(b, x, attributes), relu->alpha, 0);
}
