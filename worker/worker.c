/* Opening a worker, giving its programs their memory, and running them. */
#include <string.h>

#include "worker/passes/leading.h"
#include "worker/run/streamed.h"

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
    else
        WEFT_TRY(
            weft_device_add_backend(&(*worker)->device, &weft_leading_backend, &(*worker)->device));
    return comm ? weft_device_add_backend(&(*worker)->device, &weft_exchange_backend,
                                          (*worker)->groups)
                : NULL;
}

weft_status weft_worker_branch(weft_arena *arena, weft_worker *parent, weft_worker **branch) {
    weft_worker *made = *branch = weft_arena_copy(arena, parent, 1, sizeof *parent);
    WEFT_TRY_POINTER(made);
    made->arena = arena;
    made->parent = parent;
    made->preparations = made->variables_by_name = (weft_table){0};
    made->variables = NULL;
    made->programs = NULL;
    made->variable_count = made->program_count = 0;
    for (int i = 0; i < parent->variable_count; i++)
        parent->variables[i]->layout_chosen = true; /* also where this rank had no reader */
    return NULL;
}

void weft_worker_borrow_inputs(weft_worker *worker) {
    worker->borrows_inputs = true;
}

static void *address_of(const weft_buffer *buffer, char *arena) {
    if (!buffer)
        return NULL;
    if (buffer->variable)
        return buffer->variable->operand.tensor.data;
    return buffer->constant ? (void *)buffer->constant : arena + buffer->lifetime.offset;
}

static void resolve_addresses(const weft_program *program, char *arena) {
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

static void free_activations(void *activations) {
    weft_arena_release(&((weft_activations *)activations)->owner);
}

/* Streams replay addresses, so there a branch that needs more gets memory of its own. */
static weft_status provide_activations(weft_worker *worker, size_t bytes) {
    weft_activations *a = worker->parent ? worker->parent->activations : NULL;
    if (!a || (worker->streams && a->bytes < bytes)) {
        WEFT_TRY_NEW(worker->arena, a, 1);
        WEFT_TRY(weft_arena_defer(worker->arena, free_activations, a));
    }
    worker->activations = a;
    if (a->memory && a->bytes >= bytes)
        return NULL;
    weft_activations larger = {.bytes = bytes};
    weft_status status = worker->device.allocate(&larger.owner, bytes, &larger.memory);
    free_activations(status ? &larger : a);
    if (!status)
        *a = larger;
    return status;
}

weft_status weft_worker_load(weft_worker *worker) {
    size_t bytes = 0;
    for (int i = 0; i < worker->program_count; i++)
        if (worker->programs[i]->listing->arena_bytes > bytes)
            bytes = worker->programs[i]->listing->arena_bytes;
    WEFT_TRY(weft_worker_allocate_variables(worker));
    WEFT_TRY(weft_worker_read_weights(worker));
    WEFT_TRY(weft_within(weft_load_packed_copies(worker), "copies of weights"));
    WEFT_TRY(weft_within(provide_activations(worker, bytes),
                         "activations (a smaller --batch needs fewer)"));
    if (worker->streams)
        WEFT_TRY(weft_upload_constants(worker));
    for (int i = 0; i < worker->program_count; i++)
        resolve_addresses(worker->programs[i], worker->activations->memory);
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
    WEFT_TRY(weft_settle_for(listing));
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

weft_status weft_program_run_on(weft_worker *worker, weft_program *program,
                                const void *const *inputs) {
    for (int i = 0; i < program->input_count; i++) {
        const weft_tensor *port = &program->inputs[i].tensor;
        size_t bytes = weft_tensor_bytes(port);
        if (bytes && worker->streams)
            memcpy(port->data, inputs[i], bytes);
        else if (bytes)
            program->listing->ports[i]->constant = inputs[i];
    }
    if (!worker->streams)
        resolve_addresses(program, worker->activations->memory);
    return weft_program_run(program);
}
