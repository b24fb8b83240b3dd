/* Binding a plan: one pass over this rank's nodes that attaches executors, converts layouts where
 * two kernels disagree, and decides which outputs are skipped, written in place or added to. */
#include "worker/bind/bind.h"

#include <string.h>

#include "core/random.h"
#include "graph/passes.h"
#include "graph/unroll.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/fused/sharded_update.h"
#include "ops/movement.h"
#include "worker/bind/attach.h"
#include "worker/bind/exchange.h"
#include "worker/bind/packed_weights.h"
#include "worker/bind/sharded_update.h"
#include "worker/bind/value_buffers.h"
#include "worker/passes/passes.h"
#include "worker/variables.h"

/* A kernel adds its result to a term of the same sum that is at most this far from it. */
enum {
    NEIGHBOURING_TERMS = 32
};

typedef struct binder {
    weft_worker *worker;
    weft_arena *arena;
    weft_graph whole, graph; /* unrolled: with global shapes, and with this rank's */
    weft_buffer_table table;
    weft_program *program;
    weft_bound **bound; /* by node; NULL for one that needs no executor */
    bool *has_backward; /* by node */
    bool plain_exchanges, prepacked_weights;
    /* The latest exchanges that hold memory until their wait, newest first, or NULL. */
    weft_bound *holders[WEFT_MESH_AXES][WEFT_EXCHANGES_IN_FLIGHT];
} binder;

static weft_value_buffers *buffers_of(const binder *s, const weft_value *value) {
    return &s->table.of[value->id];
}

static weft_operand operand_for(const binder *s, const weft_value *value,
                                const weft_layout *layout) {
    return (weft_operand){.tensor = {NULL, value->dtype, value->shape, s->worker->device.id},
                          .kind = value->kind,
                          .capacity = value->capacity,
                          .layout = layout};
}

static weft_operand operand_of_variable(const weft_local_variable *variable) {
    weft_operand operand = variable->operand;
    operand.tensor.data = NULL; /* until the program is loaded */
    return operand;
}

static weft_status new_buffer(binder *s, size_t bytes, const weft_layout *layout,
                              weft_buffer **buffer) {
    return weft_buffer_table_new_buffer(&s->table, bytes, layout, s->program->instruction_count,
                                        buffer);
}

/* NULL on exhaustion. */
static weft_bound *new_bound(binder *s, const weft_node *node, const weft_op_def *op, int inputs,
                             int outputs) {
    int count = inputs + outputs;
    weft_bound *made = weft_arena_alloc(s->arena, 1, sizeof *made);
    weft_operand *operands = weft_arena_alloc(s->arena, count, sizeof *operands);
    weft_buffer **buffers = weft_arena_alloc(s->arena, count, sizeof *buffers);
    if (!made || !operands || !buffers)
        return NULL;
    made->buffers = buffers;
    made->node = node;
    made->executor = (weft_executor){.op = op,
                                     .attributes = node->attributes,
                                     .inputs = operands,
                                     .outputs = operands + inputs,
                                     .input_count = inputs,
                                     .output_count = outputs};
    return made;
}

static void keep_until(weft_buffer *buffer, int instruction) {
    if (buffer && buffer->lifetime.last < instruction)
        buffer->lifetime.last = instruction;
}

/* Appends a run, or the wait of an executor in flight, and keeps its buffers alive until then. */
static weft_status add_instruction(binder *s, weft_bound *bound) {
    const weft_executor *executor = &bound->executor;
    bool waits = bound->in_flight;
    int now = s->program->instruction_count;
    if (!waits && executor->scratch_bytes)
        WEFT_TRY(new_buffer(s, executor->scratch_bytes, NULL, &bound->scratch));
    keep_until(bound->scratch, now);
    bool holds_inputs = weft_exchange_holds_inputs(executor);
    for (int i = waits && !holds_inputs ? executor->input_count : 0;
         i < executor->input_count + executor->output_count; i++)
        keep_until(bound->buffers[i], now);
    for (int i = 0; holds_inputs && i < executor->input_count; i++)
        bound->buffers[i]->pending_reads += waits ? -1 : 1; /* so that no kernel overwrites it */
    bound->in_flight = !waits && executor->kernel->wait;
    WEFT_TRY_APPEND(
        s->arena, s->program->instructions, s->program->instruction_count,
        (weft_instruction){waits ? executor->kernel->wait : executor->kernel->run, bound});
    return NULL;
}

