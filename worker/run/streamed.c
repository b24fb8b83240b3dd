/* Moving constants, inputs and outputs between the host and a device with streams. */
#include "worker/run/streamed.h"

#include <string.h>

#include "worker/run/run_ends.h"

/* A GPU copies a small input in less time than it takes to start a copy. So the small inputs lie
 * together in memory of their own, which one copy fills. Only a larger input lies in the arena. */
enum {
    SMALL_INPUT_BYTES = 4 << 20
};

typedef struct constants {
    weft_arena scratch;
    weft_buffer **buffers;
    int count;
    weft_carver block;
} constants;

/* A constant has no place in the arena, so its lifetime can say where it lies in the block. */
static weft_status note_constant(constants *found, weft_buffer *buffer, size_t bytes) {
    if (!buffer || !buffer->constant || buffer->variable || buffer->lifetime.last < 0)
        return NULL;
    buffer->lifetime = (weft_lifetime){.bytes = bytes, .last = -1, .offset = found->block.used};
    weft_carve(&found->block, bytes);
    WEFT_TRY_APPEND(&found->scratch, found->buffers, found->count, buffer);
    return NULL;
}

static weft_status find_constants(constants *found, const weft_program *program) {
    for (int n = 0; n < program->instruction_count; n++) {
        const weft_bound *bound = program->instructions[n].bound;
        for (int i = 0; i < bound->executor.input_count; i++)
            WEFT_TRY(note_constant(found, bound->buffers[i],
                                   weft_operand_bytes(&bound->executor.inputs[i])));
    }
    for (int i = 0; i < program->output_count; i++)
        WEFT_TRY(note_constant(found, program->port_buffers[program->input_count + i],
                               weft_tensor_bytes(&program->outputs[i].tensor)));
    return NULL;
}

static weft_status upload_constants(weft_worker *worker, constants *found) {
    char *packed;
    void *memory;
    for (int i = 0; i < worker->program_count; i++)
        WEFT_TRY(find_constants(found, worker->programs[i]));
    WEFT_TRY_POINTER(packed = weft_arena_alloc(&found->scratch, 1, found->block.used));
    WEFT_TRY(weft_within(worker->device.allocate(worker->arena, found->block.used, &memory),
                         "constants"));
    for (int i = 0; i < found->count; i++) {
        weft_buffer *buffer = found->buffers[i];
        memcpy(packed + buffer->lifetime.offset, buffer->constant, buffer->lifetime.bytes);
        buffer->constant = (char *)memory + buffer->lifetime.offset;
    }
    return weft_streams_write(worker->streams, memory, packed, found->block.used);
}

static size_t bytes_of(const weft_port *port) {
    return weft_tensor_bytes(&port->tensor);
}

static bool is_small(const weft_port *port) {
    return bytes_of(port) <= SMALL_INPUT_BYTES;
}

static weft_status add_input_copy(weft_arena *arena, weft_streamed *s, void *to, const void *from,
                                  size_t bytes) {
    if (bytes)
        WEFT_TRY_APPEND(arena, s->input_copies, s->input_copy_count,
                        (weft_copy_runs){to, from, bytes, .runs = 1});
    return NULL;
}

/* The pinned block has the small inputs, the large ones, and then the outputs. */
static weft_status allocate_for_ports(weft_worker *worker, weft_program *program) {
    weft_streamed *s = program->streamed;
    weft_carver small = {0}, rest = {0};
    void *pinned, *staging, *own;
    for (int i = 0; i < program->input_count; i++)
        weft_carve(is_small(&program->inputs[i]) ? &small : &rest, bytes_of(&program->inputs[i]));
    s->input_bytes = small.used + rest.used;
    for (int i = 0; i < program->output_count; i++)
        weft_carve(&rest, bytes_of(&program->outputs[i]));
    WEFT_TRY(
        worker->device.driver->allocate_pinned(worker->arena, small.used + rest.used, &pinned));
    WEFT_TRY(worker->device.allocate(worker->arena, s->input_bytes, &staging));
    WEFT_TRY(worker->device.allocate(worker->arena, small.used, &own));
    s->pinned = memset(pinned, 0, small.used);
    s->staging = staging;
    WEFT_TRY(add_input_copy(worker->arena, s, own, staging, small.used));
    small = (weft_carver){own, 0};
    for (int i = 0; i < program->input_count; i++)
        if (is_small(&program->inputs[i]))
            program->port_buffers[i]->constant = weft_carve(&small, bytes_of(&program->inputs[i]));
    return NULL;
}

