/* The update section of a step: gradient clipping, each parameter's update, and running averages.
 */
#include "ops/training/update.h"

#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/rules.h"

static weft_status infer_update(weft_node *node) {
    const weft_update_attributes *a = node->attributes;
    const weft_value *parameter = node->inputs[WEFT_UPDATE_PARAMETER];
    WEFT_TRY(weft_expect_below(node, a->optimizer, weft_optimizer_count()));
    if (node->input_count != WEFT_UPDATE_STATE + weft_update_state_count(a))
        return weft_refuse("this optimizer has %d tensors of state", weft_update_state_count(a));
    WEFT_TRY(weft_expect_floats(node, 1));
    for (int i = WEFT_UPDATE_GRADIENT; i < node->input_count; i++) {
        bool scalar = i > WEFT_UPDATE_GRADIENT && i < WEFT_UPDATE_STATE;
        weft_dtype dtype = i == WEFT_UPDATE_STEP ? WEFT_I64 : scalar ? WEFT_F64 : parameter->dtype;
        if (i != WEFT_UPDATE_GRADIENT && node->inputs[i]->kind != WEFT_DENSE)
            return weft_refuse("only the gradient of an update may be selected rows");
        WEFT_TRY(weft_expect_dtype(node, i, dtype));
        WEFT_TRY(weft_expect_shape(node, i, i + 1, scalar ? (weft_shape){0} : parameter->shape));
    }
    return NULL;
}

static void place_update(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i, i, WEFT_WHOLE, WEFT_WHOLE, WEFT_WHOLE, i, i), NULL);
}

const weft_op_def weft_op_update = {
    .name = "update",
    .attributes_size = sizeof(weft_update_attributes),
    .min_inputs = WEFT_UPDATE_STATE,
    .max_inputs = WEFT_UPDATE_STATE + 2,
    .mutates = 1U << WEFT_UPDATE_PARAMETER | 3U << WEFT_UPDATE_STATE,
    .takes_rows = true,
    .updates = true,
    .infer = infer_update,
    .place = place_update,
};

static weft_status infer_running_average(weft_node *node) {
    WEFT_TRY(weft_expect_floats(node, 2));
    if (node->input_count > 2)
        WEFT_TRY(weft_expect_dtype(node, 2, WEFT_I64));
    WEFT_TRY(weft_expect_shape(node, 2, 3, (weft_shape){0}));
    return weft_expect_shape(node, 1, 2, node->inputs[0]->shape);
}

const weft_op_def weft_op_running_average = {
    .name = "running_average",
    .attributes_size = sizeof(weft_running_average_attributes),
    .min_inputs = 2,
    .max_inputs = 3,
    .mutates = 1U,
    .infer = infer_running_average,
    .place = place_update,
};

void weft_running_average(weft_builder *b, weft_value *variable, weft_value *x, double keep) {
    weft_running_average_attributes attributes = {.keep = keep};
    weft_emit(b, &weft_op_running_average, &attributes, NULL, WEFT_VALUES(variable, x))->section =
        WEFT_UPDATE;
}

void weft_assign(weft_builder *b, weft_value *variable, weft_value *x) {
    /* x may be a variable, or lie in the memory of one that changes first. A product never does. */
    weft_value *copy = weft_binary(b, WEFT_MUL, x, weft_scalar_like(b, x, 1));
    weft_running_average_attributes attributes = {.keep = 0, .once = true};
    weft_emit(b, &weft_op_running_average, &attributes, NULL, WEFT_VALUES(variable, copy))
        ->section = WEFT_UPDATE;
}

/* min(1, limit / (norm + 1e-6)), as torch.nn.utils.clip_grad_norm_ */
static weft_value *clipping_factor(weft_builder *b, double limit, weft_value *const *gradients,
                                   int count) {
    weft_value **terms = weft_builder_alloc(b, count, sizeof(weft_value *));
    int found = 0;
    for (int i = 0; terms && i < count; i++) {
        if (!gradients[i])
            continue;
        weft_value *term = weft_reduce_all(b, WEFT_REDUCE_SQUARES, gradients[i]);
        terms[found++] = weft_cast(b, term, WEFT_F64);
    }
    weft_value *squares = found ? weft_sum(b, terms, found) : weft_scalar(b, WEFT_F64, 0);
    weft_value *norm = weft_unary(b, WEFT_SQRT, squares);
    norm = weft_add(b, norm, weft_scalar_like(b, norm, 1e-6));
    weft_value *factor = weft_div(b, weft_scalar_like(b, norm, limit), norm);
    return weft_binary(b, WEFT_MIN, factor, weft_scalar_like(b, norm, 1));
}

static weft_value *state_of(weft_builder *b, const weft_value *parameter, int index) {
    const char *name = weft_arena_printf(b->graph->arena, "%s@STATE%d", parameter->name, index);
    if (!name)
        weft_record(b, weft_out_of_memory());
    return weft_variable(b, name, parameter->dtype, parameter->shape,
                         (weft_source){.kind = WEFT_FROM_ZEROS});
}

void weft_build_updates(weft_builder *b, const weft_optimizer *optimizer, weft_value *learning_rate,
                        weft_value *step, weft_value *const *parameters,
                        weft_value *const *gradients, int count) {
    b->section = WEFT_UPDATE;
    weft_value *factor = optimizer->clip_norm > 0
                             ? clipping_factor(b, optimizer->clip_norm, gradients, count)
                             : weft_scalar(b, WEFT_F64, 1);
    /* Last layer first: its gradient is the first to have been summed over the ranks. */
    for (int i = count - 1; i >= 0; i--) {
        if (!gradients[i])
            continue;
        weft_value *state[2] = {NULL, NULL};
        for (int k = 0; k < weft_update_state_count(&optimizer->update); k++)
            state[k] = state_of(b, parameters[i], k);
        weft_emit(b, &weft_op_update, &optimizer->update, NULL,
                  WEFT_VALUES(parameters[i], gradients[i], learning_rate, step, factor, state[0],
                              state[1]));
    }
}
