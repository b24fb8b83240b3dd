/* Recognising x[arange(len(x)), i], as in pooling each text's last token.
 *
 * It is lowered to a lookup along the samples' axis, for which no placement rule exists. Its ids
 * are the start of each sample's rows plus an index from the data. So with that index taken as 0,
 * each id must name a row of its own sample. */
#include "graph/evaluate.h"
#include "graph/placement_rule.h"
#include "onnx/intent/samples/trace.h"
#include "ops/ops.h"

static bool comes_from_the_data_alone(const void *probe, const weft_value *x) {
    const weft_sample_mark *mark = weft_mark_of(probe, x);
    return weft_has_sample_axis(mark) && !mark->orderer;
}

/* How many ids in a row name each sample, if they name all samples in turn; otherwise 0. */
static int64_t ids_per_sample(const weft_value *ids, const weft_placement *table) {
    const int64_t *id = ids->data;
    int64_t count = weft_shape_count(&ids->shape), samples = table->bounds[1], run = 0;
    int64_t height = table->outer * samples * table->inner;
    for (int64_t i = 0; i < count; i++) {
        int64_t sample = (id[i] < 0 ? id[i] + height : id[i]) / table->inner % samples;
        run = run || !sample ? run : i;
        if (sample != (run ? i / run % samples : 0))
            return 0;
    }
    return run;
}

/* Finds the axis of the ids along which runs of that length follow each other. */
static bool split_ids(const weft_shape *ids, int64_t run, weft_placement *split) {
    for (split->axis = 0; run && split->axis < ids->rank; split->axis++) {
        int64_t after = weft_shape_span(ids, split->axis + 1, ids->rank);
        if (run % after)
            continue;
        split->inner = run / after;
        split->outer = ids->dims[split->axis] / (split->inner * split->bounds[1]);
        return weft_placement_fits(split, ids);
    }
    return false;
}

static bool find_split_of_ids(const weft_probe *probe, const weft_value *ids,
                              const weft_placement *table, weft_placement *split) {
    weft_evaluation evaluation = {probe->builder.evaluate, comes_from_the_data_alone,
                                  .context = probe};
    const weft_value *known = weft_evaluate(&evaluation, ids);
    *split = *table;
    bool found = known && split_ids(&ids->shape, ids_per_sample(known, table), split);
    weft_arena_release(&evaluation.scratch);
    return found;
}

bool weft_indexes_own_samples(const weft_probe *probe, const weft_node *node,
                              const weft_placement *samples, weft_placement *placements) {
    bool scatters = node->op == &weft_op_scatter_elements;
    if (!scatters && node->op != &weft_op_gather && node->op != &weft_op_gather_elements)
        return false;
    int axis = (int)(scatters ? ((const weft_scatter_elements_attributes *)node->attributes)->axis
                              : ((const weft_axis_attributes *)node->attributes)->axis);
    const weft_value *x = node->inputs[0];
    weft_placement table = *samples, ids;
    if (weft_mark_of(probe, x)->kind == WEFT_NO_SAMPLES) /* such as zeros, to be filled in */
        table = (weft_placement){
            WEFT_SPLIT, axis, 1, 1, x->shape.dims[axis] / samples->bounds[1], samples->bounds};
    if (table.axis != axis || !weft_placement_fits(&table, &x->shape) ||
        !find_split_of_ids(probe, node->inputs[1], &table, &ids))
        return false;
    if (scatters) {
        placements[1] = placements[2] = ids;
        placements[3] = table;
    } else if (!weft_place_node(node, 1, &ids, placements)) {
        return false;
    }
    placements[0] = table;
    for (int i = 1; i < node->input_count; i++) {
        const weft_sample_mark *mark = weft_mark_of(probe, node->inputs[i]);
        if (mark->kind != WEFT_NO_SAMPLES && !weft_placement_equal(&mark->split, &ids))
            return false;
    }
    return true;
}
