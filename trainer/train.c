/* weft_train: everything is checked and planned, then the folder is claimed, then the loop runs. */
#include <inttypes.h>
#include <string.h>

#include "core/clock.h"
#include "onnx/import/import.h"
#include "onnx/intent/training/warnings.h"
#include "trainer/loop.h"
#include "trainer/report/report.h"
#include "trainer/report/trace.h"
#include "trainer/run_folder/checkpoints.h"

typedef struct training {
    weft_session session;
    weft_train_options options;
    weft_optimizer optimizer;
    weft_sources sources[2]; /* by weft_purpose: training, validation */
    weft_batches batches[2];
    int set_count;
    weft_checkpoints checkpoints;
    weft_timing timing;
    weft_report report;
    bool took_a_step;
    /* On the coordinator only. */
    int output;
    weft_step_facts facts;
    weft_strings warnings;
    weft_folder folder;
} training;

static weft_status check_options(training *t, const weft_train_options *given) {
    const weft_train_options *options = &t->options;
    WEFT_TRY(weft_copy_options(&t->options, given));
    if (options->data.count == 0)
        return weft_refuse("training needs --data");
    if ((size_t)options->loss > WEFT_LOSS_OUTPUT ||
        (size_t)options->batch_norm > WEFT_BATCH_NORM_FROZEN)
        return weft_refuse("unknown loss or BatchNorm mode");
    if (options->batch < 1)
        return weft_refuse("--batch is %" PRId64 ", but must be at least 1", options->batch);
    if (options->epochs < 0 || options->steps < 0 || options->validate_every < 0)
        return weft_refuse("--epochs, --steps and --val-every cannot be negative");

    if (options->validation.count == 0 && (options->keep_best || options->validate_every))
        return weft_refuse("%s needs --val-data",
                           options->keep_best ? "--keep-best" : "--val-every");
    if (options->resume && options->overwrite)
        return weft_refuse("--resume and --overwrite contradict each other; give one");
    if (options->keep < 1)
        return weft_refuse("--keep is %d, but must be at least 1", options->keep);
    if (options->checkpoint_steps < 0 || !(options->checkpoint_seconds >= 0) ||
        !(options->max_seconds >= 0))
        return weft_refuse("--checkpoint-every and --max-time cannot be negative");
    t->set_count = options->validation.count ? 2 : 1;
    return weft_optimizer_configure(options, &t->optimizer);
}

static weft_status open_files(training *t) {
    const weft_train_options *options = &t->options;
    weft_session *session = &t->session;
    bool coordinates = weft_is_coordinator(session->job);
    if (coordinates) {
        WEFT_TRY(weft_folder_check(&session->arena, options->out,
                                   options->overwrite || options->resume, &t->folder));
        WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.model));
        if (options->keep_best)
            WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.own.best_model));
        if (options->overwrite)
            WEFT_TRY(weft_onnx_check_destination(session->file, t->folder.pending.best_model));
        WEFT_TRY(weft_trace_check(options->trace, options->out));
        WEFT_TRY(weft_find_output(session->model, options->output, &t->output));
        WEFT_TRY(weft_onnx_ask_for(session->model, t->output));
        WEFT_TRY(weft_onnx_check_support(session->model));
        WEFT_TRY(weft_onnx_list_warnings(&session->arena, session->model, options->batch_norm,
                                         &t->warnings));
    }
    weft_feeding feeding =
        options->loss == WEFT_LOSS_OUTPUT ? WEFT_FEED_BATCHES : WEFT_FEED_LABELLED_BATCHES;
    for (int set = 0; set < t->set_count; set++) {
        WEFT_TRY(weft_sources_open(&session->arena,
                                   set == WEFT_TRAINING ? options->data : options->validation,
                                   session->normalize, &t->sources[set]));
        t->sources[set].for_training = true;
        t->sources[set].labels_are_probabilities = options->loss == WEFT_LOSS_BCE;
        if (!coordinates)
            continue;
        weft_batch_questions questions = weft_training_questions(options, t->output);
        questions.spans_batches = set == WEFT_VALIDATION;
        WEFT_TRY(weft_sources_match(&t->sources[set], session->model, feeding));
        WEFT_TRY(
            weft_sources_interpret(&t->sources[set], session->model, questions, options->batch));
    }
    return NULL;
}

/* On the coordinator, last of all, so that a refusal leaves the folder as it was. */
static weft_status check_values_and_claim(training *t) {
    for (int set = 0; set < t->set_count; set++) {
        const weft_feed *feed = &t->batches[set].full;
        for (int i = 0; i < feed->program->input_count; i++)
            if (feed->columns[i].array &&
                (i == 0 || feed->columns[i].array != feed->columns[i - 1].array))
                WEFT_TRY(weft_column_check(&feed->columns[i]));
    }
    return weft_folder_claim(&t->session.arena, &t->folder);
}

