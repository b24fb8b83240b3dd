/* The two commands in which all ranks work together. */
#include "launch/collective.h"

#include <stdlib.h>

#include "launch/config.h"
#include "launch/signals.h"
#include "launch/text.h"

static weft_status train(weft_job *job, const weft_request *request, weft_progress *progress) {
    weft_train_options options = request->options;
    options.on_step = weft_progress_on_step;
    options.on_validation = weft_progress_on_validation;
    options.should_stop = weft_signals_caught;
    options.context = progress;
    if (options.max_seconds > 0) /* starting MPI has used some of the time */
        options.max_seconds = fmax(options.max_seconds - weft_progress_age(progress), 1e-9);
    char *config = weft_config_text(request);
    if (!config && weft_job_rank(job) == 0)
        weft_progress_on_note(progress,
                              "the run keeps no weft-config.json, as a flag is not UTF-8");
    options.config = config;
    weft_status status = weft_train(job, &options);
    free(config);
    if (!status && weft_job_rank(job) == 0)
        weft_progress_print_result(progress, options.out);
    return status;
}

static weft_status run(weft_job *job, const weft_request *request) {
    const weft_train_options *given = &request->options;
    weft_run_options options = WEFT_RUN_OPTIONS;
    options.model = given->model;
    options.out = given->out;
    options.data = given->data;
    options.normalize = given->normalize;
    options.eval_random = given->eval_random;
    options.sample_axes = given->sample_axes;
    options.rename = given->rename;
    options.whole = given->whole;
    options.window = given->window;
    options.token_type = given->token_type;
    options.outputs = request->outputs;
    options.batch = given->batch;
    options.parallel = given->parallel;
    options.device = given->device;
    options.kernels = given->kernels;
    options.threads = given->threads;
    options.precision = given->precision;
    options.shard = given->shard;
    options.memory_limit = given->memory_limit;
    options.plan = given->plan;
    options.trace = given->trace;
    weft_status status = weft_run(job, &options);
    if (!status && weft_job_rank(job) == 0)
        weft_print_line(stdout, "wrote %s", options.out);
    return status;
}

void weft_agree_on_config(weft_job *job, weft_request *request) {
    if (!request->config || request->command != WEFT_COMMAND_TRAIN)
        return;
    char(*problems)[sizeof request->problem] = calloc((size_t)weft_job_size(job), sizeof *problems);
    weft_status status =
        problems ? weft_job_all_gather(job, request->problem, sizeof *problems, problems) : NULL;
    if (!problems || status)
        weft_request_refuse(request, "%s", status ? weft_status_message(status) : "out of memory");
    for (int rank = 0; problems && !status && rank < weft_job_size(job); rank++)
        if (problems[rank][0])
            weft_request_refuse(request, "rank %d: %s", rank, problems[rank]);
    weft_status_free(status);
    free(problems);
}

weft_job_options weft_job_options_for(const weft_request *request, weft_progress *progress) {
    weft_job_options options = WEFT_JOB_OPTIONS;
    options.transport = request->transport;
    options.timeout = request->timeout;
    options.on_note = weft_progress_on_note;
    options.context = progress;
    return options;
}

weft_status weft_train_or_run(weft_job *job, const weft_request *request, weft_progress *progress) {
    return request->command == WEFT_COMMAND_TRAIN ? train(job, request, progress)
                                                  : run(job, request);
}
