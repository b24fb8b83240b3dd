/* When the report is written, and with what. */
#include "trainer/report/report.h"

#include <unistd.h>

#include "core/clock.h"
#include "trainer/report/page_file.h"
#include "trainer/run_folder/patience.h"

#define SECONDS_BETWEEN_WRITINGS 60

static weft_page describe(const weft_report *report) {
    const weft_session *session = &report->model->session;
    return (weft_page){.history = report->history,
                       .folder = report->folder->path,
                       .steps = report->model->total_steps,
                       .weights = report->model->plans->facts.trained,
                       .samples = report->samples,
                       .chosen = session->compiler.ranking.candidates[0],
                       .kernels = session->device.backends[0].backend->name,
                       .host = session->cores.host,
                       .processor = session->cores.model,
                       .threads = session->device.threads};
}

static bool found_run_done(const weft_report *report) {
    const weft_model *model = report->model;
    return model->state.step < report->first_step &&
           (model->state.step >= model->total_steps ||
            weft_patience_is_spent(&model->state.plateau, model->session.options.patience));
}

static weft_status try_update(weft_report *report, weft_arena *scratch, weft_run_outcome outcome,
                              const char *reason) {
    const char *path = report->path = report->folder->files->report;
    bool exists = access(path, F_OK) == 0;
    if (exists)
        WEFT_TRY(weft_page_check_file(scratch, path));
    const weft_history *history = report->history;
    bool summed_up =
        history->job_count && history->jobs[history->job_count - 1].last_step == history->step;
    /* A job that finds the run done must not pass its own strategy off as the run's. */
    if (exists && summed_up && found_run_done(report))
        return NULL;
    weft_page page = describe(report);
    double own_seconds[WEFT_USE_COUNT];
    page.outcome = outcome;
    page.reason = reason;
    WEFT_TRY(weft_settings_describe(scratch, report->model->state.settings, &page.settings,
                                    &page.setting_count));
    if (!summed_up && history->step >= report->first_step) {
        weft_timing_so_far(report->timing, own_seconds);
        page.own_seconds = own_seconds;
    }
    return weft_page_save(scratch, path, &page);
}

/* Consumes the status. */
static void complain_once(weft_report *report, weft_status status) {
    if (status && !report->complained)
        weft_job_note(report->model->session.job, "the report was not written: %s",
                      weft_status_message(status));
    report->complained |= status != NULL;
    weft_status_free(status);
}

static void update(weft_report *report, weft_run_outcome outcome, const char *reason) {
    weft_arena scratch = {0};
    complain_once(report, try_update(report, &scratch, outcome, reason));
    weft_arena_release(&scratch);
    report->due = weft_now() + SECONDS_BETWEEN_WRITINGS;
}

static weft_status recall(weft_report *report) {
    weft_history *history;
    WEFT_TRY_NEW(&report->model->session.arena, history, 1);
    WEFT_TRY(weft_history_read(history, report->folder->files->metrics));
    report->history = history;
    return NULL;
}

void weft_report_begin(weft_report *report) {
    report->first_step = report->model->state.step + 1;
    if (weft_is_coordinator(report->model->session.job))
        complain_once(report, recall(report));
    if (report->history)
        update(report, WEFT_RUN_UNDER_WAY, NULL);
}

void weft_report_step(weft_report *report, const weft_step_report *step) {
    if (!report->history)
        return;
    weft_history_add_step(report->history, step);
    if (weft_now() >= report->due || report->path != report->folder->files->report)
        update(report, WEFT_RUN_UNDER_WAY, NULL);
}

void weft_report_validation(weft_report *report, const weft_validation_report *validation) {
    if (report->history)
        weft_history_add_validation(report->history, validation);
}

void weft_report_end(weft_report *report, weft_status status) {
    if (!report->history)
        return;
    if (report->timing->summed_up) {
        weft_candidate chosen = describe(report).chosen;
        weft_history_add_job(report->history, report->timing->mean,
                             weft_describe_strategy(&chosen.strategy).text);
    }
    if (!status)
        update(report, WEFT_RUN_FINISHED, NULL);
    else
        update(report,
               weft_status_code(status) == WEFT_STOPPED ? WEFT_RUN_STOPPED : WEFT_RUN_FAILED,
               weft_status_message(status));
}