static weft_bound *unfinished_producer(const binder *s, const weft_value *value) {
    weft_bound *bound = value->producer ? s->bound[value->producer->id] : NULL;
    return bound && bound->in_flight ? bound : NULL;
}

static weft_status finish(binder *s, weft_bound *bound) {
    return bound && bound->in_flight ? add_instruction(s, bound) : NULL;
}

static weft_status wait_for(binder *s, const weft_value *value) {
    return finish(s, unfinished_producer(s, value));
}

/* A scattered gradient is first read at the end of the step, and a send never is. To bound the
 * memory that they hold, each waits for the oldest one on its axis of the mesh before it starts. */
static weft_status admit_holder(binder *s, weft_bound *exchange) {
    weft_bound **holders = s->holders[weft_conversion_axis(exchange->node)];
    WEFT_TRY(finish(s, holders[WEFT_EXCHANGES_IN_FLIGHT - 1]));
    memmove(holders + 1, holders, (WEFT_EXCHANGES_IN_FLIGHT - 1) * sizeof(weft_bound *));
    holders[0] = exchange;
    return NULL;
}

/* Before a variable changes, since one of them may be sending it. */
static weft_status finish_holders(binder *s) {
    for (weft_mesh_axis axis = 0; axis < WEFT_MESH_AXES; axis++)
        for (int i = WEFT_EXCHANGES_IN_FLIGHT - 1; i >= 0; i--)
            WEFT_TRY(finish(s, s->holders[axis][i]));
    return NULL;
}

static bool is_weight(const binder *s, const weft_value *value) {
    return value->role == WEFT_VARIABLE || buffers_of(s, value)->master;
}

static bool may_prepack(const binder *s, const weft_value *value) {
    return s->prepacked_weights && is_weight(s, value);
}

/* The buffer that other layouts of the value are made from. */
static weft_buffer *home_of(const binder *s, const weft_value *value) {
    const weft_value_buffers *buffers = buffers_of(s, value);
    return buffers->buffer_count ? buffers->buffers[0] : buffers->master;
}

/* Appends a copy between two buffers, which differ in layout, in dtype or in both. */
static weft_status add_conversion(binder *s, const weft_node *reader, weft_operand input,
                                  weft_buffer *from, weft_operand output, weft_buffer *to) {
    weft_bound *copy = new_bound(s, reader, &weft_op_copy, 1, 1);
    WEFT_TRY_POINTER(copy);
    copy->executor.inputs[0] = input;
    copy->executor.outputs[0] = output;
    copy->executor = weft_conversion(copy->executor.inputs, copy->executor.outputs);
    copy->buffers[0] = from;
    copy->buffers[1] = to;
    WEFT_TRY(weft_worker_attach(s->worker, copy, NULL));
    return add_instruction(s, copy);
}

/* Gives `value` a new buffer, filled from one that holds its elements as `from_dtype`. */
static weft_status convert(binder *s, const weft_node *reader, weft_buffer *from,
                           weft_dtype from_dtype, const weft_value *value,
                           const weft_layout *layout, weft_buffer **to) {
    weft_operand input = operand_for(s, value, from->layout),
                 output = operand_for(s, value, layout);
    input.tensor.dtype = from_dtype;
    WEFT_TRY(new_buffer(s, weft_operand_bytes(&output), layout, to));
    WEFT_TRY(weft_assign_buffer(&s->table, value, *to));
    return add_conversion(s, reader, input, from, output, *to);
}

static weft_status buffer_of_copy(binder *s, weft_local_variable *copy, weft_buffer **buffer) {
    WEFT_TRY_NEW(s->arena, *buffer, 1);
    **buffer = (weft_buffer){.layout = copy->operand.layout, .variable = copy};
    return NULL;
}

