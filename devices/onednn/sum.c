/* The sum of dense terms, each in the layout that it has. */
#include "devices/onednn/kernels.h"

/* oneDNN misreads the arguments of a sum of over 512 terms. The portable kernel takes any number.
 */
enum {
    MAX_TERMS = 512
};

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    if (executor->input_count > MAX_TERMS)
        return dnnl_unimplemented;
    weft_onednn_format *terms =
        weft_arena_alloc(draft->arena, executor->input_count, sizeof *terms);
    float *scales = weft_arena_alloc(draft->arena, executor->input_count, sizeof *scales);
    if (!terms || !scales)
        return dnnl_out_of_memory;

    /* The result takes the first layout that a library chose, as its reader will likely want it. */
    weft_onednn_format chosen = NULL;
    int count = 0;
    for (int i = 0; i < executor->input_count; i++) {
        const weft_operand *term = &executor->inputs[i];
        if (weft_shape_count(&term->tensor.shape) == 0)
            continue;
        terms[count] = weft_onednn_offered(draft->arena, term);
        if (!terms[count])
            return dnnl_out_of_memory;
        if (term->layout && !chosen)
            chosen = terms[count];
        scales[count++] = 1;
    }
    return dnnl_sum_primitive_desc_create(&draft->result, draft->engine, chosen ? chosen : terms[0],
                                          count, scales, terms, draft->attributes);
}

const weft_onednn_kernel weft_onednn_sum = {
    WEFT_ONEDNN_DEF(&weft_op_sum, .takes_layouts = true),
    .describe = describe,
    .inputs = {DNNL_ARG_MULTIPLE_SRC},
    .outputs = {DNNL_ARG_DST},
    .in_place = true,
    .accepts_reference = true, /* which for mixed layouts is a chain of tuned reorders that add */
};
