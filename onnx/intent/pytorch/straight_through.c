/* x + (q - x) is just q, and is written only to put a detach into it, so that x gets q's gradient.
 * TorchScript and the default exporter's optimizer both remove the detach and leave the rest. */
#include "onnx/intent/pytorch/straight_through.h"

#include "onnx/intent/decisions.h"
#include "onnx/intent/training/dependence.h"
#include "onnx/intent/training/objections.h"

typedef struct search {
    weft_inquiry *q;
    weft_table sloped; /* the values that change smoothly with some parameter */
} search;

static weft_onnx_node *operand(const search *s, const weft_onnx_node *node, int input,
                               const char *type) {
    weft_onnx_node *producer = weft_table_find(&s->q->producers, node->inputs[input]);
    return weft_node_is(producer, type) && producer->input_count == 2 ? producer : NULL;
}

static bool same(const char *a, const char *b) {
    return !strcmp(a, b);
}

/* Whether the node has no recorded call, or one that names a detach that is gone. */
static bool may_lack_detach(const search *s, const weft_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (weft_is_named_after(weft_call_name(weft_table_find(&s->q->producers, node->inputs[i])),
                                "detach"))
            return false;
    weft_word name;
    for (const char *cursor = NULL; weft_call_next_value(node, &cursor, &name);)
        if (weft_is_named_after(name, "detach"))
            return true;
    return !node->traced_call;
}

static weft_status object(const search *s, const weft_onnx_node *node, const char *x) {
    return weft_object(s->q,
                       (weft_intent_objection){.reached = weft_node_result(node), .learned = x},
                       "node %s adds and subtracts \"%s\", as a straight-through estimator does, "
                       "but the exporter removed the detach that says where the gradient stops; "
                       "use weft.export, or export with dynamo=True and optimize=False",
                       node->name, x);
}

/* `node` cancels the x in `difference`, whose other input is q. If q has a slope of its own, it
 * matters whether the detach was of the difference or of x. */
static weft_status resolve(const search *s, const weft_onnx_node *node, weft_onnx_node *difference,
                           int x_input) {
    weft_inquiry *q = s->q;
    const char *x = difference->inputs[x_input];
    if (!may_lack_detach(s, node) && !may_lack_detach(s, difference))
        return NULL;
    if (weft_table_find(&s->sloped, difference->inputs[1 - x_input]) ||
        weft_table_find(&q->shared, difference->outputs[0]))
        return object(s, node, x);
    difference->traced.stops_gradient = true;
    return weft_intent_note(
        q->arena, q->model, weft_arena_printf(q->arena, "node %s", difference->name),
        "stops the gradient, in a straight-through estimator", "the graph's structure");
}

static weft_status examine(void *context, const weft_onnx_node *node) {
    const search *s = context;
    if (node->input_count != 2 || !weft_node_is_among(node, "Add Sub"))
        return NULL;
    const char *const *in = node->inputs;
    if (weft_node_is(node, "Add")) {
        for (int side = 0; side < 2; side++) { /* x + (q - x) */
            weft_onnx_node *difference = operand(s, node, side, "Sub");
            if (difference && same(difference->inputs[1], in[1 - side]))
                return resolve(s, node, difference, 1);
        }
        return NULL;
    }
    weft_onnx_node *difference = operand(s, node, 1, "Sub"), *sum = operand(s, node, 0, "Add");
    if (difference && same(difference->inputs[0], in[0])) /* x - (x - q) */
        return resolve(s, node, difference, 0);
    bool cancels = same(in[0], in[1]) || /* x - x, and (q + x) - x */
                   (sum && (same(sum->inputs[0], in[1]) || same(sum->inputs[1], in[1])));
    return cancels && !node->traced_call ? object(s, node, in[1]) : NULL;
}

weft_status weft_intent_find_straight_through(weft_inquiry *q) {
    if (!weft_is_from_pytorch(q->model))
        return NULL;
    search s = {.q = q};
    WEFT_TRY(weft_follow_parameters(q->scratch, q->model, WEFT_DEPENDS_BY_SLOPE, &s.sloped));
    return weft_onnx_visit(q->model->nodes, q->model->node_count, examine, &s);
}
