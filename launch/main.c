/* The `weft` command: every rank parses the arguments and joins the job, and one rank prints. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "launch/collective.h"
#include "launch/completion.h"
#include "launch/help.h"
#include "launch/manual.h"
#include "launch/parse.h"
#include "launch/prepare.h"
#include "launch/progress.h"
#include "launch/ranks.h"
#include "launch/render.h"
#include "launch/signals.h"
#include "launch/text.h"

static weft_status export_model(weft_job *job, const weft_request *request) {
    if (weft_job_rank(job) > 0)
        return NULL;
    weft_export_options options = WEFT_EXPORT_OPTIONS;
    options.model = request->options.model;
    options.checkpoint = request->checkpoint;
    options.average = request->average;
    options.out = request->options.out;
    options.eval_random = request->options.eval_random;
    int64_t step;
    weft_status status = weft_export(&options, &step);
    if (!status)
        weft_print_line(stdout, "wrote %s, with the %sweights of step %" PRId64, options.out,
                        request->average ? "averaged " : "", step);
    return status;
}

static weft_status inspect(const weft_request *request, char **json) {
    weft_inspect_options options = WEFT_INSPECT_OPTIONS;
    options.model = request->options.model;
    options.shapes = request->shapes;
    options.freeze = request->options.freeze;
    options.train = request->options.train;
    return weft_inspect(&options, json);
}

static weft_status explain(const weft_request *request, char **json) {
    weft_explain_options options = request->explain;
    options.job = &request->options;
    return weft_explain(&options, json);
}

/* Every rank calls the library, so that all exit with the same status. */
static weft_status describe(weft_job *job, const weft_request *request) {
    bool model = request->command == WEFT_COMMAND_INSPECT,
         plan = request->command == WEFT_COMMAND_PLAN;
    char *json = NULL;
    weft_status status = plan    ? explain(request, &json)
                         : model ? inspect(request, &json)
                                 : weft_list_devices(&json);
    if (!status && weft_job_rank(job) == 0) {
        json_t *parsed = request->json ? NULL : json_loads(json, 0, NULL);
        if (parsed)
            (plan ? weft_render_plan : model ? weft_render_model : weft_render_devices)(parsed);
        else
            puts(json);
        json_decref(parsed);
    }
    free(json);
    return status;
}

static weft_status perform(weft_job *job, const weft_request *request, weft_progress *progress) {
    if (request->help || request->version) {
        if (weft_job_rank(job) == 0 && request->help)
            weft_print_help(request->command);
        else if (weft_job_rank(job) == 0)
            printf("weft %s\n", weft_version());
        return NULL;
    }
    if (request->command & (WEFT_COMMAND_TRAIN | WEFT_COMMAND_RUN))
        return weft_train_or_run(job, request, progress);
    if (request->command == WEFT_COMMAND_EXPORT)
        return export_model(job, request);
    return describe(job, request);
}

/* Consumes the status. */
static weft_code conclude(weft_status status, bool speaks) {
    if (!status)
        return WEFT_OK;
    weft_code code = weft_status_code(status);
    if (speaks)
        weft_print_line(stderr, "weft: %s", weft_status_message(status));
    weft_status_free(status);
    return code;
}

static weft_code flush_output(weft_code code) {
    if (!fflush(stdout) && !ferror(stdout))
        return code;
    weft_print_line(stderr, "weft: cannot write to stdout: %s", strerror(errno));
    return WEFT_FAILED;
}

/* Prints everything before the job closes: once a rank exits non-zero, mpirun ends the others. */
static weft_code take_part(weft_job *job, const weft_request *request, weft_progress *progress) {
    bool first = weft_job_rank(job) == 0;
    if (request->problem[0]) {
        if (first)
            weft_print_line(stderr, "weft: %s", request->problem);
        return WEFT_REFUSED;
    }
    weft_status status = perform(job, request, progress);
    bool collective = request->command & (WEFT_COMMAND_TRAIN | WEFT_COMMAND_RUN);
    bool alone = status && collective && weft_job_failed_alone(job);
    weft_code code = conclude(status, first || alone);
    if (alone)
        weft_job_abort(job, (int)code);
    return flush_output(code);
}

/* --generate opens no job: the build runs it, and the build itself may run under mpirun or srun. */
static weft_code generate(weft_request *request) {
    (request->document == WEFT_DOCUMENT_MANUAL ? weft_print_manual : weft_print_completion)();
    weft_request_release(request);
    return flush_output(WEFT_OK);
}

/* Tasks that srun started without PMIx cannot communicate, and all meet the same error. So only
 * task 0 prints it. */
static bool is_later_lone_task(void) {
    const char *task = getenv("SLURM_PROCID");
    return task && strcmp(task, "0") != 0 && !getenv("PMIX_RANK") && !getenv("PMI_RANK");
}

/* Only training and running need the other tasks of a launch. The rest work without them. */
static weft_status open_job(const weft_request *request, weft_job_options options, weft_job **job) {
    weft_status status = weft_job_open(&options, job);
    bool collective = request->command & (WEFT_COMMAND_TRAIN | WEFT_COMMAND_RUN) &&
                      !request->help && !request->version;
    if (collective || weft_status_code(status) != WEFT_REFUSED)
        return status;
    weft_status_free(status);
    options.ranks = WEFT_RANKS_ALONE;
    return weft_job_open(&options, job);
}

int main(int count, char **arguments) {
    weft_request request;
    weft_request_parse(count, arguments, &request);
    if (request.document && !request.problem[0])
        return (int)generate(&request);
    if (request.command == WEFT_COMMAND_TRAIN)
        weft_signals_catch();

    bool prepares = request.command == WEFT_COMMAND_PREPARE;
    if (prepares) {
        request.problem[0] = '\0';  /* Python judges the arguments */
        request.timeout = INFINITY; /* the other ranks wait for rank 0, however long it takes */
    }

    weft_progress progress = weft_progress_new();
    weft_job_options options = weft_job_options_for(&request, &progress);
    weft_job *job = NULL;
    weft_code code = conclude(open_job(&request, options, &job), !is_later_lone_task());
    if (code == WEFT_OK) {
        weft_agree_on_config(job, &request);
        weft_start_ranks(job, &request, count, arguments);
        code = prepares && !request.help ? (weft_code)weft_prepare(job, count, arguments)
                                         : take_part(job, &request, &progress);
        weft_job_close(job);
    }
    weft_request_release(&request);
    return (int)code;
}
