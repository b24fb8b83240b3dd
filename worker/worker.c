/* Opening a worker, giving its programs their memory, and running them. */
#include "worker/streamed.h"

weft_status weft_worker_open(weft_arena *arena, const weft_device *device, weft_comm *comm,
                             weft_worker **worker) {
    WEFT_TRY_NEW(arena, *worker, 1);
    **worker = (weft_worker){.arena = arena, .device = *device, .comm = comm, .mesh = {{1, 1, 1}}};
    if (comm)
        (*worker)->mesh.sizes[WEFT_DATA_AXIS] = weft_comm_size(comm);
    (*worker)->position.on[WEFT_DATA_AXIS] = comm ? weft_comm_rank(comm) : 0;
    (*worker)->groups[WEFT_DATA_AXIS] = comm;
    if (device->driver)
        WEFT_TRY(weft_streams_open(arena, device, &(*worker)->streams));
    return comm ? weft_device_add_backend(&(*worker)->device, &weft_exchange_backend,
                                          (*worker)->groups)
                : NULL;
}

static void *address_of(const weft_buffer *buffer, char *arena) {
    if (!buffer)
        return NULL;
    if (buffer->variable)
        return buffer->variable->operand.tensor.data;
    return buffer->constant ? (void *)buffer->constant : arena + buffer->lifetime.offset;
}

static void resolve_addresses(weft_program *program, char *arena) {
    const weft_listing *listing = program->listing;
    for (int n = 0; n < listing->instruction_count; n++) {
        weft_bound *bound = listing->instructions[n].bound;
        weft_executor *executor = &bound->executor;
        for (int i = 0; i < executor->input_count; i++)
            executor->inputs[i].tensor.data = address_of(bound->buffers[i], arena);
        for (int i = 0; i < executor->output_count; i++)
            executor->outputs[i].tensor.data =
                address_of(bound->buffers[executor->input_count + i], arena);
        executor->scratch = address_of(bound->scratch, arena);
    }
    for (int i = 0; i < program->input_count; i++)
        program->inputs[i].tensor.data = address_of(listing->ports[i], arena);
    for (int i = 0; i < program->output_count; i++)
        program->outputs[i].tensor.data =
            address_of(listing->ports[program->input_count + i], arena);
}

weft_status weft_worker_load(weft_worker *worker) {
    size_t bytes = 0;
    void *arena;
    for (int i = 0; i < worker->program_count; i++)
        if (worker->programs[i]->listing->arena_bytes > bytes)
            bytes = worker->programs[i]->listing->arena_bytes;
    WEFT_TRY(weft_worker_allocate_variables(worker));
    WEFT_TRY(weft_worker_read_weights(worker));
    WEFT_TRY(weft_within(worker->device.allocate(worker->arena, bytes, &arena),
                         "activations (a smaller --batch needs fewer)"));
    if (worker->streams)
        WEFT_TRY(weft_upload_constants(worker));
    for (int i = 0; i < worker->program_count; i++)
        resolve_addresses(worker->programs[i], arena);
    return worker->streams ? weft_stream_programs(worker) : NULL;
}

void weft_worker_profile(weft_worker *worker, weft_profile *profile) {
    for (int i = 0; i < worker->program_count; i++)
        worker->programs[i]->profile = profile;
}

weft_status weft_program_run(const weft_program *program) {
    const weft_listing *listing = program->listing;
    if (listing->streamed) {
        WEFT_TRY(weft_streamed_upload(listing->streamed));
        return weft_streamed_run(listing->streamed, (weft_callback){0});
    }
    for (int i = 0; i < listing->instruction_count; i++) {
        const weft_instruction *instruction = &listing->instructions[i];
        weft_executor *executor = &instruction->bound->executor;
        weft_status status = instruction->call(executor);
        if (status)
            return weft_recode(weft_within(status, "%s", executor->origin), WEFT_FAILED);
        bool waits = instruction->call == executor->kernel->wait;
        weft_profile_node(program->profile, waits ? "wait" : executor->op->name, executor->origin);
    }
    return NULL;
}