/* A buffer that has the value in this layout, converting it if none does. */
static weft_status obtain(binder *s, const weft_node *reader, const weft_value *value,
                          const weft_layout *layout, weft_buffer **buffer) {
    weft_buffer *home = home_of(s, value), *master = buffers_of(s, value)->master;
    if (home->variable && !home->variable->layout_chosen) {
        /* In inference only the bfloat16 copy is read, and is worth packing. */
        home->layout = home->variable->operand.layout =
            master && s->prepacked_weights ? NULL : layout;
        home->variable->layout_chosen = true;
    }
    *buffer = weft_buffer_in_layout(&s->table, value, layout);
    if (*buffer)
        return NULL;
    if (!may_prepack(s, value) && !(master && weft_keeps_bf16_copy(master->variable, layout)))
        return convert(s, reader, home, home == master ? WEFT_F32 : value->dtype, value, layout,
                       buffer);
    weft_local_variable *copy;
    WEFT_TRY(weft_packed_copy((master ? master : home)->variable, value->dtype, layout, &copy));
    WEFT_TRY(buffer_of_copy(s, copy, buffer));
    return weft_assign_buffer(&s->table, value, *buffer);
}

/* If all that reads `value` is a sum: a term of that sum which can be added to where it lies. */
static const weft_value *find_accumulator(const binder *s, const weft_value *value) {
    const weft_node *sum = buffers_of(s, value)->last_reader;
    if (buffers_of(s, value)->pending_reads != 1 || !sum || sum->op != &weft_op_sum ||
        value->kind != WEFT_DENSE)
        return NULL;
    int own = buffers_of(s, value)->last_operand;
    for (int i = own > NEIGHBOURING_TERMS ? own - NEIGHBOURING_TERMS : 0;
         i < sum->input_count && i <= own + NEIGHBOURING_TERMS; i++) {
        const weft_value *term = sum->inputs[i];
        const weft_value_buffers *buffers = buffers_of(s, term);
        if (term->kind == WEFT_DENSE && term->dtype == value->dtype && buffers->buffer_count &&
            !buffers->absorbed && weft_buffer_is_spent(buffers->buffers[0]) &&
            weft_shape_equal(&term->shape, &value->shape) && !unfinished_producer(s, term))
            return term;
    }
    return NULL;
}

/* Describes the operands as they are, for the kernel to say how it wants them. */
static void make_offer(const binder *s, const weft_node *node, const weft_value *accumulator,
                       weft_executor *executor) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_buffer *home = home_of(s, node->inputs[i]);
        bool plain = node->op->exchanges && s->plain_exchanges && !weft_op_mutates(node->op, i);
        executor->inputs[i] = operand_for(s, node->inputs[i], plain ? NULL : home->layout);
        executor->inputs[i].is_variable = is_weight(s, node->inputs[i]);
        executor->inputs[i].may_prepack = may_prepack(s, node->inputs[i]);
    }
    for (int i = 0; i < node->output_count; i++) {
        const weft_value_buffers *buffers = buffers_of(s, node->outputs[i]);
        weft_operand *output = &executor->outputs[i];
        *output = operand_for(s, node->outputs[i], NULL);
        output->request = buffers->pending_reads || node->op->exchanges ? WEFT_WRITE : WEFT_SKIP;
        output->only_for_backward = i >= node->output_count - node->op->saved &&
                                    buffers->backward_reads == buffers->pending_reads;
    }
    if (accumulator) {
        executor->outputs[0].request = WEFT_ADD_TO;
        executor->outputs[0].layout = buffers_of(s, accumulator)->buffers[0]->layout;
    }
    executor->has_backward = s->has_backward[node->id];
}

static weft_buffer *input_to_overwrite(const weft_bound *bound, const weft_operand *output) {
    for (int i = 0; i < bound->executor.input_count && i < 32; i++) {
        weft_buffer *buffer = bound->buffers[i];
        if ((output->overwrites >> i & 1) && weft_buffer_is_spent(buffer) &&
            buffer->layout == output->layout &&
            weft_operand_bytes(&bound->executor.inputs[i]) == weft_operand_bytes(output))
            return buffer;
    }
    return NULL;
}

