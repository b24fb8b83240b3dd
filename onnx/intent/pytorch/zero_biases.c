/* Many layers start with a bias of zero, as MultiheadAttention's last one does. The optimizer then
 * rewrites the layer's node without its bias and without its call, but the record of parameters
 * still has the bias beside the weight. */
#include "onnx/intent/pytorch/zero_biases.h"

#include "onnx/intent/decisions.h"
#include "onnx/intent/pytorch/names.h"

typedef struct restoration {
    weft_inquiry *q;
    weft_table used;               /* the recorded tensors that the file holds or a call names */
    weft_onnx_initializer *biases; /* to append */
    int count;
} restoration;

static weft_status note_named(void *context, const weft_onnx_node *node) {
    restoration *r = context;
    weft_word name;
    for (const char *cursor = NULL; weft_call_next_value(node, &cursor, &name);) {
        const weft_recorded *tensor = weft_table_word(&r->q->record.by_placeholder, name);
        if (tensor)
            WEFT_TRY(weft_table_name(r->q->scratch, &r->used, tensor->target, r));
    }
    return NULL;
}

/* How many elements the layer's bias has, or 0 if the node is no such layer or is malformed. */
static int64_t bias_length(const weft_onnx_node *node, const weft_shape *weight) {
    if (weight->rank < 2 || weft_shape_count(weight) == 0)
        return 0;
    if (weft_node_is(node, "Gemm"))
        return weight->dims[weft_node_integer(node, "transB", 0) ? 0 : 1];
    if (weft_node_is(node, "Conv"))
        return weight->dims[0];
    int64_t groups = weft_node_integer(node, "group", 1);
    return weft_node_is(node, "ConvTranspose") && groups >= 1 && groups <= weight->dims[0]
               ? groups * weight->dims[1]
               : 0;
}

/* A weight that two nodes read may stand for two that were merged, each with a bias of its own. */
static weft_status restore(restoration *r, weft_onnx_node *node) {
    weft_inquiry *q = r->q;
    const weft_onnx_initializer *weight = weft_own_initializer(q, weft_node_input(node, 1));
    int64_t length = weight ? bias_length(node, &weight->shape) : 0;
    if (!length || node->traced_call || node->input_count != 2 ||
        strcmp(weft_leaf_of(weight->name), "weight") != 0 ||
        weft_table_find(&q->shared, weight->name))
        return NULL;
    const char *name = weft_sibling_name(q->arena, weight->name, "bias");
    WEFT_TRY_POINTER(name);
    const weft_recorded *recorded = weft_table_find(&q->record.by_name, name);
    if (!recorded || !recorded->is_parameter || weft_table_find(&r->used, name) ||
        weft_table_find(&q->record.unfolded, name))
        return NULL;
    weft_onnx_initializer bias = {.name = name,
                                  .dtype = weight->dtype,
                                  .shape = {.rank = 1, .dims = {length}},
                                  .source.kind = WEFT_FROM_COORDINATOR,
                                  .bias_of = weight->name};
    WEFT_TRY_POINTER(bias.data = weft_arena_alloc(q->arena, length, weft_dtype_size(bias.dtype)));
    WEFT_TRY_APPEND(q->scratch, r->biases, r->count, bias);
    const char *inputs[] = {node->inputs[0], node->inputs[1], name};
    WEFT_TRY_POINTER(node->inputs = (const char *const *)weft_arena_copy(
                         q->arena, (const void *)inputs, WEFT_COUNT_OF(inputs), sizeof *inputs));
    node->input_count = WEFT_COUNT_OF(inputs);
    return weft_intent_note(q->arena, q->model, name, "is restored as zeros",
                            "the exporter's record");
}

/* Only the graph's own nodes can be saved with other inputs, and not those from a function. */
weft_status weft_intent_restore_zero_biases(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    restoration r = {.q = q};
    if (!q->record.present || model->function_count)
        return NULL;
    WEFT_TRY(weft_find_held(q->scratch, model, &r.used));
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, note_named, &r));
    for (int n = 0; n < model->node_count; n++)
        WEFT_TRY(restore(&r, &model->nodes[n]));
    return weft_inquiry_append(q, r.biases, r.count);
}
