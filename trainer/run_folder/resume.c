/* A damaged checkpoint is passed over. One of another run is refused, as the older ones would be.
 */
#include "trainer/run_folder/resume.h"

#include <inttypes.h>

#include "checkpoint/directory.h"
#include "onnx/intent/training/dependence.h"
#include "trainer/report/history.h"
#include "trainer/run_folder/best.h"
#include "trainer/run_folder/unmerge_parameters.h"

/* A tensor that has trained, and now would not, would silently go back to its first value. The
 * settings do not show that where it is weft's own reading of the model that has changed. */
static weft_status check_still_trains(weft_session *session, const weft_manifest *manifest) {
    const weft_onnx_model *model = session->model;
    weft_table reached = {0};
    WEFT_TRY(weft_trace_outputs(&session->arena, model, WEFT_DEPENDS_BY_GRADIENT, &reached));
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        if (one->use == WEFT_ONNX_STATISTIC || !weft_table_find(&manifest->tensors, one->name))
            continue;
        if (one->use != WEFT_ONNX_PARAMETER || !weft_table_find(&reached, one->name))
            return weft_refuse(
                "cannot resume from %s: \"%s\" trained in that run, and would not in "
                "this one; %s",
                manifest->folder, one->name,
                one->use != WEFT_ONNX_PARAMETER
                    ? "name it with --train"
                    : "`weft export` the checkpoint, and train that model");
    }
    return NULL;
}

static weft_status check_is_this_run(weft_checkpoints *c, const weft_manifest *manifest,
                                     int64_t steps) {
    WEFT_TRY(weft_manifest_check_version(manifest));
    if (weft_is_coordinator(c->session->job)) {
        weft_changes changes;
        WEFT_TRY(weft_settings_compare(&c->session->arena, &manifest->state, &c->state, &changes));
        if (*changes.forbidden)
            return weft_refuse("cannot resume from %s: %s; give what that run was given, or choose "
                               "another --out",
                               manifest->folder, changes.forbidden);
        WEFT_TRY(check_still_trains(c->session, manifest));
        c->changed = *changes.allowed ? changes.allowed : NULL;
    }
    if (manifest->state.step > steps)
        return weft_refuse("cannot resume from %s: this run ends before that, at step %" PRId64
                           "; raise --steps or --epochs",
                           manifest->folder, steps);
    return weft_checkpoint_check_fit(c->session->worker, manifest);
}

/* Of the status of reading: a refusal goes to *damage, and any other error is returned. */
static weft_status sort_out(weft_status status, weft_status *damage) {
    *damage = weft_status_code(status) == WEFT_REFUSED ? status : NULL;
    return *damage ? NULL : status;
}

/* The directory is ordered and pruned by name, so a name must not lie. */
static weft_status read_manifest(weft_arena *arena, const char *folder, int64_t step,
                                 weft_manifest *manifest) {
    WEFT_TRY(weft_manifest_read(arena, folder, manifest));
    if (manifest->version == WEFT_CHECKPOINT_VERSION && manifest->state.step != step)
        return weft_refuse("%s has the manifest of step %" PRId64, folder, manifest->state.step);
    return NULL;
}

static weft_status try_one(weft_checkpoints *c, weft_arena *scratch, int64_t step, int64_t steps,
                           weft_status *damage) {
    weft_job *job = c->session->job;
    const char *folder = weft_checkpoint_path(scratch, c->directory, step, WEFT_CHECKPOINT_WHOLE);
    weft_manifest manifest;
    WEFT_TRY_POINTER(folder);
    WEFT_TRY(
        sort_out(weft_job_agree(job, read_manifest(scratch, folder, step, &manifest)), damage));
    if (*damage)
        return NULL;
    WEFT_TRY(weft_separate_merged_pieces(scratch, job->comm, c->session->model, &manifest));
    WEFT_TRY(weft_job_agree(job, check_is_this_run(c, &manifest, steps)));
    WEFT_TRY(weft_audit_compare(&c->audit, &manifest, &c->state));
    weft_worker *worker = c->session->worker;
    weft_status status =
        c->verifies_first ? weft_job_agree(job, weft_checkpoint_verify(worker, &manifest)) : NULL;
    status = status ? status : weft_job_agree(job, weft_checkpoint_restore(worker, &manifest));
    WEFT_TRY(sort_out(status, damage));
    if (*damage)
        return NULL;
    c->state.step = manifest.state.step;
    c->state.seconds = manifest.state.seconds;
    c->state.best_loss = manifest.state.best_loss;
    c->saved_step = step;
    return NULL;
}

