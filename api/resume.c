/* A damaged checkpoint is passed over. One of another run is refused, as the older ones would be.
 */
#include "api/resume.h"

#include <inttypes.h>

#include "api/shelf.h"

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

/* The shelf is ordered and pruned by name, so a name must not lie. */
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
    const char *folder = weft_shelf_path(scratch, c->shelf, step, WEFT_SHELF_WHOLE);
    weft_manifest manifest;
    WEFT_TRY_POINTER(folder);
    WEFT_TRY(
        sort_out(weft_job_agree(job, read_manifest(scratch, folder, step, &manifest)), damage));
    if (*damage)
        return NULL;
    WEFT_TRY(weft_job_agree(job, check_is_this_run(c, &manifest, steps)));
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
        WEFT_TRY(weft_job_agree(
            job, weft_is_coordinator(job) ? weft_shelf_newest(c->shelf, step, &step) : NULL));
        WEFT_TRY(weft_comm_broadcast(job->comm, &step, sizeof step));
        if (!step && tried)
            return weft_job_agree(job,
                                  weft_refuse("every checkpoint in %s is damaged; restore one, "
                                              "or start again with --overwrite",
                                              c->shelf));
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
