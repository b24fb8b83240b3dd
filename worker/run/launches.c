/* Joining neighbouring updates, cutting a step into segments, and capturing and replaying those. */
#include "worker/run/launches.h"

#include <string.h>

#include "comm/transport.h"
#include "ops/training/update.h"
#include "worker/groups.h"
#include "worker/run/streams.h"
#include "worker/run/timers.h"

/* Fewer are launched as fast as a replay is. */
enum {
    LEAST_REPLAYED = 3
};

static bool is_plain_update(const weft_executor *executor) {
    return executor->kernel->run_many && !executor->scratch_bytes;
}

/* An update's scalars, and a running average's step, start at input 2. */
static bool can_join(const weft_executor *a, const weft_executor *b) {
    bool same = a->kernel == b->kernel && is_plain_update(b) &&
                a->inputs[0].tensor.dtype == b->inputs[0].tensor.dtype &&
                !memcmp(a->attributes, b->attributes, a->op->attributes_size);
    for (int i = WEFT_UPDATE_LEARNING_RATE; same && i < WEFT_UPDATE_STATE; i++)
        same = (i < a->input_count ? a->inputs[i].tensor.data : NULL) ==
               (i < b->input_count ? b->inputs[i].tensor.data : NULL);
    return same;
}

weft_status weft_launches_add_program(weft_launch_list *list, const weft_program *program) {
    weft_arena *arena = list->worker->arena;
    for (int n = 0; n < program->instruction_count; n++) {
        weft_executor *executor = &program->instructions[n].bound->executor;
        weft_launch *last = n ? &list->launches[list->launch_count - 1] : NULL;
        if (!last || !last->update_count || !can_join(last->updates[0], executor)) {
            WEFT_TRY_APPEND(arena, list->launches, list->launch_count,
                            (weft_launch){.instruction = &program->instructions[n]});
            last = &list->launches[list->launch_count - 1];
        }
        if (is_plain_update(executor))
            WEFT_TRY_APPEND(arena, last->updates, last->update_count, executor);
    }
    return NULL;
}

/* The group of a launch that exchanges with other ranks, or NULL. */
static const weft_comm *peers_of(const weft_launch_list *list, const weft_launch *launch) {
    const weft_executor *executor = &launch->instruction->bound->executor;
    if (!executor->op->exchanges)
        return NULL;
    const weft_comm *group = weft_worker_exchange_group(list->worker, executor);
    return weft_comm_size(group) > 1 ? group : NULL;
}

static bool needs_host(const weft_launch_list *list, const weft_launch *launch) {
    const weft_comm *peers = peers_of(list, launch);
    return launch->instruction->bound->executor.kernel->needs_host ||
           (peers && weft_comm_needs_host(peers));
}

static bool can_be_captured(const weft_launch_list *list, int index) {
    const weft_launch *launch = &list->launches[index];
    return !needs_host(list, launch) && (list->captures_exchanges || !peers_of(list, launch));
}

weft_status weft_launches_agree_on_capture(weft_launch_list *list) {
    bool whole = true, equal;
    for (int i = 0; i < list->launch_count; i++)
        whole = whole && !needs_host(list, &list->launches[i]);
    WEFT_TRY(weft_comm_all_equal(list->worker->comm, whole, &equal));
    list->captures_exchanges = whole && equal;
    return NULL;
}

static bool is_wait(const weft_instruction *instruction) {
    return instruction->call == instruction->bound->executor.kernel->wait;
}

weft_status weft_launches_add_timers(weft_launch_list *list) {
    weft_worker *worker = list->worker;
    weft_timed_node *nodes;
    WEFT_TRY_NEW(worker->arena, nodes, list->launch_count);
    for (int i = 0; i < list->launch_count; i++) {
        const weft_launch *launch = &list->launches[i];
        const weft_executor *executor = &launch->instruction->bound->executor;
        bool waits = is_wait(launch->instruction);
        nodes[i] = (weft_timed_node){waits ? "wait" : executor->op->name, executor->origin,
                                     .communicates = peers_of(list, launch) != NULL};
        if (!waits && nodes[i].communicates && !needs_host(list, launch))
            nodes[i].exchange_stream = worker->transport->stream;
    }
    return weft_timers_open(worker->arena, worker->streams, nodes, list->launch_count,
                            &list->timers);
}

