/* The ranks fill a partial folder, one rename makes it whole, and only then do older checkpoints
 * go. */
#include "trainer/model/checkpoints.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "trainer/resume/resume.h"
#include "trainer/resume/settings.h"

weft_status weft_model_prepare_checkpoints(weft_model *model, weft_dataset *training,
                                           weft_dataset *validation) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    model->audit = (weft_audit){session, training, validation, .started_at = weft_now()};
    model->state.best_loss = INFINITY;
    model->state.planned_memory = session->gpus ? session->compiler.options.memory_at_hand : 0;
    WEFT_TRY(
        weft_job_agree(job, weft_is_coordinator(job)
                                ? weft_settings_list(session, training, validation,
                                                     model->total_steps, &model->state.settings)
                                : NULL));
    return weft_checkpoint_writer_open(&session->arena, session->worker, job->comm, &model->writer);
}

weft_status weft_model_check_store(weft_model *model, const weft_checkpoint_store *store) {
    weft_status status = NULL;
    if (access(store->directory, W_OK | X_OK))
        status = weft_refuse("cannot write to %s: %s; every rank writes checkpoints, so --out must "
                             "be on a file system that all share",
                             store->directory, strerror(errno));
    return weft_job_agree(model->session.job, status);
}

weft_status weft_model_resume(weft_model *model, weft_checkpoint_store *store, int64_t last_step,
                              bool verifies_first, const char **changed) {
    weft_resume_request request = {&model->session, &model->audit, store->directory, last_step,
                                   verifies_first};
    weft_run_state found = model->state;
    *changed = NULL;
    WEFT_TRY(weft_resume(&request, &found, changed));
    store->saved_step = found.step;
    if (found.step)
        model->state = found;
    return NULL;
}

static int how_many_to_keep(const weft_model *model, const weft_checkpoint_store *store) {
    return store->has_older_run ? INT_MAX : model->session.options.keep;
}

static weft_status tidy(const weft_model *model, const weft_checkpoint_store *store) {
    if (!store->has_older_run)
        WEFT_TRY(weft_checkpoint_dir_set_aside_after(store->directory, store->saved_step));
    return weft_checkpoint_dir_prune(store->directory, how_many_to_keep(model, store));
}

weft_status weft_model_tidy_store(weft_model *model, const weft_checkpoint_store *store) {
    weft_job *job = model->session.job;
    return weft_job_agree(job, weft_is_coordinator(job) ? tidy(model, store) : NULL);
}

/* What cannot be removed only takes room, and is tried again next time: NFS keeps a folder while
 * another process, such as an export, has a file open. */
void weft_model_prune_store(const weft_model *model, const weft_checkpoint_store *store, int keep) {
    weft_status status = weft_checkpoint_dir_prune(store->directory, keep);
    if (status)
        weft_job_note(model->session.job, "%s", weft_status_message(status));
    weft_status_free(status);
}

static weft_status write_checkpoint(weft_model *model, weft_checkpoint_store *store, bool hurry) {
    weft_job *job = model->session.job;
    WEFT_TRY(weft_audit_continue(&model->audit, hurry, &model->state));
    weft_status status = weft_checkpoint_write(
        &model->writer, store->directory,
        store->has_older_run ? WEFT_CHECKPOINT_NEW : WEFT_CHECKPOINT_WHOLE, &model->state);
    if (weft_is_coordinator(job) && !status) /* it is whole, even if a rank now fails to answer */
        store->saved_step = model->state.step;
    if (weft_is_coordinator(job))
        weft_model_prune_store(model, store, status ? INT_MAX : how_many_to_keep(model, store));
    WEFT_TRY(weft_job_agree(job, status));
    store->saved_step = model->state.step;
    return NULL;
}

weft_status weft_model_write_checkpoint(weft_model *model, weft_checkpoint_store *store,
                                        bool hurry) {
    if (store->saved_step == model->state.step)
        return NULL;
    return weft_within(write_checkpoint(model, store, hurry), "checkpoint of step %" PRId64,
                       model->state.step);
}
