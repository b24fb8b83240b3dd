/* Operators that hold subgraphs. A plan has no control flow: a branch is chosen, or both are
 * computed, and a loop is unrolled. */
#include <inttypes.h>

#include "onnx/import/scope.h"
#include "onnx/lower/formulas.h"
#include "onnx/lower/rule.h"
#include "onnx/lower/sequences.h"

static weft_value **new_values(weft_builder *b, int64_t count) {
    return weft_builder_alloc(b, count, sizeof(weft_value *));
}

/* NULL unless the attribute is a graph with these inputs, and at least these outputs. */
static const weft_onnx_subgraph *subgraph(weft_builder *b, weft_onnx_call *node, const char *name,
                                          int inputs, int outputs) {
    const weft_onnx_attribute *attribute = weft_onnx_attribute_of(b, node, name, WEFT_ONNX_GRAPH);
    if (!attribute)
        weft_reject(b, "attribute \"%s\" is missing", name);
    else if (attribute->graph->input_count != inputs || attribute->graph->output_count < outputs)
        weft_reject(b, "\"%s\" has %d inputs and %d outputs, but needs %d and %d", name,
                    attribute->graph->input_count, attribute->graph->output_count, inputs, outputs);
    return attribute && !weft_failed(b) ? attribute->graph : NULL;
}

/* Whether the inputs from `first` on are all there, and are tensors if `tensors`. */
static bool has_inputs(weft_builder *b, const weft_onnx_call *node, int first, bool tensors) {
    for (int i = first; i < node->input_count; i++)
        if (!node->inputs[i] || (tensors && node->inputs[i]->kind == WEFT_LIST))
            weft_reject(b, "input %d must be %s", i, tensors ? "a tensor" : "given");
    return !weft_failed(b);
}

static weft_value *as_condition(weft_builder *b, weft_value *x) {
    if (x->kind != WEFT_DENSE || x->dtype != WEFT_BOOL || weft_shape_count(&x->shape) != 1)
        return weft_reject(b, "the condition must be a single bool");
    return weft_reshape(b, x, (weft_shape){0});
}

static bool is_known(const weft_value *condition, bool as) {
    return condition->role == WEFT_CONSTANT && *(const bool *)condition->data == as;
}

/* condition ? x : y, of tensors or sequences. */
static weft_value *choose(weft_builder *b, weft_value *condition, weft_value *x, weft_value *y) {
    if (x->kind != y->kind || x->length != y->length || !weft_shape_equal(&x->shape, &y->shape))
        return weft_reject(b,
                           "the condition depends on the data, and so would a result's shape, "
                           "which is %s or %s; shapes must be known when the plan is made",
                           x->kind == WEFT_LIST ? "a sequence" : WEFT_SHAPE_TEXT(&x->shape),
                           y->kind == WEFT_LIST ? "a sequence" : WEFT_SHAPE_TEXT(&y->shape));
    if (x == y || x->length == WEFT_ONNX_NOTHING)
        return x;
    if (x->kind != WEFT_LIST) {
        weft_value *chosen = weft_select(b, condition, x, y);
        chosen->is_choice = true;
        return chosen;
    }
    weft_value **items = new_values(b, x->length);
    for (int i = 0; items && i < x->length; i++)
        items[i] = choose(b, condition, x->items[i].tensor, y->items[i].tensor);
    return items ? weft_onnx_sequence(b, items, x->length) : &b->poison;
}

static weft_value *lower_if(weft_builder *b, weft_onnx_call *node) {
    weft_value *condition = as_condition(b, node->inputs[0]), **yes = NULL, **no = NULL;
    const weft_onnx_subgraph *then = subgraph(b, node, "then_branch", 0, node->output_count);
    const weft_onnx_subgraph *otherwise = subgraph(b, node, "else_branch", 0, node->output_count);
    if (!then || !otherwise)
        return &b->poison;
    if (condition->role == WEFT_CONSTANT) {
        yes = no = weft_onnx_lower_subgraph(b, node, is_known(condition, true) ? then : otherwise,
                                            NULL, NULL);
    } else {
        yes = weft_onnx_lower_subgraph(b, node, then, NULL, condition);
        no = weft_onnx_lower_subgraph(b, node, otherwise, NULL, weft_not(b, condition));
    }
    for (int i = 0; yes && no && i < node->output_count; i++)
        node->outputs[i] = choose(b, condition, yes[i], no[i]);
    return node->outputs[0];
}

/* The outputs of a body, run by run. */
typedef struct history {
    weft_value ***runs;
    int count;
} history;

static weft_status remember(weft_arena *arena, history *past, weft_value **outputs) {
    WEFT_TRY_APPEND(arena, past->runs, past->count, outputs);
    return NULL;
}

static weft_value **run_body(weft_builder *b, const weft_onnx_call *node,
                             const weft_onnx_subgraph *body, weft_value *const *inputs,
                             weft_value *gate, history *past) {
    weft_value **outputs = weft_onnx_lower_subgraph(b, node, body, inputs, gate);
    return outputs && weft_record(b, remember(b->graph->arena, past, outputs)) ? outputs : NULL;
}

