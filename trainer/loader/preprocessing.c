/* Matching --augment and --normalize to the axes of a batch's arrays. */
#include "trainer/loader/preprocessing.h"

#include <inttypes.h>

#include "onnx/intent/picture_axes.h"
#include "onnx/intent/samples/trace.h"
#include "trainer/loader/alignment.h"

typedef struct decision {
    weft_arena scratch;
    const weft_session *session;
    const weft_batch *batch;
    weft_onnx_feed feed;
    weft_probe probe; /* has no model until an array needs it */
} decision;

static bool have_equal_samples(weft_shape a, weft_shape b) {
    a.dims[0] = b.dims[0];
    return weft_shape_equal(&a, &b);
}

/* Labels have the axes of the output that they are compared with. Class numbers lack an axis of it,
 * and so leave no doubt. */
static weft_status find_label_axes(const decision *d, const weft_shape *shape,
                                   weft_picture_axes *axes) {
    const weft_onnx_import *import = &d->probe.import;
    weft_picture_axes unaided = *axes, own;
    for (int i = 0, found = 0; i < import->model->output_count; i++) {
        if (!import->outputs[i] || !have_equal_samples(import->outputs[i]->shape, *shape))
            continue;
        WEFT_TRY(weft_find_picture_axes(&d->probe.graph, import->outputs[i], &own));
        bool agrees = !found++ || (own.channels == axes->channels && own.height == axes->height);
        *axes = agrees ? own : unaided;
    }
    return NULL;
}

static weft_status find_axes(decision *d, int index, weft_channel_order order,
                             weft_picture_axes *axes) {
    const weft_shape *shape = &d->batch->inputs[index].planned.shape;
    *axes = weft_picture_axes_of(shape, order);
    if (order || shape->rank < 3)
        return NULL;
    if (!d->probe.import.model) {
        WEFT_TRY(weft_batch_describe(&d->scratch, d->session->model, d->batch, &d->feed));
        WEFT_TRY(weft_probe_open(&d->feed, d->feed.rows, &d->probe));
    }
    int input =
        weft_port_specs_find(d->session->signature.inputs, weft_array_name(d->session, index));
    return input < 0 ? find_label_axes(d, shape, axes)
                     : weft_find_picture_axes(&d->probe.graph, d->probe.import.inputs[input], axes);
}

static weft_status decide_channels(decision *d, int index, const weft_normalization *normalization,
                                   weft_preprocessing *out) {
    const weft_batch_input *input = &d->batch->inputs[index];
    const weft_shape *shape = &input->planned.shape;
    weft_picture_axes axes;
    if (input->ragged || input->planned.data || shape->rank < 2)
        return weft_refuse("it has no channels; give one MEAN and one STD");
    WEFT_TRY(find_axes(d, index, normalization->order, &axes));
    if (!axes.channels)
        return weft_refuse("the model's layers do not show which axis of %s has the channels; add "
                           "\",channels-first\" or \",channels-last\" after the deviations",
                           WEFT_SHAPE_TEXT(shape));
    if (shape->dims[axes.channels] != normalization->channels)
        return weft_refuse("found numbers for %d channels, but a batch of %s has %" PRId64
                           ", on axis %d; give one for each%s",
                           normalization->channels, WEFT_SHAPE_TEXT(shape),
                           shape->dims[axes.channels], axes.channels,
                           shape->rank == 2 || normalization->order
                               ? ""
                               : ", or add \",channels-first\" or \",channels-last\"");
    out->channel_span = weft_shape_span(shape, axes.channels + 1, shape->rank);
    out->normalization = (int)(normalization - d->session->normalizations.items);
    return NULL;
}

