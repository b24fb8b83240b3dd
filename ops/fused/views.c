/* The ops on views. They are made from nodes that were checked, so they have no rules of their own.
 */
#include "ops/fused/views.h"

weft_view weft_whole_view(int operand, const weft_shape *shape) {
    weft_view view = {operand, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        view.dims[axis] = shape->dims[axis];
        view.strides[axis] = weft_shape_span(shape, axis + 1, shape->rank);
    }
    return view;
}

const weft_op_def weft_op_attention_in_views = {
    .name = "attention", /* as traces show it */
    .mixes_floats = true,
    .attributes_size = sizeof(weft_attention_views),
    .min_inputs = 4,
    .max_inputs = 5,
    .factors = 3,
};

const weft_op_def weft_op_attention_grad_in_views = {
    .name = "attention_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_attention_views),
    .min_inputs = 5,
    .max_inputs = 6,
    .factors = 3,
};

const weft_op_def weft_op_flash_attention = {
    .name = "flash_attention",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_attention_views),
    .min_inputs = 4,
    .max_inputs = 5,
    .saved = 1,
    .factors = 3,
};

const weft_op_def weft_op_flash_attention_grad = {
    .name = "flash_attention_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_attention_views),
    .min_inputs = 7,
    .max_inputs = 8,
    .factors = 3,
};
