/* Batch normalization, and the moments that its statistics come from. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/rules.h"

static weft_status infer_moments(weft_node *node) {
    WEFT_TRY(weft_expect_floats(node, 1));
    WEFT_TRY(weft_expect_rank(node, 0, 2, WEFT_MAX_RANK));
    node->outputs[0]->dtype = WEFT_F64;
    node->outputs[0]->shape = WEFT_SHAPE(2, node->inputs[0]->shape.dims[1]);
    return NULL;
}

static void moments_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                             weft_value **dx) {
    dx[0] = weft_apply(b, &weft_op_moments_grad, NULL, NULL, WEFT_VALUES(dy[0], node->inputs[0]));
}

static void place_moments(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i), WEFT_AXES(i == 1 ? 1 : WEFT_TERM));
}

const weft_op_def weft_op_moments = {
    .name = "moments",
    .mixes_floats = true,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_moments,
    .gradient = moments_gradient,
    .place = place_moments,
};

static weft_status infer_moments_grad(weft_node *node) {
    const weft_value *x = node->inputs[1];
    WEFT_TRY(weft_expect_dtype(node, 0, WEFT_F64));
    WEFT_TRY(weft_expect_rank(node, 1, 2, WEFT_MAX_RANK));
    node->outputs[0]->dtype = x->dtype;
    node->outputs[0]->shape = x->shape;
    return weft_expect_shape(node, 0, 1, WEFT_SHAPE(2, x->shape.dims[1]));
}

static void place_moments_grad(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[1]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i == 1 ? 1 : WEFT_WHOLE, i), WEFT_AXES(i));
}

const weft_op_def weft_op_moments_grad = {
    .name = "moments_grad",
    .mixes_floats = true,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_moments_grad,
    .place = place_moments_grad,
};

/* Inputs `first` and `first + 1` are moments and their count. */
static weft_status expect_moments(const weft_node *node, int first, weft_shape *channels) {
    WEFT_TRY(weft_expect_dtype(node, first, WEFT_F64));
    WEFT_TRY(weft_expect_dtype(node, first + 1, WEFT_F64));
    WEFT_TRY(weft_expect_rank(node, first, 2, 2));
    *channels = WEFT_SHAPE(weft_input_shape(node, first)->dims[1]);
    WEFT_TRY(weft_expect_shape(node, first, first + 1, WEFT_SHAPE(2, channels->dims[0])));
    return weft_expect_shape(node, first + 1, first + 2, (weft_shape){0});
}

static weft_status infer_statistics(weft_node *node) {
    int64_t dtype = ((const weft_cast_attributes *)node->attributes)->dtype;
    weft_shape channels;
    WEFT_TRY(expect_moments(node, 0, &channels));
    if (dtype != WEFT_F32 && dtype != WEFT_F64)
        return weft_refuse("a batch's statistics must be float32 or float64");
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->dtype = (weft_dtype)dtype;
        node->outputs[i]->shape = channels;
    }
    return NULL;
}

static void statistics_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                weft_value **dx) {
    weft_value *mean = node->outputs[0], *count = node->inputs[1];
    weft_value *zeros = weft_broadcast(b, weft_scalar_like(b, mean, 0), mean->shape);
    weft_value *dvariance = dy[1] ? dy[1] : zeros;
    if (dy[2]) {
        weft_value *unbias = weft_div(b, count, weft_sub(b, count, weft_scalar_like(b, count, 1)));
        dvariance = weft_add(b, dvariance, weft_mul(b, dy[2], weft_cast(b, unbias, mean->dtype)));
    }
    dx[0] = weft_apply(b, &weft_op_statistics_grad, NULL, NULL,
                       WEFT_VALUES(dy[0] ? dy[0] : zeros, dvariance, node->inputs[0], count));
}

static void place_statistics(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_option(placing, WEFT_AXES(1, WEFT_WHOLE), WEFT_AXES(0, 0, 0));
}

