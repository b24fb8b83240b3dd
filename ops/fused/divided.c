/* The divided update. It is made from nodes that were checked, so it has no rules of its own. */
#include "ops/fused/divided.h"

const weft_op_def weft_op_divided_update = {
    .name = "sum_and_update",
    .attributes_size = sizeof(weft_divided_update_attributes),
    .mutates = 1U << WEFT_UPDATE_PARAMETER | 3U << WEFT_UPDATE_STATE,
    .exchanges = true,
    .updates = true,
};

bool weft_update_is_divisible(const weft_node *node, const int *reads) {
    if (node->op != &weft_op_update)
        return false;
    const weft_value *gradient = node->inputs[WEFT_UPDATE_GRADIENT];
    const weft_node *sum = gradient->producer;
    return gradient->kind == WEFT_DENSE && reads[gradient->id] == 1 && sum &&
           sum->op == &weft_op_all_reduce && weft_conversion_axis(sum) == WEFT_DATA_AXIS;
}
