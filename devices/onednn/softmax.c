/* Softmax and its logarithm. */
#include "devices/onednn/kernels.h"
#include "devices/onednn/nan_repair.h"

static weft_onednn_format lines_of(const weft_onednn_draft *draft, const weft_operand *x) {
    int axis = (int)((const weft_softmax_attributes *)draft->executor->attributes)->axis;
    weft_shape shape = weft_shape_flat_3d(&x->tensor.shape, axis, axis + 1);
    return weft_onednn_dense(draft->arena, weft_onednn_type_of(x), &shape, NULL);
}

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_softmax_attributes *attributes = executor->attributes;
    dnnl_alg_kind_t algorithm = attributes->logarithm ? dnnl_softmax_log : dnnl_softmax_accurate;
    weft_onednn_format in = lines_of(draft, &executor->inputs[0]);
    weft_onednn_format out = lines_of(draft, &executor->outputs[0]);
    if (executor->op == &weft_op_softmax)
        return dnnl_softmax_forward_primitive_desc_create(&draft->result, draft->engine,
                                                          draft->propagation, algorithm, in, out, 1,
                                                          draft->attributes);
    return dnnl_softmax_backward_primitive_desc_create(
        &draft->result, draft->engine, algorithm, out, in, lines_of(draft, &executor->inputs[1]), 1,
        draft->hint, draft->attributes);
}

const weft_onednn_kernel weft_onednn_softmax = {
    {.op = &weft_op_softmax,
     .takes_bf16 = true,
     .supports = weft_onednn_supports,
     .prepare = weft_onednn_prepare,
     .run = weft_onednn_run_softmax},
    .describe = describe,
    .inputs = {DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DST},
    .in_place = true,
};

const weft_onednn_kernel weft_onednn_softmax_grad = {
    WEFT_ONEDNN_DEF(&weft_op_softmax_grad, .takes_bf16 = true),
    .describe = describe,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_DST},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_softmax,
    .in_place = true,
};
