/* `weft train` and `weft run` as a function, for python/weft/_command_module.py. Python so has the
 * command's flags, messages and progress without a table of its own. This is no public API. */
#include <string.h>

#include "launch/collective.h"
#include "launch/flags.h"
#include "launch/parse.h"
#include "launch/ranks.h"
#include "launch/signals.h"
#include "launch/text.h"

typedef struct weft_command_outcome {
    weft_code code;
    int signal; /* that asked this rank to stop, or 0 */
    /* The latest, on rank 0; NAN if there was none. In the order of weft.Trained's fields. */
    double loss, validation[7];
    char message[16384];
} weft_command_outcome;

/* How a flag of the command that `word` names is given: "switch", "value" or "list". NULL if the
 * command has no such flag. */
WEFT_API const char *weft_command_flag_kind(const char *word, const char *name);

/* Passes "model" and each flag to `take`, those in the file of --config too. A switch has no text.
 * If the line or the file is refused, only `outcome` is set. */
WEFT_API void weft_command_list_flags(int count, char **arguments,
                                      void (*take)(const char *name, const char *text),
                                      weft_command_outcome *outcome);

/* Collective over the launcher's ranks, which must have another job open, so that MPI outlasts the
 * call. One thread at a time may call it. */
WEFT_API void weft_command_call(int count, char **arguments, weft_command_outcome *outcome);

const char *weft_command_flag_kind(const char *word, const char *name) {
    for (const weft_command_def *command = weft_commands; command->name; command++)
        for (const weft_flag *flag = weft_flags; flag->name; flag++)
            if (flag->commands & command->command && !strcmp(weft_command_word(command), word) &&
                !strcmp(flag->name, name))
                return !flag->value ? "switch" : flag->read == weft_read_list ? "list" : "value";
    return NULL;
}

static void record(weft_command_outcome *outcome, weft_code code, const char *message) {
    outcome->code = code;
    (void)snprintf(outcome->message, sizeof outcome->message, "%s", message);
}

void weft_command_list_flags(int count, char **arguments,
                             void (*take)(const char *name, const char *text),
                             weft_command_outcome *outcome) {
    weft_request request;
    weft_request_parse(count, arguments, &request);
    record(outcome, request.problem[0] ? WEFT_REFUSED : WEFT_OK, request.problem);
    if (outcome->code == WEFT_OK) {
        take("model", request.options.model);
        for (int i = 0; i < request.given_flags.count; i++)
            take(request.given_flags.items[i], request.given_texts.items[i]);
    }
    weft_request_release(&request);
}

static void record_validation(weft_command_outcome *outcome, const weft_validation_report *report) {
    const double figures[] = {report->loss, report->accuracy, report->f1,        report->top5,
                              report->auc,  report->mae,      report->perplexity};
    _Static_assert(sizeof figures == sizeof outcome->validation, "a place for each figure");
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        outcome->validation[i] = report->step ? figures[i] : NAN;
}

/* Consumes the status. */
static void conclude(weft_command_outcome *outcome, weft_status status) {
    if (status)
        record(outcome, weft_status_code(status), weft_status_message(status));
    weft_status_free(status);
}

static void take_part(weft_job *job, weft_request *request, weft_progress *progress,
                      weft_command_outcome *outcome) {
    /* With another number, weft_start_ranks would replace this process by mpirun. */
    if (request->gpus && request->gpus != weft_job_size(job))
        weft_request_refuse(request, "gpus=%d, but the job has %d ranks; leave it out",
                            request->gpus, weft_job_size(job));
    weft_start_ranks(job, request, 0, NULL);
    if (request->problem[0]) {
        record(outcome, WEFT_REFUSED, request->problem);
        return;
    }
    weft_status status = weft_train_or_run(job, request, progress);
    if (status && weft_job_failed_alone(job)) {
        weft_print_line(stderr, "weft: %s", weft_status_message(status));
        weft_job_abort(job, (int)weft_status_code(status));
    }
    conclude(outcome, status);
}

void weft_command_call(int count, char **arguments, weft_command_outcome *outcome) {
    weft_request request;
    weft_request_parse(count, arguments, &request);
    bool trains = request.command == WEFT_COMMAND_TRAIN;
    if (trains)
        weft_signals_catch();

    weft_progress progress = weft_progress_new();
    weft_job_options options = weft_job_options_for(&request, &progress);
    weft_job *job = NULL;
    record(outcome, WEFT_OK, "");
    conclude(outcome, weft_job_open(&options, &job));
    if (job)
        take_part(job, &request, &progress, outcome);
    (void)fflush(stdout);
    weft_job_close(job);
    weft_request_release(&request);

    if (trains)
        weft_signals_restore();
    outcome->signal = trains ? weft_signals_first() : 0;
    outcome->loss = progress.step.step ? progress.step.loss : NAN;
    record_validation(outcome, &progress.validation);
}
