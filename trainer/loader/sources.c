/* Matching arrays to inputs. */
#include "trainer/loader/sources.h"

#include <inttypes.h>
#include <string.h>

#include "ops/softmax.h"

weft_status weft_sources_open(weft_arena *arena, weft_strings files, weft_strings normalize,
                              weft_sources *sources) {
    *sources = (weft_sources){.arena = arena};
    WEFT_TRY_NEW(arena, sources->found_ragged, 1);
    WEFT_TRY(weft_normalizations_parse(arena, normalize, &sources->normalizations));
    return files.count ? weft_dataset_open(arena, files.items, files.count, &sources->dataset)
                       : NULL;
}

weft_status weft_normalize_column(weft_normalizations all, const char *name, weft_column *column) {
    const weft_normalization *normalization;
    WEFT_TRY(weft_normalization_find(all, name, column->dtype, &normalization));
    if (normalization) {
        column->normalize = true;
        column->mean = normalization->mean;
        column->deviation = normalization->deviation;
    }
    return NULL;
}

static weft_status find_column(const weft_sources *sources, const char *name, weft_dtype dtype,
                               weft_column *column) {
    *column = (weft_column){.dtype = dtype, .finite = sources->for_training};
    if (!sources->dataset)
        return weft_refuse("\"%s\" needs data: pass --data FILE or --data %s=FILE", name, name);
    WEFT_TRY(weft_normalize_column(sources->normalizations, name, column));
    return weft_dataset_find(sources->dataset, name, &column->array);
}

bool weft_may_decide_a_shape(const weft_onnx_port *port, const weft_tensor *input) {
    return (port->is_setting || !weft_dtype_is_float(input->dtype)) &&
           weft_shape_count(&input->shape) <= 64;
}

/* Whole arrays need not be samples at all, so their first axis is only freed where it must be. */
static weft_status fit(const weft_array *array, const weft_onnx_port *port, bool batched,
                       weft_shape *shape) {
    *shape = array->shape;
    if (!port->has_shape)
        return NULL;
    weft_status status = weft_array_fit(array, &port->shape, batched, shape);
    if (!status || batched || array->shape.rank == 0 || port->shape.rank == 0)
        return status;
    weft_status_free(status);
    return weft_array_fit(array, &port->shape, true, shape);
}

static weft_status match_input(weft_sources *sources, const weft_onnx_port *port, int index,
                               weft_feeding feeding, const weft_array **array) {
    weft_tensor *input = &sources->inputs[index];
    weft_column column;
    WEFT_TRY(find_column(sources, port->name, port->dtype, &column));
    *array = column.array;
    const weft_shape *stored = &column.array->shape;
    bool scalar = stored->rank == 0 || (port->has_shape && port->shape.rank == 0);
    sources->batched[index] = feeding != WEFT_FEED_WHOLE && !scalar;
    input->dtype = port->dtype;
    WEFT_TRY(fit(column.array, port, sources->batched[index], &input->shape));
    if (sources->batched[index] || !weft_may_decide_a_shape(port, input))
        return NULL;
    WEFT_TRY_POINTER(input->data = weft_arena_alloc(sources->arena, 1, weft_tensor_bytes(input)));
    return weft_column_read(&column, 0, stored->rank ? stored->dims[0] : 1, input->data);
}

/* *first is the array that set the count. */
static weft_status count_samples(weft_sources *sources, const weft_array *array,
                                 const weft_array **first) {
    int64_t rows = array->shape.rank ? array->shape.dims[0] : 0;
    if (rows == 0)
        return weft_refuse(
            "%s: \"%s\" has no rows: its shape is %s, and axis 0 must count the samples",
            array->path, array->name, WEFT_SHAPE_TEXT(&array->shape));
    if (*first && rows != sources->samples)
        return weft_refuse("%s: \"%s\" has %" PRId64 " row%s, but \"%s\" has %" PRId64
                           "; every array needs one row, on axis 0, for each sample",
                           array->path, array->name, rows, rows == 1 ? "" : "s", (*first)->name,
                           sources->samples);
    *first = *first ? *first : array;
    sources->samples = rows;
    return NULL;
}

static weft_status match_labels(weft_sources *sources, const weft_array **first) {
    weft_column column;
    WEFT_TRY(find_column(sources, WEFT_LABEL_NAME, WEFT_F32, &column));
    WEFT_TRY(count_samples(sources, column.array, first));
    sources->label_shape = column.array->shape;
    return NULL;
}

