/* From traces to the sample axes of a model's inputs and outputs. */
#include "onnx/intent/samples/axes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The first axis that doubles with the batch and holds whole samples, or -1. */
static int growing_axis(const weft_value *y, const weft_value *doubled, int64_t rows) {
    for (int axis = 0; axis < y->shape.rank && doubled->shape.rank == y->shape.rank; axis++)
        if (y->shape.dims[axis] >= rows && y->shape.dims[axis] % rows == 0 &&
            doubled->shape.dims[axis] == 2 * y->shape.dims[axis])
            return axis;
    return -1;
}

/* An output that the trace gives no axis may have one all the same: noise in the inputs' shape
 * does, and so does a softmax over the batch. It shows as the axis that grows with the batch. */
static weft_status compare_sizes(weft_probes *probes, int output, weft_output_samples *found) {
    static const weft_node by_shape = {.origin = "the batch's shape"};
    weft_probe *probe = &probes->first;
    const weft_probe *doubled = probe->rows ? weft_probes_doubled(probes) : NULL;
    const weft_value *y = probe->import.outputs[output];
    int axis = doubled ? growing_axis(y, doubled->import.outputs[output], probe->rows) : -1;
    found->on = (weft_sample_axis){axis, 1, axis < 0 ? 1 : y->shape.dims[axis] / probe->rows};
    if (weft_mark_of(probe, y)->kind != WEFT_NO_SAMPLES)
        return NULL;
    if (axis < 0) {
        bool same = doubled ? weft_is_same_constant(y, doubled->import.outputs[output])
                            : weft_shape_count(&y->shape) == 1;
        found->mixer = same ? NULL : by_shape.origin;
        return NULL;
    }
    weft_placement split;
    WEFT_TRY(weft_split_evenly(&probe->arena, axis, probe->rows, 1, &split));
    split.inner = found->on.inner;
    WEFT_TRY(weft_trace_line_up(probe, &by_shape, y, &split));
    found->mixer = weft_mark_of(probe, y)->orderer ? by_shape.origin : NULL;
    return NULL;
}

static weft_status keep_origin(weft_arena *arena, const weft_node *node, const char **origin) {
    if (node && !*origin)
        WEFT_TRY_POINTER(*origin = weft_arena_string(arena, node->origin));
    return NULL;
}

static weft_status find_output_axis(weft_arena *arena, weft_probes *probes, int output,
                                    weft_sample_axes *axes) {
    const weft_value *y = probes->first.import.outputs[output];
    const weft_sample_mark *mark = weft_mark_of(&probes->first, y);
    weft_output_samples *found = &axes->outputs[output];
    if (mark->kind == WEFT_NO_SAMPLES)
        return compare_sizes(probes, output, found);
    if (probes->first.rows == 1) { /* the model takes no more, so no sample can see another */
        if (y->shape.rank && y->shape.dims[0] == 1)
            found->on = (weft_sample_axis){0, 1, 1};
        else
            found->mixer = "the fixed batch size of 1";
        return NULL;
    }
    const weft_node *mixer = mark->mixer ? mark->mixer : mark->sorter;
    WEFT_TRY(keep_origin(arena, mixer, &axes->mixer));
    WEFT_TRY(keep_origin(arena, mark->orderer, &axes->orderer));
    WEFT_TRY(keep_origin(arena, mixer ? mixer : mark->orderer, &found->mixer));
    if (!weft_has_sample_axis(mark))
        return y->shape.rank ? compare_sizes(probes, output, found) : NULL;
    found->on = (weft_sample_axis){mark->split.axis, mark->split.outer, mark->split.inner};
    return NULL;
}

/* Whether the latest trace keeps the samples apart up to the outputs, or up to a final total. */
static bool trace_is_clean(const weft_probe *probe) {
    for (int i = 0; i < probe->import.model->output_count; i++) {
        const weft_value *y = probe->import.outputs[i];
        const weft_sample_mark *mark = y ? weft_mark_of(probe, y) : NULL;
        if (mark && mark->kind != WEFT_NO_SAMPLES &&
            (mark->orderer || (mark->mixer && !(mark->summed && weft_shape_count(&y->shape) == 1))))
            return false;
    }
    return true;
}

/* Traces one axis of one input, and gives the axis of each input that lines up with it, or -1. */
static weft_status follow_one_input(weft_probe *probe, int input, int axis, int *axes) {
    int count = probe->import.model->input_count;
    for (int i = 0; i < count; i++)
        axes[i] = i == input ? axis : -1;
    WEFT_TRY(weft_trace_axes(probe, axes));
    for (int i = 0; i < count; i++) {
        const weft_placement *split = &weft_mark_of(probe, probe->import.inputs[i])->split;
        bool whole_axis = split->kind == WEFT_SPLIT && split->outer == 1 && split->inner == 1;
        axes[i] = whole_axis && probe->import.inputs[i]->role == WEFT_INPUT ? split->axis : -1;
    }
    return NULL;
}

/* A model without layers treats its features separately too, and that makes them no samples. */
static bool holds_features(const weft_onnx_port *port, int axis) {
    return weft_dtype_is_float(port->dtype) && axis == port->shape.rank - 1 &&
           port->shape.dims[0] < 0 && port->shape.dims[axis] >= 0;
}

