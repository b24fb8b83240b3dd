/* The order in which a checkpoint comes to be: the metrics up to its step are synced, the ranks
 * fill a partial folder, one rename makes it whole, and only then do older ones go. */
#include "trainer/run_folder/checkpoints.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/directory.h"
#include "core/clock.h"
#include "trainer/model/saving.h"
#include "trainer/run_folder/best.h"
#include "trainer/run_folder/overwrite.h"
#include "trainer/run_folder/resume.h"

/* A guess at a slow disk, until a checkpoint has been timed. */
#define BYTES_PER_SECOND 2e8
/* Of --max-time, this is left for the job to end in. */
#define ENDING_FRACTION 0.1
#define LONGEST_ENDING_SECONDS 30

static bool coordinates(const weft_checkpoints *c) {
    return weft_is_coordinator(c->session->job);
}

static weft_status check_directory_is_shared(const weft_checkpoints *c) {
    if (access(c->directory, W_OK | X_OK) == 0)
        return NULL;
    return weft_refuse("cannot write to %s: %s; every rank writes checkpoints, so --out must be on "
                       "a file system that all share",
                       c->directory, strerror(errno));
}

/* Checkpoints go first: metrics without one are started again, but the reverse would leave a gap.
 */
static weft_status clear_what_came_later(const weft_checkpoints *c) {
    if (weft_folder_is_pending(c->folder))
        return weft_checkpoint_dir_prune(c->directory, INT_MAX);
    WEFT_TRY(weft_checkpoint_dir_set_aside_after(c->directory, c->saved_step));
    WEFT_TRY(weft_checkpoint_dir_prune(c->directory, c->options->keep));
    return c->folder ? weft_folder_rewind(c->folder, c->state.step) : NULL;
}

static void start_stop_vote(weft_checkpoints *c, double started_at) {
    const weft_train_options *options = c->options;
    double ending = fmin(ENDING_FRACTION * options->max_seconds, LONGEST_ENDING_SECONDS);
    c->stop_vote = (weft_stop_vote){.comm = c->session->job->comm,
                                    .checkpoint_steps = options->checkpoint_steps,
                                    .checkpoint_seconds = options->checkpoint_seconds,
                                    .deadline = options->max_seconds > 0
                                                    ? started_at + options->max_seconds - ending
                                                    : INFINITY,
                                    .writing_seconds = (double)c->writer.bytes / BYTES_PER_SECOND};
    weft_stop_vote_start(&c->stop_vote, c->state.step, weft_now());
}

weft_status weft_checkpoints_start(weft_session *session, const weft_run_givens *givens,
                                   weft_checkpoints *c) {
    *c = (weft_checkpoints){
        .session = session,
        .options = givens->options,
        .audit = {session, givens->training, givens->validation, .started_at = weft_now()},
        .state.best_loss = INFINITY};
    WEFT_TRY(weft_job_agree(session->job,
                            coordinates(c) ? weft_settings_list(session, givens, &c->state.settings)
                                           : NULL));
    return weft_checkpoint_writer_open(&session->arena, session->worker, session->job->comm,
                                       &c->writer);
}

weft_status weft_checkpoints_tidy(weft_checkpoints *c) {
    weft_job *job = c->session->job;
    WEFT_TRY(weft_job_agree(job, check_directory_is_shared(c)));
    return weft_job_agree(job, coordinates(c) ? clear_what_came_later(c) : NULL);
}

static weft_status spare_old_run(weft_checkpoints *c) {
    const char *found;
    WEFT_TRY(weft_folder_find_run(c->folder, &found));
    if (!found)
        return NULL;
    weft_job_note(
        c->session->job,
        "the run in %s stays until this one has a checkpoint; until then this one writes to %s",
        c->folder->path, c->folder->pending.folder);
    return weft_overwrite_begin(&c->session->arena, c->folder, c->session->file);
}

static weft_status prepare_folder(weft_checkpoints *c) {
    WEFT_TRY(weft_overwrite_take_over(c->folder, c->session->file)); /* for a job that was killed */
    if (c->options->overwrite)
        return spare_old_run(c);
    bool abandoned;
    WEFT_TRY(weft_path_exists(c->folder->pending.metrics, &abandoned));
    if (abandoned)
        weft_job_note(c->session->job,
                      "the --overwrite run in %s ended before its first checkpoint, so --resume "
                      "applies to the older run; pass --overwrite to start the new one again",
                      c->folder->pending.folder);
    return NULL;
}

weft_status weft_checkpoints_resume(weft_checkpoints *c, int64_t steps) {
    weft_resume_request request = {c->session, &c->audit, c->directory, steps, c->verifies_first};
    WEFT_TRY(weft_resume(&request, &c->state, &c->changed));
    c->saved_step = c->state.step;
    return NULL;
}

