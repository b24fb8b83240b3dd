/* The answers about a batch, in words for `weft inspect`. */
#include "onnx/intent/batch_notes.h"

#include "onnx/intent/decisions.h"
#include "onnx/intent/loss/class_axis.h"

#define BY_RULES "following the samples through the graph"

typedef struct notes {
    weft_arena *arena;
    weft_onnx_model *model;
    weft_probes probes;
    weft_sample_axes axes;
    weft_range *ranges;
} notes;

#define TEXT(n, ...) weft_arena_printf((n)->arena, __VA_ARGS__)

static weft_status note_input(notes *n, int input) {
    const weft_onnx_port *port = &n->model->inputs[input];
    const char *subject = TEXT(n, "input %s", port->name);
    if (!n->probes.feed->batched[input])
        return weft_intent_note(n->arena, n->model, subject, "has no samples", "its shape");
    if (port == n->axes.rival)
        return weft_intent_note(
            n->arena, n->model, subject,
            TEXT(n, "seems to have its samples on axis %d, so it cannot be cut into batches",
                 n->axes.rival_axis),
            BY_RULES);
    if (n->axes.orderer)
        return weft_intent_note(n->arena, n->model, subject,
                                "has rows whose places matter, so it is not cut or shuffled",
                                n->axes.orderer);
    return weft_intent_note(n->arena, n->model, subject, "has its samples on axis 0", BY_RULES);
}

static weft_status note_samples(notes *n, const char *subject, const weft_output_samples *output) {
    const weft_sample_axis *on = &output->on;
    if (output->mixer)
        return weft_intent_note(n->arena, n->model, subject,
                                "depends on which samples share a batch", output->mixer);
    const char *answer = on->axis < 0 ? "has no samples"
                         : on->outer > 1 || on->inner > 1
                             ? TEXT(n, "has its samples on axis %d, merged with another", on->axis)
                             : TEXT(n, "has its samples on axis %d", on->axis);
    return weft_intent_note(n->arena, n->model, subject, answer, BY_RULES);
}

static weft_status note_probabilities(notes *n, const char *subject, const weft_range *range) {
    static const char *const answers[] = {[WEFT_HOLDS_AUTO] = "may hold probabilities or logits",
                                          [WEFT_HOLDS_LOGITS] = "holds no probabilities",
                                          [WEFT_HOLDS_PROBABILITIES] = "holds probabilities"};
    return weft_intent_note(
        n->arena, n->model, subject,
        range->squash == WEFT_BY_LOG_SOFTMAX ? "holds the logarithms of probabilities"
                                             : answers[weft_holds_by_range(range)],
        TEXT(n, "%s", range->squasher ? range->squasher->origin : "its last nodes"));
}

static weft_status note_classes(notes *n, const char *subject, const weft_value *y,
                                weft_sample_axis samples, const bool *fed) {
    const weft_node *layers[WEFT_MAX_RANK] = {0};
    WEFT_TRY(weft_find_feature_axes(y, fed, layers));
    for (int axis = 1; axis < y->shape.rank; axis++)
        if (layers[axis])
            WEFT_TRY(weft_intent_note(
                n->arena, n->model, subject,
                TEXT(n, "would have its classes on axis %d", weft_axis_in_output(axis, samples)),
                TEXT(n, "%s", layers[axis]->origin)));
    return NULL;
}

static weft_status note_outputs(notes *n) {
    weft_probe *probe = &n->probes.first;
    weft_value **arranged;
    bool *fed;
    WEFT_TRY_NEW(&probe->arena, arranged, n->model->output_count);
    for (int i = 0; i < n->model->output_count; i++)
        if (probe->import.outputs[i])
            arranged[i] = weft_samples_first(&probe->builder, probe->import.outputs[i],
                                             n->axes.outputs[i].on);
    WEFT_TRY(weft_builder_finish(&probe->builder));
    WEFT_TRY(weft_graph_find_dependents(&probe->arena, &probe->graph, WEFT_INPUT, &fed));
    WEFT_TRY(weft_find_ranges(probe, &n->ranges));
    for (int i = 0; i < n->model->output_count; i++) {
        if (!arranged[i]) /* only training has it */
            continue;
        const char *subject = TEXT(n, "output %s", n->model->outputs[i].name);
        WEFT_TRY(note_samples(n, subject, &n->axes.outputs[i]));
        if (!weft_dtype_is_float(arranged[i]->dtype) || n->axes.outputs[i].on.axis < 0)
            continue;
        WEFT_TRY(note_probabilities(n, subject, &n->ranges[arranged[i]->id]));
        WEFT_TRY(note_classes(n, subject, arranged[i], n->axes.outputs[i].on, fed));
    }
    return NULL;
}

static weft_status note_all(notes *n) {
    WEFT_TRY(weft_probes_open(&n->probes));
    WEFT_TRY(weft_trace_batch_size(&n->probes));
    WEFT_TRY(weft_find_sample_axes(n->arena, &n->probes, (weft_strings){0}, &n->axes));
    for (int i = 0; i < n->model->input_count; i++)
        WEFT_TRY(note_input(n, i));
    return note_outputs(n);
}

weft_status weft_intent_note_batch(weft_arena *arena, weft_onnx_model *model,
                                   const weft_onnx_feed *feed) {
    notes n = {arena, model, .probes.feed = feed};
    weft_status status = note_all(&n);
    weft_probes_close(&n.probes);
    return status;
}