/* `order` is what --normalize says of the array. */
static weft_status decide_picture(decision *d, int index, const weft_augmentation *how,
                                  weft_channel_order order, weft_preprocessing *out) {
    const weft_batch_input *input = &d->batch->inputs[index];
    const weft_shape *shape = &input->planned.shape;
    weft_picture_axes axes;
    if (!weft_has_dense_rows(d->session, d->batch, index))
        return weft_refuse("it has no picture for each sample, as it is ragged, or the same for "
                           "all samples");
    if (shape->rank < 3 || weft_shape_span(shape, 1, shape->rank) == 0)
        return weft_refuse("a batch of it has shape %s, so no height and width; pictures need both "
                           "axes, in the data and in the model",
                           WEFT_SHAPE_TEXT(shape));
    if (order && how->order && order != how->order)
        return weft_refuse("it is %s, but --normalize says %s", weft_channel_order_name(how->order),
                           weft_channel_order_name(order));
    WEFT_TRY(find_axes(d, index, how->order ? how->order : order, &axes));
    if (!axes.height)
        return weft_refuse("no convolution or pooling shows which axes of %s are the height and "
                           "the width; add \",channels-first\" for NCHW or \",channels-last\" for "
                           "NHWC",
                           WEFT_SHAPE_TEXT(shape));
    out->augmentation = *how;
    out->picture = (weft_picture_shape){weft_shape_span(shape, 1, axes.height),
                                        shape->dims[axes.height], shape->dims[axes.height + 1],
                                        weft_shape_span(shape, axes.height + 2, shape->rank)};
    return NULL;
}

static weft_status decide(decision *d, weft_preprocessing *arrays) {
    const weft_session *session = d->session;
    weft_action action = d->batch->action;
    bool augments = session->augmentations.count &&
                    (action == WEFT_ACTION_STEP || action == WEFT_ACTION_GRADIENTS);
    if (augments)
        WEFT_TRY(weft_check_augmented_names(session));
    for (int i = 0; i < weft_batch_input_count(&session->signature); i++) {
        if (!weft_batch_input_is_read(&session->signature, i, action))
            continue;
        const char *name = weft_array_name(session, i);
        const weft_augmentation *how = weft_augmentation_find(session->augmentations, name);
        const weft_normalization *normalization;
        WEFT_TRY(weft_normalization_find(session->normalizations, name, WEFT_F32, &normalization));
        if (normalization && normalization->channels)
            WEFT_TRY(weft_within(decide_channels(d, i, normalization, &arrays[i]),
                                 "--normalize of \"%s\"", name));
        if (augments && how && how->count)
            WEFT_TRY(weft_within(
                decide_picture(d, i, how, normalization ? normalization->order : 0, &arrays[i]),
                "--augment of \"%s\"", name));
    }
    return augments ? weft_check_alignment(&d->scratch, session, d->batch, arrays) : NULL;
}

weft_status weft_preprocessing_decide(const weft_session *session, const weft_batch *batch,
                                      weft_preprocessing *arrays) {
    decision d = {.session = session, .batch = batch};
    weft_status status = decide(&d, arrays);
    weft_arena_release(&d.probe.arena);
    weft_arena_release(&d.scratch);
    return status;
}

weft_status weft_preprocessing_attach(weft_arena *arena, const weft_session *session,
                                      const weft_preprocessing *arrays, weft_feed *feed) {
    for (int i = 0; i < feed->program->input_count; i++) {
        weft_feed_port *port = &feed->ports[i];
        if (port->input < 0)
            continue;
        const weft_preprocessing *own = &arrays[port->input];
        if (own->channel_span) {
            const weft_normalization *by = &session->normalizations.items[own->normalization];
            port->column.channels = by->channels;
            port->column.channel_span = own->channel_span;
            port->column.means = by->means;
            port->column.deviations = by->deviations;
        }
        if (i > 0 && port[-1].input == port->input) /* of another micro-batch */
            port->augmenter = port[-1].augmenter;
        else if (own->augmentation.count)
            WEFT_TRY(
                weft_within(weft_augmenter_open(arena, &own->augmentation, own->picture,
                                                &port->column, feed->readers, &port->augmenter),
                            "--augment of \"%s\"", weft_array_name(session, port->input)));
    }
    return NULL;
}
