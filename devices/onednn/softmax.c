/* Softmax and its logarithm. */
#include "devices/onednn/kernels.h"
#include "devices/onednn/nan_repair.h"

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_softmax_attributes *attributes = executor->attributes;
    dnnl_alg_kind_t algorithm = attributes->logarithm ? dnnl_softmax_log : dnnl_softmax_accurate;
    int axis = (int)attributes->axis;
    weft_shape shape = weft_shape_flat_3d(&executor->inputs[0].tensor.shape, axis, axis + 1);
    weft_onednn_format x = weft_onednn_dense(draft->arena, &shape, NULL);
    if (executor->op == &weft_op_softmax)
        return dnnl_softmax_forward_primitive_desc_create(&draft->result, draft->engine,
                                                          draft->propagation, algorithm, x, x, 1,
                                                          draft->attributes);
    return dnnl_softmax_backward_primitive_desc_create(&draft->result, draft->engine, algorithm, x,
                                                       x, x, 1, draft->hint, draft->attributes);
}

const weft_onednn_kernel weft_onednn_softmax = {
    {.op = &weft_op_softmax,
     .supports = weft_onednn_supports,
     .prepare = weft_onednn_prepare,
     .run = weft_onednn_run_softmax},
    .describe = describe,
    .inputs = {DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DST},
    .in_place = true,
};

const weft_onednn_kernel weft_onednn_softmax_grad = {
    WEFT_ONEDNN_DEF(&weft_op_softmax_grad),
    .describe = describe,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_DST},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_softmax,
    .in_place = true,
};
