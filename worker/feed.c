/* Filling a program's inputs. */
#include "worker/feed.h"

#include <stddef.h>
#include <string.h>

static const struct control {
    const char *name;
    size_t offset; /* of 8 bytes */
} control_inputs[] = {
    {WEFT_STEP_INPUT, offsetof(weft_controls, step)},
    {WEFT_LEARNING_RATE_INPUT, offsetof(weft_controls, learning_rate)},
    {WEFT_RANDOM_KEY_INPUT, offsetof(weft_controls, random_key)},
};

static const struct control *find_control(const char *name) {
    for (int i = 0; i < WEFT_COUNT_OF(control_inputs); i++)
        if (!strcmp(name, control_inputs[i].name))
            return &control_inputs[i];
    return NULL;
}

bool weft_is_control_input(const char *name) {
    return find_control(name) != NULL;
}

const char *weft_spanned_array(const char *name) {
    size_t length = strlen(WEFT_SPANS_INPUT);
    return strncmp(name, WEFT_SPANS_INPUT, length) ? NULL : name + length;
}

int64_t weft_batch_count(const weft_batches *batches) {
    return (batches->samples - 1) / batches->batch + 1;
}

int64_t weft_batch_samples(const weft_batches *batches, int64_t index) {
    int64_t left = batches->samples - index * batches->batch;
    return left < batches->batch ? left : batches->batch;
}

static weft_status fill(const weft_port *port, const weft_column *column, const weft_order *order,
                        int64_t first, const weft_controls *controls) {
    const weft_tensor *tensor = &port->tensor;
    if (!column->array) {
        memcpy(tensor->data, (const char *)controls + find_control(port->name)->offset, 8);
        return NULL;
    }
    const weft_shape *stored = &column->array->shape;
    int64_t elements = weft_shape_count(&tensor->shape);
    if (elements == 0)
        return NULL;
    if (tensor->shape.rank == 0 || stored->rank == 0) /* the same for every batch */
        return weft_column_read(column, &(weft_order){0}, 0, 1, tensor->data);
    int64_t rows = elements / weft_shape_span(stored, 1, stored->rank);
    return weft_column_read(column, order, first + port->first_row, rows, tensor->data);
}

static weft_status fill_ragged(const weft_batches *batches, const weft_feed *feed, int input,
                               const weft_order *order, int64_t index) {
    const weft_port *port = &feed->program->inputs[input];
    const weft_ragged *ragged = feed->ragged[input];
    int64_t first = index * batches->batch, rows = port->tensor.shape.dims[0];
    int64_t samples = batches->whole ? ragged->samples : weft_batch_samples(batches, index);
    if (rows == 0)
        return NULL;
    if (feed->columns[input].array)
        return weft_ragged_read(ragged, &feed->columns[input], order, first, samples, rows,
                                port->tensor.data);
    weft_ragged_spans(ragged, order, first, port->first_row, rows, port->tensor.data);
    return NULL;
}

weft_status weft_run_batch(const weft_batches *batches, const weft_order *order, int64_t index,
                           const weft_controls *controls, const weft_port **outputs) {
    bool full = weft_batch_samples(batches, index) == batches->batch;
    const weft_feed *feed = full ? &batches->full : &batches->last;
    weft_profile *profile = feed->program->profile;
    weft_profile_begin(profile);
    for (int i = 0; i < feed->program->input_count; i++)
        WEFT_TRY(feed->ragged[i] ? fill_ragged(batches, feed, i, order, index)
                                 : fill(&feed->program->inputs[i], &feed->columns[i], order,
                                        index * batches->batch, controls));
    *outputs = feed->program->outputs;
    weft_profile_end(profile, WEFT_FEEDING);
    WEFT_TRY(weft_program_run(feed->program));
    weft_profile_end(profile, WEFT_RUNNING);
    return NULL;
}
