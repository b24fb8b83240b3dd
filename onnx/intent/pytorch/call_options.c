/* Reads the recorded calls for detach, and for the arguments that the exporter leaves out. */
#include "onnx/intent/pytorch/call_options.h"

#include "onnx/intent/decisions.h"
#include "onnx/intent/training/objections.h"

#define FROM_THE_RECORD "the exporter's record"

#define ATTENTION "scaled_dot_product_attention"

/* Arguments that weft does not follow. Each is harmless if it is 0, False or None. */
static const struct {
    const char *operators, *types, *keyword;
    int position;
    bool only_in_gradient; /* of the node's first input */
    const char *remedy;
} unfollowed[] = {
    {"embedding", "Gather", "scale_grad_by_freq", 3, true, "leave it out, or --freeze the table"},
    {"embedding_bag _embedding_bag", "EmbeddingBag", "scale_grad_by_freq", 3, true,
     "leave it out, or --freeze the table"},
    {"avg_pool2d avg_pool3d", "AveragePool", "divisor_override", 6, false,
     "multiply the plain average instead"},
    {ATTENTION, "Attention", "dropout_p", 4, false, "export with an opset below 23"},
    {"gru lstm rnn_relu rnn_tanh", "GRU LSTM RNN", "dropout", 5, false,
     "stack single layers, with nn.Dropout between them"},
};

static weft_status note(weft_inquiry *q, const weft_onnx_node *node, const char *answer,
                        const char *source) {
    return weft_intent_note(q->arena, q->model, weft_arena_printf(q->arena, "node %s", node->name),
                            answer, source);
}

static weft_status object_to_unfollowed(weft_inquiry *q, const weft_onnx_node *node) {
    if (weft_node_is_among(node, "GRU LSTM RNN") && weft_call_number(node, 6, "train") == 0)
        return NULL;
    for (int i = 0; i < WEFT_COUNT_OF(unfollowed); i++) {
        if (!weft_node_is_among(node, unfollowed[i].types) ||
            !weft_call_is(node, unfollowed[i].operators) ||
            weft_call_number(node, unfollowed[i].position, unfollowed[i].keyword) == 0)
            continue;
        weft_intent_objection objection = {.needed = weft_node_result(node)};
        if (unfollowed[i].only_in_gradient)
            objection = (weft_intent_objection){.reached = weft_node_result(node),
                                                .learned = weft_node_input(node, 0)};
        WEFT_TRY(weft_object(q, objection,
                             "%s node %s had %s in PyTorch, which the exporter dropped; %s",
                             node->type, node->name, unfollowed[i].keyword, unfollowed[i].remedy));
    }
    return NULL;
}

static weft_status follow_smoothing(weft_inquiry *q, weft_onnx_node *node) {
    double smoothing = weft_call_number(node, 5, "label_smoothing");
    if (!(smoothing >= 0 && smoothing <= 1))
        return weft_object(q, (weft_intent_objection){.needed = weft_node_result(node)},
                           "the label smoothing of node %s is not recorded as a number from 0 to "
                           "1; export with a fixed one",
                           node->name);
    node->traced.label_smoothing = smoothing;
    if (smoothing == 0)
        return NULL;
    return note(q, node, weft_arena_printf(q->arena, "has label smoothing %g", smoothing),
                FROM_THE_RECORD);
}

static weft_status follow_padding(weft_inquiry *q, weft_onnx_node *node) {
    double id =
        weft_call_argument(node, 2, "padding_idx") ? weft_call_number(node, 2, "padding_idx") : -1;
    if (!(id >= 0 && id < 0x1p62))
        return NULL;
    node->traced.has_padding_id = true;
    node->traced.padding_id = (int64_t)id;
    return note(q, node, weft_arena_printf(q->arena, "gives row %.0f no gradient", id),
                FROM_THE_RECORD);
}

/* Attention's dropout is written in eval mode, and the optimizer then removes it. It lay before the
 * product with the values, which follows the softmax and perhaps a guard against NaN. */
static weft_status follow_attention(weft_inquiry *q, weft_onnx_node *node) {
    const weft_onnx_node *before = weft_table_find(&q->producers, weft_node_input(node, 0));
    bool is_removed = weft_node_is(node, "MatMul") && weft_node_is_among(before, "Softmax Where") &&
                      weft_call_is(before, ATTENTION);
    double ratio = weft_call_number(node, 4, "dropout_p");
    if (ratio == 0 || !(is_removed || weft_node_is(node, "Dropout")))
        return NULL;
    if (!(ratio > 0 && ratio < 1))
        return weft_object(q, (weft_intent_objection){.needed = weft_node_result(node)},
                           "the dropout_p of node %s is not recorded as a number below 1; export "
                           "with a fixed one",
                           node->name);
    node->traced.training_mode = !is_removed;
    node->traced.dropout = is_removed ? ratio : 0;
    return note(q, node,
                weft_arena_printf(q->arena, "has attention's dropout of %g in training", ratio),
                FROM_THE_RECORD);
}

