/* Comparing the folder's saved models with the checkpoint that was resumed. */
#include "trainer/run_folder/guard_models.h"

#include <inttypes.h>

#include "trainer/report/history.h"
#include "trainer/run_folder/best.h"

static weft_status refuse_to_replace(const weft_folder *folder, const char *model) {
    return weft_refuse("cannot resume: %s has no checkpoint, and starting again would replace %s; "
                       "pass --overwrite for that, or choose another --out",
                       folder->path, model);
}

/* A final model may be of a later step than any checkpoint that is left. Only the metrics say
 * where the last job ended. */
static weft_status guard_final_model(weft_arena *arena, const weft_folder *folder,
                                     const char *model, int64_t steps,
                                     const weft_run_state *state) {
    weft_history *history;
    bool exists;
    WEFT_TRY(weft_path_exists(model, &exists));
    if (!exists)
        return NULL;
    if (!state->step)
        return refuse_to_replace(folder, model);
    WEFT_TRY_NEW(arena, history, 1);
    WEFT_TRY(weft_history_read(history, folder->own.metrics));
    int64_t reached = history->job_count ? history->jobs[history->job_count - 1].last_step : 0;
    if (reached <= steps)
        return NULL;
    return weft_refuse("cannot resume: the run in %s reached step %" PRId64 ", whose checkpoint is "
                       "gone, and this one would replace %s at step %" PRId64 "; raise --steps or "
                       "--epochs, move that model away, or start again with --overwrite",
                       folder->path, reached, model, steps);
}

static weft_status guard_final_models(weft_session *session, const weft_folder *folder,
                                      int64_t steps, const weft_run_state *state) {
    WEFT_TRY(guard_final_model(&session->arena, folder, folder->model, steps, state));
    return session->optimizer.ema_decay > 0
               ? guard_final_model(&session->arena, folder, folder->average, steps, state)
               : NULL;
}

/* A job that was killed before its first checkpoint may have saved a best model. */
static weft_status guard_best_model(const weft_folder *folder, weft_run_state *state) {
    const weft_run_files *files = folder->files;
    weft_best best;
    bool exists;
    WEFT_TRY(weft_path_exists(files->best_model, &exists));
    WEFT_TRY(weft_best_read(files, state, &best));
    if (exists && !state->step && !best.same_run)
        return refuse_to_replace(folder, files->best_model);
    if (best.other_data)
        return weft_refuse("cannot resume: %s was chosen on other --val-data; give that data, or "
                           "choose another --out",
                           files->best_model);
    state->best_loss = fmin(state->best_loss, best.loss);
    return NULL;
}

weft_status weft_guard_saved_models(weft_session *session, const weft_folder *folder, int64_t steps,
                                    weft_run_state *state) {
    weft_job *job = session->job;
    WEFT_TRY(
        weft_job_agree(job, folder ? guard_final_models(session, folder, steps, state) : NULL));
    WEFT_TRY(weft_job_agree(job, folder ? guard_best_model(folder, state) : NULL));
    return weft_comm_broadcast(job->comm, &state->best_loss, sizeof state->best_loss);
}