static weft_status allocate_for_program(weft_worker *worker, weft_program *program) {
    const weft_driver *driver = worker->device.driver;
    WEFT_TRY_NEW(worker->arena, program->streamed, 1);
    weft_streamed *s = program->streamed;
    s->launches.worker = worker;
    WEFT_TRY_NEW(worker->arena, s->outputs, program->output_count);
    WEFT_TRY_NEW(worker->arena, s->screens, program->input_count);
    WEFT_TRY(driver->new_event(worker->arena, &s->uploaded));
    WEFT_TRY(driver->new_event(worker->arena, &s->consumed));
    return weft_within(allocate_for_ports(worker, program),
                       "inputs and outputs (a smaller --batch needs fewer)");
}

weft_status weft_streamed_allocate(weft_worker *worker) {
    constants found = {0};
    weft_status status = upload_constants(worker, &found);
    weft_arena_release(&found.scratch);
    WEFT_TRY(status);
    for (int i = 0; i < worker->program_count; i++)
        WEFT_TRY(allocate_for_program(worker, worker->programs[i]));
    return worker->parent ? NULL : weft_run_ends_open(worker);
}

/* Gives a port pinned memory, and returns the device's that it had. */
static void *pin(weft_port *port, weft_carver *pinned) {
    void *on_device = port->tensor.data;
    port->tensor.data = weft_carve(pinned, bytes_of(port));
    port->tensor.device = (weft_device_id){WEFT_CPU, 0};
    return on_device;
}

void *weft_streamed_staged_input(const weft_program *program, int input) {
    const weft_streamed *s = program->streamed;
    return s->staging + ((char *)program->inputs[input].tensor.data - s->pinned);
}

static weft_status connect_program(weft_worker *worker, weft_program *program) {
    weft_streamed *s = program->streamed;
    weft_carver pinned = {s->pinned, 0};
    for (int i = 0; i < program->input_count; i++)
        if (is_small(&program->inputs[i]))
            pin(&program->inputs[i], &pinned);
    for (int i = 0; i < program->input_count; i++) {
        weft_port *port = &program->inputs[i];
        if (!strcmp(port->name, WEFT_PREVIOUS_LOSS_INPUT))
            s->previous_loss = weft_streamed_staged_input(program, i);
        if (is_small(port))
            continue;
        void *in_arena = pin(port, &pinned);
        WEFT_TRY(add_input_copy(worker->arena, s, in_arena, weft_streamed_staged_input(program, i),
                                bytes_of(port)));
    }
    for (int i = 0; i < program->output_count; i++)
        s->outputs[i] = pin(&program->outputs[i], &pinned);
    return weft_launches_add_program(&s->launches, program);
}

weft_status weft_streamed_connect(weft_worker *worker) {
    for (int i = 0; i < worker->program_count; i++)
        WEFT_TRY(connect_program(worker, worker->programs[i]));
    return NULL;
}

static weft_status upload(const weft_streams *streams, void *to, const void *from, size_t bytes) {
    weft_copy_runs copy = {to, from, bytes, .runs = 1};
    return bytes ? streams->driver->copy(streams->upload, &copy) : NULL;
}

weft_status weft_streamed_upload(const weft_program *program, const void *const *on_device) {
    const weft_streamed *s = program->streamed;
    const weft_streams *streams = program->worker->streams;
    WEFT_TRY(streams->driver->await(streams->upload, s->consumed));
    if (!on_device)
        WEFT_TRY(upload(streams, s->staging, s->pinned, s->input_bytes));
    for (int i = 0; on_device && i < program->input_count; i++) {
        const weft_port *port = &program->inputs[i];
        WEFT_TRY(upload(streams, weft_streamed_staged_input(program, i),
                        on_device[i] ? on_device[i] : port->tensor.data, bytes_of(port)));
    }
    return streams->driver->record(streams->upload, s->uploaded);
}

/* The previous loss goes first, since it may lie where the inputs are about to go. */
weft_status weft_streamed_take_inputs(const weft_program *program, const void *previous_loss) {
    const weft_streamed *s = program->streamed;
    const weft_streams *streams = program->worker->streams;
    WEFT_TRY(streams->driver->await(streams->compute, s->uploaded));
    if (previous_loss && s->previous_loss)
        WEFT_TRY(weft_streams_copy(streams, s->previous_loss, previous_loss, sizeof(double)));
    for (int i = 0; i < s->input_copy_count; i++)
        WEFT_TRY(streams->driver->copy(streams->compute, &s->input_copies[i]));
    return streams->driver->record(streams->compute, s->consumed);
}

weft_status weft_streamed_download(const weft_program *program, int count) {
    for (int i = 0; i < count; i++)
        WEFT_TRY(weft_streams_copy(program->worker->streams, program->outputs[i].tensor.data,
                                   program->streamed->outputs[i], bytes_of(&program->outputs[i])));
    return NULL;
}
