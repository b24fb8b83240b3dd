/* Planning a batch of new sizes. All ranks see the same keys, so they keep and drop the same plans.
 */
#include "trainer/model/plan_cache.h"

#include <inttypes.h>

#include "proto/plan.h"
#include "trainer/loader/alignment.h"
#include "trainer/loader/preprocessing.h"
#include "trainer/loader/whole.h"
#include "trainer/session/binding.h"

weft_cached_plan *weft_model_find_plan(weft_model *model, const weft_batch *batch) {
    for (weft_cached_plan *plan = model->plans; plan < model->plans + WEFT_PLAN_CACHE_SIZE; plan++)
        if (plan->feed.program && plan->key == batch->key)
            return plan;
    return NULL;
}

/* A few rows may leave in doubt what a full batch shows, and must never mean something else. So a
 * shorter batch takes the answers of a pinned plan of its kind. */
static const weft_batch_intent *known_intent(const weft_model *model, const weft_batch *batch) {
    for (const weft_cached_plan *plan = model->plans; plan < model->plans + model->pinned_plans;
         plan++)
        if (plan->kind == batch->kind && plan->samples >= batch->samples)
            return &plan->intent;
    return NULL;
}

/* By now the files' names may lead to other files, such as the saved model. The coordinator still
 * has the files that it opened. */
static void take_weights_from_coordinator(weft_graph *graph) {
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->source.kind == WEFT_FROM_FILE)
            graph->values[i]->source = (weft_source){.kind = WEFT_FROM_COORDINATOR};
}

static weft_status compile(weft_model *model, weft_arena *scratch, const weft_batch *batch,
                           weft_cached_plan *cached, int64_t *classes, weft_bytes *bytes) {
    weft_compiler *compiler = &model->session.compiler;
    const weft_batch_intent *known = known_intent(model, batch);
    weft_step_facts *facts = &cached->facts;
    weft_plan plan;
    if (known)
        cached->intent = *known;
    else
        WEFT_TRY(weft_interpret(compiler, &cached->arena, batch, &cached->intent));
    WEFT_TRY(
        weft_compile(compiler, scratch, batch, &cached->intent, cached->has_rows, &plan, facts));
    WEFT_TRY_POINTER(facts->unused = weft_arena_copy(&cached->arena, facts->unused,
                                                     facts->unused_count, sizeof *facts->unused));
    classes[0] = facts->classes;
    for (int i = 0; i < cached->intent.added_count; i++)
        classes[cached->intent.added[i].term] = facts->added_classes[i];
    facts->added_classes = NULL; /* which was in the scratch memory */
    if (model->is_loaded)
        take_weights_from_coordinator(&plan.graph);
    return weft_plan_encode(scratch, &plan, bytes);
}

/* A variable that only a branch holds is lost when its plan is dropped. */
static weft_status check_branch(const weft_worker *branch) {
    for (int i = 0; i < weft_worker_variable_count(branch); i++) {
        const weft_local_variable *variable = weft_worker_variable_at(branch, i);
        if (variable->changes)
            return weft_refuse(
                "this batch trains \"%s\", which the example did not; open the model "
                "with an example that does",
                variable->name);
    }
    return NULL;
}

static weft_status bind_to_branch(weft_session *session, weft_arena *arena, weft_bytes bytes,
                                  weft_program **program) {
    weft_worker *branch;
    WEFT_TRY(weft_worker_branch(arena, session->worker, &branch));
    WEFT_TRY(weft_session_bind(session, arena, branch, bytes, program));
    WEFT_TRY(weft_job_agree(session->job, check_branch(branch)));
    return weft_session_load(session, branch);
}

/* The coordinator decides, as only it knows the model's layers. */
static weft_status share_preprocessing(weft_model *model, weft_arena *scratch,
                                       const weft_batch *batch, weft_preprocessing **arrays) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    int count = weft_batch_input_count(&session->signature);
    WEFT_TRY_NEW(scratch, *arrays, count);
    WEFT_TRY(weft_job_agree(job, session->model ? weft_preprocessing_decide(session, batch, *arrays)
                                                : NULL));
    if (session->model && model->pinned_plans == 0)
        weft_note_unmoved_labels(session, batch);
    return weft_comm_broadcast(job->comm, *arrays, (size_t)count * sizeof **arrays);
}

