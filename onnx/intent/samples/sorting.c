/* Recognising a batch that is sorted and later put back in order, as pack_padded_sequence does. */
#include "graph/evaluate.h"
#include "onnx/intent/samples/trace.h"
#include "ops/ops.h"

/* If the ids are the order that sorts a vector: that sort. Otherwise NULL. */
static const weft_node *sort_behind(const weft_value *ids) {
    const weft_node *node = ids->producer;
    while (node && (node->op == &weft_op_cast || (node->op->elementwise && node->op->rearranges)))
        node = node->inputs[0]->producer;
    bool sorts_all = node && node->op == &weft_op_arg_sort && ids->shape.rank == 1 &&
                     weft_shape_equal(&node->inputs[0]->shape, &ids->shape);
    return sorts_all ? node : NULL;
}

/* If the ids are argsort(order), or come from ids[order] = arange(n): the sort behind `order`. */
static const weft_node *sort_undone_by(const weft_probe *probe, const weft_value *ids) {
    const weft_node *second = sort_behind(ids), *node = ids->producer;
    if (second)
        return ((const weft_ordered_attributes *)second->attributes)->reverse
                   ? NULL
                   : sort_behind(second->inputs[0]);
    bool inverts =
        node && node->op == &weft_op_scatter_elements &&
        ((const weft_scatter_elements_attributes *)node->attributes)->function == WEFT_REPLACE &&
        weft_shape_equal(&node->inputs[1]->shape, &ids->shape) &&
        weft_counts_up(probe->builder.evaluate, node->inputs[2]);
    return inverts ? sort_behind(node->inputs[1]) : NULL;
}

bool weft_trace_sorting(weft_probe *probe, const weft_node *node) {
    if (node->op != &weft_op_gather && node->op != &weft_op_gather_elements)
        return false;
    const weft_value *ids = node->inputs[1];
    weft_sample_mark mark = *weft_mark_of(probe, node->inputs[0]);
    if (!weft_has_sample_axis(&mark) || mark.split.outer != 1 || mark.split.inner != 1 ||
        mark.split.axis != ((const weft_axis_attributes *)node->attributes)->axis ||
        ids->shape.rank != 1 || ids->shape.dims[0] != mark.split.bounds[1])
        return false;
    if (mark.sorter ? mark.sorter != sort_undone_by(probe, ids) : !sort_behind(ids))
        return false;
    mark.sorter = mark.sorter ? NULL : sort_behind(ids);
    probe->marks[node->outputs[0]->id] = mark;
    return true;
}
