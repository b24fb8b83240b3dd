/* Giving programs their memory, and running them. */
#include "worker/run/run.h"

#include "worker/bind/custom.h"
#include "worker/bind/packed_weights.h"
#include "worker/groups.h"
#include "worker/run/stages.h"
#include "worker/run/streamed.h"
#include "worker/variables.h"
#include "worker/weights.h"

static void *address_of(const weft_buffer *buffer, char *arena) {
    if (!buffer)
        return NULL;
    if (buffer->variable)
        return (char *)buffer->variable->operand.tensor.data + buffer->offset;
    return buffer->constant ? (void *)buffer->constant : arena + buffer->lifetime.offset;
}

static void resolve_addresses(const weft_program *program, char *arena) {
    for (int n = 0; n < program->instruction_count; n++) {
        weft_bound *bound = program->instructions[n].bound;
        weft_executor *executor = &bound->executor;
        for (int i = 0; i < executor->input_count; i++)
            executor->inputs[i].tensor.data = address_of(bound->buffers[i], arena);
        for (int i = 0; i < executor->output_count; i++)
            executor->outputs[i].tensor.data =
                address_of(bound->buffers[executor->input_count + i], arena);
        executor->scratch = address_of(bound->scratch, arena);
    }
    for (int i = 0; i < program->input_count; i++)
        program->inputs[i].tensor.data = address_of(program->port_buffers[i], arena);
    for (int i = 0; i < program->output_count; i++)
        program->outputs[i].tensor.data =
            address_of(program->port_buffers[program->input_count + i], arena);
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
        if (worker->programs[i]->arena_bytes > bytes)
            bytes = worker->programs[i]->arena_bytes;
    WEFT_TRY(weft_worker_allocate_variables(worker));
    WEFT_TRY(weft_worker_read_weights(worker));
    WEFT_TRY(weft_within(weft_load_packed_copies(worker), "copies of weights"));
    WEFT_TRY(weft_within(provide_activations(worker, bytes),
                         "activations (a smaller --batch needs fewer)"));
    if (worker->streams)
        WEFT_TRY(weft_streamed_allocate(worker));
    for (int i = 0; i < worker->program_count; i++)
        resolve_addresses(worker->programs[i], worker->activations->memory);
    if (!worker->streams)
        return NULL;
    WEFT_TRY(
        weft_within(weft_allocate_operator_staging(worker), "operands of registered operators"));
    return weft_streamed_connect(worker);
}

weft_status weft_worker_connect(weft_worker *worker) {
    if (!worker->transport)
        return NULL;
    if (!worker->parent)
        WEFT_TRY(weft_worker_connect_groups(worker));
    for (int i = 0; i < worker->program_count; i++)
        WEFT_TRY(weft_launches_agree_on_capture(&worker->programs[i]->streamed->launches));
    return NULL;
}

void weft_worker_profile(weft_worker *worker, weft_profile *profile) {
    for (int i = 0; i < worker->program_count; i++)
        worker->programs[i]->profile = profile;
}

weft_status weft_program_run(const weft_program *program) {
    weft_pending_run run;
    WEFT_TRY(weft_program_upload(program, NULL));
    WEFT_TRY(weft_program_launch(program, &(weft_run_request){0}, &run));
    return weft_program_finish(&run);
}

void weft_program_borrow(weft_program *program, const void *const *inputs) {
    for (int i = 0; i < program->input_count; i++)
        program->port_buffers[i]->constant = inputs[i];
    resolve_addresses(program, program->worker->activations->memory);
}