/* One output's values in all runs; NULL on failure. */
static weft_value **column_of(weft_builder *b, const history *past, int output, bool reversed) {
    weft_value **column = new_values(b, past->count);
    for (int i = 0; column && i < past->count; i++)
        column[reversed ? past->count - 1 - i : i] = past->runs[i][output];
    return column;
}

static weft_value *stacked(weft_builder *b, const history *past, int output, bool reversed,
                           int64_t axis) {
    if (past->count == 0)
        return weft_reject(b, "the body never runs, so the shape of what it stacks is unknown");
    weft_value **column = column_of(b, past, output, reversed);
    return column ? weft_onnx_stack(b, column, past->count, axis) : &b->poison;
}

/* A Loop's body takes the run's number, the condition and the carried values. It gives the next
 * condition, the carried values, and the values to stack. */
enum {
    NUMBER,
    CONDITION,
    CARRIED
};

/* Once the condition depends on the data, every run up to the trip count is computed, and those
 * after the last true condition change nothing. Returns whether that happened. */
static bool run_loop(weft_builder *b, const weft_onnx_call *node, const weft_onnx_subgraph *body,
                     weft_value **state, history *past) {
    bool counted = node->inputs[NUMBER], conditional = node->inputs[CONDITION], gated = false;
    double trips = weft_onnx_known_number(b, node, NUMBER, WEFT_ONNX_MAX_UNROLLED + 1);
    weft_value *going = as_condition(b, state[CONDITION]);
    for (int run = 0; run < trips && !weft_failed(b) && !is_known(going, false); run++) {
        weft_value *gate = going->role == WEFT_CONSTANT ? NULL : going;
        if (gate && !counted) {
            weft_reject(b, "when it ends depends on the data or the weights; give it a trip count "
                           "that is known when the plan is made, as a bound");
            break;
        }
        state[NUMBER] = weft_scalar(b, WEFT_I64, run);
        weft_value **results = run_body(b, node, body, state, gate, past);
        for (int i = CARRIED; results && i < node->input_count; i++)
            state[i] = gate ? choose(b, gate, results[i - 1], state[i]) : results[i - 1];
        if (results && conditional) {
            weft_value *next = as_condition(b, state[CONDITION] = results[0]);
            going = gate && !is_known(next, false) ? weft_binary(b, WEFT_MIN, gate, next) : next;
        }
        gated |= gate != NULL;
    }
    return gated;
}

static weft_value *lower_loop(weft_builder *b, weft_onnx_call *node) {
    int count = node->input_count, carried = count - CARRIED;
    const weft_onnx_subgraph *body = subgraph(
        b, node, "body", count, 1 + (carried > node->output_count ? carried : node->output_count));
    weft_value **state = new_values(b, count);
    if (!body || !state || !has_inputs(b, node, CARRIED, false))
        return &b->poison;
    for (int i = CONDITION; i < count; i++)
        state[i] = node->inputs[i] ? node->inputs[i] : weft_scalar(b, WEFT_BOOL, 1);
    history past = {0};
    if (run_loop(b, node, body, state, &past) && node->output_count > carried)
        return weft_reject(b, "when it ends depends on the data or the weights, and so would the "
                              "length of what it stacks");
    for (int i = 0; i < node->output_count && !weft_failed(b); i++)
        node->outputs[i] = i < carried ? state[CARRIED + i] : stacked(b, &past, 1 + i, false, 0);
    return node->outputs[0];
}

/* A Scan's inputs and outputs are its states, and then what it scans or stacks. */
typedef struct scan {
    const weft_onnx_subgraph *body;
    int states, scanned, stacked;
    weft_onnx_list input_axes, input_directions, output_axes, output_directions;
} scan;

static int64_t entry(weft_onnx_list list, int i) {
    return list.items ? list.items[i] : 0;
}

static weft_onnx_list entries(weft_builder *b, weft_onnx_call *node, const char *name, int count) {
    weft_onnx_list list = weft_onnx_ints(b, node, name);
    return list.items && weft_onnx_expect_count(b, name, list, count) ? list : (weft_onnx_list){0};
}

static bool describe_scan(weft_builder *b, weft_onnx_call *node, int first, scan *s) {
    int count = node->input_count - first;
    int64_t scanned = weft_onnx_required_int(b, node, "num_scan_inputs");
    if (scanned < 1 || scanned > count || node->output_count < count - scanned) {
        weft_reject(b, "cannot scan %" PRId64 " of %d inputs into %d outputs", scanned, count,
                    node->output_count);
        return false;
    }
    *s = (scan){subgraph(b, node, "body", count, node->output_count), count - (int)scanned,
                (int)scanned, .stacked = node->output_count - (count - (int)scanned)};
    s->input_directions =
        entries(b, node, first ? "directions" : "scan_input_directions", s->scanned);
    if (!first) {
        s->input_axes = entries(b, node, "scan_input_axes", s->scanned);
        s->output_axes = entries(b, node, "scan_output_axes", s->stacked);
        s->output_directions = entries(b, node, "scan_output_directions", s->stacked);
    }
    return s->body && has_inputs(b, node, first, true);
}