static weft_status bind_output(binder *s, weft_bound *bound, int index, const weft_value *value,
                               const weft_value *accumulator) {
    weft_operand *output = &bound->executor.outputs[index];
    weft_buffer **buffer = &bound->buffers[bound->executor.input_count + index];
    if (output->request == WEFT_SKIP)
        return NULL;
    if (bound->executor.op == &weft_op_all_gather && bound->buffers[0]->whole) {
        *buffer = bound->buffers[0]->whole;
    } else if (output->request == WEFT_ADD_TO && accumulator) {
        *buffer = buffers_of(s, accumulator)->buffers[0];
        buffers_of(s, accumulator)->absorbed = true;
        weft_release_read(&s->table, accumulator);
    } else if ((*buffer = input_to_overwrite(bound, output)) != NULL) {
        output->request = WEFT_IN_PLACE;
    } else {
        WEFT_TRY(new_buffer(s, weft_operand_bytes(output), output->layout, buffer));
    }
    return weft_assign_buffer(&s->table, value, *buffer);
}

static void note_exchange(binder *s, const weft_node *node, const weft_executor *executor) {
    uint64_t *fingerprint = &s->program->exchange_fingerprints[weft_conversion_axis(node)];
    for (int i = 0; i < executor->input_count; i++) {
        const weft_layout *layout = executor->inputs[i].layout;
        *fingerprint = weft_random_key(*fingerprint, layout ? layout->fingerprint : 0);
    }
}

/* The bfloat16 copy of a weight that the node's kernel will write along with the weight, or NULL.
 */
static weft_local_variable *copy_to_update(const binder *s, const weft_node *node) {
    if (!node->op->updates || node->inputs[WEFT_UPDATE_GRADIENT]->kind != WEFT_DENSE ||
        node->inputs[WEFT_UPDATE_PARAMETER]->role != WEFT_VARIABLE)
        return NULL;
    return weft_bf16_copy(home_of(s, node->inputs[WEFT_UPDATE_PARAMETER])->variable);
}

static weft_status note_mutation(const weft_value *value, weft_buffer *buffer,
                                 const weft_local_variable *updated_copy) {
    if (!buffer->variable)
        return weft_fail("a kernel would change a copy of \"%s\"", value->name);
    buffer = buffer->whole ? buffer->whole : buffer;
    buffer->variable->changes = true;
    for (const weft_local_variable *copy = buffer->variable->next_copy; copy;
         copy = copy->next_copy)
        buffer->has_stale_copies = buffer->has_stale_copies || copy != updated_copy;
    return NULL;
}

static weft_status bind_executor(binder *s, const weft_node *node) {
    weft_local_variable *copy = copy_to_update(s, node);
    weft_bound *bound = new_bound(s, s->graph.nodes[node->id], node->op,
                                  node->input_count + (copy != NULL), node->output_count);
    WEFT_TRY_POINTER(bound);
    const weft_value *accumulator =
        node->output_count ? find_accumulator(s, node->outputs[0]) : NULL;
    make_offer(s, node, accumulator, &bound->executor);
    if (copy) {
        bound->executor.inputs[node->input_count] = operand_of_variable(copy);
        WEFT_TRY(buffer_of_copy(s, copy, &bound->buffers[node->input_count]));
    }
    WEFT_TRY(
        weft_worker_attach(s->worker, bound, node->forward ? s->bound[node->forward->id] : NULL));
    for (int i = 0; i < node->input_count; i++) {
        const weft_layout *layout = bound->executor.inputs[i].layout;
        WEFT_TRY(obtain(s, bound->node, node->inputs[i], layout, &bound->buffers[i]));
        if (weft_op_mutates(node->op, i))
            WEFT_TRY(note_mutation(node->inputs[i], bound->buffers[i], copy));
        /* If this plan does not update the weight, a later one may, so checkpoints must have it. */
        if (weft_op_reads_updated(node->op, i))
            home_of(s, node->inputs[i])->variable->changes = true;
    }
    if (node->op->exchanges)
        note_exchange(s, node, &bound->executor);
    if (weft_exchange_holds_memory(&bound->executor))
        WEFT_TRY(admit_holder(s, bound));
    if (node->op->mutates)
        WEFT_TRY(finish_holders(s));
    for (int i = 0; i < node->output_count; i++)
        WEFT_TRY(bind_output(s, bound, i, node->outputs[i], accumulator));
    s->bound[node->id] = bound;
    return add_instruction(s, bound);
}

