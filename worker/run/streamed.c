/* Moving constants, inputs and outputs between the host and a device with streams. */
#include "worker/run/streamed.h"

#include <string.h>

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

weft_status weft_upload_constants(weft_worker *worker) {
    constants found = {0};
    weft_status status = upload_constants(worker, &found);
    weft_arena_release(&found.scratch);
    return status;
}

/* Gives a port pinned memory, and returns the device's that it had. */
static void *pin(weft_port *port, weft_carver *pinned) {
    void *on_device = port->tensor.data;
    port->tensor.data = weft_carve(pinned, weft_tensor_bytes(&port->tensor));
    port->tensor.device = (weft_device_id){WEFT_CPU, 0};
    return on_device;
}

static weft_status allocate_for_ports(weft_streamed *s, const weft_program *program,
                                      weft_carver *pinned) {
    weft_worker *worker = s->worker;
    weft_carver data = {0}, rest = {0};
    void *memory;
    for (int i = 0; i < program->input_count; i++)
        weft_carve(weft_is_control_input(program->inputs[i].name) ? &rest : &data,
                   weft_tensor_bytes(&program->inputs[i].tensor));
    for (int i = 0; i < program->output_count; i++)
        weft_carve(&rest, weft_tensor_bytes(&program->outputs[i].tensor));
    WEFT_TRY(worker->device.driver->allocate_pinned(worker->arena, data.used + rest.used, &memory));
    *pinned = (weft_carver){memory, 0};
    s->upload = (weft_copy_runs){.from = memory, .length = data.used, .runs = 1};
    return worker->device.allocate(worker->arena, data.used, &s->upload.to);
}

static weft_status stream_inputs(weft_streamed *s, weft_program *program, weft_carver *pinned) {
    for (int i = 0; i < program->input_count; i++) {
        weft_port *port = &program->inputs[i];
        size_t bytes = weft_tensor_bytes(&port->tensor);
        const char *uploaded = (char *)s->upload.to + pinned->used;
        if (weft_is_control_input(port->name))
            continue;
        weft_copy_runs copy = {pin(port, pinned), uploaded, bytes, .runs = 1};
        if (bytes)
            WEFT_TRY_APPEND(s->worker->arena, s->input_copies, s->input_copy_count, copy);
    }
    for (int i = 0; i < program->input_count; i++) {
        weft_port *port = &program->inputs[i];
        if (!weft_is_control_input(port->name))
            continue;
        void *to = pin(port, pinned);
        WEFT_TRY(weft_launches_add_copy(&s->launches, to, port->tensor.data,
                                        weft_tensor_bytes(&port->tensor)));
    }
    return NULL;
}

static weft_status stream_program(weft_worker *worker, weft_program *program) {
    const weft_driver *driver = worker->device.driver;
    weft_streamed *s;
    weft_carver pinned = {0};
    WEFT_TRY_NEW(worker->arena, s, 1);
    s->worker = s->launches.worker = worker;
    program->streamed = s;
    WEFT_TRY(driver->new_event(worker->arena, &s->uploaded));
    WEFT_TRY(driver->new_event(worker->arena, &s->consumed));
    WEFT_TRY(weft_within(allocate_for_ports(s, program, &pinned),
                         "inputs and outputs (a smaller --batch needs fewer)"));
    WEFT_TRY(stream_inputs(s, program, &pinned));
    WEFT_TRY(weft_launches_add_program(&s->launches, program));
    for (int i = 0; i < program->output_count; i++) {
        weft_port *port = &program->outputs[i];
        const void *from = pin(port, &pinned);
        WEFT_TRY(weft_launches_add_copy(&s->launches, port->tensor.data, from,
                                        weft_tensor_bytes(&port->tensor)));
    }
    return NULL;
}

weft_status weft_stream_programs(weft_worker *worker) {
    for (int i = 0; i < worker->program_count; i++)
        WEFT_TRY(stream_program(worker, worker->programs[i]));
    return NULL;
}

weft_status weft_streamed_upload(weft_streamed *s) {
    const weft_streams *streams = s->worker->streams;
    WEFT_TRY(streams->driver->await(streams->upload, s->consumed));
    if (s->upload.length)
        WEFT_TRY(streams->driver->copy(streams->upload, &s->upload));
    return streams->driver->record(streams->upload, s->uploaded);
}

static weft_status run_step(weft_streamed *s, weft_streams *streams) {
    WEFT_TRY(streams->driver->await(streams->compute, s->uploaded));
    for (int i = 0; i < s->input_copy_count; i++)
        WEFT_TRY(streams->driver->copy(streams->compute, &s->input_copies[i]));
    WEFT_TRY(streams->driver->record(streams->compute, s->consumed));
    streams->in_step = true;
    weft_status status = weft_launches_run(&s->launches);
    streams->in_step = false;
    /* A fault may be what made the host's part of the step fail. */
    return status ? weft_first_error(streams->driver->take_fault(streams->driver_context), status)
                  : weft_streams_drain(streams);
}

weft_status weft_streamed_run(weft_streamed *s, weft_callback meanwhile) {
    weft_streams *streams = s->worker->streams;
    streams->meanwhile = meanwhile;
    weft_status status = run_step(s, streams);
    streams->meanwhile.call = NULL;
    return weft_recode(status, WEFT_FAILED);
}
