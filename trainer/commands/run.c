/* Only the coordinator gets the outputs, and it appends each batch's to the file. */
#include "trainer/commands/run.h"

#include "data/results.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"
#include "trainer/report/trace.h"
#include "trainer/resume/audit.h"

typedef struct inference {
    weft_model *model;
    const weft_train_options *options;
    weft_loader data;
    weft_cached_plan *full; /* the plan of a full batch */
    weft_results *results;  /* on the coordinator only */
} inference;

static weft_status open_data(inference *r) {
    const weft_train_options *options = r->options;
    weft_session *session = &r->model->session;
    bool coordinates = weft_is_coordinator(session->job);
    if (coordinates)
        WEFT_TRY(weft_trace_check(options->trace, NULL));
    WEFT_TRY(weft_loader_open(session, options->data, WEFT_ACTION_RUN, options->batch, &r->data));
    if (coordinates && r->data.dataset && weft_dataset_reads(r->data.dataset, options->out))
        return weft_refuse("--out %s is also given as --data, and would be lost; write elsewhere",
                           options->out);
    return NULL;
}

/* The axis on which an output's batches are joined. Without one, the first batch gives it whole. */
static weft_sample_axis joined_on(const inference *r, int output) {
    if (weft_loader_batch_count(&r->data) == 1)
        return (weft_sample_axis){-1, 1, 1};
    const char *name = r->full->feed.program->outputs[output].name;
    return r->full->intent.axes
        .outputs[weft_port_specs_find(r->model->session.signature.outputs, name)]
        .on;
}

static weft_shape with_samples(weft_shape shape, weft_sample_axis on, int64_t samples) {
    if (on.axis >= 0 && __builtin_mul_overflow(on.outer * on.inner, samples, &shape.dims[on.axis]))
        shape.dims[on.axis] = INT64_MAX;
    return shape;
}

static weft_status joined_shape(const inference *r, const weft_cached_plan *last, int output,
                                weft_shape *shape) {
    const weft_port *port = &r->full->feed.program->outputs[output];
    const weft_shape *found = &last->feed.program->outputs[output].tensor.shape;
    weft_shape expected = with_samples(port->tensor.shape, joined_on(r, output), last->samples);
    if (last != r->full && !weft_shape_equal(&expected, found))
        return weft_refuse(
            "output \"%s\" has shape %s for a full batch and %s for the last, so its "
            "batches cannot be joined; leave out --batch",
            port->name, WEFT_SHAPE_TEXT(&port->tensor.shape), WEFT_SHAPE_TEXT(found));
    *shape = with_samples(port->tensor.shape, joined_on(r, output), r->data.samples);
    return weft_shape_check(shape);
}

static weft_status open_results(inference *r) {
    weft_arena *arena = &r->model->session.arena;
    const weft_program *program = r->full->feed.program;
    weft_batch last =
        weft_loader_batch(&r->data, (weft_order){0}, weft_loader_batch_count(&r->data) - 1);
    const char **names;
    weft_tensor *arrays;
    WEFT_TRY_NEW(arena, names, program->output_count);
    WEFT_TRY_NEW(arena, arrays, program->output_count);
    for (int i = 0; i < program->output_count; i++) {
        names[i] = program->outputs[i].name;
        arrays[i].dtype = program->outputs[i].tensor.dtype;
        WEFT_TRY(joined_shape(r, weft_model_find_plan(r->model, &last), i, &arrays[i].shape));
    }
    WEFT_TRY(weft_feed_check(&r->full->feed, r->data.inputs));
    WEFT_TRY(weft_results_open(arena, r->options->out, names, arrays, program->output_count,
                               &r->results));
    for (int i = 0; i < program->output_count; i++)
        weft_results_interleave(r->results, i, joined_on(r, i).outer);
    return NULL;
}

static weft_status run_batches(inference *r) {
    for (int64_t index = 0; index < weft_loader_batch_count(&r->data); index++) {
        weft_outcome outcome;
        WEFT_TRY(weft_model_compute_loaded(r->model, &r->data, index, &outcome));
        const weft_program *program = outcome.plan->feed.program;
        for (int i = 0; r->results && i < program->output_count; i++) {
            int axis = joined_on(r, i).axis;
            if (axis >= 0 || index == 0)
                WEFT_TRY(weft_results_append(r->results, i, axis < 0 ? 0 : axis,
                                             &program->outputs[i].tensor));
        }
    }
    return NULL;
}

weft_status weft_command_run(weft_model *model, const weft_model_spec *spec) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    bool coordinates = weft_is_coordinator(job);
    inference r = {model, .options = &spec->options};
    weft_timing timing;
    WEFT_TRY(weft_job_agree(job, coordinates ? weft_results_check_path(r.options->out) : NULL));
    WEFT_TRY(weft_model_start(model, spec));
    WEFT_TRY(weft_job_agree(job, open_data(&r)));
    WEFT_TRY(weft_model_plan_all(model, &r.data, &r.full));
    WEFT_TRY(weft_job_agree(job, coordinates ? open_results(&r) : NULL));
    WEFT_TRY(weft_model_load(model));
    weft_session_advise(session);
    WEFT_TRY(weft_timing_start(session, r.options->trace, &timing));
    weft_status status = run_batches(&r);
    weft_timing_stop(&timing);
    WEFT_TRY(weft_recode(status, WEFT_FAILED));
    WEFT_TRY(weft_audit_data(job, r.data.dataset));
    WEFT_TRY(weft_job_agree(job, coordinates ? weft_results_commit(r.results) : NULL));
    return weft_trace_write(&timing);
}
