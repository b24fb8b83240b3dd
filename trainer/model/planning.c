/* The way of a plan: compiled on the coordinator, sent as protobuf, and bound on every rank. */
#include <inttypes.h>
#include <string.h>

#include "trainer/loader/data_consistency.h"

/* What the coordinator tells the workers beside a plan. */
typedef struct announcement {
    int64_t classes;
    char output[128]; /* the start of the name of the output that has the classes */
} announcement;

static weft_status compile(weft_session *session, weft_step_request request,
                           const weft_sources *sources, int64_t rows, weft_bytes *bytes,
                           weft_step_facts *facts) {
    weft_arena scratch = {0};
    weft_plan plan;
    request.feed.model = session->model;
    weft_status status =
        weft_compile(&session->compiler, &scratch, request, sources, rows, &plan, facts);
    status = status ? status : weft_plan_encode(&session->arena, &plan, bytes);
    weft_arena_release(&scratch);
    return status;
}

static weft_status bind_alike(weft_session *session, weft_worker *worker, const weft_plan *plan,
                              bool plain_exchanges, weft_program **program) {
    weft_status status = weft_worker_bind(worker, plan, plain_exchanges, program);
    return weft_job_agree(
        session->job, session->model ? weft_within(status, "%s", session->model->path) : status);
}

weft_status weft_session_bind(weft_session *session, weft_arena *arena, weft_worker *worker,
                              weft_bytes bytes, weft_program **program) {
    weft_job *job = session->job;
    weft_plan *plan;
    bool alike;
    WEFT_TRY(weft_comm_broadcast(job->comm, &bytes.size, sizeof bytes.size));
    if (!weft_is_coordinator(job))
        WEFT_TRY_POINTER(bytes.data = weft_arena_alloc(arena, 1, bytes.size));
    WEFT_TRY(weft_comm_broadcast(job->comm, (void *)bytes.data, bytes.size));
    WEFT_TRY_NEW(arena, plan, 1);
    WEFT_TRY(weft_job_agree(job, weft_plan_decode(arena, bytes, plan)));
    if (!session->has_mesh)
        WEFT_TRY(weft_worker_join(worker, &plan->mesh));
    session->has_mesh = true;
    WEFT_TRY(bind_alike(session, worker, plan, false, program));
    /* Uneven shares or unlike processors can make a library choose different layouts. */
    WEFT_TRY(weft_worker_compare_layouts(worker, *program, &alike));
    return alike ? NULL : bind_alike(session, worker, plan, true, program);
}

static weft_status plan_feed(weft_session *session, const weft_step_request *request,
                             const weft_sources *sources, int64_t rows, weft_feed *feed,
                             weft_step_facts *facts) {
    weft_job *job = session->job;
    bool coordinates = weft_is_coordinator(job);
    weft_bytes bytes = {0};
    announcement *news;
    WEFT_TRY_NEW(&session->arena, news, 1);
    WEFT_TRY(weft_job_agree(
        job, coordinates ? compile(session, *request, sources, rows, &bytes, facts) : NULL));
    if (coordinates) {
        *news = (announcement){.classes = facts->classes};
        if (facts->classes)
            strncpy(news->output, session->model->outputs[sources->intent.target.output].name,
                    sizeof news->output - 1);
    }
    WEFT_TRY(weft_comm_broadcast(job->comm, news, sizeof *news));

    weft_program *program;
    WEFT_TRY(weft_session_bind(session, &session->arena, session->worker, bytes, &program));
    feed->program = program;
    return weft_job_agree(job, weft_sources_connect(sources, news->classes, news->output, feed));
}

weft_status weft_session_plan(weft_session *session, weft_step_request request,
                              const weft_sources *sources, int64_t batch, weft_batches *batches,
                              weft_step_facts *facts) {
    WEFT_TRY(weft_check_data_consistency(session, sources));
    int64_t samples = batch ? sources->samples : 1;
    WEFT_TRY(weft_comm_broadcast(session->job->comm, &samples, sizeof samples));
    int64_t rows = batch < samples ? batch : samples;
    *batches = (weft_batches){.samples = samples, .batch = rows ? rows : 1, .whole = !rows};
    WEFT_TRY(plan_feed(session, &request, sources, rows, &batches->full, facts));
    int64_t left = samples % batches->batch;
    if (left == 0)
        return NULL;
    return weft_within(plan_feed(session, &request, sources, left, &batches->last, facts),
                       "the last batch has %" PRId64 " sample%s", left, left == 1 ? "" : "s");
}