weft_status weft_checkpoints_open(weft_session *session, const weft_run_givens *givens,
                                  weft_folder *folder, double started_at, weft_checkpoints *c) {
    WEFT_TRY(weft_checkpoints_start(session, givens, c));
    c->folder = coordinates(c) ? folder : NULL;
    WEFT_TRY_POINTER(c->directory = weft_checkpoint_dir_of(&session->arena, c->options->out));
    /* First, or a rank that cannot see the checkpoints would take them for damaged. */
    WEFT_TRY(weft_job_agree(session->job, check_directory_is_shared(c)));
    WEFT_TRY(weft_job_agree(session->job, c->folder ? prepare_folder(c) : NULL));
    if (c->options->resume) {
        WEFT_TRY(weft_checkpoints_resume(c, givens->steps));
        WEFT_TRY(weft_resume_guard_models(session, c->folder, givens->steps, &c->state));
    }
    WEFT_TRY(weft_checkpoints_tidy(c));
    start_stop_vote(c, started_at);
    return NULL;
}

/* Consumes the status of the writing. What cannot be removed only takes room, and is tried again
 * next time: NFS keeps a folder while another process, such as an export, has a file open. */
static weft_status finish(weft_checkpoints *c, weft_status written) {
    if (!written)
        c->saved_step = c->state.step;
    if (!written && weft_folder_is_pending(c->folder))
        written = weft_overwrite_take_over(c->folder, c->session->file);
    weft_status pruned =
        weft_checkpoint_dir_prune(c->directory, written ? INT_MAX : c->options->keep);
    if (pruned)
        weft_job_note(c->session->job, "%s", weft_status_message(pruned));
    weft_status_free(pruned);
    return written;
}

static weft_status save(weft_checkpoints *c) {
    weft_job *job = c->session->job;
    weft_checkpoint_stage stage =
        weft_folder_is_pending(c->folder) ? WEFT_CHECKPOINT_NEW : WEFT_CHECKPOINT_WHOLE;
    WEFT_TRY(weft_audit_continue(&c->audit, c->stopping, &c->state));
    WEFT_TRY(weft_job_agree(job, c->folder ? weft_folder_sync(c->folder) : NULL));
    weft_status written = weft_checkpoint_write(&c->writer, c->directory, stage, &c->state);
    WEFT_TRY(weft_job_agree(job, coordinates(c) ? finish(c, written) : written));
    c->saved_step = c->state.step;
    return NULL;
}

weft_status weft_checkpoints_save(weft_checkpoints *c) {
    if (c->saved_step == c->state.step)
        return NULL;
    return weft_within(save(c), "checkpoint of step %" PRId64, c->state.step);
}

weft_status weft_checkpoints_consider(weft_checkpoints *c, bool validated) {
    const weft_train_options *options = c->options;
    bool requested = options->should_stop && options->should_stop(options->context);
    weft_decision decision;
    WEFT_TRY(weft_stop_vote_decide(&c->stop_vote, c->state.step, validated, requested, weft_now(),
                                   &decision));
    if (decision == WEFT_CONTINUE)
        return NULL;
    c->stopping = decision != WEFT_CHECKPOINT;
    WEFT_TRY(weft_checkpoints_save(c));
    weft_stop_vote_checkpointed(&c->stop_vote, weft_now());
    if (decision == WEFT_CHECKPOINT)
        return NULL;
    return weft_job_agree(
        c->session->job,
        weft_error_new(WEFT_STOPPED,
                       "stopped %s, with a checkpoint of step %" PRId64 "; continue with --resume",
                       decision == WEFT_STOP_FOR_TIME ? "within --max-time" : "on request",
                       c->state.step));
}

weft_status weft_checkpoints_keep_best(weft_checkpoints *c, double loss) {
    weft_job *job = c->session->job;
    const weft_run_files *files = c->folder ? c->folder->files : NULL;
    if (!(loss < c->state.best_loss))
        return NULL;
    WEFT_TRY(weft_job_agree(job, weft_dataset_check_unchanged(c->audit.data)));
    WEFT_TRY(weft_job_agree(job, files ? weft_best_announce(files, &c->state, loss) : NULL));
    c->state.best_loss = loss;
    return weft_session_save(c->session, files ? files->best_model : NULL);
}

static weft_status remove_obsolete_best(const weft_checkpoints *c) {
    const weft_run_files *files = c->folder->files;
    weft_best best;
    WEFT_TRY(weft_best_read(files, &c->state, &best));
    if (!best.obsolete)
        return NULL;
    WEFT_TRY(weft_onnx_remove_saved(c->session->file, files->best_model));
    return weft_file_remove(files->best_record);
}

weft_status weft_checkpoints_finish(weft_checkpoints *c) {
    WEFT_TRY(weft_checkpoints_save(c));
    WEFT_TRY(weft_session_save(c->session, c->folder ? c->folder->model : NULL));
    return weft_job_agree(c->session->job, c->folder ? remove_obsolete_best(c) : NULL);
}

weft_status weft_checkpoints_reassure(const weft_checkpoints *c, weft_status status) {
    if (!status || (!c->saved_step && !weft_folder_is_pending(c->folder)))
        return status;
    weft_status longer =
        !c->saved_step
            ? weft_error_new(weft_status_code(status), "%s; the run that was in %s is kept",
                             weft_status_message(status), c->folder->path)
            : weft_error_new(weft_status_code(status),
                             "%s; the checkpoint of step %" PRId64 " is kept for --resume",
                             weft_status_message(status), c->saved_step);
    weft_status_free(status);
    return longer;
}
