/* Matching a data set's arrays to a model's inputs, and cutting them into batches. */
#include "trainer/loader/files.h"

#include <inttypes.h>

#include "core/checksum.h"
#include "core/shell.h"
#include "onnx/intent/samples/axes.h"
#include "trainer/loader/data_consistency.h"
#include "trainer/loader/whole.h"

static weft_status find_ragged(const weft_loader *loader, const char *name,
                               weft_batch_input *input) {
    if (loader->dataset)
        WEFT_TRY(weft_ragged_find(&loader->session->arena, loader->dataset, name, &input->ragged));
    if (input->ragged && input->is_whole)
        return weft_refuse("--whole %s: that array is ragged, so it has samples", name);
    input->array = input->ragged ? input->ragged->values : NULL;
    return NULL;
}

static weft_status find_array(const weft_loader *loader, const char *name,
                              weft_batch_input *input) {
    if (!loader->dataset)
        return weft_refuse("\"%s\" needs data: pass --data FILE or --data %s=FILE", name, name);
    return weft_dataset_find(loader->dataset, name, &input->array);
}

/* Whole arrays need not be samples at all, so their first axis is only freed where it must be. */
static weft_status fit(const weft_batch_input *input, const weft_onnx_port *port,
                       weft_shape *shape) {
    const weft_array *array = input->array;
    bool batched = input->has_rows;
    *shape = array->shape;
    if (!port->has_shape)
        return NULL;
    weft_status status = weft_array_fit(array, &port->shape, batched, shape);
    if (!status || batched || input->is_whole || array->shape.rank == 0 || port->shape.rank == 0)
        return status;
    weft_status_free(status);
    return weft_array_fit(array, &port->shape, true, shape);
}

/* *first is the array that set the count. */
static weft_status count_samples(weft_loader *loader, const weft_array *array,
                                 const weft_array **first) {
    int64_t rows = array->shape.rank ? array->shape.dims[0] : 0;
    if (rows == 0)
        return weft_refuse(
            "%s: \"%s\" has no rows: its shape is %s, and axis 0 must count the samples",
            array->path, array->name, WEFT_SHAPE_TEXT(&array->shape));
    if (*first && rows != loader->samples)
        return weft_refuse("%s: \"%s\" has %" PRId64 " row%s, but \"%s\" has %" PRId64
                           "; every array needs one row, on axis 0, for each sample. For one "
                           "without samples, such as a graph's edges, pass --whole NAME",
                           array->path, array->name, rows, rows == 1 ? "" : "s", (*first)->name,
                           loader->samples);
    *first = *first ? *first : array;
    loader->samples = rows;
    return NULL;
}

static weft_status match_input(weft_loader *loader, const weft_onnx_port *port,
                               weft_batch_input *input, const weft_array **first) {
    weft_session *session = loader->session;
    weft_tensor *planned = &input->planned;
    WEFT_TRY(find_array(loader, port->name, input));
    const weft_shape *stored = &input->array->shape;
    bool rowless =
        input->is_whole || stored->rank == 0 || (port->has_shape && port->shape.rank == 0);
    const weft_augmentation *moved = weft_augmentation_find(session->augmentations, port->name);
    input->has_rows = loader->batch_size && !rowless;
    planned->dtype = port->dtype;
    weft_status misfit = fit(input, port, &planned->shape);
    WEFT_TRY(moved && moved->count ? weft_within(misfit, "--augment keeps the size of a picture")
                                   : misfit);
    if (input->has_rows)
        return count_samples(loader, input->array, first);
    if (weft_may_decide_a_shape(port->is_setting, planned))
        return weft_batch_read_constant(&session->arena, session->normalizations, loader->action,
                                        input);
    /* A whole array's rows may still be shared among the ranks: see share_whole_rows. */
    input->has_rows = !rowless && planned->shape.rank && stored->dims[0] == planned->shape.dims[0];
    if (input->has_rows && !loader->samples)
        loader->samples = stored->dims[0];
    return NULL;
}

