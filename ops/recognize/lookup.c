/* A lookup of every row in order, which is a reshape. transformers writes its masks so, as
 * mask[arange(batch), arange(length)], and ranks would have to gather the batch for it. */
#include "core/table.h"
#include "ops/recognize/match.h"

/* Ids of more than WEFT_MAX_FOLDED_ELEMENTS are computed here, within these limits. */
#define MAX_NODES 256
#define MAX_BYTES ((size_t)1 << 29)

typedef struct evaluation {
    weft_arena scratch;
    weft_evaluator evaluate;
    weft_table results; /* by value */
    int nodes;
    size_t bytes;
} evaluation;

static bool passes(weft_status status) {
    bool passed = !status;
    weft_status_free(status);
    return passed;
}

/* A constant equal to x; NULL if x depends on the data or the weights, or is too costly. */
static weft_value *evaluated(evaluation *e, weft_value *x) {
    weft_value *result = x->data ? x : weft_table_get(&e->results, &x, sizeof(weft_value *));
    if (result || !x->producer || x->producer->output_count != 1 || ++e->nodes > MAX_NODES)
        return result;
    weft_node node = *x->producer;
    node.inputs = weft_arena_alloc(&e->scratch, node.input_count, sizeof(weft_value *));
    for (int i = 0; i < node.input_count; i++)
        if (!node.inputs || !(node.inputs[i] = evaluated(e, x->producer->inputs[i])))
            return NULL;
    size_t bytes = weft_bytes_of(x->dtype, &x->shape);
    void *data = (e->bytes += bytes) <= MAX_BYTES ? weft_arena_alloc(&e->scratch, 1, bytes) : NULL;
    result = weft_arena_copy(&e->scratch, x, 1, sizeof *x);
    if (!data || !result || !passes(e->evaluate(&node, &data)) ||
        !passes(weft_table_put(&e->scratch, &e->results, &x, sizeof(weft_value *), result)))
        return NULL;
    result->role = WEFT_CONSTANT;
    result->data = data;
    return result;
}

static bool counts_up(weft_evaluator evaluate, weft_value *ids) {
    evaluation e = {.evaluate = evaluate};
    const weft_value *known = evaluated(&e, ids);
    bool counts = known != NULL;
    for (int64_t i = 0; counts && i < weft_shape_count(&ids->shape); i++)
        counts = ((const int64_t *)known->data)[i] == i;
    weft_arena_release(&e.scratch);
    return counts;
}

weft_value *weft_recognize_lookup(weft_builder *b, weft_value *y) {
    const weft_node *gather = weft_match(weft_without_reshape(y), &weft_op_gather);
    if (!gather || !b->evaluate || ((const weft_axis_attributes *)gather->attributes)->axis != 0)
        return NULL;
    weft_value *table = gather->inputs[0], *ids = gather->inputs[1];
    if (table->role == WEFT_VARIABLE || weft_shape_count(&ids->shape) != table->shape.dims[0] ||
        !counts_up(b->evaluate, ids))
        return NULL;
    return weft_reshape(b, weft_without_reshape(table), y->shape);
}
