/* Interval arithmetic over a graph. An op that is not known here can give any number. */
#include "onnx/intent/loss/range.h"

#include <math.h>

#include "ops/ops.h"

static const weft_range anything = {.low = -INFINITY, .high = INFINITY};

static weft_range between(double low, double high) {
    return (weft_range){.low = low, .high = high};
}

static weft_range of_constant(const weft_value *x) {
    int64_t count = weft_shape_count(&x->shape);
    if (!x->data || count == 0 || count > WEFT_MAX_FOLDED_ELEMENTS)
        return anything;
    double numbers[WEFT_MAX_FOLDED_ELEMENTS];
    weft_convert(numbers, WEFT_F64, x->data, x->dtype, count);
    weft_range range = between(numbers[0], numbers[0]);
    for (int64_t i = 1; i < count; i++)
        range = between(fmin(range.low, numbers[i]), fmax(range.high, numbers[i]));
    return range;
}

/* New bounds for what was computed from a and b. Arithmetic on logarithms makes logits of them. */
static weft_range bounded(double low, double high, weft_range a, weft_range b) {
    weft_range from = a.squash >= b.squash ? a : b;
    if (isnan(low) || isnan(high))
        return anything;
    if (from.squash == WEFT_BY_LOG_SOFTMAX || isinf(low) || isinf(high))
        return between(low, high);
    return (weft_range){low, high, from.squash, from.squasher};
}

static weft_range either(weft_range a, weft_range b) {
    if (a.squash == WEFT_BY_LOG_SOFTMAX && b.squash == a.squash)
        return a;
    return bounded(fmin(a.low, b.low), fmax(a.high, b.high), a, b);
}

static double times(double a, double b) {
    return a == 0 || b == 0 ? 0 : a * b;
}

static weft_range product(weft_range a, weft_range b) {
    double corners[] = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low),
                        times(a.high, b.high)};
    return bounded(fmin(fmin(corners[0], corners[1]), fmin(corners[2], corners[3])),
                   fmax(fmax(corners[0], corners[1]), fmax(corners[2], corners[3])), a, b);
}

static weft_range reciprocal(weft_range x) {
    return x.low > 0 ? bounded(1 / x.high, 1 / x.low, x, x) : anything;
}

static weft_range of_unary(const weft_node *node, weft_range x) {
    const weft_unary_attributes *a = node->attributes;
    switch (a->function) {
    case WEFT_SIGMOID:
    case WEFT_HARD_SIGMOID:
        return (weft_range){0, 1, WEFT_BY_SIGMOID, node};
    case WEFT_TANH:
        return between(-1, 1);
    case WEFT_EXP:
        if (x.squash == WEFT_BY_LOG_SOFTMAX)
            return (weft_range){0, 1, WEFT_BY_SOFTMAX, x.squasher};
        return between(exp(x.low), exp(x.high));
    case WEFT_LOG:
        if (x.squash == WEFT_BY_SOFTMAX && x.low >= 0 && x.high <= 1)
            return (weft_range){-INFINITY, 0, WEFT_BY_LOG_SOFTMAX, x.squasher};
        return anything;
    case WEFT_CLIP:
        return bounded(fmin(fmax(x.low, a->alpha), a->beta), fmin(fmax(x.high, a->alpha), a->beta),
                       x, x);
    case WEFT_RECIPROCAL:
        return reciprocal(x);
    case WEFT_NEG:
        return bounded(-x.high, -x.low, x, x);
    default:
        return anything;
    }
}

/* Whether `total` is x summed along some axes, as in a softmax that is spelled out. */
static bool is_sum_of(const weft_value *total, const weft_value *x) {
    while (total->producer &&
           (total->producer->op == &weft_op_reshape || total->producer->op == &weft_op_broadcast))
        total = total->producer->inputs[0];
    const weft_node *sum = total->producer;
    return sum && sum->op == &weft_op_reduce && sum->inputs[0] == x &&
           ((const weft_reduce_attributes *)sum->attributes)->function == WEFT_REDUCE_SUM;
}

static weft_range of_binary(const weft_node *node, weft_range a, weft_range b) {
    switch (((const weft_binary_attributes *)node->attributes)->function) {
    case WEFT_ADD:
        return bounded(a.low + b.low, a.high + b.high, a, b);
    case WEFT_SUB:
        return bounded(a.low - b.high, a.high - b.low, a, b);
    case WEFT_MUL:
        return product(a, b);
    case WEFT_DIV:
        if (a.low >= 0 && is_sum_of(node->inputs[1], node->inputs[0]))
            return (weft_range){0, 1, WEFT_BY_SOFTMAX, node};
        return product(a, reciprocal(b));
    case WEFT_MAX:
        return bounded(fmax(a.low, b.low), fmax(a.high, b.high), a, b);
    case WEFT_MIN:
        return bounded(fmin(a.low, b.low), fmin(a.high, b.high), a, b);
    default:
        return anything;
    }
}

static weft_range of_reduce(const weft_node *node, weft_range x) {
    int64_t function = ((const weft_reduce_attributes *)node->attributes)->function;
    double terms = (double)weft_shape_count(&node->inputs[0]->shape) /
                   (double)weft_shape_count(&node->outputs[0]->shape);
    if (function == WEFT_REDUCE_SUM)
        return product(x, between(terms, terms));
    return function == WEFT_REDUCE_SQUARES ? anything : x;
}

/* These give elements of their first input, or averages of them. */
static bool keeps_range(const weft_op_def *op) {
    return op == &weft_op_reshape || op == &weft_op_transpose || op == &weft_op_broadcast ||
           op == &weft_op_copy || op == &weft_op_detach || op == &weft_op_cast ||
           op == &weft_op_slice || op == &weft_op_gather || op == &weft_op_gather_elements ||
           op == &weft_op_max_pool || op == &weft_op_average_pool;
}

static weft_range of_node(const weft_node *node, const weft_range *ranges) {
    const weft_op_def *op = node->op;
    weft_range x = ranges[node->inputs[op == &weft_op_select]->id];
    if (op == &weft_op_softmax)
        return ((const weft_softmax_attributes *)node->attributes)->logarithm
                   ? (weft_range){-INFINITY, 0, WEFT_BY_LOG_SOFTMAX, node}
                   : (weft_range){0, 1, WEFT_BY_SOFTMAX, node};
    if (op == &weft_op_unary)
        return of_unary(node, x);
    if (op == &weft_op_binary)
        return of_binary(node, x, ranges[node->inputs[1]->id]);
    if (op == &weft_op_reduce)
        return of_reduce(node, x);
    if (op == &weft_op_select)
        return either(x, ranges[node->inputs[2]->id]);
    if (op != &weft_op_concat && op != &weft_op_sum)
        return keeps_range(op) ? x : anything;
    for (int i = 1; i < node->input_count; i++) {
        weft_range next = ranges[node->inputs[i]->id];
        x = op == &weft_op_sum ? bounded(x.low + next.low, x.high + next.high, x, next)
                               : either(x, next);
    }
    return x;
}

weft_status weft_find_ranges(weft_arena *arena, const weft_graph *graph, weft_range **ranges) {
    WEFT_TRY_NEW(arena, *ranges, graph->value_count);
    for (int i = 0; i < graph->value_count; i++)
        (*ranges)[i] = of_constant(graph->values[i]);
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->input_count && graph->nodes[n]->output_count)
            (*ranges)[graph->nodes[n]->outputs[0]->id] = of_node(graph->nodes[n], *ranges);
    return NULL;
}
