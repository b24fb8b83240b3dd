/* Trying a placement rule's options until one fits the given operand. */
#include "graph/placement_rule.h"

/* Places one operand as an option's entry says. False if it cannot be placed so. */
static bool place_operand(weft_placing *placing, int operand, int entry) {
    const weft_value *value = weft_node_operand(placing->node, operand);
    weft_placement *placement = &placing->placements[operand];
    if (entry < 0) {
        *placement = (weft_placement){.kind = entry == WEFT_TERM ? WEFT_PARTIAL : WEFT_REPLICATED};
        /* Ranks cannot sum a type that is computed in fewer than 32 bits. */
        return entry == WEFT_WHOLE || weft_dtype_size(weft_arithmetic_dtype(value->dtype)) >= 4;
    }
    *placement = placing->given;
    placement->axis = entry;
    return placement->kind == WEFT_SPLIT && weft_placement_fits(placement, &value->shape);
}

static void conclude(weft_placing *placing, bool possible) {
    placing->found =
        possible && weft_placement_equal(&placing->placements[placing->operand], &placing->given);
}

void weft_place_option(weft_placing *placing, const int *inputs, const int *outputs) {
    const weft_node *node = placing->node;
    bool possible = true;
    if (placing->found)
        return;
    for (int i = 0; i < node->input_count; i++)
        possible = possible && place_operand(placing, i, inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        possible = possible && place_operand(placing, node->input_count + i, outputs[i]);
    conclude(placing, possible);
}

void weft_place_all(weft_placing *placing, int entry) {
    bool possible = true;
    if (placing->found)
        return;
    for (int i = 0; i < placing->node->input_count + placing->node->output_count; i++)
        possible = possible && place_operand(placing, i, entry);
    conclude(placing, possible);
}

void weft_place_broadcasting(weft_placing *placing, int axes) {
    const weft_node *node = placing->node;
    const weft_shape *result = &node->outputs[0]->shape;
    int axis = placing->given.axis;
    bool possible = true;
    if (placing->found || placing->given.kind != WEFT_SPLIT || axis >= axes)
        return;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const weft_shape *shape = &weft_node_operand(node, i)->shape;
        bool follows = shape->rank == result->rank && shape->dims[axis] == result->dims[axis];
        possible = possible && place_operand(placing, i, follows ? axis : WEFT_WHOLE);
    }
    conclude(placing, possible);
}

bool weft_place_node(const weft_node *node, int operand, const weft_placement *given,
                     weft_placement *placements) {
    weft_placing placing = {node, operand, *given, placements, false};
    if (node->op->place && given->kind != WEFT_REPLICATED)
        node->op->place(node, &placing);
    return placing.found;
}
