/* weft/model.h. Each collective call enters the model, calls the trainer, and leaves. */
#include "weft/model.h"

#include <string.h>

#include "api/options.h"
#include "core/dlpack.h"
#include "trainer/model/folders.h"
#include "trainer/model/in_memory.h"
#include "trainer/model/parameters.h"
#include "trainer/session/saving.h"

void weft_model_options_init(weft_model_options *options, size_t size) {
    weft_train_options same = WEFT_TRAIN_OPTIONS;
    weft_model_options all = {.size = size, .optimizer = same.optimizer, .keep = same.keep};
    all.learning_rate = all.momentum = all.weight_decay = all.beta1 = all.beta2 = all.epsilon = NAN;
    memcpy(options, &all, size < sizeof all ? size : sizeof all);
}

weft_status weft_model_open(weft_job *job, const weft_model_options *options, weft_tensors example,
                            weft_model **model) {
    weft_model_spec spec;
    *model = NULL;
    WEFT_TRY(weft_job_agree(job, weft_spec_for_handle(options, weft_job_size(job), &spec)));
    WEFT_TRY(weft_model_new(job, model));
    weft_status status = weft_model_enter(*model);
    status =
        weft_model_leave(*model, status ? status : weft_model_start_on(*model, &spec, example));
    if (status) {
        weft_model_free(*model);
        *model = NULL;
    }
    return status;
}

void weft_model_close(weft_model *model) {
    weft_model_free(model);
}

static weft_status compute(weft_model *model, weft_action action, weft_tensors tensors,
                           double *loss, weft_tensors *results) {
    double found_loss = NAN;
    weft_tensors found = {0};
    weft_status status = weft_model_enter(model);
    status = status ? status : weft_model_compute_on(model, action, tensors, &found_loss, &found);
    if (loss)
        *loss = found_loss;
    if (results)
        *results = found;
    return weft_model_leave(model, status);
}

weft_status weft_model_step(weft_model *model, weft_tensors batch, double *loss) {
    return compute(model, WEFT_ACTION_STEP, batch, loss, NULL);
}

weft_status weft_model_gradients(weft_model *model, weft_tensors batch, double *loss,
                                 weft_tensors *gradients) {
    return compute(model, WEFT_ACTION_GRADIENTS, batch, loss, gradients);
}

weft_status weft_model_run(weft_model *model, weft_tensors inputs, weft_tensors *outputs) {
    return compute(model, WEFT_ACTION_RUN, inputs, NULL, outputs);
}

DLDevice weft_model_device(const weft_model *model) {
    return weft_dlpack_device(model->session.device.id);
}

void weft_model_set_stream(weft_model *model, void *stream) {
    model->callers_stream = stream;
}

weft_status weft_model_set_result_device(weft_model *model, DLDeviceType type) {
    weft_status status = weft_model_enter(model);
    return weft_model_leave(model, status ? status : weft_model_lend_on(model, type));
}

int64_t weft_model_steps(const weft_model *model) {
    return model->state.step;
}

double weft_model_gradient_norm(const weft_model *model) {
    return model->gradient_norm;
}

weft_status weft_model_set_learning_rate(weft_model *model, double rate) {
    weft_status status = weft_model_enter(model);
    return weft_model_leave(model, status ? status : weft_write_learning_rate(model, rate));
}

weft_tensors weft_model_parameters(const weft_model *model) {
    return model->session.signature.listed;
}

weft_status weft_model_read(weft_model *model, const char *name, DLTensor *value) {
    weft_status status = weft_model_enter(model);
    return weft_model_leave(model, status ? status : weft_read_parameter(model, name, value));
}

weft_status weft_model_write(weft_model *model, const char *name, const DLTensor *value) {
    weft_status status = weft_model_enter(model);
    return weft_model_leave(model, status ? status : weft_write_parameter(model, name, value));
}

static weft_status enter_with_folder(weft_model *model, const char *folder) {
    WEFT_TRY(weft_model_enter(model));
    WEFT_TRY(weft_model_check_trains(model));
    return weft_job_agree(model->session.job,
                          folder && *folder ? NULL : weft_refuse("no folder was given"));
}

weft_status weft_model_checkpoint(weft_model *model, const char *folder) {
    weft_status status = enter_with_folder(model, folder);
    return weft_model_leave(model, status ? status : weft_checkpoint_to_folder(model, folder));
}

weft_status weft_model_restore(weft_model *model, const char *folder, int64_t *step) {
    int64_t found = 0;
    weft_status status = enter_with_folder(model, folder);
    status = status ? status : weft_restore_from_folder(model, folder, &found);
    if (step)
        *step = found;
    return weft_model_leave(model, status);
}

static weft_status enter_with_path(weft_model *model, const char *path) {
    WEFT_TRY(weft_model_enter(model));
    return weft_job_agree(model->session.job, path ? NULL : weft_refuse("no path was given"));
}

weft_status weft_model_save(weft_model *model, const char *path) {
    weft_status status = enter_with_path(model, path);
    return weft_model_leave(model, status ? status : weft_session_save(&model->session, path));
}

weft_status weft_model_save_average(weft_model *model, const char *path) {
    weft_status status = enter_with_path(model, path);
    return weft_model_leave(model, status ? status : weft_save_average(model, path));
}
