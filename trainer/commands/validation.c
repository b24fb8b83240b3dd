/* Adding up the batches' sums, and dividing them once, so that no figure depends on --batch. */
#include "trainer/commands/validation.h"

#include <string.h>

#include "coordinator/step/validation.h"
#include "trainer/auc.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"

/* With more, AUC takes a second pass over the data instead of more memory. */
#define MOST_KEPT_NEGATIVES (1 << 23)

/* One output of the step, summed over the batches. */
typedef struct total {
    const char *name;
    double *numbers; /* NULL for the scores and their labels, which go to `auc` */
    int64_t count;
} total;

typedef struct validation {
    weft_model *model;
    weft_loader *loader;
    const weft_cached_plan *plan; /* of a full batch */
    total *totals;
    int total_count;
    int scores;   /* that output's place, with its labels' next; 0 if there is none */
    weft_auc auc; /* only the coordinator starts it */
} validation;

static weft_status start_auc(validation *v, weft_arena *scratch) {
    const weft_loss_target *target = &v->plan->intent.target;
    bool has_probabilities = target->form.probabilities && !target->through_logits;
    weft_auc_form form = target->kind == WEFT_LOSS_BCE ? WEFT_AUC_OF_COLUMNS
                         : has_probabilities           ? WEFT_AUC_OF_PROBABILITIES
                                                       : WEFT_AUC_OF_LOGITS;
    int64_t columns = v->plan->feed.program->outputs[v->scores].tensor.shape.dims[1];
    return weft_auc_start(scratch, form, columns, MOST_KEPT_NEGATIVES, &v->auc);
}

static weft_status start(validation *v, weft_arena *scratch) {
    weft_batch first = weft_loader_batch(v->loader, (weft_order){0}, 0);
    weft_cached_plan *plan;
    WEFT_TRY(weft_model_plan(v->model, &first, &plan));
    const weft_program *program = plan->feed.program;
    v->plan = plan;
    v->total_count = program->output_count;
    WEFT_TRY_NEW(scratch, v->totals, v->total_count);
    for (int i = 0; i < v->total_count; i++) {
        total *t = &v->totals[i];
        t->name = program->outputs[i].name;
        t->count = weft_shape_count(&program->outputs[i].tensor.shape);
        if (!strcmp(t->name, WEFT_SCORES_OUTPUT))
            v->scores = i;
        else if (strcmp(t->name, WEFT_LABELS_OUTPUT) != 0)
            WEFT_TRY_NEW(scratch, t->numbers, t->count);
    }
    return v->scores && weft_is_coordinator(v->model->session.job) ? start_auc(v, scratch) : NULL;
}

static weft_status fail_for_other_columns(void) {
    return weft_fail("the output has other axes in the last batch than in a full one, so its "
                     "metrics cannot be added up; choose a --batch that leaves it more samples");
}

static weft_status add_sums(validation *v, const weft_program *program) {
    for (int i = 0; i < v->total_count; i++) {
        const weft_tensor *output = &program->outputs[i].tensor;
        const total *t = &v->totals[i];
        const double *numbers;
        if (!t->numbers)
            continue;
        if (weft_shape_count(&output->shape) != t->count)
            return fail_for_other_columns();
        WEFT_TRY(weft_tensor_access(output, &numbers));
        for (int64_t k = 0; k < t->count; k++)
            t->numbers[k] += numbers[k];
    }
    return NULL;
}

static weft_status add_scores(validation *v, const weft_program *program) {
    const weft_tensor *scores = &program->outputs[v->scores].tensor;
    const double *labels;
    if (scores->shape.dims[1] != v->auc.column_count)
        return fail_for_other_columns();
    WEFT_TRY(weft_tensor_access(&program->outputs[v->scores + 1].tensor, &labels));
    return weft_auc_add(&v->auc, scores, labels);
}

static weft_status pass_over_data(validation *v, bool adds_sums) {
    for (int64_t index = 0; index < weft_loader_batch_count(v->loader); index++) {
        weft_outcome outcome;
        WEFT_TRY(weft_model_compute_loaded(v->model, v->loader, index, &outcome));
        if (adds_sums)
            WEFT_TRY(add_sums(v, outcome.plan->feed.program));
        if (v->auc.columns)
            WEFT_TRY(add_scores(v, outcome.plan->feed.program));
    }
    return NULL;
}

/* NULL if the step has no such output. */
static const total *find(const validation *v, const char *name) {
    for (int i = 0; i < v->total_count; i++)
        if (!strcmp(v->totals[i].name, name))
            return &v->totals[i];
    return NULL;
}

/* NAN if the step has no such output, or if no label counts. */
static double per_prediction(const validation *v, const char *name) {
    const total *sum = find(v, name), *count = find(v, WEFT_PREDICTIONS_OUTPUT);
    return sum && count ? *sum->numbers / *count->numbers : NAN;
}

/* As in scikit-learn and torchmetrics, a class that is never predicted and never the label is left
 * out, but such a column of bce counts as 0. */
