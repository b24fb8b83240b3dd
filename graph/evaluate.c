/* Evaluating the nodes behind a value, each once. */
#include "graph/evaluate.h"

#include <string.h>

#define MAX_NODES 256
#define MAX_BYTES ((size_t)1 << 29)

static bool compute(weft_evaluation *e, const weft_node *producer, void *data) {
    if (!producer || producer->output_count != 1 || ++e->nodes > MAX_NODES)
        return false;
    weft_node node = *producer;
    node.inputs = weft_arena_alloc(&e->scratch, node.input_count, sizeof(weft_value *));
    for (int i = 0; i < node.input_count; i++)
        if (!node.inputs || !(node.inputs[i] = (weft_value *)weft_evaluate(e, producer->inputs[i])))
            return false;
    return weft_passes(e->evaluate(&node, &data));
}

const weft_value *weft_evaluate(weft_evaluation *e, const weft_value *x) {
    const weft_value *known = x->data ? x : weft_table_get(&e->results, &x, sizeof(weft_value *));
    bool is_zero = e->is_zero && e->is_zero(e->context, x);
    const void *stored = e->stored && x->role == WEFT_VARIABLE ? e->stored[x->id] : NULL;
    if (known || !(is_zero || stored || x->producer))
        return known;
    size_t bytes = weft_bytes_of(x->dtype, &x->shape);
    void *data = (e->bytes += bytes) <= MAX_BYTES ? weft_arena_alloc(&e->scratch, 1, bytes) : NULL;
    weft_value *result = weft_arena_copy(&e->scratch, x, 1, sizeof *x);
    if (data && stored && !is_zero)
        memcpy(data, stored, bytes);
    if (!data || !result || !(is_zero || stored || compute(e, x->producer, data)) ||
        !weft_passes(weft_table_put(&e->scratch, &e->results, &x, sizeof(weft_value *), result)))
        return NULL;
    result->role = WEFT_CONSTANT;
    result->data = data;
    return result;
}

bool weft_counts_up(weft_evaluator evaluate, const weft_value *ids) {
    weft_evaluation e = {.evaluate = evaluate};
    const weft_value *known = ids->dtype == WEFT_I64 ? weft_evaluate(&e, ids) : NULL;
    bool counts = known != NULL;
    for (int64_t i = 0; counts && i < weft_shape_count(&ids->shape); i++)
        counts = ((const int64_t *)known->data)[i] == i;
    weft_arena_release(&e.scratch);
    return counts;
}
