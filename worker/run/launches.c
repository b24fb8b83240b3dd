/* Launching a program's instructions on a stream: updates together, and by replay where the host
 * has no part. */
#include <string.h>

#include "ops/training/update.h"
#include "worker/run/streamed.h"

/* Fewer are launched as fast as a replay is. */
enum {
    LEAST_REPLAYED = 3
};

static bool is_plain_update(const weft_executor *executor) {
    return executor->op == &weft_op_update && executor->kernel->run_many &&
           !executor->scratch_bytes;
}

static bool updates_alike(const weft_executor *a, const weft_executor *b) {
    bool alike = a->kernel == b->kernel && is_plain_update(b) &&
                 a->inputs[0].tensor.dtype == b->inputs[0].tensor.dtype &&
                 !memcmp(a->attributes, b->attributes, a->op->attributes_size);
    for (int i = WEFT_UPDATE_LEARNING_RATE; alike && i < WEFT_UPDATE_STATE; i++)
        alike = a->inputs[i].tensor.data == b->inputs[i].tensor.data;
    return alike;
}

weft_status weft_add_launches(weft_streamed *s, const weft_program *program) {
    weft_arena *arena = s->worker->arena;
    for (int n = 0; n < program->instruction_count; n++) {
        weft_executor *executor = &program->instructions[n].bound->executor;
        weft_launch *last = n ? &s->launches[s->launch_count - 1] : NULL;
        if (!last || !last->update_count || !updates_alike(last->updates[0], executor)) {
            WEFT_TRY_APPEND(arena, s->launches, s->launch_count,
                            (weft_launch){.instruction = &program->instructions[n]});
            last = &s->launches[s->launch_count - 1];
        }
        if (is_plain_update(executor))
            WEFT_TRY_APPEND(arena, last->updates, last->update_count, executor);
    }
    return NULL;
}

static bool can_be_captured(const weft_launch *launch, bool with_exchanges) {
    if (!launch->instruction)
        return true;
    const weft_executor *executor = &launch->instruction->bound->executor;
    return !launch->twin && !executor->kernel->needs_host &&
           (with_exchanges || !executor->op->exchanges);
}

bool weft_launches_need_host(const weft_streamed *s) {
    for (int i = 0; i < s->launch_count; i++)
        if (!can_be_captured(&s->launches[i], true))
            return true;
    return false;
}

weft_status weft_plan_stretches(weft_streamed *s, bool with_exchanges) {
    s->stretches = NULL;
    s->stretch_count = 0;
    for (int first = 0, end = 0; first < s->launch_count; first = end) {
        bool captured = can_be_captured(&s->launches[first], with_exchanges);
        while (end < s->launch_count &&
               can_be_captured(&s->launches[end], with_exchanges) == captured)
            end++;
        bool replayed =
            captured && (end - first == s->launch_count || end - first >= LEAST_REPLAYED);
        WEFT_TRY_APPEND(s->worker->arena, s->stretches, s->stretch_count,
                        (weft_stretch){first, end, .replayed = replayed});
    }
    return NULL;
}

static weft_status make_launch(weft_streams *streams, const weft_launch *launch) {
    if (!launch->instruction)
        return streams->driver->copy(streams->compute, &launch->copy);
    weft_executor *executor = &launch->instruction->bound->executor;
    if (executor->kernel->needs_host && launch->instruction->call == executor->kernel->run)
        WEFT_TRY(weft_streams_drain(streams));
    if (launch->twin)
        return weft_launch_staged(streams, launch);
    weft_status status = launch->update_count
                             ? executor->kernel->run_many(launch->updates, launch->update_count)
                             : launch->instruction->call(executor);
    return weft_within(status, "%s", executor->origin);
}

/* Launching blocks when the stream is full, as it may be behind an exchange with a stopped rank. */
static void guard(const weft_worker *worker, bool on) {
    if (worker->streams->pause)
        weft_comm_guard(worker->comm, on ? "waiting for room on the GPU's stream" : NULL);
}

static weft_status launch_each(const weft_streamed *s, const weft_stretch *stretch) {
    weft_status status = NULL;
    for (int i = stretch->first; !status && i < stretch->end; i++) {
        guard(s->worker, can_be_captured(&s->launches[i], true));
        status = make_launch(s->worker->streams, &s->launches[i]);
    }
    guard(s->worker, false);
    return status;
}

static int64_t exchanged_bytes(const weft_worker *worker) {
    return worker->comm ? weft_comm_exchanged_bytes(worker->comm) : 0;
}

static weft_status capture(const weft_streamed *s, weft_stretch *stretch) {
    const weft_streams *streams = s->worker->streams;
    int64_t before = exchanged_bytes(s->worker);
    WEFT_TRY(streams->driver->begin_capture(streams->compute));
    weft_status status = launch_each(s, stretch);
    weft_status ending =
        streams->driver->end_capture(streams->compute, s->worker->arena, &stretch->recording);
    stretch->exchanged_bytes = exchanged_bytes(s->worker) - before;
    return weft_within(weft_first_error(status, ending), "capturing the step");
}

weft_status weft_make_launches(weft_streamed *s) {
    const weft_streams *streams = s->worker->streams;
    for (weft_stretch *stretch = s->stretches; stretch < s->stretches + s->stretch_count;
         stretch++) {
        if (!stretch->replayed || !s->has_run) {
            WEFT_TRY(launch_each(s, stretch));
            continue;
        }
        if (!stretch->recording)
            WEFT_TRY(capture(s, stretch));
        else if (stretch->exchanged_bytes)
            weft_comm_count_bytes(s->worker->comm, (size_t)stretch->exchanged_bytes);
        guard(s->worker, true);
        weft_status status = streams->driver->replay(streams->compute, stretch->recording);
        guard(s->worker, false);
        WEFT_TRY(status);
    }
    s->has_run = true;
    return NULL;
}