static double macro_f1(const validation *v) {
    const total *hits = find(v, WEFT_HITS_OUTPUT), *mentions = find(v, WEFT_MENTIONS_OUTPUT);
    if (!hits || !mentions)
        return NAN;
    double sum = 0, classes = 0;
    for (int64_t i = 0; i < hits->count; i++) {
        bool occurs = mentions->numbers[i] > 0;
        sum += occurs ? 2 * hits->numbers[i] / mentions->numbers[i] : 0;
        classes += occurs || v->model->session.options.loss == WEFT_LOSS_BCE;
    }
    return sum / classes;
}

static double deviation_of(const weft_column *column, int64_t element) {
    if (column->channels > 0)
        return column->deviations[element / column->channel_span % column->channels];
    return column->normalize ? column->deviation : 1;
}

/* NULL on a rank that is fed no labels, such as a pipeline's first. */
static const weft_column *label_column(const validation *v) {
    const weft_feed *feed = &v->plan->feed;
    for (int i = 0; i < feed->program->input_count; i++)
        if (feed->ports[i].input == v->model->session.signature.inputs.count)
            return &feed->ports[i].column;
    return NULL;
}

/* The step sees normalized labels. A rank that feeds them scales the errors back, for all. */
static weft_status mean_absolute_error(const validation *v, weft_arena *scratch, double *mean) {
    const weft_job *job = v->model->session.job;
    const total *errors = find(v, WEFT_ERRORS_OUTPUT);
    const weft_column *labels = label_column(v);
    double sum = labels ? 0 : NAN, *sums;
    *mean = NAN;
    if (!errors)
        return NULL;
    for (int64_t i = 0; labels && i < errors->count; i++)
        sum += errors->numbers[i] * deviation_of(labels, i);
    WEFT_TRY_NEW(scratch, sums, weft_rank_count(job));
    WEFT_TRY(weft_job_gather(job, scratch, &sum, sizeof sum, sums));
    for (int rank = 0; rank < weft_rank_count(job) && isnan(*mean); rank++)
        *mean = sums[rank] / (double)errors->count / (double)v->loader->samples;
    return NULL;
}

static weft_status finish_auc(validation *v, double *value) {
    weft_comm *comm = v->model->session.job->comm;
    *value = NAN;
    if (!v->scores)
        return NULL;
    if (v->auc.columns)
        weft_auc_rank(&v->auc);
    bool again = weft_auc_needs_rows_again(&v->auc);
    WEFT_TRY(weft_comm_broadcast(comm, &again, sizeof again));
    if (again)
        WEFT_TRY(pass_over_data(v, false));
    if (v->auc.columns)
        *value = weft_auc_value(&v->auc);
    return weft_comm_broadcast(comm, value, sizeof *value);
}

/* Term 0 is the main loss. One that the model computes itself may be a formula of several sums, if
 * there are several batches. */
static weft_status mean_of_term(const validation *v, int term, const weft_loss_target *target,
                                double *mean) {
    const total *own = &v->totals[2 * term];
    const double *sums = own[WEFT_VALIDATION_SUM].numbers;
    double count = *own[WEFT_VALIDATION_COUNT].numbers;
    /* Where no label counts, the main loss is no number, and an added term is 0. */
    *mean = term > 0 && count == 0 ? 0 : *sums / count;
    return target->formula ? weft_loss_formula_value(target->formula, sums, count, mean) : NULL;
}

/* On the coordinator, which alone has the terms' weights and formulas. */
static weft_status mean_loss(const validation *v, double *loss) {
    const weft_batch_intent *intent = &v->plan->intent;
    WEFT_TRY(mean_of_term(v, 0, &intent->target, loss));
    for (int i = 0; i < intent->added_count; i++) {
        double mean;
        WEFT_TRY(mean_of_term(v, 1 + i, &intent->added[i], &mean));
        *loss += intent->added[i].weight * mean;
    }
    return NULL;
}

static weft_status validate(validation *v, weft_arena *scratch, weft_validation_report *report) {
    weft_job *job = v->model->session.job;
    WEFT_TRY(start(v, scratch));
    WEFT_TRY(pass_over_data(v, true));
    report->accuracy = per_prediction(v, WEFT_CORRECT_OUTPUT);
    report->f1 = macro_f1(v);
    report->top5 = per_prediction(v, WEFT_TOP5_OUTPUT);
    report->perplexity = exp(per_prediction(v, WEFT_PLAIN_SUM_OUTPUT));
    WEFT_TRY(mean_absolute_error(v, scratch, &report->mae));
    WEFT_TRY(finish_auc(v, &report->auc));
    WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job) ? mean_loss(v, &report->loss) : NULL));
    return weft_comm_broadcast(job->comm, &report->loss, sizeof report->loss);
}

weft_status weft_validate(weft_model *model, weft_loader *loader, weft_validation_report *report) {
    weft_arena scratch = {0};
    weft_status status = validate(&(validation){model, .loader = loader}, &scratch, report);
    weft_arena_release(&scratch);
    return status;
}
