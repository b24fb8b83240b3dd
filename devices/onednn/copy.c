/* Copies from one layout to another, which may also convert between float32 and bfloat16. */
#include "devices/onednn/kernels.h"

static weft_shape shape_of(const weft_layout *layout) {
    return weft_onednn_shape(weft_onednn_format_of(layout));
}

/* A layout may split the tensor's first axis into groups, and row-major must then be split too. */
static weft_onednn_format format_of(weft_arena *arena, const weft_operand *x,
                                    const weft_operand *other) {
    if (x->layout)
        return weft_onednn_retyped(arena, weft_onednn_format_of(x->layout), x);
    weft_shape shape = shape_of(other->layout);
    return weft_onednn_dense(arena, weft_onednn_type_of(x), &shape, NULL);
}

static dnnl_status_t describe(weft_onednn_draft *draft) {
    const weft_operand *from = draft->executor->inputs, *to = draft->executor->outputs;
    if (from->layout == to->layout)
        return dnnl_unimplemented;
    return dnnl_reorder_primitive_desc_create(&draft->result, format_of(draft->arena, from, to),
                                              draft->engine, format_of(draft->arena, to, from),
                                              draft->engine, draft->attributes);
}

const weft_onednn_kernel weft_onednn_reorder = {
    WEFT_ONEDNN_DEF(&weft_op_copy, .takes_layouts = true),
    .describe = describe,
    .inputs = {DNNL_ARG_FROM},
    .outputs = {DNNL_ARG_TO},
    .accepts_reference = true, /* no other kernel knows these layouts */
};

/* oneDNN cannot reorder between layouts that split weights into different groups. Such a copy takes
 * two reorders, by way of a row-major tensor at the end of the scratch space. */
typedef struct regrouping {
    weft_operand stops[3];
    weft_executor halves[2];
} regrouping;

static bool regroup_supports(const weft_executor *executor) {
    if (!executor->inputs[0].layout || !executor->outputs[0].layout)
        return false;
    weft_shape from = shape_of(executor->inputs[0].layout);
    weft_shape to = shape_of(executor->outputs[0].layout);
    return !weft_shape_equal(&from, &to);
}

static weft_status regroup_prepare(weft_executor *executor, weft_arena *arena) {
    regrouping *self;
    WEFT_TRY_NEW(arena, self, 1);
    self->stops[0] = executor->inputs[0];
    self->stops[1].tensor = executor->inputs[0].tensor;
    self->stops[2] = executor->outputs[0];
    executor->scratch_bytes = weft_operand_bytes(&self->stops[1]);
    for (int i = 0; i < 2; i++) {
        self->halves[i] = (weft_executor){
            .op = &weft_op_copy,
            .inputs = &self->stops[i],
            .outputs = &self->stops[i + 1],
            .input_count = 1,
            .output_count = 1,
            .kernel = &weft_onednn_reorder.def,
            .context = executor->context,
        };
        WEFT_TRY(weft_onednn_prepare(&self->halves[i], arena));
        executor->scratch_bytes += self->halves[i].scratch_bytes;
    }
    executor->state = self;
    return NULL;
}

static weft_status regroup_run(weft_executor *executor) {
    regrouping *self = executor->state;
    self->stops[0].tensor.data = executor->inputs[0].tensor.data;
    self->stops[1].tensor.data =
        (char *)executor->scratch + executor->scratch_bytes - weft_operand_bytes(&self->stops[1]);
    self->stops[2].tensor.data = executor->outputs[0].tensor.data;
    self->halves[0].scratch = self->halves[1].scratch = executor->scratch;
    WEFT_TRY(weft_onednn_run(&self->halves[0]));
    return weft_onednn_run(&self->halves[1]);
}

const weft_kernel_def weft_onednn_regroup = {
    .op = &weft_op_copy,
    .takes_layouts = true,
    .supports = regroup_supports,
    .prepare = regroup_prepare,
    .run = regroup_run,
};
