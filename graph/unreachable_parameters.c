/* Finding parameters that affect the loss but get no gradient, and so would silently never
 * train. */
#include "graph/passes.h"

/* For each value's id, the next value on some way to the result. NULL if there is none. */
static void find_ways(const weft_graph *graph, const weft_value *result, const weft_value **next) {
    next[result->id] = result;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        for (int k = 0; k < node->output_count && !node->op->detaches; k++)
            for (int i = 0; i < node->input_count && next[node->outputs[k]->id]; i++)
                next[node->inputs[i]->id] = node->outputs[k];
    }
}

static weft_status check_way(const weft_value *wanted, const weft_value *const *next) {
    const weft_value *at = wanted;
    while (weft_dtype_is_float(at->dtype) && next[at->id] && next[at->id] != at)
        at = next[at->id];
    if (weft_dtype_is_float(at->dtype) || !at->producer)
        return NULL;
    return weft_refuse(
        "%s: it lies between the parameter \"%s\" and the loss, but has no gradient; "
        "--freeze the parameter to train the rest",
        at->producer->origin, wanted->name);
}

weft_status weft_check_unreachable_parameters(const weft_graph *graph, const weft_value *result,
                                              weft_value *const *wanted, int count,
                                              weft_value *const *gradients) {
    weft_arena scratch = {0};
    const weft_value **next = weft_arena_alloc(&scratch, graph->value_count, sizeof(weft_value *));
    WEFT_TRY_POINTER(next);
    find_ways(graph, result, next);
    weft_status status = NULL;
    for (int i = 0; i < count && !status; i++)
        status = gradients[i] ? NULL : check_way(wanted[i], next);
    weft_arena_release(&scratch);
    return status;
}