static weft_status count_ragged_samples(weft_loader *loader, const weft_array *first) {
    for (int i = 0; i < loader->session->model->input_count; i++) {
        const weft_ragged *ragged = loader->inputs[i].ragged;
        if (!ragged)
            continue;
        if (first && ragged->samples != loader->samples)
            return weft_refuse("%s: \"%s.offsets\" gives %" PRId64
                               " samples, but \"%s\" has %" PRId64
                               "; offsets have one entry more than there are samples",
                               ragged->values->path, ragged->values->name, ragged->samples,
                               first->name, loader->samples);
        first = first ? first : ragged->values;
        loader->samples = ragged->samples;
    }
    return NULL;
}

/* Ranks share the rows of whole arrays too. That only spreads the work: the result is the same
 * whichever inputs they share. */
static weft_status share_whole_rows(weft_loader *loader) {
    const weft_onnx_model *model = loader->session->model;
    weft_batch batch = weft_loader_batch(loader, (weft_order){0}, 0);
    weft_onnx_feed feed;
    bool *in_line;
    WEFT_TRY_NEW(&loader->session->arena, in_line, model->input_count);
    WEFT_TRY(weft_batch_describe(&loader->session->arena, model, &batch, &feed));
    for (int i = 0; i < model->input_count; i++)
        in_line[i] =
            feed.batched[i] && batch.samples && feed.inputs[i].shape.dims[0] == batch.samples;
    feed.batched = in_line;
    WEFT_TRY(weft_within(weft_keep_inputs_in_line(&feed, in_line), "%s", model->path));
    for (int i = 0; i < model->input_count; i++)
        loader->inputs[i].has_rows = in_line[i];
    return NULL;
}

static bool is_read(const weft_loader *loader, int input) {
    return weft_batch_input_is_read(&loader->session->signature, input, loader->action);
}

/* Adds the other way out to the refusal of an input that the data lacks. */
static weft_status check_is_given(const weft_loader *loader, const weft_onnx_model *model,
                                  int input) {
    weft_batch_input found = {0};
    int output = -1;
    weft_status status = find_array(loader, model->inputs[input].name, &found);
    if (!status || loader->action != WEFT_ACTION_RUN ||
        !weft_passes(weft_onnx_find_output_without(model, input, &output)) || output < 0)
        return status;
    const char *word = weft_shell_word(&loader->session->arena, model->outputs[output].name);
    weft_status longer =
        word
            ? weft_error_new(weft_status_code(status),
                             "%s. Or compute only outputs that do not need it, as with --output %s",
                             weft_status_message(status), word)
            : weft_out_of_memory();
    weft_status_free(status);
    return longer;
}

static weft_status match_labels(weft_loader *loader, const weft_array **first) {
    const weft_signature *signature = &loader->session->signature;
    for (int i = signature->inputs.count; i < weft_batch_input_count(signature); i++) {
        weft_batch_input *labels = &loader->inputs[i];
        if (labels->is_left_out)
            continue;
        WEFT_TRY(find_array(loader, weft_batch_input_spec(signature, i)->name, labels));
        WEFT_TRY(count_samples(loader, labels->array, first));
        labels->planned.shape = labels->array->shape;
    }
    return NULL;
}

static weft_status match(weft_loader *loader, const weft_onnx_model *model) {
    weft_batch_input *inputs = loader->inputs;
    const weft_signature *signature = &loader->session->signature;
    weft_batch batch = {.inputs = inputs, .batch_size = loader->batch_size};
    const weft_array *first = NULL;
    for (int i = 0; i < weft_batch_input_count(signature); i++) {
        inputs[i].is_left_out = !is_read(loader, i);
        if (loader->dataset)
            WEFT_TRY(weft_dataset_want(loader->dataset, weft_batch_input_spec(signature, i)->name));
    }
    for (int i = 0; i < model->input_count; i++)
        if (!inputs[i].is_left_out)
            WEFT_TRY(find_ragged(loader, model->inputs[i].name, &inputs[i]));
    WEFT_TRY(weft_batch_match_ragged(model, &batch));
    for (int i = 0; i < model->input_count; i++) {
        if (inputs[i].ragged || inputs[i].is_left_out)
            continue;
        WEFT_TRY(check_is_given(loader, model, i));
        WEFT_TRY(match_input(loader, &model->inputs[i], &inputs[i], &first));
    }
    WEFT_TRY(match_labels(loader, &first));
    WEFT_TRY(count_ragged_samples(loader, first));
    if (loader->batch_size && loader->samples == 0)
        return weft_refuse("%s has no input with an axis of samples to make batches of",
                           model->path);
    if (loader->dataset)
        WEFT_TRY(weft_dataset_check_names(loader->dataset, WEFT_LABEL_NAME));
    return loader->batch_size ? NULL : share_whole_rows(loader);
}

