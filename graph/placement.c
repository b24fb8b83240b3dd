/* The arithmetic of splits, and the helpers that placement rules are written with. */
#include "graph/placement.h"

#include <string.h>

#include "graph/graph.h"

weft_status weft_split_evenly(weft_arena *arena, int axis, int64_t size, int parts,
                              weft_placement *placement) {
    int64_t *bounds;
    WEFT_TRY_NEW(arena, bounds, (int64_t)parts + 1);
    for (int i = 0; i < parts; i++)
        bounds[i + 1] = bounds[i] + size / parts + (i < size % parts);
    *placement =
        (weft_placement){WEFT_SPLIT, axis, parts, .outer = 1, .inner = 1, .bounds = bounds};
    return NULL;
}

bool weft_placement_equal(const weft_placement *a, const weft_placement *b) {
    if (a->kind != WEFT_SPLIT || b->kind != WEFT_SPLIT)
        return a->kind == b->kind;
    return a->axis == b->axis && a->parts == b->parts && a->outer == b->outer &&
           a->inner == b->inner &&
           (a->bounds == b->bounds ||
            !memcmp(a->bounds, b->bounds, ((size_t)a->parts + 1) * sizeof a->bounds[0]));
}

bool weft_placement_fits(const weft_placement *placement, const weft_shape *shape) {
    if (placement->kind != WEFT_SPLIT)
        return true;
    int64_t size;
    return placement->axis >= 0 && placement->axis < shape->rank && placement->outer > 0 &&
           placement->inner > 0 &&
           !__builtin_mul_overflow(placement->outer, placement->bounds[placement->parts], &size) &&
           !__builtin_mul_overflow(size, placement->inner, &size) &&
           size == shape->dims[placement->axis];
}

weft_shape weft_local_shape(const weft_shape *global, const weft_placement *placement,
                            int coordinate) {
    weft_shape local = *global;
    if (placement->kind == WEFT_SPLIT) {
        int64_t held = placement->bounds[coordinate + 1] - placement->bounds[coordinate];
        local.dims[placement->axis] = placement->outer * held * placement->inner;
    }
    return local;
}

weft_share weft_share_of(const weft_shape *global, const weft_placement *placement,
                         int coordinate) {
    if (placement->kind != WEFT_SPLIT)
        return (weft_share){1, weft_shape_count(global), 0, weft_shape_count(global)};
    const int64_t *bounds = placement->bounds;
    int64_t unit = placement->inner * weft_shape_span(global, placement->axis + 1, global->rank);
    return (weft_share){.runs = weft_shape_span(global, 0, placement->axis) * placement->outer,
                        .length = (bounds[coordinate + 1] - bounds[coordinate]) * unit,
                        .offset = bounds[coordinate] * unit,
                        .stride = bounds[placement->parts] * unit};
}

/* Places one operand as an option's entry says. False if it cannot be placed so. */
static bool place_operand(weft_placing *placing, int operand, int entry) {
    const weft_value *value = weft_node_operand(placing->node, operand);
    weft_placement *placement = &placing->placements[operand];
    if (entry < 0) {
        *placement = (weft_placement){.kind = entry == WEFT_TERM ? WEFT_PARTIAL : WEFT_REPLICATED};
        return entry == WEFT_WHOLE || weft_dtype_size(value->dtype) >= 4; /* ranks sum no others */
    }
    *placement = placing->given;
    placement->axis = entry;
    return placement->kind == WEFT_SPLIT && value->kind == WEFT_DENSE &&
           weft_placement_fits(placement, &value->shape);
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

void weft_place_alike(weft_placing *placing, int entry) {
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
