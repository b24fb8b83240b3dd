/* The calls of weft/weft.h that do what a command does. */
#include "api/options.h"
#include "trainer/commands/explain.h"
#include "trainer/commands/export.h"
#include "trainer/commands/inspect.h"
#include "trainer/commands/list_devices.h"
#include "trainer/commands/run.h"
#include "trainer/commands/train.h"

typedef weft_status command(weft_model *model, const weft_model_spec *spec);

static weft_status on_new_model(weft_job *job, command *run, const weft_model_spec *spec) {
    weft_model *model;
    WEFT_TRY(weft_model_new(job, &model));
    weft_status status = weft_model_enter(model);
    status = weft_model_leave(model, status ? status : run(model, spec));
    weft_model_free(model);
    return status;
}

weft_status weft_train(weft_job *job, const weft_train_options *options) {
    weft_model_spec spec;
    WEFT_TRY(weft_job_agree(job, weft_spec_for_training(options, &spec)));
    return on_new_model(job, weft_command_train, &spec);
}

weft_status weft_run(weft_job *job, const weft_run_options *options) {
    weft_model_spec spec;
    WEFT_TRY(weft_job_agree(job, weft_spec_for_run(options, &spec)));
    return on_new_model(job, weft_command_run, &spec);
}

weft_status weft_export(const weft_export_options *options, int64_t *step) {
    weft_export_options own = WEFT_EXPORT_OPTIONS;
    WEFT_TRY(weft_copy_options(&own, options));
    if (!own.model || !own.checkpoint || !own.out)
        return weft_refuse("an export needs a model, a checkpoint and a path to write to");
    weft_arena arena = {0};
    weft_status status = weft_command_export(&arena, &own, step);
    weft_arena_release(&arena);
    return status;
}

weft_status weft_inspect(const weft_inspect_options *options, char **json) {
    weft_inspect_options own = WEFT_INSPECT_OPTIONS;
    WEFT_TRY(weft_copy_options(&own, options));
    if (!own.model)
        return weft_refuse("no model was given");
    weft_arena arena = {0};
    weft_status status = weft_command_inspect(&arena, &own, json);
    weft_arena_release(&arena);
    return status;
}

weft_status weft_explain(const weft_explain_options *options, char **json) {
    weft_explain_options own = WEFT_EXPLAIN_OPTIONS;
    WEFT_TRY(weft_copy_options(&own, options));
    if (!own.job)
        return weft_refuse("no job was given to explain");
    weft_model_spec spec = {WEFT_TRAIN_OPTIONS, .trains = !own.inference};
    WEFT_TRY(weft_copy_options(&spec.options, own.job));
    if (spec.options.batch < spec.trains)
        return weft_refuse("--batch must be at least 1");
    if (own.ranks_per_node < 0 || spec.options.threads < 0)
        return weft_refuse("--ranks-per-node and --threads must be positive");
    return weft_command_explain(&own, &spec, json);
}

weft_status weft_list_devices(char **json) {
    weft_arena arena = {0};
    weft_status status = weft_command_list_devices(&arena, json);
    weft_arena_release(&arena);
    return status;
}