static bool computes_nothing(const weft_node *node) {
    bool empty = node->output_count > 0 && !node->op->exchanges;
    for (int i = 0; i < node->output_count; i++)
        empty = empty && weft_shape_count(&node->outputs[i]->shape) == 0;
    return empty;
}

/* A sum whose other terms have been added to this one is that term, in the sum's type. */
static weft_status bind_lone_term(binder *s, const weft_node *sum) {
    const weft_node *reader = s->graph.nodes[sum->id];
    const weft_value *term = sum->inputs[0], *total = sum->outputs[0];
    weft_buffer *buffer;
    WEFT_TRY(obtain(s, reader, term, home_of(s, term)->layout, &buffer));
    return term->dtype == total->dtype
               ? weft_assign_buffer(&s->table, total, buffer)
               : convert(s, reader, buffer, term->dtype, total, buffer->layout, &buffer);
}

/* Whether a slice or a pad only drops or adds rows at the end of axis 0. */
static bool keeps_leading_rows(const weft_node *node) {
    const weft_slice_attributes *at = node->attributes;
    return (node->op == &weft_op_slice || node->op == &weft_op_pad) && at->axis == 0 &&
           at->start == 0 && at->step == 1;
}

/* A GPU's products want a matrix padded to a round number of rows, and then make a gradient that is
 * padded too. Neither needs a kernel: the weight's kept copy has zeros after it, and the leading
 * rows of a value are a view. *buffer is NULL if the node is not of these two kinds. */
static weft_status view_leading_rows(binder *s, const weft_node *node, weft_buffer **buffer) {
    const weft_value *x = node->inputs[0];
    size_t bytes = weft_value_bytes(node->outputs[0]);
    weft_buffer *home = home_of(s, x);
    *buffer = NULL;
    if (node->op == &weft_op_slice) {
        /* A small slice is better copied, so that the rest can be freed. */
        if (!home->layout && weft_buffer_is_spent(home) && 2 * bytes > home->lifetime.bytes)
            *buffer = home;
    } else if (buffers_of(s, x)->master) {
        WEFT_TRY(obtain(s, s->graph.nodes[node->id], x, NULL, &home));
        if (home->variable && weft_pad_packed_copy(home->variable, bytes))
            *buffer = home;
    }
    return NULL;
}

/* `node` is the graph's, less the inputs that have been absorbed. */
static weft_status bind_outputs(binder *s, const weft_node *node) {
    weft_buffer *buffer;
    if (node->op == &weft_op_weight_shard) {
        WEFT_TRY(obtain(s, s->graph.nodes[node->id], node->inputs[0], NULL, &buffer));
        WEFT_TRY(weft_view_weight_shard(s->worker, buffer, &buffer));
        return weft_assign_buffer(&s->table, node->outputs[0], buffer);
    }
    if (computes_nothing(node)) {
        for (int i = 0; i < node->output_count; i++) {
            WEFT_TRY(new_buffer(s, 0, NULL, &buffer));
            WEFT_TRY(weft_assign_buffer(&s->table, node->outputs[i], buffer));
        }
        return NULL;
    }
    if (node->op == &weft_op_reshape) {
        WEFT_TRY(obtain(s, s->graph.nodes[node->id], node->inputs[0], NULL, &buffer));
        return weft_assign_buffer(&s->table, node->outputs[0], buffer);
    }
    if (node->op == &weft_op_sum && node->input_count == 1)
        return bind_lone_term(s, node);
    if (s->worker->streams && keeps_leading_rows(node)) {
        WEFT_TRY(view_leading_rows(s, node, &buffer));
        if (buffer)
            return weft_assign_buffer(&s->table, node->outputs[0], buffer);
    }
    /* A weight's cast can wait for its first reader: no update precedes the backward section. */
    if (node->output_count && weft_master_weight(node->outputs[0]) &&
        node->section <= WEFT_FORWARD) {
        buffers_of(s, node->outputs[0])->master = home_of(s, node->inputs[0]);
        return NULL;
    }
    return bind_executor(s, node);
}

