/* Interval arithmetic over a graph. An op that is not known here can give any number. */
#include "onnx/intent/loss/range.h"

#include <math.h>

#include "onnx/intent/loss/weighted_mean.h"
#include "ops/ops.h"

static const weft_range anything = {.low = -INFINITY, .high = INFINITY};

static weft_range between(double low, double high) {
    return (weft_range){.low = low, .high = high};
}

/* Stops early in a large tensor with a negative number, which is a layer's weight or a mask. */
static weft_range of_numbers(const weft_value *x, const char *data) {
    double numbers[1024];
    int64_t count = weft_shape_count(&x->shape);
    weft_range range = count ? between(INFINITY, -INFINITY) : between(0, 0);
    for (int64_t start = 0; start < count; start += WEFT_COUNT_OF(numbers)) {
        int64_t length =
            count - start < WEFT_COUNT_OF(numbers) ? count - start : WEFT_COUNT_OF(numbers);
        if (range.low < 0)
            return (weft_range){-INFINITY, INFINITY, .has_logits = true};
        weft_convert(numbers, WEFT_F64, data + (size_t)start * weft_dtype_size(x->dtype), x->dtype,
                     length);
        for (int64_t i = 0; i < length; i++)
            range = between(fmin(range.low, numbers[i]), fmax(range.high, numbers[i]));
    }
    range.has_logits = range.low < 0;
    return range;
}