/* Overwrites `values`, which are the inputs. */
static void run_scan(weft_builder *b, const weft_onnx_call *node, const scan *s,
                     weft_value **values, weft_value **outputs) {
    weft_value ***slices = weft_builder_alloc(b, s->scanned, sizeof(weft_value **));
    int64_t length = 0;
    for (int i = 0; slices && i < s->scanned; i++) {
        weft_value *x = values[s->states + i];
        int axis = weft_axis(b, x, entry(s->input_axes, i));
        if (i > 0 && x->shape.dims[axis] != length)
            weft_reject(b, "scans inputs of the lengths %" PRId64 " and %" PRId64, length,
                        x->shape.dims[axis]);
        length = x->shape.dims[axis];
        slices[i] = weft_onnx_unroll(b, node, length, 1) ? weft_onnx_unstack(b, x, axis) : NULL;
        if (!slices[i])
            return;
    }
    history past = {0};
    for (int64_t run = 0; slices && run < length && !weft_failed(b); run++) {
        for (int i = 0; i < s->scanned; i++)
            values[s->states + i] =
                slices[i][entry(s->input_directions, i) ? length - 1 - run : run];
        weft_value **results = run_body(b, node, s->body, values, NULL, &past);
        for (int i = 0; results && i < s->states; i++)
            values[i] = results[i];
    }
    for (int i = 0; i < s->states; i++)
        outputs[i] = values[i];
    for (int i = 0; i < s->stacked; i++)
        outputs[s->states + i] = stacked(b, &past, s->states + i, entry(s->output_directions, i),
                                         entry(s->output_axes, i));
}

static weft_value *lower_scan(weft_builder *b, weft_onnx_call *node) {
    scan s;
    weft_value **values = new_values(b, node->input_count);
    if (!values || !describe_scan(b, node, 0, &s))
        return &b->poison;
    for (int i = 0; i < node->input_count; i++)
        values[i] = node->inputs[i];
    run_scan(b, node, &s, values, node->outputs);
    return node->outputs[0];
}

/* In opset 8 everything has an axis of samples first, and each sample is scanned alone. */
static weft_value *lower_batched_scan(weft_builder *b, weft_onnx_call *node) {
    scan s;
    history samples = {0};
    if (node->inputs[0])
        return weft_reject(b, "\"sequence_lens\" is not supported; convert the model to opset 9");
    weft_value **values = new_values(b, node->input_count);
    if (!values || !describe_scan(b, node, 1, &s))
        return &b->poison;
    int64_t count = node->inputs[1]->shape.dims[0];
    for (int64_t sample = 0; sample < count && weft_onnx_unroll(b, node, 1, 1); sample++) {
        for (int i = 1; i < node->input_count; i++)
            values[i - 1] =
                weft_onnx_drop_axes(b, weft_slice(b, node->inputs[i], 0, sample, 1, 1), 1);
        weft_value **outputs = new_values(b, node->output_count);
        if (outputs && weft_record(b, remember(b->graph->arena, &samples, outputs)))
            run_scan(b, node, &s, values, outputs);
    }
    for (int i = 0; i < node->output_count && !weft_failed(b); i++)
        node->outputs[i] = stacked(b, &samples, i, false, 0);
    return node->outputs[0];
}

/* The body takes each sequence's next tensor, and the other inputs whole. */
static weft_value *lower_sequence_map(weft_builder *b, weft_onnx_call *node) {
    const weft_onnx_subgraph *body =
        subgraph(b, node, "body", node->input_count, node->output_count);
    weft_value **values = new_values(b, node->input_count);
    if (!body || !values || !has_inputs(b, node, 0, false))
        return &b->poison;
    int length = node->inputs[0]->length;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->kind == WEFT_LIST ? node->inputs[i]->length != length || length < 0
                                               : i == 0)
            return weft_reject(b, "needs a sequence first, and all sequences of one length");
    history past = {0};
    for (int run = 0; run < length && !weft_failed(b); run++) {
        for (int i = 0; i < node->input_count; i++)
            values[i] = node->inputs[i]->kind == WEFT_LIST ? node->inputs[i]->items[run].tensor
                                                           : node->inputs[i];
        run_body(b, node, body, values, NULL, &past);
    }
    for (int i = 0; i < node->output_count && !weft_failed(b); i++) {
        weft_value **column = column_of(b, &past, i, false);
        node->outputs[i] = column ? weft_onnx_sequence(b, column, length) : NULL;
    }
    return node->outputs[0];
}

const weft_onnx_rule weft_onnx_control_rules[] = {
    {"If", 1, 1, 1, lower_if, 0},
    {"Loop", 1, 2, WEFT_VARIADIC, lower_loop, WEFT_ONNX_ON_ANYTHING},
    {"Scan", 8, 2, WEFT_VARIADIC, lower_batched_scan, WEFT_ONNX_ON_ANYTHING},
    {"Scan", 9, 1, WEFT_VARIADIC, lower_scan, 0},
    {"SequenceMap", 17, 1, WEFT_VARIADIC, lower_sequence_map, WEFT_ONNX_ON_ANYTHING},
    {0},
};
