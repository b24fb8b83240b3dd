/* Everything is checked and planned, then the folder is claimed, then the loop runs. Every rank
 * runs it, and all see the same losses. */
#include "trainer/commands/train.h"

#include <inttypes.h>

#include "core/clock.h"
#include "trainer/commands/validation.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"
#include "trainer/report/report.h"
#include "trainer/report/trace.h"
#include "trainer/resume/resume.h"
#include "trainer/run_folder/patience.h"
#include "trainer/run_folder/saver.h"

typedef struct training {
    weft_model *model;
    weft_job *job;
    const weft_train_options *options;
    weft_loader data, validation; /* the latter has no data set without --val-data */
    bool shuffles;
    weft_folder folder; /* on the coordinator only */
    weft_saver saver;
    weft_timing timing;
    weft_report report;
} training;

static weft_status check_destinations(training *t) {
    const weft_train_options *options = t->options;
    weft_session *session = &t->model->session;
    WEFT_TRY(weft_folder_check(&session->arena, options->out, options->overwrite || options->resume,
                               options->ema_decay > 0, &t->folder));
    WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.model));
    if (t->folder.saves_average)
        WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.average));
    if (options->keep_best)
        WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.own.best_model));
    if (options->overwrite)
        WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.pending.best_model));
    return weft_trace_check(options->trace, options->out);
}

static weft_status open_files(training *t) {
    const weft_train_options *options = t->options;
    weft_session *session = &t->model->session;
    if (weft_is_coordinator(t->job))
        WEFT_TRY(check_destinations(t));
    WEFT_TRY(weft_loader_open(session, options->data, WEFT_ACTION_STEP, options->batch, &t->data));
    if (!options->validation.count)
        return NULL;
    WEFT_TRY(weft_loader_open(session, options->validation, WEFT_ACTION_VALIDATE, options->batch,
                              &t->validation));
    return weft_loader_check_pair(&t->data, &t->validation);
}

/* On the coordinator, last of all, so that a refusal leaves the folder as it was. */
static weft_status check_values_and_claim(training *t, const weft_cached_plan *step,
                                          const weft_cached_plan *validation) {
    WEFT_TRY(weft_feed_check(&step->feed, t->data.inputs));
    if (validation)
        WEFT_TRY(weft_feed_check(&validation->feed, t->validation.inputs));
    return weft_folder_claim(&t->model->session.arena, &t->folder);
}

static int64_t total_steps(const weft_train_options *options, int64_t per_epoch) {
    int64_t steps = per_epoch;
    if (options->epochs ? __builtin_mul_overflow(options->epochs, per_epoch, &steps)
                        : options->steps > 0)
        steps = INT64_MAX - 1;
    return options->steps && options->steps < steps ? options->steps : steps;
}

static weft_status prepare(training *t) {
    weft_cached_plan *step, *validation = NULL;
    WEFT_TRY(weft_job_agree(t->job, open_files(t)));
    if (t->options->resume && t->model->session.gpus && weft_is_coordinator(t->job))
        t->model->session.compiler.earlier_memory = weft_resume_planned_memory(t->options->out);
    WEFT_TRY(weft_model_plan_all(t->model, &t->data, &step));
    if (t->validation.dataset)
        WEFT_TRY(weft_model_plan_all(t->model, &t->validation, &validation));
    WEFT_TRY(weft_model_load(t->model));
    int64_t per_epoch = weft_loader_batch_count(&t->data);
    t->model->total_steps = total_steps(t->options, per_epoch);
    /* Rows that see each other, as a graph's nodes do, stay in place if all are in one batch. */
    const weft_sample_axes *axes = &step->intent.axes;
    t->shuffles = t->options->shuffle && !((axes->orderer || axes->mixer) && per_epoch == 1);
    WEFT_TRY(weft_comm_broadcast(t->job->comm, &t->shuffles, sizeof t->shuffles));
    return weft_job_agree(
        t->job, weft_is_coordinator(t->job) ? check_values_and_claim(t, step, validation) : NULL);
}

static weft_status announce(training *t) {
    const weft_device *device = &t->model->session.device;
    int ranks = weft_rank_count(t->job);
    weft_job_note(
        t->job,
        "training %" PRId64 " weights on %" PRId64 " samples: %d rank%s of %d thread%s, %s kernels",
        t->model->plans->facts.trained, t->data.samples, ranks, ranks == 1 ? "" : "s",
        device->threads, device->threads == 1 ? "" : "s", device->backends[0].backend->name);
    WEFT_TRY(weft_model_warn(t->model));
    if (t->model->state.step)
        weft_job_note(t->job, "resuming from the checkpoint of step %" PRId64,
                      t->model->state.step);
    if (t->saver.changed)
        weft_job_note(t->job, "since that checkpoint: %s", t->saver.changed);
    weft_session_advise(&t->model->session);
    return NULL;
}

static int64_t epoch_of(const training *t, int64_t step) {
    return (step - 1) / weft_loader_batch_count(&t->data) + 1;
}

static weft_batch batch_of(training *t, int64_t step) {
    weft_order order = {0};
    if (t->shuffles)
        order = weft_order_shuffled(t->data.samples, t->options->seed, epoch_of(t, step));
    return weft_loader_batch(&t->data, order, (step - 1) % weft_loader_batch_count(&t->data));
}

static bool validates_after(const training *t, int64_t step) {
    int64_t every = t->options->validate_every;
    return t->validation.dataset && (step % weft_loader_batch_count(&t->data) == 0 ||
                                     step == t->model->total_steps || (every && step % every == 0));
}