/* TorchScript writes nn.Dropout with a mode and a mask, or in eval mode not at all. */
static bool is_torchscripts_attention_dropout(const weft_inquiry *q, const weft_onnx_node *node) {
    return weft_node_is(node, "Dropout") && node->input_count == 2 && node->output_count == 1 &&
           weft_is_from_pytorch(q->model) && !node->traced_call &&
           weft_node_is_among(weft_table_find(&q->producers, node->inputs[0]), "Softmax Where");
}

/* Without running statistics the exporter computes the batch's in the graph, which is right. */
static bool is_norm_in_wrong_mode(const weft_inquiry *q, const weft_onnx_node *node) {
    return weft_node_is(node, "BatchNormalization") && !weft_norm_trains(q->model, node) &&
           weft_call_is(node, "_native_batch_norm_legit _native_batch_norm_legit_functional "
                              "batch_norm native_batch_norm") &&
           weft_call_number(node, 5, "training") == 1 &&
           weft_table_find(&q->initializers, weft_node_input(node, 3));
}

static weft_status follow_call(void *context, const weft_onnx_node *visited) {
    weft_inquiry *q = context;
    weft_onnx_node *node = (weft_onnx_node *)visited;
    if (is_torchscripts_attention_dropout(q, node)) {
        node->traced.training_mode = true;
        return note(q, node, "is attention's dropout, and on in training", "the graph's structure");
    }
    if (!node->traced_call)
        return NULL;
    if (weft_node_is(node, "Identity") && weft_call_is(node, "detach detach_ detach_copy")) {
        node->traced.stops_gradient = true;
        return note(q, node, "stops the gradient", FROM_THE_RECORD);
    }
    if (is_norm_in_wrong_mode(q, node)) {
        node->traced.training_mode = true;
        return note(q, node, "uses the batch's statistics in training", FROM_THE_RECORD);
    }
    if (weft_node_is(node, "SoftmaxCrossEntropyLoss") && weft_call_is(node, "cross_entropy_loss"))
        WEFT_TRY(follow_smoothing(q, node));
    if (weft_node_is(node, "Gather") && weft_call_is(node, "embedding"))
        WEFT_TRY(follow_padding(q, node));
    if (weft_call_is(node, ATTENTION))
        WEFT_TRY(follow_attention(q, node));
    return object_to_unfollowed(q, node);
}

/* torch.export moves a no_grad or autocast block into a generated module, and then writes that out
 * again. The nodes' stacks name the generated file, as in `File "<eval_with_key>.42", line 5`.
 * Returns the length of that name with its start, or 0 for a node outside such a block. */
static size_t block_of(const weft_onnx_node *node) {
    const char *stack = node->traced_stack;
    bool in_block = stack && weft_starts_with(stack, "File \"<eval_with_key>") &&
                    strstr(stack, "torch.ops.aten.");
    return in_block ? strcspn(stack, ",") : 0;
}

/* The user's flag names a block by its first node. A module that was generated whole has no block.
 */
static weft_status object_to_blocks(weft_inquiry *q) {
    const weft_onnx_node *nodes = q->model->nodes;
    weft_table firsts = {0};
    bool has_source = false;
    for (int n = 0; n < q->model->node_count; n++)
        has_source |= nodes[n].traced_stack && *nodes[n].traced_stack && !block_of(&nodes[n]);
    for (int n = 0; has_source && n < q->model->node_count; n++) {
        weft_word block = {nodes[n].traced_stack, block_of(&nodes[n])};
        if (!block.length)
            continue;
        const weft_onnx_node *first = weft_table_word(&firsts, block);
        if (!first) {
            first = &nodes[n];
            WEFT_TRY(weft_table_put(q->scratch, &firsts, block.start, block.length, (void *)first));
        }
        const char *result = weft_node_result(&nodes[n]);
        WEFT_TRY(weft_object(
            q, (weft_intent_objection){.reached = result, .learned = result, .train = first->name},
            "node %s ran under no_grad or under autocast, and the file does not say which, so the "
            "gradient would pass it; for no_grad, .detach() the block's results or --freeze the "
            "parameters before them",
            nodes[n].name));
    }
    return NULL;
}

weft_status weft_intent_follow_calls(weft_inquiry *q) {
    WEFT_TRY(object_to_blocks(q));
    return weft_onnx_visit(q->model->nodes, q->model->node_count, follow_call, q);
}
