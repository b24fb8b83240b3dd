/* Starting and ending a model. */
#include "trainer/model/model.h"

#include <stdlib.h>

#include "core/checksum.h"
#include "devices/cpu/cpu.h"
#include "onnx/intent/evaluation/evaluation.h"
#include "onnx/intent/training/warnings.h"
#include "trainer/session/devices.h"
#include "worker/run/streams.h"

enum {
    MOST_UNUSED_NAMED = 8
};

weft_status weft_model_new(weft_job *job, weft_model **model) {
    WEFT_TRY_POINTER(*model = calloc(1, sizeof **model));
    (*model)->session.job = job;
    return NULL;
}

static weft_status use_device(weft_model *model) {
    const weft_device *device = &model->session.device;
    if (device->driver)
        WEFT_TRY(device->driver->enter(device->driver_context));
    return weft_cpu_use_threads(&model->scratch, device->threads);
}

/* A rank that has failed alone may have sums in flight, so its memory is left to the abort. */
void weft_model_free(weft_model *model) {
    if (!model || model->broken)
        return;
    weft_status_free(use_device(model));
    weft_status_free(model->ahead.error);
    weft_arena_release(&model->lent);
    for (int i = 0; i < WEFT_PLAN_CACHE_SIZE; i++)
        weft_arena_release(&model->plans[i].arena);
    weft_arena_release(&model->session.arena);
    weft_arena_release(&model->scratch);
    free(model);
}

weft_status weft_model_follow_caller(weft_model *model) {
    weft_worker *worker = model->session.worker;
    return worker->streams ? weft_streams_follow(worker->streams, model->callers_stream) : NULL;
}

weft_status weft_model_enter(weft_model *model) {
    model->session.job->failed_together = false;
    if (model->broken)
        return weft_fail("the model has failed on this rank alone, so the job must be aborted");
    WEFT_TRY(use_device(model));
    return model->is_loaded ? weft_model_follow_caller(model) : NULL;
}

weft_status weft_model_leave(weft_model *model, weft_status status) {
    const weft_session *session = &model->session;
    weft_arena_release(&model->scratch);
    if (session->device.driver)
        session->device.driver->leave(session->device.driver_context);
    if (!status || !weft_failure_is_local(session->job))
        return status;
    model->broken = true;
    status = weft_within(status, "rank %d on %s", weft_rank(session->job), session->cores.host);
    return weft_recode(status, WEFT_FAILED);
}

/* Each rank acts on these by itself, so a difference would part the replicas or stall them. Of most
 * other options, only the coordinator's are read. */
static weft_status check_ranks_have_equal_options(const weft_session *session,
                                                  const weft_model_spec *spec) {
    const weft_train_options *own = &session->options;
    const struct {
        const char *field;
        uint64_t number;
    } fields[] = {
        {"inference_only", session->trains},
        {"loss", own->loss},
        {"learning_rate", weft_checksum(&session->optimizer.learning_rate, sizeof(double), 0)},
        {"schedule", own->schedule},
        {"warmup", (uint64_t)own->warmup},
        {"steps", (uint64_t)own->steps},
        {"seed", own->seed},
        {"precision", own->precision},
        {"parallel", weft_checksum(&own->parallel, sizeof own->parallel, 0)},
        {"chooses_mesh", spec->chooses_mesh},
        {"micro_batches", (uint64_t)own->micro_batches}};
    for (int i = 0; i < WEFT_COUNT_OF(fields); i++) {
        bool equal;
        WEFT_TRY(weft_comm_all_equal(session->job->comm, fields[i].number, &equal));
        if (!equal)
            return weft_job_agree(
                session->job,
                weft_refuse("the ranks differ in the option `%s`; all must give the same",
                            fields[i].field));
    }
    return NULL;
}

static weft_status start_coordinator(weft_session *session, const weft_model_spec *spec) {
    weft_compiler *compiler = &session->compiler;
    int per_node = session->share.ranks_on_host;
    bool gpu = session->device.driver != NULL;
    WEFT_TRY(weft_compiler_start(&session->arena, &session->options, weft_rank_count(session->job),
                                 compiler));
    if (gpu) {
        weft_compiler_target_gpus(compiler, per_node, session->has_nccl, session->gpu_memory);
    } else {
        compiler->options.memory_at_hand = session->host_memory;
        compiler->machine = weft_cpu_machine(session->device.threads, per_node);
    }
    if (session->job->options.transport == WEFT_TRANSPORT_MPI)
        compiler->machine.has_window = false;
    compiler->defers_faults = gpu;
    return weft_session_read_model(session, spec);
}

/* What the model's file adds to the options. */
static void note_what_the_file_decides(const weft_session *session) {
    for (int i = session->options.normalize.count; i < session->normalize.count; i++)
        weft_job_note(session->job,
                      "the model was trained with --normalize %s, which still applies",
                      session->normalize.items[i]);
    const weft_onnx_node *node = session->trains ? NULL : weft_intent_doubtful_draw(session->model);
    if (node)
        weft_job_note(session->job, "%s node %s draws as written; %s", node->type, node->name,
                      node->doubt);
}

weft_status weft_model_start(weft_model *model, const weft_model_spec *spec) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    bool coordinates = weft_is_coordinator(job);
    WEFT_TRY(weft_job_agree(job, weft_session_configure(session, spec)));
    WEFT_TRY(check_ranks_have_equal_options(session, spec));
    WEFT_TRY(weft_open_devices(session));
    WEFT_TRY(weft_job_agree(job, coordinates ? start_coordinator(session, spec) : NULL));
    if (coordinates)
        note_what_the_file_decides(session);
    WEFT_TRY(weft_share_strings(job->comm, &session->arena, &session->normalize));
    WEFT_TRY(
        weft_normalizations_parse(&session->arena, session->normalize, &session->normalizations));
    model->total_steps = spec->options.steps;
    return weft_signature_share(job->comm, &session->arena, &session->signature);
}

static weft_status warn(weft_session *session, const weft_step_facts *facts) {
    const weft_job *job = session->job;
    weft_strings warnings;
    WEFT_TRY(weft_onnx_list_warnings(&session->arena, session->model, session->options.batch_norm,
                                     &warnings));
    for (int i = 0; i < warnings.count; i++)
        weft_job_note(job, "%s", warnings.items[i]);
    for (int i = 0; i < facts->unused_count && i < MOST_UNUSED_NAMED; i++)
        weft_job_note(job, "the loss does not use \"%s\", which is left as it is",
                      facts->unused[i]);
    if (facts->unused_count > MOST_UNUSED_NAMED)
        weft_job_note(job, "nor does it use %d more parameters",
                      facts->unused_count - MOST_UNUSED_NAMED);
    if (facts->lazy_speedup >= 2)
        weft_job_note(
            job, "this optimizer moves every row of the tables at each step, though few are looked "
                 "up; --sparse-update lazy leaves the others alone, which changes the result, and "
                 "should be much faster");
    return NULL;
}

weft_status weft_model_warn(weft_model *model) {
    weft_session *session = &model->session;
    return weft_job_agree(session->job,
                          session->model ? warn(session, &model->plans->facts) : NULL);
}

weft_status weft_model_check_trains(const weft_model *model) {
    return model->session.trains
               ? NULL
               : weft_job_agree(model->session.job,
                                weft_refuse("the model was opened with `inference_only`"));
}
