/* The matrix product. Operands stay row-major: a layer's weights are read one way forward and the
 * other way backward, and blocking them saves less than the reorder between the two costs. */
#include "devices/onednn/kernels.h"

/* For one product with b as stored, as in a linear layer's two gradients, dnnl_sgemm beats the
 * matmul primitive, except that it is slow to read a transposed a for a tall result. */
static bool gemm_supports(const weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const weft_tensor *a = &executor->inputs[0].tensor;
    const int64_t *y = executor->outputs[0].tensor.shape.dims;
    return WEFT_ONEDNN_SGEMM_IS_TUNED && !weft_onednn_rounds(executor) && a->dtype == WEFT_F32 &&
           a->shape.rank == 2 && weft_shape_count(&a->shape) > 0 && executor->input_count == 2 &&
           !attributes->transpose_b && !(attributes->transpose_a && y[0] >= 4 * y[1]);
}

static weft_status gemm_run(weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const weft_tensor *a = &executor->inputs[0].tensor, *b = &executor->inputs[1].tensor;
    const weft_tensor *y = &executor->outputs[0].tensor;
    int64_t rows = y->shape.dims[0], columns = y->shape.dims[1], depth = b->shape.dims[0];
    float keep = executor->outputs[0].request == WEFT_ADD_TO ? 1 : 0;
    return weft_onednn_check(dnnl_sgemm(attributes->transpose_a ? 'T' : 'N', 'N', rows, columns,
                                        depth, 1, a->data, a->shape.dims[1], b->data, columns, keep,
                                        y->data, columns));
}

const weft_kernel_def weft_onednn_gemm = {
    .op = &weft_op_matmul,
    .adds = true,
    .supports = gemm_supports,
    .run = gemm_run,
};

static weft_onednn_format factor(const weft_onednn_draft *draft, dnnl_data_type_t type, int input) {
    weft_onednn_format stored = weft_onednn_dense_as(
        draft->arena, type, &draft->executor->inputs[input].tensor.shape, NULL);
    return draft->transposes[input] ? weft_onednn_transposed(draft->arena, stored) : stored;
}

static dnnl_status_t add_to_result(dnnl_primitive_attr_t attributes) {
    dnnl_post_ops_t after = NULL;
    dnnl_status_t status = dnnl_post_ops_create(&after);
    if (status == dnnl_success)
        status = dnnl_post_ops_append_sum(after, 1, 0, dnnl_data_type_undef);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_set_post_ops(attributes, after);
    dnnl_post_ops_destroy(after);
    return status;
}

static dnnl_status_t create(weft_onednn_draft *draft, dnnl_data_type_t type) {
    const weft_executor *executor = draft->executor;
    const weft_operand *y = &executor->outputs[0];
    weft_onednn_format bias = NULL;
    if (executor->input_count == 3) {
        weft_shape row =
            weft_shape_flat_kd(&executor->inputs[2].tensor.shape, y->tensor.shape.rank);
        bias = weft_onednn_dense(draft->arena, &row, NULL);
        if (!bias)
            return dnnl_out_of_memory;
    }
    return dnnl_matmul_primitive_desc_create(
        &draft->result, draft->engine, factor(draft, type, 0), factor(draft, type, 1), bias,
        weft_onednn_dense(draft->arena, &y->tensor.shape, NULL), draft->attributes);
}

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_matmul_attributes *attributes = executor->attributes;
    weft_operand *y = executor->outputs;
    if (y->layout) /* so there is a term to add to, and it is not row-major */
        *y = (weft_operand){.tensor = y->tensor, .request = WEFT_WRITE};
    if (y->request == WEFT_ADD_TO && add_to_result(draft->attributes) != dnnl_success)
        return dnnl_out_of_memory;
    draft->transposes[0] = attributes->transpose_a;
    draft->transposes[1] = attributes->transpose_b;
    if (weft_onednn_rounds(executor) && weft_onednn_keep_if_tuned(draft, create(draft, dnnl_bf16)))
        return dnnl_success;
    return create(draft, dnnl_f32);
}

const weft_onednn_kernel weft_onednn_matmul = {
    WEFT_ONEDNN_DEF(&weft_op_matmul, .takes_layouts = true, .adds = true),
    .describe = describe,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
    .outputs = {DNNL_ARG_DST},
};