static weft_status prepare(training *t) {
    const weft_train_options *options = &t->options;
    weft_session *session = &t->session;
    weft_job *job = session->job;
    weft_machine_options machine = {
        options->parallel, options->device,       options->kernels,
        options->threads,  options->precision,    options->micro_batches,
        options->shard,    options->memory_limit, options->plan};
    WEFT_TRY(weft_session_open(session, options->model, &machine, options->freeze, options->train));
    WEFT_TRY(
        weft_session_normalize(session, options->normalize, options->loss != WEFT_LOSS_OUTPUT));
    WEFT_TRY(weft_session_settle_random(session, options->eval_random, false));
    WEFT_TRY(weft_job_agree(job, open_files(t)));
    for (int set = 0; set < t->set_count; set++) {
        weft_step_facts of_validation;
        weft_step_request request = {.purpose = (weft_purpose)set,
                                     .optimizer = &t->optimizer,
                                     .batch_norm = options->batch_norm,
                                     .defers_faults = session->device.driver != NULL};
        WEFT_TRY(weft_session_plan(session, request, &t->sources[set], options->batch,
                                   &t->batches[set],
                                   set == WEFT_TRAINING ? &t->facts : &of_validation));
    }
    WEFT_TRY(weft_session_load(session, session->worker));
    return weft_job_agree(job, weft_is_coordinator(job) ? check_values_and_claim(t) : NULL);
}

static void announce(const training *t) {
    const weft_job *job = t->session.job;
    const weft_device *device = &t->session.device;
    int ranks = weft_job_size(job), unused = t->facts.unused_count, shown = 8;
    weft_job_note(
        job,
        "training %" PRId64 " weights on %" PRId64 " samples: %d rank%s of %d thread%s, %s kernels",
        t->facts.trained, t->batches[WEFT_TRAINING].samples, ranks, ranks == 1 ? "" : "s",
        device->threads, device->threads == 1 ? "" : "s", device->backends[0].backend->name);
    for (int i = 0; i < t->warnings.count; i++)
        weft_job_note(job, "%s", t->warnings.items[i]);
    for (int i = 0; i < unused && i < shown; i++)
        weft_job_note(job, "the loss does not use \"%s\", which is left as it is",
                      t->facts.unused[i]);
    if (unused > shown)
        weft_job_note(job, "nor does it use %d more parameters", unused - shown);
    if (t->facts.lazy_speedup >= 2)
        weft_job_note(
            job, "this optimizer moves every row of the tables at each step, though few are looked "
                 "up; --sparse-update lazy leaves the others alone, which changes the result, and "
                 "should be much faster");
    if (t->checkpoints.saved_step)
        weft_job_note(job, "resuming from the checkpoint of step %" PRId64,
                      t->checkpoints.saved_step);
    if (t->checkpoints.changed)
        weft_job_note(job, "since that checkpoint: %s", t->checkpoints.changed);
    weft_session_advise(&t->session);
}

static weft_status after_step(void *context, const weft_step_report *report) {
    training *t = context;
    if (!isfinite(report->loss))
        return weft_job_agree(t->session.job, weft_diverged(report->loss, report->step));
    t->took_a_step = true;
    t->checkpoints.state.step = report->step;
    t->checkpoints.state.seconds = report->seconds;
    if (!weft_is_coordinator(t->session.job))
        return NULL;
    WEFT_TRY(weft_folder_log_step(&t->folder, report));
    weft_report_step(&t->report, report);
    if (t->options.on_step)
        t->options.on_step(t->options.context, report);
    return NULL;
}

static weft_status after_validation(void *context, const weft_validation_report *report) {
    training *t = context;
    WEFT_TRY(weft_job_agree(t->session.job,
                            weft_dataset_check_unchanged(t->sources[WEFT_VALIDATION].dataset)));
    if (weft_is_coordinator(t->session.job)) {
        WEFT_TRY(weft_folder_log_validation(&t->folder, report));
        weft_report_validation(&t->report, report);
        if (t->options.on_validation)
            t->options.on_validation(t->options.context, report);
    }
    return t->options.keep_best ? weft_checkpoints_keep_best(&t->checkpoints, report->loss) : NULL;
}

/* Only the coordinator has the formula, and only if there are several batches. */
static weft_status loss_of_sums(void *context, const double *sums, double count, double *loss) {
    const training *t = context;
    const weft_loss_formula *formula = t->sources[WEFT_VALIDATION].intent.target.formula;
    WEFT_TRY(weft_job_agree(t->session.job,
                            formula ? weft_loss_formula_value(formula, sums, count, loss) : NULL));
    return weft_comm_broadcast(t->session.job->comm, loss, sizeof *loss);
}

