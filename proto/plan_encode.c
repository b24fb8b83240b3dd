/* From a plan to protobuf. */
#include "core/table.h"
#include "proto/plan.h"
#include "proto/plan_custom.h"

typedef struct encoder {
    weft_arena *scratch;
    Weft__Pb__Plan__Plan message;
    weft_table boundaries; /* from the address of some bounds to their index in the message */
} encoder;

/* Points `pointer` at a new message. */
#define TRY_MESSAGE(e, pointer, type)                                                              \
    do {                                                                                           \
        WEFT_TRY_NEW((e)->scratch, pointer, 1);                                                    \
        weft__pb__plan__##type##__init(pointer);                                                   \
    } while (0)

/* Appends a new message to a repeated field, and points `pointer` at it. */
#define TRY_REPEAT(e, parent, field, pointer, type)                                                \
    do {                                                                                           \
        int64_t count_ = (int64_t)(parent)->n_##field;                                             \
        TRY_MESSAGE(e, pointer, type);                                                             \
        WEFT_TRY_APPEND((e)->scratch, (parent)->field, count_, pointer);                           \
        (parent)->n_##field++;                                                                     \
    } while (0)

static weft_status index_boundaries(encoder *e, const weft_placement *split, uint32_t *index) {
    uint32_t *known = weft_table_get(&e->boundaries, &split->bounds, sizeof split->bounds);
    if (!known) {
        Weft__Pb__Plan__Boundaries *message;
        WEFT_TRY_NEW(e->scratch, known, 1);
        *known = (uint32_t)e->message.n_boundaries;
        TRY_REPEAT(e, &e->message, boundaries, message, boundaries);
        message->bounds = (int64_t *)split->bounds;
        message->n_bounds = (size_t)split->parts + 1;
        WEFT_TRY(weft_table_put(e->scratch, &e->boundaries, &split->bounds, sizeof split->bounds,
                                known));
    }
    *index = *known;
    return NULL;
}

static weft_status encode_placement(encoder *e, const weft_placement *placement,
                                    Weft__Pb__Plan__Value *value) {
    Weft__Pb__Plan__Placement *message;
    TRY_REPEAT(e, value, placements, message, placement);
    message->kind = placement->kind;
    if (placement->kind != WEFT_SPLIT)
        return NULL;
    message->axis = (uint32_t)placement->axis;
    message->outer = placement->outer;
    message->inner = placement->inner;
    return index_boundaries(e, placement, &message->boundaries);
}

static weft_status encode_value(encoder *e, const weft_value *value) {
    Weft__Pb__Plan__Value *message;
    TRY_REPEAT(e, &e->message, values, message, value);
    message->name = (char *)value->name;
    message->dtype = value->dtype;
    message->shape = (int64_t *)value->shape.dims;
    message->n_shape = (size_t)value->shape.rank;
    message->role = value->role;
    message->has_capacity = value->kind == WEFT_ROWS;
    message->capacity = value->capacity;
    if (value->role == WEFT_CONSTANT) {
        message->has_data = true;
        message->data.data = (uint8_t *)value->data;
        message->data.len = weft_bytes_of(value->dtype, &value->shape);
    }
    if (value->role == WEFT_VARIABLE) {
        TRY_MESSAGE(e, message->source, source);
        message->source->kind = value->source.kind;
        message->source->path = (char *)value->source.path;
        message->source->offset = value->source.offset;
    }
    message->has_varies = message->varies = value->varies;
    message->has_counts_samples = message->counts_samples = value->counts_samples;
    for (int i = 0; i < WEFT_PLACED_AXES; i++)
        WEFT_TRY(encode_placement(e, &value->placements[i], message));
    return NULL;
}

static weft_status encode_node(encoder *e, const weft_node *node) {
    Weft__Pb__Plan__Node *message;
    TRY_REPEAT(e, e->message.sections[node->section], nodes, message, node);
    message->op = (char *)node->op->name;
    message->attributes = (uint64_t *)node->attributes;
    message->n_attributes = node->op->attributes_size / sizeof(uint64_t);
    message->origin = (char *)node->origin;
    message->stage = node->stage;
    message->has_allows_tf32 = message->allows_tf32 = node->allows_tf32;
    message->has_forward = node->forward != NULL;
    message->forward = node->forward ? (uint32_t)node->forward->id : 0;
    WEFT_TRY_NEW(e->scratch, message->inputs, node->input_count + node->output_count);
    for (int i = 0; i < node->input_count + node->output_count; i++)
        message->inputs[i] = (uint32_t)weft_node_operand(node, i)->id;
    message->outputs = message->inputs + node->input_count;
    message->n_inputs = (size_t)node->input_count;
    message->n_outputs = (size_t)node->output_count;
    return weft_plan_encode_custom(e->scratch, node->op, message);
}

static weft_status encode_graph(encoder *e, const weft_graph *graph) {
    for (int i = 0; i < graph->value_count; i++)
        WEFT_TRY(encode_value(e, graph->values[i]));
    for (int i = 0; i < WEFT_SECTION_COUNT; i++) {
        Weft__Pb__Plan__Section *section;
        TRY_REPEAT(e, &e->message, sections, section, section);
    }
    for (int i = 0; i < graph->node_count; i++)
        WEFT_TRY(encode_node(e, graph->nodes[i]));
    for (int i = 0; i < graph->output_count; i++) {
        Weft__Pb__Plan__Output *output;
        TRY_REPEAT(e, &e->message, outputs, output, output);
        output->name = (char *)graph->outputs[i].name;
        output->value = (uint32_t)graph->outputs[i].value->id;
    }
    return NULL;
}

static weft_status encode(encoder *e, weft_arena *arena, const weft_plan *plan, weft_bytes *bytes) {
    e->message.mesh = (uint32_t *)plan->mesh.sizes;
    e->message.n_mesh = WEFT_MESH_AXES;
    e->message.output_stage = plan->output_stage;
    e->message.updates_through_window = plan->updates_through_window;
    TRY_MESSAGE(e, e->message.micro_batches, boundaries);
    e->message.micro_batches->bounds = (int64_t *)plan->first_samples;
    e->message.micro_batches->n_bounds = (size_t)plan->micro_batches + 1;
    for (int i = 0; i < plan->task_count; i++) {
        Weft__Pb__Plan__Task *task;
        TRY_REPEAT(e, &e->message, schedule, task, task);
        task->tick = (uint32_t)plan->schedule[i].tick;
        task->stage = (uint32_t)plan->schedule[i].stage;
        task->section = plan->schedule[i].section;
        task->micro_batch = (uint32_t)plan->schedule[i].micro_batch;
    }
    WEFT_TRY(encode_graph(e, &plan->graph));

    size_t size = weft__pb__plan__plan__get_packed_size(&e->message);
    if (size > INT32_MAX)
        return weft_refuse(
            "the model's constants pass the limit of 2 GiB; store them as initializers");
    uint8_t *data;
    WEFT_TRY_NEW(arena, data, (int64_t)size);
    *bytes = (weft_bytes){data, weft__pb__plan__plan__pack(&e->message, data)};
    return NULL;
}

weft_status weft_plan_encode(weft_arena *arena, const weft_plan *plan, weft_bytes *bytes) {
    weft_arena scratch = {0};
    encoder e = {.scratch = &scratch, .message = WEFT__PB__PLAN__PLAN__INIT};
    weft_status status = encode(&e, arena, plan, bytes);
    weft_arena_release(&scratch);
    return status;
}
