/* From protobuf to a plan, trusting nothing. */

#include "graph/passes.h"
#include "ops/ops.h"
#include "proto/plan.h"
#include "proto/plan_custom.h"
#include "proto/wire.h"

static weft_status check_boundaries(const Weft__Pb__Plan__Boundaries *message) {
    bool sound = message->n_bounds > 1 && message->bounds[0] == 0;
    for (size_t i = 1; sound && i < message->n_bounds; i++)
        sound =
            message->bounds[i - 1] <= message->bounds[i] && message->bounds[i] <= WEFT_MAX_ELEMENTS;
    return sound ? NULL : weft_refuse("some boundaries do not rise from 0");
}

static weft_status decode_placement(const Weft__Pb__Plan__Plan *plan,
                                    const Weft__Pb__Plan__Value *value, weft_mesh_axis axis,
                                    weft_placement *placement) {
    uint32_t last_kind = axis == WEFT_DATA_AXIS ? WEFT_FLAT : WEFT_PARTIAL;
    if (value->n_placements != WEFT_PLACED_AXES || value->placements[axis]->kind > last_kind)
        return weft_refuse("a value has no valid placement");
    const Weft__Pb__Plan__Placement *message = value->placements[axis];
    *placement = (weft_placement){.kind = message->kind};
    if (message->kind == WEFT_FLAT)
        placement->parts = (int)plan->mesh[axis];
    if (message->kind != WEFT_SPLIT)
        return NULL;
    if (message->axis >= WEFT_MAX_RANK || message->boundaries >= plan->n_boundaries)
        return weft_refuse("a value has no valid split");
    const Weft__Pb__Plan__Boundaries *cut = plan->boundaries[message->boundaries];
    size_t parts = cut->n_bounds - 1, ranks = plan->mesh[axis];
    if (parts != ranks &&
        (axis != WEFT_DATA_AXIS || parts != ranks * (plan->micro_batches->n_bounds - 1)))
        return weft_refuse("a split's boundaries do not fit %zu ranks", ranks);
    *placement = (weft_placement){WEFT_SPLIT,     (int)message->axis, (int)parts,
                                  message->outer, message->inner,     cut->bounds};
    return NULL;
}

static weft_status decode_value(const Weft__Pb__Plan__Plan *plan,
                                const Weft__Pb__Plan__Value *message, weft_graph *graph) {
    if (message->dtype >= WEFT_DTYPE_COUNT || message->role > WEFT_CONSTANT)
        return weft_refuse("a value has an unknown dtype or role");
    weft_value like = {.name = message->name, .dtype = message->dtype, .role = message->role},
               *made;
    WEFT_TRY(weft_shape_from(message->shape, (int64_t)message->n_shape, &like.shape));
    for (weft_mesh_axis axis = 0; axis < WEFT_PLACED_AXES; axis++)
        WEFT_TRY(decode_placement(plan, message, axis, &like.placements[axis]));
    like.varies = message->varies;
    like.counts_samples = message->counts_samples;
    if (like.counts_samples &&
        (like.role != WEFT_CONSTANT || like.dtype != WEFT_F64 || like.shape.rank))
        return weft_refuse("a count of samples is no float64 scalar");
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
                      .stage = message->stage,
                      .origin = message->origin,
                      .allows_tf32 = message->allows_tf32};
    if (message->custom)
        WEFT_TRY(weft_plan_decode_custom(message, graph, &like.op));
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

static weft_status decode_mesh(const Weft__Pb__Plan__Plan *message, weft_plan *plan) {
    uint64_t ranks = message->n_mesh == WEFT_MESH_AXES;
    for (size_t i = 0; i < message->n_mesh && ranks && ranks <= WEFT_MAX_RANKS; i++) {
        ranks *= message->mesh[i];
        plan->mesh.sizes[i] = (int)message->mesh[i];
    }
    if (ranks < 1 || ranks > WEFT_MAX_RANKS ||
        message->micro_batches->n_bounds > WEFT_MAX_MICRO_BATCHES + 1)
        return weft_refuse("it has no valid mesh, or too many micro-batches");
    WEFT_TRY(check_boundaries(message->micro_batches));
    for (size_t i = 0; i < message->n_boundaries; i++)
        WEFT_TRY(check_boundaries(message->boundaries[i]));
    plan->micro_batches = (int)message->micro_batches->n_bounds - 1;
    plan->first_samples = message->micro_batches->bounds;
    plan->output_stage = message->output_stage;
    plan->updates_through_window = message->updates_through_window;
    return NULL;
}

static weft_status decode_schedule(const Weft__Pb__Plan__Plan *message, weft_plan *plan) {
    for (size_t i = 0; i < message->n_schedule; i++) {
        const Weft__Pb__Plan__Task *task = message->schedule[i];
        if ((task->section != WEFT_FORWARD && task->section != WEFT_BACKWARD) ||
            task->micro_batch >= (uint32_t)plan->micro_batches ||
            task->stage >= message->mesh[WEFT_PIPELINE_AXIS] || task->tick > INT32_MAX ||
            (i && task->tick < message->schedule[i - 1]->tick))
            return weft_refuse("task %zu of its schedule is not valid", i);
        WEFT_TRY_APPEND(
            plan->graph.arena, plan->schedule, plan->task_count,
            (weft_task){(int)task->tick, (int)task->stage, task->section, (int)task->micro_batch});
    }
    return NULL;
}

/* Localizing relies on these. */
static weft_status check_nodes(const weft_plan *plan) {
    for (int n = 0; n < plan->graph.node_count; n++) {
        const weft_node *node = plan->graph.nodes[n];
        if (node->stage < WEFT_ANY_STAGE || node->stage >= plan->mesh.sizes[WEFT_PIPELINE_AXIS])
            return weft_refuse("node %d has no valid stage", n);
        WEFT_TRY(weft_check_conversion(node, &plan->mesh));
    }
    return NULL;
}

static weft_status decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan) {
    Weft__Pb__Plan__Plan *message = weft__pb__plan__plan__unpack(NULL, bytes.size, bytes.data);
    if (!message)
        return weft_refuse("it is damaged, or is not a plan");
    WEFT_TRY(weft_arena_defer(arena, weft_free_message, message));
    *plan = (weft_plan){.graph.arena = arena};
    WEFT_TRY(decode_mesh(message, plan));
    WEFT_TRY(decode_schedule(message, plan));
    WEFT_TRY(decode_graph(message, &plan->graph));
    return check_nodes(plan);
}

weft_status weft_plan_decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan) {
    return weft_within(decode(arena, bytes, plan), "cannot read the plan");
}
