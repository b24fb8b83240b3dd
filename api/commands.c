/* The calls of weft/weft.h that do what a command does. */
#include "api/options.h"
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
