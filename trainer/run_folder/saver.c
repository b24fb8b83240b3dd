/* Opening a run's folder for saving, and what follows a step or a validation. */
#include "trainer/run_folder/saver.h"

#include <inttypes.h>

#include "core/clock.h"
#include "trainer/model/step.h"
#include "trainer/run_folder/best.h"
#include "trainer/run_folder/config_file.h"
#include "trainer/run_folder/guard_models.h"
#include "trainer/run_folder/overwrite.h"
#include "trainer/session/saving.h"

/* A guess at a slow disk, until a checkpoint has been timed. */
#define BYTES_PER_SECOND 2e8
/* Of --max-time, this share is left for the job to end in. */
#define ENDING_FRACTION 0.1
#define LONGEST_ENDING_SECONDS 30

static void start_stop_vote(weft_saver *s, double started_at) {
    const weft_train_options *options = &s->session->options;
    double ending = fmin(ENDING_FRACTION * options->max_seconds, LONGEST_ENDING_SECONDS);
    s->stop_vote = (weft_stop_vote){
        .comm = s->session->job->comm,
        .checkpoint_steps = options->checkpoint_steps,
        .checkpoint_seconds = options->checkpoint_seconds,
        .deadline =
            options->max_seconds > 0 ? started_at + options->max_seconds - ending : INFINITY,
        .writing_seconds = (double)s->model->writer.bytes / BYTES_PER_SECOND};
    weft_stop_vote_start(&s->stop_vote, s->model->state.step, weft_now());
}

static weft_status spare_old_run(weft_saver *s) {
    const char *found;
    WEFT_TRY(weft_folder_find_run(s->folder, &found));
    if (!found)
        return NULL;
    weft_job_note(
        s->session->job,
        "the run in %s stays until this one has a checkpoint; until then this one writes to %s",
        s->folder->path, s->folder->pending.folder);
    return weft_overwrite_begin(&s->session->arena, s->folder, s->session->file);
}

static weft_status prepare_folder(weft_saver *s) {
    /* The last job may have been killed while it took the folder over. */
    WEFT_TRY(weft_overwrite_take_over(s->folder, s->session->file));
    if (s->session->options.overwrite)
        return spare_old_run(s);
    bool abandoned;
    WEFT_TRY(weft_path_exists(s->folder->pending.metrics, &abandoned));
    if (abandoned)
        weft_job_note(s->session->job,
                      "the --overwrite run in %s ended before its first checkpoint, so --resume "
                      "applies to the older run; pass --overwrite to start the new one again",
                      s->folder->pending.folder);
    return NULL;
}

/* Checkpoints are cleared first: metrics without a checkpoint are started again, but the reverse
 * would leave a gap. */
static weft_status clear_what_came_later(weft_saver *s) {
    bool rewinds = s->folder && !s->store.has_older_run;
    WEFT_TRY(weft_model_tidy_store(s->model, &s->store));
    return weft_job_agree(s->session->job,
                          rewinds ? weft_folder_rewind(s->folder, s->model->state.step) : NULL);
}

weft_status weft_saver_open(weft_model *model, weft_folder *folder, double started_at,
                            weft_saver *s) {
    weft_session *session = &model->session;
    *s = (weft_saver){model, session, .folder = weft_is_coordinator(session->job) ? folder : NULL};
    WEFT_TRY_POINTER(s->store.directory =
                         weft_checkpoint_dir_of(&session->arena, session->options.out));
    /* First, or a rank that cannot see the checkpoints would take them for damaged. */
    WEFT_TRY(weft_model_check_store(model, &s->store));
    WEFT_TRY(weft_job_agree(session->job, s->folder ? prepare_folder(s) : NULL));
    s->store.has_older_run = weft_folder_is_pending(s->folder);
    if (session->options.resume) {
        WEFT_TRY(weft_model_resume(model, &s->store, model->total_steps, false, &s->changed));
        WEFT_TRY(weft_guard_saved_models(session, s->folder, model->total_steps, &model->state));
    }
    WEFT_TRY(clear_what_came_later(s));
    WEFT_TRY(weft_job_agree(
        session->job,
        s->folder ? weft_config_file_write(s->folder->files, session->options.config) : NULL));
    start_stop_vote(s, started_at);
    return NULL;
}

