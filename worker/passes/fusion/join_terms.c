/* Joining the terms of the two long sums of scalars that precede the updates, since on a GPU each
 * term would take launches of its own: clipping's sums of squares, and the flags of faults. */
#include "graph/edit.h"
#include "ops/faults.h"
#include "ops/fused/squared_norm.h"
#include "ops/ops.h"
#include "worker/passes/passes.h"

/* The node that computes a term for its sum alone, behind any casts and reshapes. May be NULL. */
static const weft_node *source_of(const weft_edit *edit, const weft_value *term) {
    const weft_node *node = weft_edit_reads(edit, term) == 1 ? term->producer : NULL;
    bool is_exact =
        node && (node->op->is_view || (node->op == &weft_op_cast && term->dtype == WEFT_F64));
    return is_exact ? source_of(edit, node->inputs[0]) : node;
}

static void drop_term(weft_edit *edit, const weft_value *term, const weft_node *source) {
    for (; term->producer != source; term = term->producer->inputs[0])
        weft_edit_drop(edit, term->producer);
    weft_edit_drop(edit, source);
}

static bool sums_squares(const weft_node *node) {
    return node->op == &weft_op_reduce && node->section == WEFT_UPDATE &&
           ((const weft_reduce_attributes *)node->attributes)->function == WEFT_REDUCE_SQUARES;
}

static bool flags_fault(const weft_node *node) {
    return node->op == &weft_op_fault_flag && node->input_count > 0;
}

/* Such a flag stays, since a kernel whose one output nothing reads has nowhere to write. */
static bool is_only_reader(const weft_edit *edit, const weft_node *node) {
    return flags_fault(node) && weft_edit_reads(edit, node->inputs[0]) == 1;
}

/* Replaces the terms whose sources match by one node of `op`, just before the sum. A norm reads all
 * that its sources read. A flag reads nothing, since a fault stays noted until the step's end. */
static weft_status join(weft_edit *edit, weft_node *sum, bool (*matches)(const weft_node *source),
                        const weft_op_def *op) {
    weft_node rest = *sum, joined = *sum, *made;
    bool found = false;
    WEFT_TRY_NEW(edit->scratch, rest.inputs, sum->input_count);
    WEFT_TRY_NEW(edit->scratch, joined.inputs, sum->input_count);
    rest.input_count = joined.input_count = 0;
    for (int i = 0; i < sum->input_count; i++) {
        const weft_node *source = source_of(edit, sum->inputs[i]);
        if (!source || !matches(source) || is_only_reader(edit, source) ||
            (joined.input_count && joined.inputs[0]->dtype != source->inputs[0]->dtype)) {
            rest.inputs[rest.input_count++] = sum->inputs[i];
            continue;
        }
        found = true;
        if (op == &weft_op_squared_norm)
            joined.inputs[joined.input_count++] = source->inputs[0];
        drop_term(edit, sum->inputs[i], source);
    }
    if (!found)
        return NULL;
    joined.op = op;
    joined.outputs = &rest.inputs[rest.input_count++];
    WEFT_TRY(weft_graph_add_value(edit->graph, &(weft_value){.dtype = WEFT_F64}, joined.outputs));
    WEFT_TRY(weft_graph_add_node(edit->graph, &joined, &made));
    weft_edit_insert_before(edit, sum);
    weft_edit_rewrite(edit, sum, &rest);
    return NULL;
}

static weft_status join_all(const weft_device *device, weft_arena *scratch, weft_graph *graph) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    for (int n = 0, count = graph->node_count; n < count; n++) {
        weft_node *sum = graph->nodes[n];
        if (sum->op != &weft_op_sum || sum->section != WEFT_UPDATE ||
            sum->outputs[0]->dtype != WEFT_F64 || sum->outputs[0]->shape.rank > 0)
            continue;
        WEFT_TRY(join(&edit, sum, flags_fault, &weft_op_fault_flag));
        if (weft_device_has_kernel(device, &weft_op_squared_norm))
            WEFT_TRY(join(&edit, sum, sums_squares, &weft_op_squared_norm));
    }
    return weft_edit_finish(&edit);
}

weft_status weft_join_terms(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = device->driver ? join_all(device, &scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
