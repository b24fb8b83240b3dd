/* The activations that oneDNN computes both rightly and faster, in the layout that x has.
 *
 * Its relu and exp lose a NaN, its softplus can be negative, and its elu loses the digits of small
 * results. Those stay portable, as do the functions and slopes that are plain arithmetic. */
#include "devices/onednn/kernels.h"

static const dnnl_alg_kind_t algorithms[WEFT_UNARY_COUNT] = {
    [WEFT_TANH] = dnnl_eltwise_tanh,     [WEFT_SIGMOID] = dnnl_eltwise_logistic,
    [WEFT_SWISH] = dnnl_eltwise_swish,   [WEFT_MISH] = dnnl_eltwise_mish,
    [WEFT_GELU] = dnnl_eltwise_gelu_erf, [WEFT_GELU_TANH] = dnnl_eltwise_gelu_tanh,
};

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_unary_attributes *attributes = executor->attributes;
    dnnl_alg_kind_t algorithm = algorithms[attributes->function];
    bool is_forward = executor->op == &weft_op_unary;
    if (!algorithm || (!is_forward && weft_unary_grad_reads_output(attributes)))
        return dnnl_unimplemented;

    weft_onednn_format x = weft_onednn_offered(draft->arena, &executor->inputs[is_forward ? 0 : 1]);
    float alpha = (float)attributes->alpha, beta = (float)attributes->beta;
    if (is_forward)
        return dnnl_eltwise_forward_primitive_desc_create(&draft->result, draft->engine,
                                                          draft->propagation, algorithm, x, x,
                                                          alpha, beta, draft->attributes);
    return dnnl_eltwise_backward_primitive_desc_create(&draft->result, draft->engine, algorithm, x,
                                                       x, x, alpha, beta, draft->hint,
                                                       draft->attributes);
}

const weft_onednn_kernel weft_onednn_unary = {
    WEFT_ONEDNN_DEF(&weft_op_unary, .takes_layouts = true),
    .describe = describe,
    .inputs = {DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DST},
    .in_place = true,
};

const weft_onednn_kernel weft_onednn_unary_grad = {
    WEFT_ONEDNN_DEF(&weft_op_unary_grad, .takes_layouts = true),
    .describe = describe,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_unary,
    .in_place = true,
};