static weft_status plan_segments(weft_launch_list *list) {
    for (int first = 0, end = 0; first < list->launch_count; first = end) {
        bool captured = can_be_captured(list, first);
        while (end < list->launch_count && can_be_captured(list, end) == captured)
            end++;
        bool replayed =
            captured && (end - first == list->launch_count || end - first >= LEAST_REPLAYED);
        WEFT_TRY_APPEND(list->worker->arena, list->segments, list->segment_count,
                        (weft_segment){first, end, .replayed = replayed});
    }
    return NULL;
}

static weft_status make_launch(weft_streams *streams, const weft_launch *launch) {
    weft_executor *executor = &launch->instruction->bound->executor;
    if (executor->kernel->needs_host && launch->instruction->call == executor->kernel->run)
        WEFT_TRY(weft_streams_drain(streams));
    for (int i = 0; streams->driver->mark && i < (launch->update_count ? launch->update_count : 1);
         i++)
        streams->driver->mark(launch->update_count ? launch->updates[i] : executor);
    weft_status status = launch->update_count
                             ? executor->kernel->run_many(launch->updates, launch->update_count)
                             : launch->instruction->call(executor);
    return weft_within(status, "%s", executor->origin);
}

static int64_t exchanged_bytes(const weft_worker *worker) {
    return worker->comm ? weft_comm_exchanged_bytes(worker->comm) : 0;
}

static weft_status make_timed_launch(const weft_launch_list *list, int index) {
    int64_t before = exchanged_bytes(list->worker);
    WEFT_TRY(weft_timers_start(list->timers, index));
    WEFT_TRY(make_launch(list->worker->streams, &list->launches[index]));
    return weft_timers_stop(list->timers, index, exchanged_bytes(list->worker) - before);
}

/* Launching blocks when the stream is full, as it may be behind an exchange with a stopped rank. */
static void guard(const weft_worker *worker, bool on) {
    if (worker->streams->pause)
        weft_comm_guard(worker->comm, on ? "waiting for room on the GPU's stream" : NULL);
}

static weft_status launch_each(const weft_launch_list *list, const weft_segment *segment) {
    weft_status status = NULL;
    for (int i = segment->first; !status && i < segment->end; i++) {
        guard(list->worker, !needs_host(list, &list->launches[i]));
        status = list->timers ? make_timed_launch(list, i)
                              : make_launch(list->worker->streams, &list->launches[i]);
    }
    guard(list->worker, false);
    return status;
}

static weft_status capture(const weft_launch_list *list, weft_segment *segment) {
    const weft_streams *streams = list->worker->streams;
    int64_t before = exchanged_bytes(list->worker);
    WEFT_TRY(streams->driver->begin_capture(streams->compute));
    weft_status status = launch_each(list, segment);
    weft_status ending =
        streams->driver->end_capture(streams->compute, list->worker->arena, &segment->recording);
    segment->exchanged_bytes = exchanged_bytes(list->worker) - before;
    return weft_within(weft_first_error(status, ending), "capturing the step");
}

weft_status weft_launches_run(weft_launch_list *list) {
    const weft_streams *streams = list->worker->streams;
    if (!list->segment_count)
        WEFT_TRY(plan_segments(list));
    for (weft_segment *segment = list->segments; segment < list->segments + list->segment_count;
         segment++) {
        if (!segment->replayed || !list->has_run) {
            WEFT_TRY(launch_each(list, segment));
            continue;
        }
        if (!segment->recording)
            WEFT_TRY(capture(list, segment));
        else if (segment->exchanged_bytes)
            weft_comm_count_bytes(list->worker->comm, (size_t)segment->exchanged_bytes);
        guard(list->worker, true);
        weft_status status = streams->driver->replay(streams->compute, segment->recording);
        guard(list->worker, false);
        WEFT_TRY(status);
    }
    list->has_run = true;
    return NULL;
}