static weft_status count_ragged_samples(weft_sources *sources, const weft_onnx_model *model,
                                        weft_feeding feeding, const weft_array *first) {
    const char *counted = first ? first->name : NULL;
    for (int i = 0; i < model->input_count; i++) {
        const weft_ragged *ragged = sources->ragged[i];
        if (!ragged)
            continue;
        if (feeding != WEFT_FEED_WHOLE && counted && ragged->samples != sources->samples)
            return weft_refuse("%s: \"%s.offsets\" gives %" PRId64
                               " samples, but \"%s\" has %" PRId64
                               "; offsets have one entry more than there are samples",
                               ragged->values->path, ragged->values->name, ragged->samples, counted,
                               sources->samples);
        counted = counted ? counted : ragged->values->name;
        sources->samples = ragged->samples;
    }
    return NULL;
}

static weft_status prepare_names(const weft_sources *sources, const weft_onnx_model *model) {
    if (!sources->dataset)
        return NULL;
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(weft_dataset_want(sources->dataset, model->inputs[i].name));
    return weft_dataset_want(sources->dataset, WEFT_LABEL_NAME);
}

weft_status weft_sources_match(weft_sources *sources, const weft_onnx_model *model,
                               weft_feeding feeding) {
    const weft_array *array, *first = NULL;
    WEFT_TRY(prepare_names(sources, model));
    WEFT_TRY_NEW(sources->arena, sources->inputs, model->input_count);
    WEFT_TRY_NEW(sources->arena, sources->batched, model->input_count);
    WEFT_TRY(weft_sources_match_ragged(sources, model, feeding));
    for (int i = 0; i < model->input_count; i++) {
        const weft_tensor *input = &sources->inputs[i];
        if (sources->ragged[i])
            continue;
        WEFT_TRY(match_input(sources, &model->inputs[i], i, feeding, &array));
        if (sources->batched[i]) {
            WEFT_TRY(count_samples(sources, array, &first));
        } else if (feeding == WEFT_FEED_WHOLE && !input->data && input->shape.rank > 0 &&
                   array->shape.rank > 0 && array->shape.dims[0] == input->shape.dims[0]) {
            sources->batched[i] = true; /* so far only a candidate, for ranks to share */
            sources->samples = sources->samples ? sources->samples : input->shape.dims[0];
        }
    }
    if (feeding == WEFT_FEED_LABELLED_BATCHES)
        WEFT_TRY(match_labels(sources, &first));
    WEFT_TRY(count_ragged_samples(sources, model, feeding, first));
    if (feeding != WEFT_FEED_WHOLE && sources->samples == 0)
        return weft_refuse("%s has no input with an axis of samples to make batches of",
                           model->path);
    return sources->dataset ? weft_dataset_check_names(sources->dataset, WEFT_LABEL_NAME) : NULL;
}

void weft_expect_labels(weft_column *column, bool probabilities, int64_t classes,
                        const char *classes_of) {
    column->probabilities = probabilities || (classes && weft_dtype_is_float(column->dtype));
    column->classes = classes;
    column->ignored = WEFT_IGNORED_LABEL;
    column->classes_of = classes_of;
}

weft_status weft_sources_connect(const weft_sources *sources, int64_t classes,
                                 const char *classes_of, weft_feed *feed) {
    const weft_program *program = feed->program;
    WEFT_TRY_NEW(sources->arena, feed->columns, program->input_count);
    WEFT_TRY_NEW(sources->arena, feed->disk, 1);
    WEFT_TRY_NEW(sources->arena, feed->ahead, 1);
    WEFT_TRY_NEW(sources->arena, feed->ragged, program->input_count);
    for (int i = 0; i < program->input_count; i++) {
        const weft_port *port = &program->inputs[i];
        weft_column *column = &feed->columns[i];
        const char *spanned = weft_spanned_array(port->name);
        WEFT_TRY(
            weft_sources_find_ragged(sources, spanned ? spanned : port->name, &feed->ragged[i]));
        if (spanned && !feed->ragged[i])
            return weft_refuse("\"%s\" is not ragged on every rank; all must see the same files",
                               spanned);
        if (spanned || weft_is_control_input(port->name))
            continue;
        WEFT_TRY(find_column(sources, port->name, port->tensor.dtype, column));
        if (!strcmp(port->name, WEFT_LABEL_NAME))
            weft_expect_labels(column, sources->labels_are_probabilities, classes, classes_of);
    }
    return NULL;
}