static weft_status make_plan(weft_model *model, weft_arena *scratch, const weft_batch *batch,
                             weft_cached_plan *cached) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    int outputs = session->signature.outputs.count, terms = session->signature.labels.count;
    int64_t *classes; /* of each term */
    weft_bytes bytes = {0};
    weft_preprocessing *arrays;
    weft_program *program;
    WEFT_TRY_NEW(scratch, classes, terms);
    WEFT_TRY_NEW(&cached->arena, cached->has_rows, outputs);
    WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job)
                                     ? compile(model, scratch, batch, cached, classes, &bytes)
                                     : NULL));
    WEFT_TRY(weft_comm_broadcast(job->comm, classes, (size_t)terms * sizeof *classes));
    WEFT_TRY(weft_comm_broadcast(job->comm, cached->has_rows, (size_t)outputs * sizeof(bool)));
    WEFT_TRY(share_preprocessing(model, scratch, batch, &arrays));
    WEFT_TRY(model->is_loaded
                 ? bind_to_branch(session, &cached->arena, bytes, &program)
                 : weft_session_bind(session, &session->arena, session->worker, bytes, &program));
    weft_status status =
        weft_feed_open(&cached->arena, session, batch->action, classes, program, &cached->feed);
    return weft_job_agree(
        job, status ? status
                    : weft_preprocessing_attach(&cached->arena, session, arrays, &cached->feed));
}

static void drop(weft_cached_plan *cached) {
    weft_arena_release(&cached->arena);
    *cached = (weft_cached_plan){0};
}

static weft_status add_plan(weft_model *model, const weft_batch *batch, weft_cached_plan **made) {
    weft_cached_plan *oldest = model->plans + model->pinned_plans;
    for (weft_cached_plan *plan = oldest; plan < model->plans + WEFT_PLAN_CACHE_SIZE; plan++)
        oldest = plan->used_at < oldest->used_at ? plan : oldest;
    drop(*made = oldest);
    *oldest = (weft_cached_plan){.key = batch->key, .kind = batch->kind, .samples = batch->samples};
    weft_arena scratch = {0};
    weft_status status = make_plan(model, &scratch, batch, oldest);
    weft_arena_release(&scratch);
    if (status && !weft_failure_is_local(model->session.job))
        drop(oldest);
    model->pinned_plans += !status && !model->is_loaded;
    return status;
}

weft_status weft_model_plan(weft_model *model, const weft_batch *batch, weft_cached_plan **plan) {
    *plan = weft_model_find_plan(model, batch);
    if (!*plan)
        WEFT_TRY(add_plan(model, batch, plan));
    (*plan)->used_at = ++model->uses;
    return NULL;
}

static weft_status plan_for_loader(weft_model *model, weft_loader *loader, const weft_batch *batch,
                                   weft_cached_plan **plan) {
    WEFT_TRY(weft_model_plan(model, batch, plan));
    return weft_job_agree(model->session.job, weft_loader_connect(loader, &(*plan)->feed));
}

weft_status weft_model_plan_all(weft_model *model, weft_loader *loader, weft_cached_plan **full) {
    weft_cached_plan *plan;
    WEFT_TRY(weft_loader_share(loader));
    weft_batch first = weft_loader_batch(loader, (weft_order){0}, 0);
    weft_batch last = weft_loader_batch(loader, first.order, weft_loader_batch_count(loader) - 1);
    WEFT_TRY(weft_within_whole_arrays(plan_for_loader(model, loader, &first, full), &model->session,
                                      &first));
    return weft_within(plan_for_loader(model, loader, &last, &plan),
                       "the last batch has %" PRId64 " sample%s", last.samples,
                       last.samples == 1 ? "" : "s");
}

weft_status weft_model_load(weft_model *model) {
    WEFT_TRY(weft_session_load(&model->session, model->session.worker));
    model->is_loaded = true;
    return NULL;
}
