/* weft_run: inference, with the batches' outputs joined on the coordinator. */
#include <inttypes.h>

#include "data/results.h"
#include "onnx/import/import.h"
#include "trainer/loader/audit.h"
#include "trainer/loop.h"
#include "trainer/model/session.h"
#include "trainer/report/trace.h"

typedef struct inference {
    weft_session session;
    weft_run_options options;
    weft_sources sources;
    weft_batches batches;
    weft_timing timing;
    /* On the coordinator only. */
    weft_results *results;
} inference;

static weft_status check_options(inference *r, const weft_run_options *given) {
    WEFT_TRY(weft_copy_options(&r->options, given));
    if (!r->options.out)
        return weft_refuse("--out must name a file for the outputs");
    if (r->options.batch < 0)
        return weft_refuse("--batch is %" PRId64 ", but must be at least 1", r->options.batch);
    return weft_is_coordinator(r->session.job) ? weft_results_check_path(r->options.out) : NULL;
}

static weft_status open_data(inference *r) {
    const weft_run_options *options = &r->options;
    if (r->session.model)
        WEFT_TRY(weft_onnx_check_support(r->session.model));
    WEFT_TRY(
        weft_sources_open(&r->session.arena, options->data, r->session.normalize, &r->sources));
    if (!weft_is_coordinator(r->session.job))
        return NULL;
    WEFT_TRY(weft_trace_check(options->trace, NULL));
    if (r->sources.dataset && weft_dataset_reads(r->sources.dataset, options->out))
        return weft_refuse("--out %s is also given as --data, and would be lost; write elsewhere",
                           options->out);
    WEFT_TRY(weft_sources_match(&r->sources, r->session.model,
                                options->batch ? WEFT_FEED_BATCHES : WEFT_FEED_WHOLE));
    weft_batch_questions questions = {options->sample_axes, .spans_batches = true};
    return weft_sources_interpret(&r->sources, r->session.model, questions, options->batch);
}

/* The axis on which an output's batches are joined. Without one, the first batch gives it whole. */
static weft_sample_axis joined_on(const inference *r, int output) {
    return weft_batch_count(&r->batches) > 1 ? r->sources.intent.axes.outputs[output].on
                                             : (weft_sample_axis){-1, 1, 1};
}

static weft_shape with_samples(weft_shape shape, weft_sample_axis on, int64_t samples) {
    if (on.axis >= 0 && __builtin_mul_overflow(on.outer * on.inner, samples, &shape.dims[on.axis]))
        shape.dims[on.axis] = INT64_MAX;
    return shape;
}

static weft_status joined_shape(const inference *r, int output, weft_shape *shape) {
    const weft_batches *batches = &r->batches;
    const weft_port *port = &batches->full.program->outputs[output];
    weft_shape last =
        with_samples(port->tensor.shape, joined_on(r, output), batches->samples % batches->batch);
    if (batches->last.program &&
        !weft_shape_equal(&last, &batches->last.program->outputs[output].tensor.shape))
        return weft_refuse(
            "output \"%s\" has shape %s for a full batch and %s for the last, so its "
            "batches cannot be joined; leave out --batch",
            port->name, WEFT_SHAPE_TEXT(&port->tensor.shape),
            WEFT_SHAPE_TEXT(&batches->last.program->outputs[output].tensor.shape));
    *shape = with_samples(port->tensor.shape, joined_on(r, output), batches->samples);
    return weft_shape_check(shape);
}

static weft_status open_results(inference *r) {
    weft_arena *arena = &r->session.arena;
    const weft_program *program = r->batches.full.program;
    const char **names;
    weft_tensor *arrays;
    WEFT_TRY_NEW(arena, names, program->output_count);
    WEFT_TRY_NEW(arena, arrays, program->output_count);
    for (int i = 0; i < program->output_count; i++) {
        names[i] = program->outputs[i].name;
        arrays[i].dtype = program->outputs[i].tensor.dtype;
        WEFT_TRY(joined_shape(r, i, &arrays[i].shape));
    }
    for (int i = 0; i < program->input_count; i++)
        if (r->batches.full.columns[i].array)
            WEFT_TRY(weft_column_check(&r->batches.full.columns[i]));
    WEFT_TRY(weft_results_open(arena, r->options.out, names, arrays, program->output_count,
                               &r->results));
    for (int i = 0; i < program->output_count; i++)
        weft_results_interleave(r->results, i, joined_on(r, i).outer);
    return NULL;
}

static weft_status run_batches(inference *r) {
    int count = r->results ? r->batches.full.program->output_count : 0;
    for (int64_t index = 0; index < weft_batch_count(&r->batches); index++) {
        const weft_port *outputs;
        weft_controls controls = weft_evaluation_controls(0, index);
        WEFT_TRY(weft_run_batch(&r->batches, &(weft_order){0}, index, &controls, &outputs));
        for (int i = 0; i < count; i++) {
            int axis = joined_on(r, i).axis;
            if (axis >= 0 || index == 0)
                WEFT_TRY(
                    weft_results_append(r->results, i, axis < 0 ? 0 : axis, &outputs[i].tensor));
        }
    }
    return NULL;
}

static weft_status run(inference *r, const weft_run_options *given) {
    weft_session *session = &r->session;
    weft_job *job = session->job;
    const weft_run_options *options = &r->options;
    bool coordinates = weft_is_coordinator(job);
    WEFT_TRY(weft_job_agree(job, check_options(r, given)));
    weft_machine_options machine = {options->parallel, options->device,       options->kernels,
                                    options->threads,  options->precision,    0,
                                    options->shard,    options->memory_limit, options->plan};
    WEFT_TRY(
        weft_session_open(session, options->model, &machine, (weft_strings){0}, (weft_strings){0}));
    WEFT_TRY(weft_session_settle_random(session, options->eval_random, true));
    WEFT_TRY(weft_session_normalize(session, options->normalize, false));
    WEFT_TRY(weft_job_agree(job, open_data(r)));
    weft_step_facts facts;
    WEFT_TRY(weft_session_plan(session, (weft_step_request){.purpose = WEFT_INFERENCE}, &r->sources,
                               options->batch, &r->batches, &facts));
    WEFT_TRY(weft_job_agree(job, coordinates ? open_results(r) : NULL));
    WEFT_TRY(weft_session_load(session, session->worker));
    weft_session_advise(session);
    WEFT_TRY(weft_timing_start(session, options->trace, &r->timing));
    WEFT_TRY(weft_recode(run_batches(r), WEFT_FAILED));
    weft_timing_stop(&r->timing);
    WEFT_TRY(weft_audit_data(job, r->sources.dataset));
    WEFT_TRY(weft_job_agree(job, coordinates ? weft_results_commit(r->results) : NULL));
    return weft_trace_write(&r->timing);
}

weft_status weft_run(weft_job *job, const weft_run_options *options) {
    inference r = {.session.job = job, .options = WEFT_RUN_OPTIONS};
    return weft_session_end(&r.session, run(&r, options));
}
