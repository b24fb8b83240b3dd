/* The rules of a registered operator's nodes. */
#include "ops/custom.h"

#include <inttypes.h>

#include "core/dlpack.h"
#include "graph/placement_rule.h"
#include "ops/movement.h"

static bool has_bit(uint32_t bits, int index) {
    return bits >> index & 1;
}

static int count_floats(weft_value *const *values, int count) {
    int floats = 0;
    for (int i = 0; i < count; i++)
        floats += weft_dtype_is_float(values[i]->dtype);
    return floats;
}

static weft_status infer_custom(weft_node *node) {
    const weft_custom_op *custom = (const weft_custom_op *)node->op;
    int inputs = custom->inputs, outputs = custom->outputs;
    if (custom->is_backward) {
        inputs += outputs + count_floats(node->inputs + inputs, outputs);
        outputs = count_floats(node->inputs, custom->inputs);
    }
    if (node->input_count != inputs || node->output_count != outputs)
        return weft_refuse("%s needs %d inputs and %d outputs", node->op->name, inputs, outputs);
    for (int i = 0; i < outputs; i++) {
        node->outputs[i]->dtype = custom->results[i].dtype;
        node->outputs[i]->shape = custom->results[i].shape;
    }
    return NULL;
}

static void place_custom(const weft_node *node, weft_placing *placing) {
    const weft_custom_op *custom = (const weft_custom_op *)node->op;
    int inputs[3 * WEFT_OPERATOR_LIMIT] = {0}, outputs[WEFT_OPERATOR_LIMIT] = {0};
    for (int i = 0, gradient = 0; i < custom->inputs; i++) {
        bool per_sample = has_bit(custom->sample_inputs, i);
        inputs[i] = per_sample ? 0 : WEFT_WHOLE;
        if (custom->is_backward && weft_dtype_is_float(node->inputs[i]->dtype))
            outputs[gradient++] = per_sample ? 0 : WEFT_TERM;
    }
    weft_place_option(placing, inputs, outputs);
}

static weft_tensor tensor_like(const weft_value *value) {
    return (weft_tensor){.dtype = value->dtype, .shape = value->shape};
}

static void custom_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    weft_custom_op like = *(const weft_custom_op *)node->op;
    weft_tensor *results = weft_builder_alloc(b, node->input_count, sizeof *results);
    weft_value *operands[3 * WEFT_OPERATOR_LIMIT];
    const weft_op_def *op = NULL;
    int count = 0;
    for (; count < node->input_count + node->output_count; count++)
        operands[count] = weft_node_operand(node, count);
    for (int i = 0; i < node->output_count; i++) {
        const weft_value *y = node->outputs[i];
        if (weft_dtype_is_float(y->dtype))
            operands[count++] =
                dy[i] ? dy[i] : weft_broadcast(b, weft_scalar_like(b, y, 0), y->shape);
    }
    like.is_backward = true;
    like.results = results;
    like.result_count = 0;
    for (int i = 0; results && i < node->input_count; i++)
        if (weft_dtype_is_float(node->inputs[i]->dtype))
            results[like.result_count++] = tensor_like(node->inputs[i]);
    if (!weft_record(b, weft_custom_op_new(b->graph->arena, &like, &op)))
        return;
    const weft_node *backward = weft_emit_backward(b, op, node, NULL, operands, count);
    for (int i = 0, k = 0; i < node->input_count && !weft_failed(b); i++)
        dx[i] = weft_dtype_is_float(node->inputs[i]->dtype) ? backward->outputs[k++] : NULL;
}

weft_status weft_custom_op_new(weft_arena *arena, const weft_custom_op *like,
                               const weft_op_def **op) {
    if (like->inputs < 1 || like->inputs > WEFT_OPERATOR_LIMIT || like->outputs < 1 ||
        like->outputs > WEFT_OPERATOR_LIMIT || like->result_count < 1)
        return weft_refuse("%s must have 1 to %d inputs and outputs", like->type,
                           WEFT_OPERATOR_LIMIT);
    weft_custom_op *made = weft_arena_copy(arena, like, 1, sizeof *like);
    WEFT_TRY_POINTER(made);
    made->op = (weft_op_def){
        .name = like->is_backward ? weft_arena_printf(arena, "%s_grad", like->type) : like->type,
        .min_inputs = like->inputs + (like->is_backward ? like->outputs : 0),
        .max_inputs = like->inputs + (like->is_backward ? 2 * like->outputs : 0),
        .outputs = like->result_count,
        .opaque = true,
        .infer = infer_custom,
        .gradient = like->is_backward ? NULL : like->op.gradient,
        .place = like->sample_inputs ? place_custom : NULL,
    };
    WEFT_TRY_POINTER(made->op.name);
    *op = &made->op;
    return NULL;
}

