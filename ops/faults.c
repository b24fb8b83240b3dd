/* The primitive that asks a device whether a kernel has noted a fault. */
#include "ops/faults.h"

#include "ops/elementwise.h"
#include "ops/rules.h"

static weft_status infer_fault_flag(weft_node *node) {
    node->outputs[0]->dtype = WEFT_F64;
    node->outputs[0]->shape = (weft_shape){0};
    return NULL;
}

static void place_fault_flag(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i), WEFT_AXES(WEFT_TERM));
}

const weft_op_def weft_op_fault_flag = {
    .name = "fault_flag",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .detaches = true,
    .infer = infer_fault_flag,
    .place = place_fault_flag,
    .cost = weft_costs_nothing,
};

bool weft_divides_integers(const weft_node *node) {
    if (node->op != &weft_op_binary || weft_dtype_is_float(node->inputs[1]->dtype))
        return false;
    int64_t function = ((const weft_binary_attributes *)node->attributes)->function;
    return function == WEFT_DIV || function == WEFT_MOD || function == WEFT_FMOD;
}

bool weft_can_fault(const weft_node *node) {
    return node->op->checks || weft_divides_integers(node);
}
