/* The stages of a run, on the host and on a device with streams. */
#include "worker/run/stages.h"

#include "core/clock.h"
#include "worker/run/device_memory.h"
#include "worker/run/run_ends.h"
#include "worker/run/streamed.h"
#include "worker/run/timers.h"

weft_status weft_program_await_upload(const weft_program *program) {
    const weft_streamed *s = program->streamed;
    return s ? weft_streams_wait(program->worker->streams, s->uploaded) : NULL;
}

weft_status weft_program_upload(const weft_program *program, const void *const *on_device) {
    return program->streamed ? weft_streamed_upload(program, on_device) : NULL;
}

/* A trace's timers would be recorded again before they have been read. */
bool weft_program_can_overlap(const weft_program *program) {
    return program->streamed && program->streamed->launches.captures_exchanges &&
           !weft_profile_traces(program->profile);
}

bool weft_program_has_run(const weft_program *program) {
    return program->streamed->launches.has_run;
}

static weft_status run_on_host(const weft_program *program) {
    for (int i = 0; i < program->instruction_count; i++) {
        const weft_instruction *instruction = &program->instructions[i];
        weft_executor *executor = &instruction->bound->executor;
        weft_status status = instruction->call(executor);
        if (status)
            return weft_recode(weft_within(status, "%s", executor->origin), WEFT_FAILED);
        bool waits = instruction->call == executor->kernel->wait;
        weft_profile_node(program->profile, waits ? "wait" : executor->op->name, executor->origin);
    }
    return NULL;
}

static const void *loss_of(const weft_program *program) {
    return weft_program_output_on_device(program, WEFT_TRAINING_LOSS);
}

static weft_status launch_nodes(const weft_program *program, weft_callback meanwhile) {
    weft_streams *streams = program->worker->streams;
    weft_launch_list *launches = &program->streamed->launches;
    if (weft_profile_traces(program->profile) && !launches->timers)
        WEFT_TRY(weft_launches_add_timers(launches));
    streams->meanwhile = meanwhile;
    streams->in_step = true;
    weft_status status = weft_launches_run(launches);
    streams->in_step = false;
    streams->meanwhile.call = NULL;
    return status;
}

static weft_status launch_on_streams(const weft_program *program, const weft_run_request *request,
                                     weft_run_end **end) {
    const weft_streams *streams = program->worker->streams;
    const weft_pending_run *before = request->follows;
    double now = weft_now();
    WEFT_TRY(weft_streamed_take_inputs(program, before ? loss_of(before->program) : NULL));
    weft_status status = launch_nodes(program, request->meanwhile);
    /* A fault may be what made the host's part of the run fail. */
    if (status)
        return before
                   ? status
                   : weft_first_error(streams->driver->take_fault(streams->driver_context), status);
    if (!request->is_step)
        WEFT_TRY(weft_streamed_download(program, program->output_count - request->kept_outputs));
    return weft_run_end_append(streams, program->streamed->outputs,
                               request->is_step ? program->output_count : 0, now, end);
}

weft_status weft_program_launch(const weft_program *program, const weft_run_request *request,
                                weft_pending_run *run) {
    weft_run_end *end = NULL;
    WEFT_TRY(program->streamed ? weft_recode(launch_on_streams(program, request, &end), WEFT_FAILED)
                               : run_on_host(program));
    *run = (weft_pending_run){program, request->is_step, weft_now(), end};
    return NULL;
}

static weft_status finish_on_streams(weft_pending_run *run) {
    const weft_program *program = run->program;
    const weft_streams *streams = program->worker->streams;
    const weft_verdict *verdict = run->end->verdict;
    WEFT_TRY(weft_run_end_wait(streams, run->end));
    run->ended_at = run->end->at;
    if (program->streamed->launches.timers)
        WEFT_TRY(weft_timers_read(program->streamed->launches.timers, run->end, program->profile));
    for (int i = 0;
         run->is_step && i < program->output_count && i < WEFT_COUNT_OF(verdict->outputs); i++)
        *(double *)program->outputs[i].tensor.data = verdict->outputs[i];
    /* A fault that came after this step's end is the next step's. */
    return run->is_step && verdict->faulted == 0
               ? NULL
               : streams->driver->take_fault(streams->driver_context);
}

weft_status weft_program_finish(weft_pending_run *run) {
    return run->end ? weft_recode(finish_on_streams(run), WEFT_FAILED) : NULL;
}
