/* The table of primitives. */
#include "ops/ops.h"

#include <string.h>

const weft_op_def *const weft_ops[] = {
    &weft_op_unary,
    &weft_op_unary_grad,
    &weft_op_binary,
    &weft_op_select,
    &weft_op_cast,
    &weft_op_bit_cast,
    &weft_op_sum,
    &weft_op_copy,
    &weft_op_detach,
    &weft_op_reshape,
    &weft_op_broadcast,
    &weft_op_transpose,
    &weft_op_slice,
    &weft_op_pad,
    &weft_op_concat,
    &weft_op_gather,
    &weft_op_scatter,
    &weft_op_gather_elements,
    &weft_op_scatter_elements,
    &weft_op_prefix_sum,
    &weft_op_arg_sort,
    &weft_op_bag,
    &weft_op_scatter_rows,
    &weft_op_reduce,
    &weft_op_arg_reduce,
    &weft_op_random,
    &weft_op_matmul,
    &weft_op_conv,
    &weft_op_conv_grad_input,
    &weft_op_conv_grad_weights,
    &weft_op_max_pool,
    &weft_op_max_pool_grad,
    &weft_op_average_pool,
    &weft_op_average_pool_grad,
    &weft_op_moments,
    &weft_op_moments_grad,
    &weft_op_batch_norm,
    &weft_op_batch_norm_grad,
    &weft_op_layer_norm,
    &weft_op_layer_norm_grad,
    &weft_op_rms_norm,
    &weft_op_rms_norm_grad,
    &weft_op_attention,
    &weft_op_attention_grad,
    &weft_op_attention_grad_scores,
    &weft_op_softmax,
    &weft_op_softmax_grad,
    &weft_op_cross_entropy,
    &weft_op_cross_entropy_grad,
    &weft_op_fault_flag,
    &weft_op_update,
    &weft_op_running_average,
    &weft_op_all_reduce,
    &weft_op_all_gather,
    &weft_op_all_gather_in_place,
    &weft_op_reduce_scatter,
    &weft_op_fetch_rows,
    &weft_op_accumulate,
    &weft_op_take_share,
    NULL,
};

const weft_op_def *weft_op_named(const char *name) {
    const weft_op_def *const *op = weft_ops;
    while (*op && strcmp((*op)->name, name) != 0)
        op++;
    return *op;
}
