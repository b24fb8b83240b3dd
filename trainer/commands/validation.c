/* Adding up the batches' sums, and dividing them once, so that no figure depends on --batch. */
#include "trainer/commands/validation.h"

#include <string.h>

#include "trainer/metrics.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"

/* totals[i] has room for all the numbers of output i. */
static weft_status add_outputs(const weft_program *program, double *const *totals) {
    for (int i = 0; i < program->output_count; i++) {
        const weft_tensor *output = &program->outputs[i].tensor;
        const double *numbers;
        WEFT_TRY(weft_tensor_access(output, &numbers));
        for (int64_t k = 0; k < weft_shape_count(&output->shape); k++)
            totals[i][k] += numbers[k];
    }
    return NULL;
}

static double total_of(const weft_program *program, double *const *totals, const char *output) {
    for (int i = 0; i < program->output_count; i++)
        if (!strcmp(program->outputs[i].name, output))
            return *totals[i];
    return NAN;
}

/* A loss that the model computes itself may be a formula of several sums. Only the coordinator has
 * the formula, and only if there are several batches. */
static weft_status apply_formula(weft_job *job, const weft_loss_formula *formula,
                                 const double *sums, double count, double *loss) {
    WEFT_TRY(
        weft_job_agree(job, formula ? weft_loss_formula_value(formula, sums, count, loss) : NULL));
    return weft_comm_broadcast(job->comm, loss, sizeof *loss);
}

static weft_status validate(weft_model *model, weft_arena *scratch, weft_loader *loader,
                            weft_validation_report *report) {
    weft_batch first = weft_loader_batch(loader, (weft_order){0}, 0);
    weft_cached_plan *plan;
    double **totals;
    WEFT_TRY(weft_model_plan(model, &first, &plan));
    const weft_program *program = plan->feed.program;
    WEFT_TRY_NEW(scratch, totals, program->output_count);
    for (int i = 0; i < program->output_count; i++)
        WEFT_TRY_NEW(scratch, totals[i], weft_shape_count(&program->outputs[i].tensor.shape));
    for (int64_t index = 0; index < weft_loader_batch_count(loader); index++) {
        weft_outcome outcome;
        WEFT_TRY(weft_model_compute_loaded(model, loader, index, &outcome));
        WEFT_TRY(add_outputs(outcome.plan->feed.program, totals));
    }
    double count = *totals[WEFT_VALIDATION_COUNT]; /* if it is 0, no figure is a number */
    report->loss = *totals[WEFT_VALIDATION_SUM] / count;
    for (const weft_metric *metric = weft_metrics; metric->key; metric++)
        weft_metric_set(report, metric, total_of(program, totals, metric->output) / count);
    if (model->session.options.loss != WEFT_LOSS_OUTPUT)
        return NULL;
    return apply_formula(model->session.job, plan->intent.target.formula,
                         totals[WEFT_VALIDATION_SUM], count, &report->loss);
}

weft_status weft_validate(weft_model *model, weft_loader *loader, weft_validation_report *report) {
    weft_arena scratch = {0};
    weft_status status = validate(model, &scratch, loader, report);
    weft_arena_release(&scratch);
    return status;
}