static weft_status bind_node(binder *s, const weft_node *whole) {
    weft_node node = *whole;
    WEFT_TRY_NEW(s->arena, node.inputs, whole->input_count);
    node.input_count = 0;
    for (int i = 0; i < whole->input_count; i++) {
        /* Also where this rank has nothing to compute, so that all ranks wait in one order. */
        WEFT_TRY(wait_for(s, whole->inputs[i]));
        if (!buffers_of(s, whole->inputs[i])->absorbed)
            node.inputs[node.input_count++] = whole->inputs[i];
    }
    WEFT_TRY(bind_outputs(s, &node));
    for (int i = 0; i < node.input_count; i++)
        weft_release_read(&s->table, node.inputs[i]);
    return NULL;
}

static weft_status add_port(binder *s, const char *name, const weft_value *value,
                            weft_buffer *buffer, bool is_input) {
    weft_program *program = s->program;
    const weft_placement *placement = &value->placements[WEFT_DATA_AXIS];
    weft_position at =
        weft_position_for(value, &s->worker->position, s->worker->mesh.sizes[WEFT_DATA_AXIS]);
    weft_port port = {
        name, operand_for(s, value, NULL).tensor,
        placement->kind == WEFT_SPLIT ? weft_split_start(placement, at.on[WEFT_DATA_AXIS]) : 0};
    int count = program->input_count + program->output_count;
    WEFT_TRY_APPEND(s->arena, s->program->port_buffers, count, buffer);
    if (is_input)
        WEFT_TRY_APPEND(s->arena, program->inputs, program->input_count, port);
    else
        WEFT_TRY_APPEND(s->arena, program->outputs, program->output_count, port);
    return NULL;
}

static weft_local_variable describe_share(const binder *s, const weft_value *whole) {
    const weft_position *position = &s->worker->position;
    weft_local_variable variable = {
        whole->name,   whole->dtype,
        whole->shape,  weft_share_of(&whole->shape, whole->placements, position),
        whole->source, .primary = true};
    for (int axis = 0; axis < WEFT_PLACED_AXES; axis++)
        variable.primary = variable.primary &&
                           (whole->placements[axis].kind == WEFT_SPLIT || position->on[axis] == 0);
    return variable;
}

static weft_status bind_given_value(binder *s, const weft_value *value) {
    weft_buffer *buffer;
    if (value->role == WEFT_INPUT) {
        WEFT_TRY(new_buffer(s, weft_bytes_of(value->dtype, &value->shape), NULL, &buffer));
        buffer->pending_reads += s->worker->borrows_inputs; /* the owner's, which never ends */
        WEFT_TRY(add_port(s, value->name, value, buffer, true));
    } else {
        WEFT_TRY_NEW(s->arena, buffer, 1);
        buffer->constant = value->data;
    }
    if (value->role == WEFT_VARIABLE) {
        weft_local_variable wanted = describe_share(s, s->whole.values[value->id]);
        WEFT_TRY(weft_worker_variable(s->worker, &wanted, &value->shape, &buffer->variable));
        buffer->layout = buffer->variable->operand.layout;
    }
    return weft_assign_buffer(&s->table, value, buffer);
}