weft_status weft_resume(weft_checkpoints *c, int64_t steps) {
    weft_job *job = c->session->job;
    for (int64_t step = INT64_MAX, tried = 0; !c->saved_step; tried++) {
        WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job)
                                         ? weft_checkpoint_dir_newest(c->directory, step, &step)
                                         : NULL));
        WEFT_TRY(weft_comm_broadcast(job->comm, &step, sizeof step));
        if (!step && tried)
            return weft_job_agree(job,
                                  weft_refuse("every checkpoint in %s is damaged; restore one, "
                                              "or start again with --overwrite",
                                              c->directory));
        if (!step)
            return NULL;
        weft_arena scratch = {0};
        weft_status damage = NULL, status = try_one(c, &scratch, step, steps, &damage);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
        if (damage)
            weft_job_note(job,
                          "the checkpoint of step %" PRId64 " is damaged, and is passed over: %s",
                          step, weft_status_message(damage));
        weft_status_free(damage);
    }
    return NULL;
}

static weft_status refuse_to_replace(const weft_checkpoints *c, const char *model) {
    return weft_refuse("cannot resume: %s has no checkpoint, and starting again would replace %s; "
                       "pass --overwrite for that, or choose another --out",
                       c->folder->path, model);
}

/* The final model may be of a later step than any checkpoint that is left. Only the metrics say
 * where the last job ended. */
static weft_status guard_final_model(const weft_checkpoints *c, int64_t steps) {
    const weft_folder *folder = c->folder;
    weft_history *history;
    bool exists;
    WEFT_TRY(weft_path_exists(folder->model, &exists));
    if (!exists)
        return NULL;
    if (!c->saved_step)
        return refuse_to_replace(c, folder->model);
    WEFT_TRY_NEW(&c->session->arena, history, 1);
    WEFT_TRY(weft_history_read(history, folder->own.metrics));
    int64_t reached = history->job_count ? history->jobs[history->job_count - 1].last_step : 0;
    if (reached <= steps)
        return NULL;
    return weft_refuse("cannot resume: the run in %s reached step %" PRId64 ", whose checkpoint is "
                       "gone, and this one would replace %s at step %" PRId64 "; raise --steps or "
                       "--epochs, move that model away, or start again with --overwrite",
                       folder->path, reached, folder->model, steps);
}

/* A job that was killed before its first checkpoint may have saved a best model. */
static weft_status guard_best_model(weft_checkpoints *c) {
    const weft_run_files *files = c->folder->files;
    weft_best best;
    bool exists;
    WEFT_TRY(weft_path_exists(files->best_model, &exists));
    WEFT_TRY(weft_best_read(files, &c->state, &best));
    if (exists && !c->saved_step && !best.same_run)
        return refuse_to_replace(c, files->best_model);
    if (best.other_data)
        return weft_refuse("cannot resume: %s was chosen on other --val-data; give that data, or "
                           "choose another --out",
                           files->best_model);
    c->state.best_loss = fmin(c->state.best_loss, best.loss);
    return NULL;
}

weft_status weft_resume_guard_models(weft_checkpoints *c, int64_t steps) {
    weft_job *job = c->session->job;
    WEFT_TRY(weft_job_agree(job, c->folder ? guard_final_model(c, steps) : NULL));
    WEFT_TRY(weft_job_agree(job, c->folder ? guard_best_model(c) : NULL));
    return weft_comm_broadcast(job->comm, &c->state.best_loss, sizeof c->state.best_loss);
}
