/* A damaged checkpoint is passed over for the one before it. A checkpoint of another run is
 * refused, since the older ones beside it would be of that run too. */
#include "trainer/resume/resume.h"

#include <inttypes.h>
#include <math.h>

#include "checkpoint/directory.h"
#include "checkpoint/read.h"
#include "onnx/intent/training/dependence.h"
#include "trainer/resume/unmerge_parameters.h"

/* A tensor that trained in the checkpoint's run, and would not in this one, would silently go back
 * to its initial value. Equal settings do not rule that out: another version of weft may have
 * decided differently what trains. */
static weft_status check_still_trains(weft_session *session, const weft_manifest *manifest) {
    weft_onnx_model *model = session->model;
    weft_table reached = {0};
    WEFT_TRY(weft_ask_for_action(&session->compiler, WEFT_ACTION_STEP));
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

static weft_status check_is_this_run(const weft_resume_request *request,
                                     const weft_manifest *manifest, const weft_run_state *state,
                                     const char **changed) {
    weft_session *session = request->session;
    const weft_run_state *stored = &manifest->state;
    if (weft_is_coordinator(session->job)) {
        weft_changes changes;
        WEFT_TRY(weft_settings_compare(&session->arena, stored->settings, state->settings,
                                       !isinf(stored->best_loss), &changes));
        if (*changes.forbidden)
            return weft_refuse("cannot resume from %s: %s; give what that run was given, or choose "
                               "another --out",
                               manifest->folder, changes.forbidden);
        WEFT_TRY(check_still_trains(session, manifest));
        *changed = *changes.allowed ? changes.allowed : NULL;
    }
    if (stored->step > request->steps)
        return weft_refuse("cannot resume from %s: this run ends before that, at step %" PRId64
                           "; raise --steps or --epochs",
                           manifest->folder, request->steps);
    return weft_checkpoint_check_fit(session->worker, manifest);
}

/* A reader's refusal means damage, and goes to *damage. Any other error is returned. */
static weft_status catch_damage(weft_status status, weft_status *damage) {
    *damage = weft_status_code(status) == WEFT_REFUSED ? status : NULL;
    return *damage ? NULL : status;
}

/* Checkpoints are ordered and pruned by their names, so the manifest must be of the named step. */
static weft_status read_manifest(weft_arena *arena, const char *folder, int64_t step,
                                 weft_manifest *manifest) {
    WEFT_TRY(weft_manifest_read(arena, folder, manifest));
    if (weft_manifest_is_readable(manifest) && manifest->state.step != step)
        return weft_refuse("%s has the manifest of step %" PRId64, folder, manifest->state.step);
    return NULL;
}

double weft_resume_planned_memory(const char *run) {
    weft_arena scratch = {0};
    weft_manifest manifest;
    const char *directory = weft_checkpoint_dir_of(&scratch, run), *folder;
    int64_t step = INT64_MAX;
    bool found = false;
    while (!found && directory && weft_passes(weft_checkpoint_dir_newest(directory, step, &step)) &&
           step) {
        folder = weft_checkpoint_path(&scratch, directory, step, WEFT_CHECKPOINT_WHOLE);
        found = folder && weft_passes(read_manifest(&scratch, folder, step, &manifest)) &&
                weft_manifest_is_readable(&manifest);
    }
    double memory = found ? manifest.state.planned_memory : 0;
    weft_arena_release(&scratch);
    return memory;
}

/* Losses on other validation data cannot be compared. */
static bool validates_alike(const weft_settings *before, const weft_settings *now) {
    return before->validation_data && now->validation_data &&
           before->validation_data->fingerprint == now->validation_data->fingerprint;
}

static weft_status try_checkpoint(const weft_resume_request *request, weft_arena *scratch,
                                  int64_t step, weft_run_state *state, const char **changed,
                                  weft_status *damage) {
    weft_session *session = request->session;
    weft_job *job = session->job;
    const char *folder =
        weft_checkpoint_path(scratch, request->directory, step, WEFT_CHECKPOINT_WHOLE);
    weft_manifest manifest;
    WEFT_TRY_POINTER(folder);
    WEFT_TRY(
        catch_damage(weft_job_agree(job, read_manifest(scratch, folder, step, &manifest)), damage));
    if (*damage)
        return NULL;
    WEFT_TRY(weft_job_agree(job, weft_manifest_check_version(&manifest)));
    WEFT_TRY(weft_unmerge_parameters(scratch, job->comm, session->model, &manifest));
    WEFT_TRY(weft_job_agree(job, check_is_this_run(request, &manifest, state, changed)));
    WEFT_TRY(weft_audit_compare(request->audit, &manifest, state));
    weft_status status = NULL;
    if (request->verifies_first)
        status = weft_job_agree(job, weft_checkpoint_verify(session->worker, &manifest));
    if (!status)
        status = weft_job_agree(job, weft_checkpoint_restore(session->worker, &manifest));
    WEFT_TRY(catch_damage(status, damage));
    if (*damage)
        return NULL;
    state->step = manifest.state.step;
    state->seconds = manifest.state.seconds;
    state->best_loss = manifest.state.best_loss;
    if (weft_is_coordinator(job) && validates_alike(manifest.state.settings, state->settings))
        state->plateau = manifest.state.plateau;
    return weft_comm_broadcast(job->comm, &state->plateau, sizeof state->plateau);
}

weft_status weft_resume(const weft_resume_request *request, weft_run_state *state,
                        const char **changed) {
    weft_job *job = request->session->job;
    const char *directory = request->directory;
    state->step = 0;
    for (int64_t step = INT64_MAX, tried = 0; !state->step; tried++) {
        WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job)
                                         ? weft_checkpoint_dir_newest(directory, step, &step)
                                         : NULL));
        WEFT_TRY(weft_comm_broadcast(job->comm, &step, sizeof step));
        if (!step && tried)
            return weft_job_agree(job,
                                  weft_refuse("every checkpoint in %s is damaged; restore one, "
                                              "or start again with --overwrite",
                                              directory));
        if (!step)
            return NULL;
        weft_arena scratch = {0};
        weft_status damage = NULL;
        weft_status status = try_checkpoint(request, &scratch, step, state, changed, &damage);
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