/* New bounds for what was computed from a and b. Arithmetic on logarithms makes logits of them. */
static weft_range bounded(double low, double high, weft_range a, weft_range b) {
    weft_range from = a.squash >= b.squash ? a : b;
    if (isnan(low) || isnan(high))
        return anything;
    if (from.squash == WEFT_BY_LOG_SOFTMAX || isinf(low) || isinf(high))
        return between(low, high);
    return (weft_range){low, high, from.squash, .squasher = from.squasher};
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
        return (weft_range){0, 1, WEFT_BY_SIGMOID, .squasher = node};
    case WEFT_TANH:
        return between(-1, 1);
    case WEFT_EXP:
        if (x.squash == WEFT_BY_LOG_SOFTMAX)
            return (weft_range){0, 1, WEFT_BY_SOFTMAX, .squasher = x.squasher};
        return between(exp(x.low), exp(x.high));
    case WEFT_LOG:
        if (x.squash == WEFT_BY_SOFTMAX && x.low >= 0 && x.high <= 1)
            return (weft_range){-INFINITY, 0, WEFT_BY_LOG_SOFTMAX, .squasher = x.squasher};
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

static weft_range of_binary(const weft_node *node, weft_range a, weft_range b) {
    switch (((const weft_binary_attributes *)node->attributes)->function) {
    case WEFT_ADD:
        return bounded(a.low + b.low, a.high + b.high, a, b);
    case WEFT_SUB:
        if (a.squash && b.squash) /* steps of a cumulative probability, or a margin as a logit */
            return anything;
        return bounded(a.low - b.high, a.high - b.low, a, b);
    case WEFT_MUL:
        return product(a, b);
    case WEFT_DIV:
        if (a.low >= 0 && weft_divides_by_own_sum(node))
            return (weft_range){0, 1, WEFT_BY_SOFTMAX, .squasher = node};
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

/* Whether the op's results are elements of its first input, or averages of them. */
static bool keeps_range(const weft_op_def *op) {
    return op->moves_data || op == &weft_op_cast || op == &weft_op_max_pool ||
           op == &weft_op_average_pool;
}

/* Of a sum of products: the range of one factor, if the other has weights that sum to 1 at most. */
static bool of_weighted_mean(const weft_probe *probe, const weft_node *node,
                             const weft_range *ranges, weft_range *range) {
    weft_factor factors[2];
    if (!weft_find_factors(node, factors))
        return false;
    for (int i = 0; i < 2; i++) {
        weft_range values = ranges[factors[i].value->id], weights = ranges[factors[!i].value->id];
        if (values.low < 0 || values.high > 1 ||
            !weft_sums_to_one(factors[!i], weights.is_constant ? probe->builder.evaluate : NULL))
            continue;
        *range = bounded(0, values.high, values, values.squash ? values : weights);
        return true;
    }
    return false;
}

static weft_range of_node(const weft_probe *probe, const weft_node *node,
                          const weft_range *ranges) {
    const weft_op_def *op = node->op;
    weft_range x = ranges[node->inputs[op == &weft_op_select]->id];
    if (node->outputs[0]->dtype == WEFT_BOOL)
        return between(0, 1);
    if (of_weighted_mean(probe, node, ranges, &x))
        return x;
    if (op == &weft_op_softmax)
        return ((const weft_softmax_attributes *)node->attributes)->logarithm
                   ? (weft_range){-INFINITY, 0, WEFT_BY_LOG_SOFTMAX, .squasher = node}
                   : (weft_range){0, 1, WEFT_BY_SOFTMAX, .squasher = node};
    if (op == &weft_op_unary)
        return of_unary(node, x);
    if (op == &weft_op_binary)
        return of_binary(node, x, ranges[node->inputs[1]->id]);
    if (op == &weft_op_reduce)
        return of_reduce(node, x);
    if (op == &weft_op_pad)
        return either(x, between(0, 0));
    if (op == &weft_op_select ||
        (op == &weft_op_scatter_elements &&
         ((const weft_scatter_elements_attributes *)node->attributes)->function == WEFT_REPLACE))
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

static bool takes_logarithm(const weft_node *node) {
    const weft_unary_attributes *a = node->attributes;
    return node->op == &weft_op_unary && (a->function == WEFT_LOG || a->function == WEFT_LOG1P);
}

/* Bounds are easily lost, as in a division. A result that has only probabilities behind it may hold
 * probabilities all the same, so it stays squashed. One that is known to go below 0 does not. */
static weft_range with_ancestry(weft_range range, const weft_node *node, const weft_range *ranges) {
    weft_range from = {0};
    range.is_constant = true;
    range.has_logits = takes_logarithm(node) || range.squash == WEFT_BY_LOG_SOFTMAX ||
                       (range.low < 0 && isfinite(range.low));
    for (int i = 0; i < node->input_count; i++) {
        weft_range input = ranges[node->inputs[i]->id];
        range.is_constant &= input.is_constant;
        if (!weft_dtype_is_float(node->inputs[i]->dtype))
            continue;
        range.has_logits |= input.has_logits && !(range.squash && range.low >= 0);
        from = input.squash > from.squash ? input : from;
    }
    if (!range.squash && !range.has_logits && weft_dtype_is_float(node->outputs[0]->dtype)) {
        range.squash = from.squash;
        range.squasher = from.squasher;
    }
    return range;
}

weft_status weft_find_ranges(weft_probe *probe, weft_range **found) {
    const weft_graph *graph = &probe->graph;
    const weft_onnx_model *model = probe->import.model;
    weft_range *ranges;
    WEFT_TRY_NEW(&probe->arena, ranges, graph->value_count);
    for (int i = 0; i < graph->value_count; i++) {
        const weft_value *x = graph->values[i];
        ranges[i] = x->dtype == WEFT_BOOL ? between(0, 1)
                    : x->data             ? of_numbers(x, x->data)
                                          : anything;
        ranges[i].has_logits |= x->role == WEFT_VARIABLE;
        ranges[i].is_constant = x->data != NULL;
    }
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *entry = &model->initializers[i];
        const weft_value *x = probe->import.initializers[i];
        bool is_fixed = entry->use == WEFT_ONNX_CONSTANT || entry->use == WEFT_ONNX_FROZEN;
        if (x && x->role == WEFT_VARIABLE && is_fixed && entry->data)
            ranges[x->id] = of_numbers(x, entry->data);
    }
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; node->input_count && i < node->output_count; i++)
            ranges[node->outputs[i]->id] =
                with_ancestry(i ? anything : of_node(probe, node, ranges), node, ranges);
    }
    *found = ranges;
    return NULL;
}