/* Converts a variable again for the copies that the kernel that changed it did not write. */
static weft_status refresh_copies(binder *s, weft_buffer *buffer) {
    static const weft_node refreshing = {.origin = "the optimizer", .section = WEFT_UPDATE};
    const weft_local_variable *variable = buffer->variable;
    for (weft_local_variable *copy = variable->next_copy; copy; copy = copy->next_copy) {
        weft_buffer *to;
        WEFT_TRY(buffer_of_copy(s, copy, &to));
        WEFT_TRY(add_conversion(s, &refreshing, operand_of_variable(variable), buffer,
                                operand_of_variable(copy), to));
    }
    return NULL;
}

/* An exchange that nothing reads, such as the gather of a sharded update, may still be writing a
 * weight, so the copies are refreshed after all have ended. */
static weft_status end_step(binder *s) {
    for (int n = 0; n < s->graph.node_count; n++)
        WEFT_TRY(finish(s, s->bound[n]));
    for (int i = 0; i < s->graph.value_count; i++)
        if (s->graph.values[i]->role == WEFT_VARIABLE &&
            s->table.of[i].buffers[0]->has_stale_copies)
            WEFT_TRY(refresh_copies(s, s->table.of[i].buffers[0]));
    return NULL;
}

static weft_status bind_graph_output(binder *s, const weft_output *output) {
    static const weft_node ending = {.origin = "the outputs"};
    weft_buffer *buffer;
    WEFT_TRY(wait_for(s, output->value));
    WEFT_TRY(obtain(s, &ending, output->value, NULL, &buffer));
    keep_until(buffer, INT32_MAX);
    return add_port(s, output->name, output->value, buffer, false);
}

weft_status weft_worker_bind(weft_worker *worker, const weft_plan *plan, bool plain_exchanges,
                             weft_program **program) {
    weft_arena *arena = worker->arena;
    binder s = {worker, arena, .whole.arena = arena, .graph.arena = arena,
                .plain_exchanges = plain_exchanges};
    if (memcmp(&plan->mesh, &worker->mesh, sizeof plan->mesh) != 0)
        return weft_refuse("the plan is for another mesh than that of the job's %d ranks",
                           weft_mesh_ranks(&worker->mesh));
    WEFT_TRY(weft_plan_unroll(plan, worker->position.on[WEFT_PIPELINE_AXIS], &s.whole));
    WEFT_TRY(weft_graph_localize(&s.whole, &worker->position, plan->mesh.sizes[WEFT_DATA_AXIS],
                                 &s.graph));
    WEFT_TRY(weft_plan_rows(worker, &s.whole, &s.graph));
    WEFT_TRY(weft_rewrite(worker, plan, &s.graph));
    s.prepacked_weights = weft_may_prepack_weights(worker, &s.graph);
    WEFT_TRY(weft_buffer_table_start(arena, &s.graph, &s.table));
    WEFT_TRY_NEW(arena, s.program, 1);
    WEFT_TRY_NEW(arena, s.bound, s.graph.node_count);
    WEFT_TRY_NEW(arena, s.has_backward, s.graph.node_count);
    for (int i = 0; i < s.graph.node_count; i++)
        if (s.graph.nodes[i]->forward)
            s.has_backward[s.graph.nodes[i]->forward->id] = true;

    for (int i = 0; i < s.graph.value_count; i++)
        if (s.graph.values[i]->role != WEFT_COMPUTED)
            WEFT_TRY(bind_given_value(&s, s.graph.values[i]));
    weft_link_sharded_state(plan, &s.graph, plain_exchanges, &s.table);
    for (int n = 0; n < s.graph.node_count; n++)
        WEFT_TRY(weft_within(bind_node(&s, s.graph.nodes[n]), "%s", s.graph.nodes[n]->origin));
    for (int i = 0; i < s.graph.output_count; i++)
        WEFT_TRY(bind_graph_output(&s, &s.graph.outputs[i]));
    WEFT_TRY(end_step(&s));
    WEFT_TRY(weft_plan_offsets(s.table.lifetimes, s.table.lifetime_count, &s.program->arena_bytes));
    s.program->worker = worker;
    WEFT_TRY_APPEND(arena, worker->programs, worker->program_count, s.program);
    *program = s.program;
    return NULL;
}
