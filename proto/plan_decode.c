/* From protobuf to a plan, trusting nothing. */
#include <string.h>

#include "graph/passes.h"
#include "ops/ops.h"
#include "proto/plan.h"
#include "proto/plan.pb-c.h"

static void free_message(void *message) {
    weft__pb__plan__plan__free_unpacked(message, NULL);
}

static weft_status check_boundaries(const Weft__Pb__Plan__Boundaries *message, int ranks) {
    bool sound = message->n_bounds == (size_t)ranks + 1 && message->bounds[0] == 0;
    for (int i = 0; sound && i < ranks; i++)
        sound = message->bounds[i] <= message->bounds[i + 1];
    return sound ? NULL : weft_refuse("a split's boundaries do not fit %d ranks", ranks);
}

static weft_status decode_placement(const Weft__Pb__Plan__Plan *plan,
                                    const Weft__Pb__Plan__Value *value, weft_placement *placement) {
    const Weft__Pb__Plan__Placement *message =
        value->n_placements == 1 ? value->placements[0] : NULL;
    if (!message || message->kind > WEFT_PARTIAL)
        return weft_refuse("a value has no valid placement");
    *placement = (weft_placement){.kind = message->kind};
    if (message->kind != WEFT_SPLIT)
        return NULL;
    if (message->axis >= WEFT_MAX_RANK || message->boundaries >= plan->n_boundaries)
        return weft_refuse("a value has no valid split");
    *placement = (weft_placement){
        WEFT_SPLIT,     (int)message->axis, (int)plan->mesh[0]->size,
        message->outer, message->inner,     plan->boundaries[message->boundaries]->bounds};
    return NULL;
}

static weft_status decode_value(const Weft__Pb__Plan__Plan *plan,
                                const Weft__Pb__Plan__Value *message, weft_graph *graph) {
    if (message->dtype >= WEFT_DTYPE_COUNT || message->role > WEFT_CONSTANT)
        return weft_refuse("a value has an unknown dtype or role");
    weft_value like = {.name = message->name, .dtype = message->dtype, .role = message->role},
               *made;
    WEFT_TRY(weft_shape_from(message->shape, (int64_t)message->n_shape, &like.shape));
    WEFT_TRY(decode_placement(plan, message, like.placements));
    like.kind = message->has_capacity ? WEFT_ROWS : WEFT_DENSE;
    like.capacity = message->capacity;
    if (like.role == WEFT_CONSTANT) {
        if (message->data.len != weft_bytes_of(like.dtype, &like.shape))
            return weft_refuse("a constant's data does not fit its shape");
        /* Kernels expect an aligned address even of what is empty. */
        like.data = message->data.len ? (const void *)message->data.data : message;
    }
    if (like.role == WEFT_VARIABLE) {
        const Weft__Pb__Plan__Source *source = message->source;
        if (!source || source->kind > WEFT_FROM_FILE || source->offset < 0 ||
            (source->kind == WEFT_FROM_FILE && !source->path))
            return weft_refuse("a variable has no valid source");
        like.source = (weft_source){source->kind, source->path, source->offset};
    }
    return weft_graph_add_value(graph, &like, &made);
}

static weft_status find_values(const weft_graph *graph, const uint32_t *ids, size_t count,
                               weft_value **values) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= (uint32_t)graph->value_count)
            return weft_refuse("there is no value %u", ids[i]);
        values[i] = graph->values[ids[i]];
    }
    return NULL;
}

static weft_status decode_node(const Weft__Pb__Plan__Node *message, weft_section section,
                               weft_graph *graph) {
    weft_node *made;
    weft_node like = {.op = weft_op_named(message->op),
                      .attributes = message->attributes,
                      .input_count = (int)message->n_inputs,
                      .output_count = (int)message->n_outputs,
                      .section = section,
                      .origin = message->origin};
    if (!like.op || message->n_attributes * sizeof(uint64_t) != like.op->attributes_size)
        return weft_refuse("op \"%s\" or its attributes are unknown", message->op);
    if (message->has_forward && message->forward >= (uint32_t)graph->node_count)
        return weft_refuse("a node comes before its forward node");
    like.forward = message->has_forward ? graph->nodes[message->forward] : NULL;
    WEFT_TRY_NEW(graph->arena, like.inputs, (int64_t)(message->n_inputs + message->n_outputs));
    like.outputs = like.inputs + like.input_count;
    WEFT_TRY(find_values(graph, message->inputs, message->n_inputs, like.inputs));
    WEFT_TRY(find_values(graph, message->outputs, message->n_outputs, like.outputs));
    return weft_graph_add_node(graph, &like, &made);
}

static weft_status decode_graph(const Weft__Pb__Plan__Plan *message, weft_graph *graph) {
    for (size_t i = 0; i < message->n_values; i++)
        WEFT_TRY(decode_value(message, message->values[i], graph));
    if (message->n_sections != WEFT_SECTION_COUNT)
        return weft_refuse("it has %zu sections", message->n_sections);
    for (weft_section section = 0; section < WEFT_SECTION_COUNT; section++)
        for (size_t i = 0; i < message->sections[section]->n_nodes; i++)
            WEFT_TRY(decode_node(message->sections[section]->nodes[i], section, graph));
    for (size_t i = 0; i < message->n_outputs; i++) {
        weft_value *value;
        WEFT_TRY(find_values(graph, &message->outputs[i]->value, 1, &value));
        WEFT_TRY(weft_graph_add_output(graph, message->outputs[i]->name, value));
    }
    return weft_recode(weft_graph_verify(graph), WEFT_REFUSED);
}

static weft_status decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan) {
    Weft__Pb__Plan__Plan *message = weft__pb__plan__plan__unpack(NULL, bytes.size, bytes.data);
    if (!message)
        return weft_refuse("it is damaged, or is not a plan");
    WEFT_TRY(weft_arena_defer(arena, free_message, message));
    if (message->version != WEFT_PLAN_VERSION)
        return weft_refuse("it has version %u, but this weft reads version %d", message->version,
                           WEFT_PLAN_VERSION);
    if (message->n_mesh != 1 || strcmp(message->mesh[0]->name, "data") != 0 ||
        message->mesh[0]->size < 1 || message->mesh[0]->size > INT32_MAX)
        return weft_refuse("its mesh is not one axis named \""
                           "data"
                           "\"");

    *plan = (weft_plan){.graph.arena = arena, .ranks = (int)message->mesh[0]->size};
    for (size_t i = 0; i < message->n_boundaries; i++)
        WEFT_TRY(check_boundaries(message->boundaries[i], plan->ranks));
    for (size_t i = 0; i < message->n_schedule; i++) {
        const Weft__Pb__Plan__Task *task = message->schedule[i];
        if (task->section >= WEFT_SECTION_COUNT || task->micro_batch > INT32_MAX)
            return weft_refuse("its schedule names no section");
        WEFT_TRY_APPEND(arena, plan->schedule, plan->task_count,
                        (weft_task){task->section, (int)task->micro_batch});
    }
    return decode_graph(message, &plan->graph);
}

weft_status weft_plan_decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan) {
    return weft_within(decode(arena, bytes, plan), "cannot read the plan");
}