/* Looks for another choice of axes under which no sample sees another. */
static weft_status find_rival(weft_probes *probes, weft_sample_axes *found) {
    const weft_onnx_feed *feed = probes->feed;
    weft_probe *probe = &probes->first;
    int input = weft_first_batched(feed), *axes;
    WEFT_TRY_NEW(&probe->arena, axes, feed->model->input_count);
    for (int axis = 0; input >= 0 && axis < feed->inputs[input].shape.rank && !found->rival;
         axis++) {
        if (probe->import.inputs[input]->shape.dims[axis] < 2 ||
            holds_features(&feed->model->inputs[input], axis))
            continue;
        WEFT_TRY(follow_one_input(probe, input, axis, axes));
        int moved = 0;
        while (moved < feed->model->input_count && !(feed->batched[moved] && axes[moved] > 0))
            moved++;
        if (moved == feed->model->input_count)
            continue;
        WEFT_TRY(weft_trace_axes(probe, axes));
        if (!trace_is_clean(probe))
            continue;
        found->rival = &feed->model->inputs[moved];
        found->rival_axis = axes[moved];
        found->rival_size = feed->inputs[moved].shape.dims[axes[moved]];
    }
    return weft_trace_batch(probe);
}

static weft_status apply_flag(const weft_probe *probe, const char *flag, weft_sample_axes *axes) {
    const weft_onnx_model *model = probe->import.model;
    const char *equals = strrchr(flag, '=');
    size_t length = equals ? (size_t)(equals - flag) : 0;
    char *end = NULL;
    long axis = equals ? strtol(equals + 1, &end, 10) : 0;
    if (!equals || end == equals + 1 || *end)
        return weft_refuse("expected NAME=AXIS");
    for (int i = 0; i < model->output_count; i++) {
        const weft_value *y = probe->import.outputs[i];
        weft_output_samples *output = &axes->outputs[i];
        if (strncmp(model->outputs[i].name, flag, length) != 0 || model->outputs[i].name[length])
            continue;
        if (!y)
            return NULL;
        if (output->flagged)
            return weft_refuse("that output is given twice");
        if (axis < 0 || axis >= y->shape.rank || !probe->rows || y->shape.dims[axis] % probe->rows)
            return weft_refuse("for %" PRId64 " samples that output has shape %s", probe->rows,
                               WEFT_SHAPE_TEXT(&y->shape));
        if (output->on.axis != axis)
            output->on = (weft_sample_axis){(int)axis, 1, y->shape.dims[axis] / probe->rows};
        output->flagged = true;
        return NULL;
    }
    for (int i = 0; i < model->input_count; i++) {
        if (strncmp(model->inputs[i].name, flag, length) != 0 || model->inputs[i].name[length])
            continue;
        axes->flagged = true;
        return axis == 0 ? NULL
                         : weft_refuse("weft cuts inputs on axis 0 only; export the model with its "
                                       "samples first (batch_first=True)");
    }
    return weft_refuse("the model has no such input or output; `weft inspect` lists them");
}

weft_status weft_find_sample_axes(weft_arena *arena, weft_probes *probes, weft_strings flags,
                                  weft_sample_axes *axes) {
    const weft_onnx_model *model = probes->feed->model;
    int first = weft_first_batched(probes->feed);
    *axes = (weft_sample_axes){
        .first_input = model->input_count ? model->inputs[first < 0 ? 0 : first].name : ""};
    WEFT_TRY_NEW(arena, axes->outputs, model->output_count);
    for (int i = 0; i < model->output_count; i++) {
        axes->outputs[i].on = (weft_sample_axis){-1, 1, 1};
        if (probes->first.import.outputs[i])
            WEFT_TRY(find_output_axis(arena, probes, i, axes));
    }
    for (int i = 0; i < flags.count; i++)
        WEFT_TRY(weft_within(apply_flag(&probes->first, flags.items[i], axes), "--sample-axis %s",
                             flags.items[i]));
    bool in_doubt = !axes->flagged && probes->first.rows != 1 && !trace_is_clean(&probes->first);
    return in_doubt ? find_rival(probes, axes) : NULL;
}

static bool same_name(const char *a, const char *b) {
    return a && b && *a && !strcmp(a, b);
}

static weft_status keep_in_line(const weft_onnx_feed *feed, weft_probe *probe, bool *batched) {
    const weft_onnx_port *ports = feed->model->inputs;
    int count = feed->model->input_count, first = weft_first_batched(feed), *axes = NULL;
    for (int i = first + 1; first >= 0 && i < count; i++) {
        if (!batched[i] || same_name(ports[i].axis_names[0], ports[first].axis_names[0]))
            continue;
        if (!axes) {
            WEFT_TRY(weft_probe_open(feed, feed->rows, probe));
            WEFT_TRY_NEW(&probe->arena, axes, count);
            WEFT_TRY(follow_one_input(probe, first, 0, axes));
        }
        batched[i] = axes[i] == 0;
    }
    return NULL;
}

weft_status weft_keep_inputs_in_line(const weft_onnx_feed *feed, bool *batched) {
    weft_probe probe = {0};
    weft_status status = keep_in_line(feed, &probe, batched);
    weft_arena_release(&probe.arena);
    return status;
}