/* Fills in the report, which has its step and epoch. */
static weft_status take_step(training *t, double start, weft_step_report *report) {
    int64_t step = report->step;
    weft_batch batch = batch_of(t, step), following = batch_of(t, step + 1);
    weft_next_batch next = {step < report->steps ? &following : NULL,
                            !validates_after(t, step) && !weft_saver_may_save(&t->saver, step)};
    weft_outcome outcome;
    WEFT_TRY(weft_model_compute(t->model, &batch, next, &outcome));
    report->loss = outcome.loss;
    report->gradient_norm = outcome.gradient_norm;
    report->learning_rate = outcome.learning_rate;
    report->samples = outcome.plan->samples;
    report->exchanged_bytes = outcome.exchanged_bytes;
    report->seconds = outcome.ended_at - start;
    t->model->state.seconds = report->seconds;
    if (!weft_is_coordinator(t->job))
        return NULL;
    WEFT_TRY(weft_folder_log_step(&t->folder, report));
    weft_report_step(&t->report, report);
    if (t->options->on_step)
        t->options->on_step(t->options->context, report);
    return NULL;
}

static weft_status validate(training *t, int64_t step, int64_t epoch) {
    weft_validation_report report = {.step = step, .epoch = epoch, .size = sizeof report};
    WEFT_TRY(weft_within(weft_validate(t->model, &t->validation, &report),
                         "validation after step %" PRId64, step));
    WEFT_TRY(weft_job_agree(t->job, weft_dataset_check_unchanged(t->validation.dataset)));
    if (weft_is_coordinator(t->job)) {
        WEFT_TRY(weft_folder_log_validation(&t->folder, &report));
        weft_report_validation(&t->report, &report);
        if (t->options->on_validation)
            t->options->on_validation(t->options->context, &report);
    }
    weft_plateau_add(&t->model->state.plateau, report.loss);
    return t->options->keep_best ? weft_saver_keep_best(&t->saver, report.loss) : NULL;
}

/* Unlike the other errors here, a wait that has timed out does not say where the run stood. */
static weft_status checkpoint_if_due(training *t, int64_t step, bool validated) {
    weft_status status = weft_saver_consider(&t->saver, validated);
    return weft_comm_is_broken(t->job->comm)
               ? weft_within(status, "step %" PRId64 ": after its last node", step)
               : status;
}

static bool is_out_of_patience(const training *t) {
    return weft_patience_is_spent(&t->model->state.plateau, t->options->patience);
}

static weft_status take_steps(training *t) {
    int64_t steps = t->model->total_steps;
    const weft_step_report resumed = {.steps = steps,
                                      .epochs = epoch_of(t, steps),
                                      .resumed_step = t->model->state.step,
                                      .resumed_seconds = t->model->state.seconds,
                                      .size = sizeof resumed};
    double start = weft_now() - resumed.resumed_seconds;
    for (int64_t step = resumed.resumed_step + 1; step <= steps && !is_out_of_patience(t); step++) {
        weft_step_report report = resumed;
        report.step = step;
        report.epoch = epoch_of(t, step);
        WEFT_TRY(take_step(t, start, &report));
        bool validates = validates_after(t, step);
        if (validates)
            WEFT_TRY(validate(t, step, report.epoch));
        if (step < steps && !is_out_of_patience(t))
            WEFT_TRY(checkpoint_if_due(t, step, validates));
    }
    return NULL;
}

static weft_status take_timed_steps(training *t) {
    WEFT_TRY(weft_timing_start(&t->model->session, t->options->trace, &t->timing));
    weft_status status = take_steps(t);
    weft_timing_stop(&t->timing);
    return status;
}

static weft_status report_timing(training *t) {
    if (t->model->state.step < t->report.first_step) /* a finished run was resumed */
        return NULL;
    WEFT_TRY(weft_timing_summarize(&t->timing, &t->folder));
    return weft_trace_write(&t->timing);
}

static weft_status finish(training *t) {
    const weft_run_state *state = &t->model->state;
    if (state->step < t->model->total_steps)
        weft_job_note(t->job,
                      "ending at step %" PRId64 ": the validation loss has not fallen in %" PRId64
                      " validation%s (--patience)",
                      state->step, state->plateau.validations,
                      state->plateau.validations == 1 ? "" : "s");
    WEFT_TRY(weft_saver_finish(&t->saver));
    return report_timing(t);
}

static weft_status run_to_the_end(training *t) {
    weft_status status = take_timed_steps(t);
    if (weft_status_code(status) == WEFT_STOPPED) {
        weft_status failure = weft_recode(report_timing(t), WEFT_FAILED);
        return failure ? weft_first_error(failure, status) : weft_job_agree(t->job, status);
    }
    if (!status)
        status = finish(t);
    return weft_saver_reassure(&t->saver, weft_recode(status, WEFT_FAILED));
}

weft_status weft_command_train(weft_model *model, const weft_model_spec *spec) {
    double started_at = weft_now();
    training t = {model, model->session.job, .options = &spec->options};
    WEFT_TRY(weft_model_start(model, spec));
    WEFT_TRY(prepare(&t));
    WEFT_TRY(weft_model_prepare_checkpoints(model, t.data.dataset, t.validation.dataset));
    WEFT_TRY(weft_saver_open(model, &t.folder, started_at, &t.saver));
    t.report = (weft_report){
        .model = model, .folder = &t.folder, .timing = &t.timing, .samples = t.data.samples};
    WEFT_TRY(announce(&t));
    weft_report_begin(&t.report);
    weft_status status = run_to_the_end(&t);
    weft_report_end(&t.report, status);
    return status;
}
