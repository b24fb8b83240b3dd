/* The optimizer's update of one parameter, and running averages. */
#include "ops/training/update.h"

#include "ops/rules.h"

int weft_update_state_count(const weft_update_attributes *attributes) {
    switch (attributes->optimizer) {
    case WEFT_OPTIMIZER_SGD:
        return attributes->momentum != 0;
    case WEFT_OPTIMIZER_ADAGRAD:
        return 1;
    default:
        return 2;
    }
}

bool weft_update_reads_step(const weft_update_attributes *attributes) {
    return attributes->optimizer == WEFT_OPTIMIZER_ADAM ||
           attributes->optimizer == WEFT_OPTIMIZER_ADAMW;
}

bool weft_update_skips_rows(const weft_update_attributes *attributes) {
    bool coasts =
        attributes->optimizer != WEFT_OPTIMIZER_ADAGRAD && weft_update_state_count(attributes);
    return attributes->lazy || (!coasts && attributes->weight_decay == 0);
}

static weft_status infer_update(weft_node *node) {
    const weft_update_attributes *a = node->attributes;
    const weft_value *parameter = node->inputs[WEFT_UPDATE_PARAMETER];
    WEFT_TRY(weft_expect_below(node, a->optimizer, WEFT_OPTIMIZER_ADAGRAD + 1));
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
    weft_running_average_attributes attributes = {keep};
    weft_emit(b, &weft_op_running_average, &attributes, NULL, WEFT_VALUES(variable, x))->section =
        WEFT_UPDATE;
}