const weft_custom_op *weft_as_custom(const weft_op_def *op) {
    return op->infer == infer_custom ? (const weft_custom_op *)op : NULL;
}

static weft_status check_samples(const char *side, int index, const weft_shape *shape,
                                 int64_t *samples) {
    if (shape->rank == 0)
        return weft_refuse("%s %d is a scalar, but its axis 0 should count samples", side, index);
    if (*samples >= 0 && shape->dims[0] != *samples)
        return weft_refuse("%s %d has shape %s, but its axis 0 should count %" PRId64 " samples",
                           side, index, WEFT_SHAPE_TEXT(shape), *samples);
    *samples = shape->dims[0];
    return NULL;
}

weft_status weft_custom_shapes(const weft_operator *registered, const weft_attribute *attributes,
                               const weft_tensor *inputs, int count, weft_tensor *outputs) {
    DLTensor views[2 * WEFT_OPERATOR_LIMIT], *results = views + count;
    weft_tensor blanks[WEFT_OPERATOR_LIMIT];
    weft_strides strides[2 * WEFT_OPERATOR_LIMIT] = {0};
    int64_t samples = -1;
    for (int i = 0; i < registered->outputs; i++) {
        blanks[i] = inputs[0];
        results[i] = weft_dlpack_of(&blanks[i], &strides[count + i]);
    }
    for (int i = 0; i < count; i++)
        views[i] = weft_dlpack_of(&inputs[i], &strides[i]);
    for (int i = 0; i < count; i++)
        if (has_bit(registered->sample_inputs, i))
            WEFT_TRY(check_samples("input", i, &inputs[i].shape, &samples));
    weft_call call = {
        registered->context, attributes,         views, results, count, registered->outputs,
        .threads = 1,        .size = sizeof call};
    WEFT_TRY(registered->shape ? registered->shape(&call) : NULL);
    for (int i = 0; i < registered->outputs; i++) {
        outputs[i] = (weft_tensor){0};
        weft_status status = weft_dlpack_dtype(results[i].dtype, &outputs[i].dtype);
        status =
            status ? status : weft_shape_from(results[i].shape, results[i].ndim, &outputs[i].shape);
        WEFT_TRY(weft_within(status, "output %d of its shape rule", i));
        if (registered->sample_inputs)
            WEFT_TRY(check_samples("output", i, &outputs[i].shape, &samples));
    }
    return NULL;
}

static weft_status define(weft_arena *arena, const weft_operator *registered,
                          const weft_attribute *attributes, weft_value *const *inputs, int count,
                          const weft_op_def **op) {
    bool few = count < registered->min_inputs;
    if (few || count > registered->max_inputs)
        return weft_refuse("has %d inputs, but takes at %s %d", count, few ? "least" : "most",
                           few ? registered->min_inputs : registered->max_inputs);
    weft_tensor *tensors;
    WEFT_TRY_NEW(arena, tensors, count + registered->outputs);
    for (int i = 0; i < count; i++)
        tensors[i] = tensor_like(inputs[i]);
    WEFT_TRY(weft_custom_shapes(registered, attributes, tensors, count, tensors + count));
    weft_custom_op like = {.op.gradient = registered->backward ? custom_gradient : NULL,
                           .type = registered->type,
                           .inputs = count,
                           .outputs = registered->outputs,
                           .sample_inputs = registered->sample_inputs,
                           .attributes = attributes,
                           .attribute_count = registered->attribute_count,
                           .results = tensors + count,
                           .result_count = registered->outputs};
    return weft_custom_op_new(arena, &like, op);
}

weft_node *weft_custom(weft_builder *b, const weft_operator *registered,
                       const weft_attribute *attributes, weft_value *const *inputs, int count) {
    const weft_op_def *op = NULL;
    if (weft_failed(b) ||
        !weft_record(b, define(b->graph->arena, registered, attributes, inputs, count, &op)))
        return &b->poison_node;
    weft_evaluator evaluate = b->evaluate;
    b->evaluate = NULL; /* which knows only weft's own kernels */
    weft_node *node = weft_emit(b, op, NULL, NULL, inputs, count);
    b->evaluate = evaluate;
    return node;
}
