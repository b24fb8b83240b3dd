/* Marking each value of a probe with what it holds of the samples. */
#include "onnx/intent/samples/trace.h"

#include <string.h>

#include "graph/placement_rule.h"

static weft_status open_probe(const weft_onnx_feed *feed, weft_probe *probe) {
    WEFT_TRY(weft_onnx_import_fed(&probe->builder, feed, &probe->import));
    WEFT_TRY_NEW(&probe->arena, probe->stored, probe->graph.value_count);
    for (int i = 0; i < feed->model->initializer_count; i++)
        if (probe->import.initializers[i] &&
            !(feed->trains && weft_onnx_changes(&feed->model->initializers[i])))
            probe->stored[probe->import.initializers[i]->id] = feed->model->initializers[i].data;
    return NULL;
}

weft_status weft_probe_open(const weft_onnx_feed *feed, int64_t rows, weft_probe *probe) {
    weft_onnx_feed resized = *feed;
    weft_arena_release(&probe->arena);
    *probe = (weft_probe){.graph.arena = &probe->arena, .rows = rows};
    resized.rows = rows;
    probe->import.is_trial = rows != feed->rows;
    weft_builder_start(&probe->builder, &probe->graph, feed->evaluate);
    weft_status status = open_probe(&resized, probe);
    return weft_first_error(status, weft_builder_finish(&probe->builder));
}

/* Whether each sample's part of a tensor is the same. */
static bool repeats(const char *data, const weft_value *x, const weft_placement *split) {
    weft_shape flat = weft_shape_flat_3d(&x->shape, split->axis, split->axis + 1);
    size_t part = (size_t)(split->inner * flat.dims[2]) * weft_dtype_size(x->dtype);
    size_t run = (size_t)split->bounds[1] * part;
    for (int64_t i = 0; i < flat.dims[0] * split->outer; i++, data += run)
        if (memcmp(data, data + part, run - part) != 0)
            return false;
    return true;
}

/* A walk back through values that have no samples. */
typedef struct lining_up {
    weft_probe *probe;
    const weft_value **seen;
    int count;
    bool differs; /* from sample to sample */
} lining_up;

static weft_status visit(lining_up *walk, const weft_value *x, const weft_placement *split) {
    weft_sample_mark *mark = &walk->probe->marks[x->id];
    if (split->kind != WEFT_SPLIT || weft_shape_count(&x->shape) == 0)
        return NULL;
    if (weft_placement_equal(&mark->split, split)) {
        walk->differs |= mark->orderer != NULL;
        return NULL;
    }
    *mark = (weft_sample_mark){.split = *split};
    WEFT_TRY_APPEND(&walk->probe->arena, walk->seen, walk->count, x);
    return NULL;
}

/* The walk ends well at a broadcast, at noise and at a constant that repeats. */
static weft_status step_back(lining_up *walk, const weft_value *x) {
    const weft_placement *split = &weft_mark_of(walk->probe, x)->split;
    const void *data = x->role == WEFT_VARIABLE ? walk->probe->stored[x->id] : x->data;
    const weft_node *node = x->producer;
    if (!node) {
        walk->differs |= !data || !repeats(data, x, split);
        return NULL;
    }
    weft_placement *placements;
    WEFT_TRY_NEW(&walk->probe->arena, placements, node->input_count + node->output_count);
    int operand = node->input_count;
    while (weft_node_operand(node, operand) != x)
        operand++;
    bool found = weft_place_node(node, operand, split, placements);
    walk->differs |= !found;
    for (int i = 0; found && i < node->input_count; i++)
        WEFT_TRY(visit(walk, node->inputs[i], &placements[i]));
    return NULL;
}

weft_status weft_trace_line_up(weft_probe *probe, const weft_node *reader, const weft_value *x,
                               const weft_placement *split) {
    lining_up walk = {.probe = probe};
    WEFT_TRY(visit(&walk, x, split));
    for (int i = 0; i < walk.count; i++)
        WEFT_TRY(step_back(&walk, walk.seen[i]));
    for (int i = 0; i < walk.count && walk.differs; i++)
        probe->marks[walk.seen[i]->id].orderer = reader;
    return NULL;
}

/* Whether the node's rule takes all samples where they lie. Input `first` has a sample axis. */
static bool rule_applies(const weft_probe *probe, const weft_node *node, int first,
                         weft_placement *placements) {
    bool applies =
        weft_place_node(node, first, &weft_mark_of(probe, node->inputs[first])->split, placements);
    for (int i = 0; applies && i < node->input_count; i++) {
        const weft_sample_mark *mark = weft_mark_of(probe, node->inputs[i]);
        /* Beside a single sample, a total of the batch looks like a row, and is not split. */
        bool is_total = probe->rows == 1 && mark->summed;
        applies = mark->kind == WEFT_NO_SAMPLES || is_total ||
                  weft_placement_equal(&mark->split, &placements[i]);
    }
    return applies;
}

/* Whether one input's samples line up with an axis of another that is not its samples', as a
 * graph's nodes do with the columns of its adjacency matrix. `placements` is scratch memory. */
static bool meets_other_axis(const weft_probe *probe, const weft_node *node, int input,
                             weft_placement *placements) {
    if (!weft_place_node(node, input, &weft_mark_of(probe, node->inputs[input])->split, placements))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const weft_sample_mark *mark = weft_mark_of(probe, node->inputs[i]);
        if (weft_has_sample_axis(mark) && placements[i].kind == WEFT_SPLIT &&
            !weft_placement_equal(&mark->split, &placements[i]))
            return true;
    }
    return false;
}