/* The new run has its first checkpoint, so the older run may go. */
static weft_status take_over(weft_saver *s) {
    WEFT_TRY(weft_overwrite_take_over(s->folder, s->session->file));
    s->store.has_older_run = false;
    weft_model_prune_store(s->model, &s->store, s->session->options.keep);
    return NULL;
}

/* The metrics up to a step are on disk before its checkpoint is. */
static weft_status save(weft_saver *s, bool hurry) {
    weft_job *job = s->session->job;
    int64_t step = s->model->state.step;
    weft_status synced = weft_job_agree(job, s->folder ? weft_folder_sync(s->folder) : NULL);
    WEFT_TRY(weft_within(synced, "checkpoint of step %" PRId64, step));
    WEFT_TRY(weft_model_write_checkpoint(s->model, &s->store, hurry));
    return weft_within(weft_job_agree(job, s->store.has_older_run ? take_over(s) : NULL),
                       "checkpoint of step %" PRId64, step);
}

bool weft_saver_may_save(const weft_saver *s, int64_t step) {
    return weft_stop_vote_expects_decision(&s->stop_vote, step);
}

weft_status weft_saver_consider(weft_saver *s, bool validated) {
    const weft_train_options *options = &s->session->options;
    bool requested = options->should_stop && options->should_stop(options->context);
    weft_decision decision;
    WEFT_TRY(weft_stop_vote_decide(&s->stop_vote, s->model->state.step, validated || s->has_put_off,
                                   requested, weft_now(), &decision));
    s->has_put_off = decision != WEFT_CONTINUE && weft_model_is_ahead(s->model);
    if (decision == WEFT_CONTINUE || s->has_put_off)
        return NULL;
    WEFT_TRY(save(s, decision != WEFT_CHECKPOINT));
    weft_stop_vote_checkpointed(&s->stop_vote, weft_now());
    if (decision == WEFT_CHECKPOINT)
        return NULL;
    return weft_job_agree(
        s->session->job,
        weft_error_new(WEFT_STOPPED,
                       "stopped %s, with a checkpoint of step %" PRId64 "; continue with --resume",
                       decision == WEFT_STOP_FOR_TIME ? "within --max-time" : "on request",
                       s->model->state.step));
}

weft_status weft_saver_keep_best(weft_saver *s, double loss) {
    weft_job *job = s->session->job;
    const weft_run_files *files = s->folder ? s->folder->files : NULL;
    if (!(loss < s->model->state.best_loss))
        return NULL;
    WEFT_TRY(weft_job_agree(job, weft_dataset_check_unchanged(s->model->audit.data)));
    WEFT_TRY(weft_job_agree(job, files ? weft_best_announce(files, &s->model->state, loss) : NULL));
    s->model->state.best_loss = loss;
    return weft_session_save(s->session, files ? files->best_model : NULL);
}

static weft_status remove_obsolete_best(const weft_saver *s) {
    const weft_run_files *files = s->folder->files;
    weft_best best;
    WEFT_TRY(weft_best_read(files, &s->model->state, &best));
    if (!best.obsolete)
        return NULL;
    WEFT_TRY(weft_onnx_remove_saved(s->session->file, files->best_model));
    return weft_file_remove(files->best_record);
}

weft_status weft_saver_finish(weft_saver *s) {
    WEFT_TRY(save(s, false));
    WEFT_TRY(weft_session_save(s->session, s->folder ? s->folder->model : NULL));
    if (s->session->optimizer.ema_decay > 0)
        WEFT_TRY(weft_session_save_average(s->session, s->folder ? s->folder->average : NULL));
    return weft_job_agree(s->session->job, s->folder ? remove_obsolete_best(s) : NULL);
}

weft_status weft_saver_reassure(const weft_saver *s, weft_status status) {
    if (!status || (!s->store.saved_step && !weft_folder_is_pending(s->folder)))
        return status;
    weft_status longer =
        !s->store.saved_step
            ? weft_error_new(weft_status_code(status), "%s; the run that was in %s is kept",
                             weft_status_message(status), s->folder->path)
            : weft_error_new(weft_status_code(status),
                             "%s; the checkpoint of step %" PRId64 " is kept for --resume",
                             weft_status_message(status), s->store.saved_step);
    weft_status_free(status);
    return longer;
}