static weft_status open_dataset(weft_loader *loader, weft_strings files) {
    weft_session *session = loader->session;
    const weft_train_options *given = &session->options;
    if (!files.count)
        return given->rename.count || given->window || given->token_type
                   ? weft_refuse("--rename, --window and --tokens need --data")
                   : NULL;
    int count = session->model ? session->model->input_count : 0;
    const char **inputs;
    WEFT_TRY_NEW(&session->arena, inputs, count);
    for (int i = 0; i < count; i++)
        inputs[i] = session->model->inputs[i].name;
    weft_data_options options = {.sources = files,
                                 .renames = given->rename,
                                 .window = given->window,
                                 .token_type = given->token_type,
                                 .shuffled = loader->action == WEFT_ACTION_STEP && given->shuffle,
                                 .inputs = {inputs, count}};
    WEFT_TRY(weft_dataset_open(&session->arena, &options, &loader->dataset));
    return given->validation.count ? NULL : weft_dataset_check_options(loader->dataset, NULL);
}

weft_status weft_loader_open(weft_session *session, weft_strings files, weft_action action,
                             int64_t batch_size, weft_loader *loader) {
    *loader = (weft_loader){session, .action = action, .batch_size = batch_size};
    WEFT_TRY_NEW(&session->arena, loader->inputs, weft_batch_input_count(&session->signature));
    WEFT_TRY(weft_mark_whole_arrays(session, loader->inputs));
    WEFT_TRY(open_dataset(loader, files));
    if (!session->model)
        return NULL;
    WEFT_TRY(match(loader, session->model));
    if (session->job && loader->dataset && weft_dataset_warning(loader->dataset))
        weft_job_note(session->job, "%s", weft_dataset_warning(loader->dataset));
    return NULL;
}

weft_status weft_loader_check_pair(const weft_loader *data, const weft_loader *validation) {
    WEFT_TRY(weft_dataset_check_options(data->dataset, validation->dataset));
    return weft_dataset_check_alike(data->dataset, validation->dataset);
}

weft_status weft_loader_share(weft_loader *loader) {
    WEFT_TRY(weft_check_data_consistency(loader->session, loader->dataset));
    return weft_comm_broadcast(loader->session->job->comm, &loader->samples,
                               sizeof loader->samples);
}

weft_status weft_loader_connect(weft_loader *loader, const weft_feed *feed) {
    weft_port_specs specs = loader->session->signature.inputs;
    for (int i = 0; i < feed->program->input_count; i++) {
        const weft_feed_port *from = &feed->ports[i];
        if (from->input < 0 || loader->inputs[from->input].array)
            continue;
        weft_batch_input *input = &loader->inputs[from->input];
        const char *name = weft_batch_input_spec(&loader->session->signature, from->input)->name;
        WEFT_TRY(find_ragged(loader, name, input));
        if (!input->ragged)
            WEFT_TRY(find_array(loader, name, input));
    }
    for (int i = 0; i < feed->program->input_count; i++)
        if (feed->ports[i].takes_spans && !loader->inputs[feed->ports[i].input].ragged)
            return weft_refuse("\"%s\" is not ragged on every rank; all must see the same files",
                               specs.items[feed->ports[i].input].name);
    return NULL;
}

int64_t weft_loader_batch_count(const weft_loader *loader) {
    return loader->batch_size ? (loader->samples - 1) / loader->batch_size + 1 : 1;
}

weft_batch weft_loader_batch(weft_loader *loader, weft_order order, int64_t index) {
    int64_t first = index * loader->batch_size, left = loader->samples - first;
    int64_t samples = loader->batch_size && loader->batch_size < left ? loader->batch_size : left;
    return (weft_batch){.action = loader->action,
                        .inputs = loader->inputs,
                        .samples = samples,
                        .key = weft_checksum(&samples, sizeof samples, loader->action),
                        .kind = loader->action, /* a job has one data set for each action */
                        .index = index,
                        .order = order,
                        .first = first,
                        .total_samples = loader->samples,
                        .batch_size = loader->batch_size,
                        .disk = &loader->disk};
}