const weft_op_def weft_op_statistics = {
    .name = "statistics",
    .attributes_size = sizeof(weft_cast_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 3,
    .infer = infer_statistics,
    .gradient = statistics_gradient,
    .place = place_statistics,
};

static weft_status infer_statistics_grad(weft_node *node) {
    weft_shape channels;
    WEFT_TRY(weft_expect_floats(node, 2));
    WEFT_TRY(expect_moments(node, 2, &channels));
    node->outputs[0]->dtype = WEFT_F64;
    node->outputs[0]->shape = *weft_input_shape(node, 2);
    return weft_expect_shape(node, 0, 2, channels);
}

static void place_statistics_grad(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_option(placing, WEFT_AXES(0, 0, 1, WEFT_WHOLE), WEFT_AXES(1));
}

const weft_op_def weft_op_statistics_grad = {
    .name = "statistics_grad",
    .min_inputs = 4,
    .max_inputs = 4,
    .outputs = 1,
    .infer = infer_statistics_grad,
    .place = place_statistics_grad,
};

weft_statistics weft_batch_statistics(weft_builder *b, weft_value *x) {
    weft_value *moments = weft_apply(b, &weft_op_moments, NULL, NULL, WEFT_VALUES(x));
    if (weft_failed(b))
        return (weft_statistics){moments, moments, moments, 0};
    int64_t count = x->shape.dims[0] * weft_shape_span(&x->shape, 2, x->shape.rank);
    weft_value *counted = weft_scalar_like(b, moments, (double)count);
    counted->counts_samples = x->role != WEFT_CONSTANT; /* so it follows a micro-batch's size */
    weft_value *const *results =
        weft_emit(b, &weft_op_statistics, &(weft_cast_attributes){x->dtype}, NULL,
                  WEFT_VALUES(moments, counted))
            ->outputs;
    return (weft_statistics){results[0], results[1], results[2], count};
}

/* Forward and backward: `tensors` inputs of x's shape, then vectors; likewise the outputs. */
static weft_status infer_with_tensors(weft_node *node, int tensors) {
    const weft_shape *x = weft_input_shape(node, 0);
    WEFT_TRY(weft_expect_floats(node, node->input_count));
    WEFT_TRY(weft_expect_rank(node, 0, 2, WEFT_MAX_RANK));
    WEFT_TRY(weft_expect_shape(node, 1, tensors, *x));
    WEFT_TRY(weft_expect_shape(node, tensors, node->input_count, WEFT_SHAPE(x->dims[1])));
    for (int i = 0; i < node->output_count; i++)
        WEFT_TRY(weft_set_output(node, i, i ? &WEFT_SHAPE(x->dims[1]) : x));
    return NULL;
}

static weft_status infer_batch_norm(weft_node *node) {
    return infer_with_tensors(node, 1);
}

static weft_status infer_batch_norm_grad(weft_node *node) {
    return infer_with_tensors(node, 2);
}

static void batch_norm_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                weft_value **dx) {
    weft_value *x = node->inputs[0], *scale = node->inputs[1];
    weft_value *mean = node->inputs[3], *variance = node->inputs[4];
    const weft_node *backward = weft_emit_backward(b, &weft_op_batch_norm_grad, node, NULL,
                                                   WEFT_VALUES(dy[0], x, scale, mean, variance));
    for (int i = 0; i < 3; i++)
        dx[i] = backward->outputs[i];
    const weft_node *statistics =
        weft_emit(b, &weft_op_batch_norm_grad_statistics, node->attributes, NULL,
                  WEFT_VALUES(dx[1], dx[2], scale, variance));
    dx[3] = statistics->outputs[0];
    dx[4] = statistics->outputs[1];
}

static void place_batch_norm(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++) {
        int vector = i == 1 ? 0 : WEFT_WHOLE;
        weft_place_option(placing, WEFT_AXES(i, vector, vector, vector, vector), WEFT_AXES(i));
    }
}

static void place_batch_norm_grad(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++) {
        int vector = i == 1 ? 0 : WEFT_WHOLE, sum = i == 1 ? 0 : WEFT_TERM;
        weft_place_option(placing, WEFT_AXES(i, i, vector, vector, vector), WEFT_AXES(i, sum, sum));
    }
}

const weft_op_def weft_op_batch_norm = {
    .name = "batch_norm",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_norm_attributes),
    .min_inputs = 5,
    .max_inputs = 5,
    .outputs = 1,
    .infer = infer_batch_norm,
    .gradient = batch_norm_gradient,
    .place = place_batch_norm,
};

const weft_op_def weft_op_batch_norm_grad = {
    .name = "batch_norm_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_norm_attributes),
    .min_inputs = 5,
    .max_inputs = 5,
    .outputs = 3,
    .infer = infer_batch_norm_grad,
    .place = place_batch_norm_grad,
};

static weft_status infer_batch_norm_grad_statistics(weft_node *node) {
    const weft_shape *channels = weft_input_shape(node, 0);
    WEFT_TRY(weft_expect_floats(node, node->input_count));
    WEFT_TRY(weft_expect_rank(node, 0, 1, 1));
    WEFT_TRY(weft_expect_shape(node, 1, node->input_count, *channels));
    WEFT_TRY(weft_set_output(node, 0, channels));
    return weft_set_output(node, 1, channels);
}

static void place_batch_norm_grad_statistics(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_all(placing, 0);
}

const weft_op_def weft_op_batch_norm_grad_statistics = {
    .name = "batch_norm_grad_statistics",
    .attributes_size = sizeof(weft_norm_attributes),
    .min_inputs = 4,
    .max_inputs = 4,
    .outputs = 2,
    .infer = infer_batch_norm_grad_statistics,
    .place = place_batch_norm_grad_statistics,
};

weft_value *weft_batch_norm(weft_builder *b, weft_value *x, weft_value *scale, weft_value *bias,
                            weft_value *mean, weft_value *variance, double epsilon) {
    weft_norm_attributes attributes = {epsilon};
    return weft_apply(b, &weft_op_batch_norm, &attributes, NULL,
                      WEFT_VALUES(x, scale, bias, mean, variance));
}