static weft_status between_steps(void *context, bool validated) {
    training *t = context;
    return weft_checkpoints_consider(&t->checkpoints, validated);
}

static int64_t total_steps(const weft_train_options *options, int64_t per_epoch) {
    int64_t steps = per_epoch;
    if (options->epochs ? __builtin_mul_overflow(options->epochs, per_epoch, &steps)
                        : options->steps > 0)
        steps = INT64_MAX - 1;
    return options->steps && options->steps < steps ? options->steps : steps;
}

static weft_status open_checkpoints(training *t, int64_t steps, double started_at) {
    const weft_onnx_model *model = t->session.model;
    weft_run_givens givens = {.options = &t->options,
                              .optimizer = &t->optimizer,
                              .training = t->sources[WEFT_TRAINING].dataset,
                              .validation = t->sources[WEFT_VALIDATION].dataset,
                              .output = model ? model->outputs[t->output].name : NULL,
                              .steps = steps};
    return weft_checkpoints_open(&t->session, &givens, &t->folder, started_at, &t->checkpoints);
}

static weft_status take_steps(training *t, int64_t steps) {
    const weft_train_options *options = &t->options;
    /* Rows that see each other, as the nodes of one graph do, stay in place if all are one batch.
     */
    const weft_sample_axes *axes = &t->sources[WEFT_TRAINING].intent.axes;
    bool keeps_order =
        (axes->orderer || axes->mixer) && weft_batch_count(&t->batches[WEFT_TRAINING]) == 1;
    WEFT_TRY(weft_comm_broadcast(t->session.job->comm, &keeps_order, sizeof keeps_order));
    weft_loop loop = {
        .comm = t->session.job->comm,
        .training = &t->batches[WEFT_TRAINING],
        .validation = t->set_count > WEFT_VALIDATION ? &t->batches[WEFT_VALIDATION] : NULL,
        .optimizer = &t->optimizer,
        .steps = steps,
        .resumed_step = t->checkpoints.state.step,
        .resumed_seconds = t->checkpoints.state.seconds,
        .validate_every = options->validate_every,
        .shuffle = options->shuffle && !keeps_order,
        .seed = options->seed,
        .on_step = after_step,
        .on_validation = after_validation,
        .between_steps = between_steps,
        .loss_of_sums = options->loss == WEFT_LOSS_OUTPUT ? loss_of_sums : NULL,
        .context = t,
    };
    WEFT_TRY(weft_timing_start(&t->session, options->trace, &t->timing));
    weft_status status = weft_loop_run(&loop);
    weft_timing_stop(&t->timing);
    return status;
}

static weft_status report_timing(training *t) {
    if (!t->took_a_step) /* a finished run was resumed */
        return NULL;
    WEFT_TRY(weft_timing_summarize(&t->timing, &t->folder));
    return weft_trace_write(&t->timing);
}

static weft_status finish(training *t) {
    WEFT_TRY(weft_checkpoints_finish(&t->checkpoints));
    return report_timing(t);
}

static weft_status run_to_the_end(training *t, int64_t steps) {
    weft_status status = take_steps(t, steps);
    if (weft_status_code(status) == WEFT_STOPPED) {
        weft_status failure = weft_recode(report_timing(t), WEFT_FAILED);
        return failure ? weft_first_error(failure, status) : weft_job_agree(t->session.job, status);
    }
    if (!status)
        status = finish(t);
    return weft_checkpoints_reassure(&t->checkpoints, weft_recode(status, WEFT_FAILED));
}

static weft_status train(training *t, const weft_train_options *given) {
    double started_at = weft_now();
    WEFT_TRY(weft_job_agree(t->session.job, check_options(t, given)));
    WEFT_TRY(prepare(t));
    int64_t steps = total_steps(&t->options, weft_batch_count(&t->batches[WEFT_TRAINING]));
    WEFT_TRY(open_checkpoints(t, steps, started_at));
    announce(t);
    t->report = (weft_report){.run = &t->checkpoints,
                              .timing = &t->timing,
                              .steps = steps,
                              .weights = t->facts.trained,
                              .samples = t->batches[WEFT_TRAINING].samples};
    weft_report_begin(&t->report);
    weft_status status = run_to_the_end(t, steps);
    weft_report_end(&t->report, status);
    return status;
}

weft_status weft_train(weft_job *job, const weft_train_options *options) {
    training t = {.session.job = job, .options = WEFT_TRAIN_OPTIONS};
    return weft_session_end(&t.session, train(&t, options));
}
