/* The activations, in the layout that they are given.
 *
 * Some stay portable because oneDNN's values differ: its plain relu, clip, hard sigmoid and exp
 * turn NaN into a number, which would hide a run that has diverged; its softplus can be negative;
 * and its elu loses the digits of small results. Its gelu of +infinity is NaN on AVX-512. */
#include "devices/onednn/kernels.h"

static dnnl_alg_kind_t algorithm_of(const weft_unary_attributes *attributes) {
    switch (attributes->function) {
    case WEFT_RELU:
        if ((float)attributes->alpha == 0)
            return dnnl_alg_kind_undef;
        return attributes->alpha > 0 ? dnnl_eltwise_relu_use_dst_for_bwd : dnnl_eltwise_relu;
    case WEFT_ABS:
        return dnnl_eltwise_abs;
    case WEFT_SQRT:
        return dnnl_eltwise_sqrt_use_dst_for_bwd;
    case WEFT_LOG:
        return dnnl_eltwise_log;
    case WEFT_TANH:
        return dnnl_eltwise_tanh_use_dst_for_bwd;
    case WEFT_SIGMOID:
        return dnnl_eltwise_logistic_use_dst_for_bwd;
    case WEFT_SWISH:
        return dnnl_eltwise_swish;
    case WEFT_HARD_SWISH:
        return dnnl_eltwise_hardswish;
    case WEFT_MISH:
        return dnnl_eltwise_mish;
    case WEFT_GELU:
        return dnnl_eltwise_gelu_erf;
    case WEFT_GELU_TANH:
        return dnnl_eltwise_gelu_tanh;
    default:
        return dnnl_alg_kind_undef;
    }
}

static dnnl_status_t describe_forward(weft_onednn_draft *draft) {
    const weft_unary_attributes *a = draft->executor->attributes;
    dnnl_alg_kind_t algorithm = algorithm_of(a);
    if (algorithm == dnnl_alg_kind_undef)
        return dnnl_unimplemented;
    weft_onednn_format x = weft_onednn_offered(draft->arena, &draft->executor->inputs[0]);
    return dnnl_eltwise_forward_primitive_desc_create(
        &draft->result, draft->engine, draft->propagation, algorithm, x, x, (float)a->alpha,
        (float)a->beta, draft->attributes);
}

static dnnl_status_t describe_backward(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_unary_attributes *a = executor->attributes;
    dnnl_alg_kind_t algorithm = algorithm_of(a);
    bool given_output = executor->kernel == &weft_onednn_unary_grad_from_output.def;
    if (algorithm == dnnl_alg_kind_undef || given_output != weft_unary_grad_reads_output(a))
        return dnnl_unimplemented;
    weft_onednn_format x = weft_onednn_offered(draft->arena, &executor->inputs[1]);
    return dnnl_eltwise_backward_primitive_desc_create(&draft->result, draft->engine, algorithm, x,
                                                       x, x, (float)a->alpha, (float)a->beta,
                                                       draft->hint, draft->attributes);
}

const weft_onednn_kernel weft_onednn_unary = {
    WEFT_ONEDNN_DEF(&weft_op_unary, .takes_layouts = true, .takes_bf16 = true),
    .describe = describe_forward,
    .inputs = {DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DST},
    .in_place = true,
};

#define UNARY_GRAD(slope_at)                                                                       \
    {                                                                                              \
        WEFT_ONEDNN_DEF(&weft_op_unary_grad, .takes_layouts = true, .takes_bf16 = true),           \
            .describe = describe_backward, .inputs = {DNNL_ARG_DIFF_DST, slope_at},                \
            .outputs = {DNNL_ARG_DIFF_SRC}, .forward = &weft_onednn_unary, .in_place = true,       \
    }

const weft_onednn_kernel weft_onednn_unary_grad = UNARY_GRAD(DNNL_ARG_SRC);
const weft_onednn_kernel weft_onednn_unary_grad_from_output = UNARY_GRAD(DNNL_ARG_DST);
