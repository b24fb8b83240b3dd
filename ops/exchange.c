/* Conversions between placements. Globally, each is the identity. */
#include "ops/exchange.h"

#include "ops/rules.h"

static weft_status infer_identity(weft_node *node) {
    WEFT_TRY(weft_expect_one_dtype(node, 0, node->input_count));
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]->kind != node->inputs[0]->kind)
            return weft_refuse("an exchange takes values of one kind");
        WEFT_TRY(weft_set_output(node, i, weft_input_shape(node, i)));
        node->outputs[i]->kind = node->inputs[i]->kind;
        node->outputs[i]->capacity = node->inputs[i]->capacity;
    }
    return NULL;
}

const weft_op_def weft_op_all_reduce = {
    .name = "all_reduce",
    .min_inputs = 1,
    .max_inputs = WEFT_VARIADIC,
    .outputs = WEFT_VARIADIC,
    .takes_rows = true,
    .exchanges = true,
    .infer = infer_identity,
    .cost = weft_costs_nothing,
};

static void localize_all_gather(const weft_node *node, int coordinate, void *attributes) {
    const weft_value *x = node->inputs[0];
    weft_share share = weft_share_of(&x->shape, &x->placement, coordinate);
    ((weft_all_gather_attributes *)attributes)->runs = share.runs;
}

const weft_op_def weft_op_all_gather = {
    .name = "all_gather",
    .attributes_size = sizeof(weft_all_gather_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .exchanges = true,
    .infer = infer_identity,
    .cost = weft_costs_nothing,
    .localize = localize_all_gather,
};

static void localize_take_share(const weft_node *node, int coordinate, void *attributes) {
    const weft_value *y = node->outputs[0];
    *(weft_share *)attributes = weft_share_of(&y->shape, &y->placement, coordinate);
}

const weft_op_def weft_op_take_share = {
    .name = "take_share",
    .attributes_size = sizeof(weft_share),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_identity,
    .cost = weft_costs_nothing,
    .localize = localize_take_share,
};