static bool places_matter(const weft_probe *probe, const weft_node *node, weft_placement *scratch) {
    bool matter = node->op->positional;
    for (int i = 0; i < node->input_count && !matter; i++)
        matter = weft_has_sample_axis(weft_mark_of(probe, node->inputs[i])) &&
                 meets_other_axis(probe, node, i, scratch);
    return matter;
}

/* `mark` has what the inputs pass on. An output without a split in `placements` is mixed. */
static void mark_outputs(weft_probe *probe, const weft_node *node, weft_sample_mark mark,
                         const weft_placement *placements) {
    for (int i = 0; i < node->output_count; i++) {
        weft_sample_mark own = mark;
        own.sorter = NULL;
        if (placements && placements[node->input_count + i].kind == WEFT_SPLIT) {
            own.split = placements[node->input_count + i];
            own.sorter = mark.sorter;
        } else if (!own.mixer) {
            own.mixer = node;
            own.summed = placements != NULL;
        }
        own.kind = own.mixer ? WEFT_SAMPLES_MIXED : WEFT_SAMPLES_APART;
        if (weft_shape_count(&node->outputs[i]->shape) > 0)
            probe->marks[node->outputs[i]->id] = own;
    }
}

/* For a node whose input `first` has a sample axis. If it also reads a mixed value that has none,
 * such as the similarities of all pairs, nothing shows whether it picks rows by their place. */
static weft_status trace_rows(weft_probe *probe, const weft_node *node, int first,
                              bool reads_axisless, weft_sample_mark result) {
    weft_placement *placements;
    WEFT_TRY_NEW(&probe->arena, placements, node->input_count + node->output_count);
    bool applies = rule_applies(probe, node, first, placements);
    bool own_samples =
        !applies && weft_indexes_own_samples(
                        probe, node, &weft_mark_of(probe, node->inputs[first])->split, placements);
    bool placed = applies || own_samples;
    for (int i = 0; i < node->input_count; i++) {
        const weft_sample_mark *mark = weft_mark_of(probe, node->inputs[i]);
        bool lines_up = placed && placements[i].kind == WEFT_SPLIT;
        if ((own_samples && i == 1) || (mark->kind == WEFT_NO_SAMPLES && !lines_up))
            continue; /* ids of each sample's own rows differ, and yet all are treated alike */
        if (mark->kind == WEFT_NO_SAMPLES)
            WEFT_TRY(weft_trace_line_up(probe, node, node->inputs[i], &placements[i]));
        result.orderer = result.orderer ? result.orderer : mark->orderer;
    }
    if (!placed && !result.orderer && !reads_axisless && places_matter(probe, node, placements))
        result.orderer = node;
    mark_outputs(probe, node, result, placed ? placements : NULL);
    return NULL;
}

static weft_status trace_node(weft_probe *probe, const weft_node *node) {
    weft_sample_mark result = {.summed = true,
                               .mixer = node == probe->uses_batch_size ? node : NULL};
    bool reads_axisless = false, orders_differ = false;
    int first = -1;
    if (weft_trace_sorting(probe, node))
        return NULL;
    for (int i = node->input_count - 1; i >= 0; i--) {
        const weft_sample_mark *mark = weft_mark_of(probe, node->inputs[i]);
        if (mark->kind == WEFT_NO_SAMPLES)
            continue;
        if (weft_has_sample_axis(mark)) {
            orders_differ |= first >= 0 && mark->sorter != result.sorter;
            result.sorter = mark->sorter;
            first = i;
        } else {
            reads_axisless = true;
        }
        result.summed &= mark->summed;
        result.mixer = mark->mixer ? mark->mixer : result.mixer;
        result.orderer = mark->orderer ? mark->orderer : result.orderer;
    }
    if (first >= 0 && !orders_differ)
        return trace_rows(probe, node, first, reads_axisless,
                          (weft_sample_mark){.mixer = result.mixer, .sorter = result.sorter});
    if (result.mixer || orders_differ)
        mark_outputs(probe, node, result, NULL);
    return NULL;
}

static weft_status seed(weft_probe *probe, const weft_value *input, int axis) {
    if (!input || axis < 0 || weft_shape_count(&input->shape) == 0)
        return NULL;
    weft_sample_mark *mark = &probe->marks[input->id];
    mark->kind = WEFT_SAMPLES_APART;
    return weft_split_evenly(&probe->arena, axis, input->shape.dims[axis], 1, &mark->split);
}

weft_status weft_trace_axes(weft_probe *probe, const int *axes) {
    const weft_onnx_import *import = &probe->import;
    WEFT_TRY_NEW(&probe->arena, probe->marks, probe->graph.value_count);
    for (int i = 0; i < import->model->input_count; i++) {
        WEFT_TRY(seed(probe, import->inputs[i], axes[i]));
        WEFT_TRY(seed(probe, import->spans[i], 0));
    }
    for (int n = 0; n < probe->graph.node_count; n++)
        WEFT_TRY(trace_node(probe, probe->graph.nodes[n]));
    return NULL;
}

weft_status weft_trace_batch(weft_probe *probe) {
    int *axes, count = probe->import.model->input_count;
    WEFT_TRY_NEW(&probe->arena, axes, count);
    for (int i = 0; i < count; i++) {
        const weft_value *input = probe->import.inputs[i];
        axes[i] = input->role == WEFT_INPUT && !input->unbatched ? 0 : -1;
    }
    return weft_trace_axes(probe, axes);
}
