/* The matrix product. In training its operands stay row-major: a layer's weights are read one way
 * forward and the other way backward, and packing them for each costs more than it saves. */
#include "devices/cpu/products/matmul.h"
#include "devices/cpu/kernels.h"
#include "devices/onednn/kernels.h"

#define USUAL_ROWS 64

/* For one product with b as stored, as in a linear layer's two gradients, dnnl_sgemm beats the
 * matmul primitive, except that it is slow to read a transposed a for a tall result. */
static bool gemm_supports(const weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const weft_tensor *a = &executor->inputs[0].tensor;
    const int64_t *y = executor->outputs[0].tensor.shape.dims;
    return WEFT_ONEDNN_SGEMM_IS_TUNED && a->dtype == WEFT_F32 && a->shape.rank == 2 &&
           weft_shape_count(&a->shape) > 0 && executor->input_count == 2 &&
           !executor->inputs[1].may_prepack && !attributes->transpose_b &&
           !(attributes->transpose_a && y[0] >= 4 * y[1]) && !weft_cpu_is_small_product(executor);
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

static void destroy_descriptor(void *descriptor) {
    dnnl_primitive_desc_destroy(descriptor);
}

/* How oneDNN packs these weights for a batch of a usual size. oneDNN might pack them otherwise for
 * this batch, but then each batch size would need its own copy of the weights. */
static weft_onednn_format packed(const weft_onednn_draft *draft, dnnl_data_type_t type,
                                 const weft_shape *weights) {
    weft_shape x = WEFT_SHAPE(USUAL_ROWS, weights->dims[0]);
    weft_shape y = WEFT_SHAPE(USUAL_ROWS, weights->dims[1]);
    dnnl_primitive_desc_t usual = NULL;
    dnnl_matmul_primitive_desc_create(&usual, draft->engine,
                                      weft_onednn_dense(draft->arena, type, &x, NULL),
                                      weft_onednn_any(draft->arena, type, weights), NULL,
                                      weft_onednn_dense(draft->arena, type, &y, NULL), NULL);
    weft_status status = weft_arena_defer(draft->arena, destroy_descriptor, usual);
    weft_onednn_format format = status ? NULL : weft_onednn_argument(usual, DNNL_ARG_WEIGHTS);
    weft_status_free(status);
    return format;
}

static weft_onednn_format factor(const weft_onednn_draft *draft, int input) {
    const weft_operand *x = &draft->executor->inputs[input];
    weft_onednn_format format = weft_onednn_row_major(draft->arena, x);
    if (draft->transposes[input])
        format = weft_onednn_transposed(draft->arena, format);
    weft_shape shape = weft_onednn_shape(format);
    return input == 1 && x->may_prepack && shape.rank == 2
               ? packed(draft, weft_onednn_type_of(x), &shape)
               : format;
}

static dnnl_status_t create(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_operand *y = &executor->outputs[0];
    weft_onednn_format bias = NULL;
    if (executor->input_count == 3) {
        weft_shape row =
            weft_shape_flat_kd(&executor->inputs[2].tensor.shape, y->tensor.shape.rank);
        bias =
            weft_onednn_dense(draft->arena, weft_onednn_type_of(&executor->inputs[2]), &row, NULL);
        if (!bias)
            return dnnl_out_of_memory;
    }
    return dnnl_matmul_primitive_desc_create(
        &draft->result, draft->engine, factor(draft, 0), factor(draft, 1), bias,
        weft_onednn_row_major(draft->arena, y), draft->attributes);
}

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_matmul_attributes *attributes = executor->attributes;
    weft_operand *y = executor->outputs;
    if (weft_in_dtype(executor, 0) != weft_in_dtype(executor, 1) ||
        weft_cpu_is_small_product(executor))
        return dnnl_unimplemented;
    if (y->layout) /* the term to add to is not row-major: decline to add */
        *y = (weft_operand){.tensor = y->tensor, .request = WEFT_WRITE};
    if (y->request == WEFT_ADD_TO && weft_onednn_set_adding(draft, true) != dnnl_success)
        return dnnl_out_of_memory;
    draft->transposes[0] = attributes->transpose_a;
    draft->transposes[1] = attributes->transpose_b;
    return create(draft);
}

const weft_onednn_kernel weft_onednn_matmul = {
    WEFT_ONEDNN_DEF(&weft_op_matmul, .takes_layouts = true, .takes_bf16 = true, .adds = true),
    .describe = describe,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
    .outputs = {DNNL_ARG_DST},
};
