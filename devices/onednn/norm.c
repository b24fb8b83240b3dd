/* Layer normalization, and batch normalization in layouts that pad the channels. In other layouts
 * the portable batch norm takes fewer passes. */
#include "devices/onednn/kernels.h"

static const unsigned affine = dnnl_use_scale | dnnl_use_shift;

static float epsilon_of(const weft_onednn_draft *draft) {
    return (float)((const weft_norm_attributes *)draft->executor->attributes)->epsilon;
}

/* With an epsilon of zero, oneDNN would fill the padding with 0 / 0. */
static bool takes_batch(const weft_onednn_draft *draft, const weft_operand *x) {
    return x->layout && !x->layout->channel_block && epsilon_of(draft) > 0;
}

/* The statistics are always given: another node computes them, over all ranks. */
static dnnl_status_t describe_batch(weft_onednn_draft *draft) {
    if (!takes_batch(draft, &draft->executor->inputs[0]))
        return dnnl_unimplemented;
    weft_onednn_format x = weft_onednn_offered(draft->arena, &draft->executor->inputs[0]);
    return dnnl_batch_normalization_forward_primitive_desc_create(
        &draft->result, draft->engine, draft->propagation, x, x, epsilon_of(draft),
        affine | dnnl_use_global_stats, draft->attributes);
}

static dnnl_status_t describe_batch_grad(weft_onednn_draft *draft) {
    if (!takes_batch(draft, &draft->executor->inputs[1]))
        return dnnl_unimplemented;
    weft_onednn_format x = weft_onednn_offered(draft->arena, &draft->executor->inputs[1]);
    return dnnl_batch_normalization_backward_primitive_desc_create(
        &draft->result, draft->engine, dnnl_backward, x, x, x, epsilon_of(draft),
        affine | dnnl_use_global_stats, draft->hint, draft->attributes);
}

static dnnl_status_t describe_layer(weft_onednn_draft *draft) {
    const weft_operand *outputs = draft->executor->outputs;
    bool saves = outputs[1].request != WEFT_SKIP || outputs[2].request != WEFT_SKIP;
    weft_onednn_format x = weft_onednn_row_major(draft->arena, draft->executor->inputs);
    weft_onednn_format y = weft_onednn_row_major(draft->arena, outputs);
    return dnnl_layer_normalization_forward_primitive_desc_create(
        &draft->result, draft->engine, saves ? dnnl_forward_training : dnnl_forward_inference, x, y,
        NULL, epsilon_of(draft), affine, draft->attributes);
}

static dnnl_status_t describe_layer_grad(weft_onednn_draft *draft) {
    weft_onednn_format dy = weft_onednn_row_major(draft->arena, &draft->executor->inputs[0]);
    weft_onednn_format x = weft_onednn_row_major(draft->arena, &draft->executor->inputs[1]);
    weft_onednn_format dx = weft_onednn_row_major(draft->arena, draft->executor->outputs);
    return dnnl_layer_normalization_backward_primitive_desc_create(
        &draft->result, draft->engine, dnnl_backward, dx, dy, x, NULL, epsilon_of(draft), affine,
        draft->hint, draft->attributes);
}

const weft_onednn_kernel weft_onednn_batch_norm = {
    WEFT_ONEDNN_DEF(&weft_op_batch_norm, .takes_layouts = true),
    .describe = describe_batch,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE},
    .outputs = {DNNL_ARG_DST},
    .in_place = true,
};

const weft_onednn_kernel weft_onednn_batch_norm_grad = {
    WEFT_ONEDNN_DEF(&weft_op_batch_norm_grad, .takes_layouts = true),
    .describe = describe_batch_grad,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE},
    .outputs = {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT},
    .forward = &weft_onednn_batch_norm,
    .in_place = true,
};

const weft_onednn_kernel weft_onednn_layer_norm = {
    WEFT_ONEDNN_DEF(&weft_op_layer_norm, .takes_bf16 = true),
    .describe = describe_layer,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT},
    .outputs = {DNNL_ARG_DST, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE},
    .in_place = true,
};

const weft_onednn_kernel weft_onednn_layer_norm_grad = {
    WEFT_ONEDNN_DEF(&weft_op_layer_norm_grad, .takes_bf16 = true),
    .describe = describe_layer_grad,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE},
    .outputs = {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT},
    .forward = &weft_onednn_layer_norm,
    .in_place = true,
};
