/* Deciding how a loss reads its output, and building the loss so. */
#include "onnx/intent/loss/target.h"

#include "onnx/intent/loss/class_axis.h"
#include "ops/match.h"

#define MAX_VIEWS 64 /* between a softmax or sigmoid and the output */

weft_value *weft_samples_first(weft_builder *b, weft_value *y, weft_sample_axis samples) {
    if (samples.axis < 0)
        return y;
    int64_t dims[WEFT_MAX_RANK + 1];
    int rank = 0;
    for (int axis = 0; axis < y->shape.rank; axis++) {
        bool is_merged = axis == samples.axis && samples.outer > 1;
        if (is_merged)
            dims[rank++] = samples.outer;
        dims[rank++] = y->shape.dims[axis] / (is_merged ? samples.outer : 1);
    }
    weft_shape apart;
    if (!weft_record(b, weft_shape_from(dims, rank, &apart)))
        return &b->poison;
    int axis = samples.axis + (samples.outer > 1);
    return axis ? weft_move_axis(b, weft_reshape(b, y, apart), axis, 0) : y;
}

int weft_axis_in_output(int axis, weft_sample_axis samples) {
    return samples.axis < 0 ? axis : axis <= samples.axis ? axis - 1 : axis - (samples.outer > 1);
}

static bool is_view(const weft_node *node) {
    return (node->op->rearranges && !node->op->detaches) ||
           (node->op == &weft_op_cast && weft_dtype_is_float(node->inputs[0]->dtype));
}

/* The softmax or sigmoid of which y is a view, or NULL. `views` are the nodes between, last first.
 */
static const weft_node *last_squash(const weft_value *y, const weft_node **views, int *count) {
    const weft_node *node = y->producer;
    for (*count = 0; node && is_view(node) && *count < MAX_VIEWS; node = node->inputs[0]->producer)
        views[(*count)++] = node;
    bool is_sigmoid = node && weft_match_unary(node->outputs[0], WEFT_SIGMOID);
    return is_sigmoid || (node && node->op == &weft_op_softmax) ? node : NULL;
}

/* What y would be without its softmax or sigmoid; NULL if it has none. */
static weft_value *logits_of(weft_builder *b, const weft_value *y) {
    const weft_node *views[MAX_VIEWS];
    int count;
    const weft_node *squash = last_squash(y, views, &count);
    weft_value *logits = squash ? squash->inputs[0] : NULL;
    while (logits && count--)
        if (views[count]->op != &weft_op_cast)
            logits = weft_apply(b, views[count]->op, views[count]->attributes,
                                &views[count]->outputs[0]->shape, WEFT_VALUES(logits));
    return logits;
}

/* A Squeeze of all axes also drops the samples' from a batch of one, which shifts the others. */
static weft_value *with_sample_axis(weft_builder *b, const weft_loss_target *target, weft_value *y,
                                    int64_t rows) {
    int axis = target->samples.axis;
    if (rows != 1 || axis < 0 || y->shape.rank != target->rank - 1)
        return y;
    weft_shape shape = {.rank = target->rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : y->shape.dims[i - (i > axis)];
    return weft_reshape(b, y, shape);
}

weft_loss weft_build_target_loss(weft_builder *b, const weft_loss_target *target,
                                 weft_value *output, int64_t rows) {
    weft_shape labels = target->label_shape;
    labels.dims[0] = rows;
    weft_loss_form form = target->form;
    weft_value *logits = target->through_logits ? logits_of(b, output) : NULL;
    form.probabilities &= !logits;
    if (!logits && target->logarithms)
        output = weft_unary(b, WEFT_EXP, output);
    output = with_sample_axis(b, target, logits ? logits : output, rows);
    output = weft_samples_first(b, output, target->samples);
    return weft_build_loss(b, target->kind, output, &labels, form);
}

weft_output_holds weft_holds_by_range(const weft_range *range) {
    if (range->squash == WEFT_BY_LOG_SOFTMAX || (range->low >= 0 && range->high <= 1 + 1e-6))
        return WEFT_HOLDS_PROBABILITIES;
    return range->squash && !range->has_logits ? WEFT_HOLDS_AUTO : WEFT_HOLDS_LOGITS;
}

/* As weft_holds_by_range, but cross-entropy also needs probabilities that sum to 1. */
static weft_output_holds holds_for_loss(const weft_range *range, weft_loss_kind loss) {
    weft_output_holds holds = weft_holds_by_range(range);
    bool may_not_sum = holds == WEFT_HOLDS_PROBABILITIES && loss == WEFT_LOSS_CROSS_ENTROPY &&
                       range->squash < WEFT_BY_SOFTMAX;
    return may_not_sum ? WEFT_HOLDS_AUTO : holds;
}

weft_status weft_find_ending(const weft_onnx_feed *feed, const weft_loss_question *question,
                             weft_output_holds *holds) {
    weft_probes probes = {.feed = feed};
    weft_range *ranges;
    weft_status status = weft_probes_open(&probes);
    if (!status)
        status = weft_find_ranges(&probes.first, &ranges);
    if (!status)
        *holds = holds_for_loss(&ranges[probes.first.import.outputs[question->term.output]->id],
                                question->term.kind);
    weft_probes_close(&probes);
    return status;
}

static weft_status decide_holds(const weft_range *range, const weft_loss_question *question,
                                weft_loss_target *target) {
    weft_output_holds holds = holds_for_loss(range, question->term.kind);
    if (question->term.holds && !(holds && question->holds_if_in_doubt))
        holds = question->term.holds;
    const char *origin = range->squasher ? range->squasher->origin : "its last nodes";
    if (!holds && !weft_holds_by_range(range))
        return weft_refuse("the output is computed from the probabilities of %s, and may or may "
                           "not be probabilities itself; pass --output-holds probabilities or "
                           "--output-holds logits",
                           origin);
    if (!holds)
        return weft_refuse(
            "the output lies between 0 and 1, through %s, but need not sum to 1 "
            "over the classes. Use --loss bce, or export the model without that "
            "node, or pass --output-holds logits to take a softmax of it. If it does "
            "sum to 1, pass --output-holds probabilities",
            origin);
    target->form.probabilities = holds == WEFT_HOLDS_PROBABILITIES;
    target->logarithms = target->form.probabilities && range->squash == WEFT_BY_LOG_SOFTMAX;
    return NULL;
}

/* The one axis that `possible` and, unless it is NULL, `layers` have; 0 for none, -1 for several.
 */
static int only_axis(const weft_shape *y, const bool *possible, const weft_node *const *layers) {
    int found = 0;
    for (int axis = 1; axis < y->rank; axis++)
        if (possible[axis] && (!layers || layers[axis]))
            found = found ? -1 : axis;
    return found;
}

static weft_status take_class_axis_flag(const weft_value *output, int flag, const weft_value *y,
                                        weft_loss_target *target) {
    int wanted = flag < 0 ? flag + output->shape.rank : flag;
    for (int axis = y->shape.rank - 1; axis > 0; axis--) {
        target->form.class_axis = axis;
        if (weft_axis_in_output(axis, target->samples) == wanted)
            return NULL;
    }
    return weft_refuse("--class-axis is %d, but the output has shape %s", flag,
                       WEFT_SHAPE_TEXT(&output->shape));
}

/* The labels' shape rules axes out. Where it leaves several, the layer before decides. */
static weft_status decide_class_axis(const weft_value *y, const weft_shape *labels,
                                     const weft_node *const *layers, weft_loss_target *target) {
    bool possible[WEFT_MAX_RANK] = {0};
    int last = y->shape.rank - 1;
    for (int axis = 1; axis <= last; axis++)
        possible[axis] = target->form.soft_labels ? y->shape.dims[axis] > 1
                                                  : weft_labels_fit(&y->shape, axis, labels);
    int by_shape = only_axis(&y->shape, possible, NULL);
    int by_layer = only_axis(&y->shape, possible, layers);
    /* If none fits, the loss refuses the labels, and says what shape that axis needs. */
    for (int axis = 1; !by_shape && axis <= last; axis++)
        by_layer = layers[axis] || (axis == last && !by_layer) ? axis : by_layer;
    target->form.class_axis = by_shape > 0 ? by_shape : by_layer;
    if (target->form.class_axis > 0 || last < 1)
        return NULL;
    int first = 1;
    while (!possible[first])
        first++;
    while (!possible[last])
        last--;
    return weft_refuse("the output's classes could be on several axes of its shape %s, and the "
                       "layer that produces it does not say which; pass --class-axis %d or "
                       "--class-axis %d (for a model in memory, set `class_axis`)",
                       WEFT_SHAPE_TEXT(&y->shape), weft_axis_in_output(first, target->samples),
                       weft_axis_in_output(last, target->samples));
}

/* *y is the output with its samples first, and `layers` are as weft_find_feature_axes has them. */
static weft_status find_layers(weft_probe *probe, weft_value *output, weft_sample_axis samples,
                               const weft_value **y, const weft_node **layers) {
    bool *fed;
    *y = weft_samples_first(&probe->builder, output, samples);
    WEFT_TRY(weft_builder_finish(&probe->builder));
    WEFT_TRY(weft_graph_find_dependents(&probe->arena, &probe->graph, WEFT_INPUT, &fed));
    return weft_find_feature_axes(*y, fed, layers);
}

/* Where bce's columns lie, which only metrics need, so a doubt leaves 0. If no layer makes any of
 * the longer axes, they are positions, and the one column lies on an axis of size 1. */
static weft_status find_columns(weft_probe *probe, weft_value *output, int flag,
                                weft_loss_target *target) {
    const weft_node *layers[WEFT_MAX_RANK] = {0};
    bool is_single[WEFT_MAX_RANK] = {0}, is_long[WEFT_MAX_RANK] = {0};
    const weft_value *y;
    WEFT_TRY(find_layers(probe, output, target->samples, &y, layers));
    if (y->shape.rank < 3)
        return NULL;
    if (flag)
        return take_class_axis_flag(output, flag, y, target);
    for (int axis = 1; axis < y->shape.rank; axis++) {
        is_single[axis] = y->shape.dims[axis] == 1;
        is_long[axis] = !is_single[axis];
    }
    int axis = only_axis(&y->shape, is_long, layers);
    axis = axis ? axis : only_axis(&y->shape, is_single, NULL);
    target->form.class_axis = axis > 0 ? axis : 0;
    return NULL;
}

static weft_status find_classes(weft_probe *probe, weft_value *output,
                                const weft_loss_question *question, weft_loss_target *target) {
    const weft_node *layers[WEFT_MAX_RANK] = {0}, *views[MAX_VIEWS];
    weft_shape labels = question->label_shape;
    const weft_value *y;
    int count;
    labels.dims[0] = probe->rows;
    WEFT_TRY(find_layers(probe, output, target->samples, &y, layers));
    target->form.soft_labels =
        target->kind == WEFT_LOSS_BCE || weft_labels_are_soft(&y->shape, &labels);
    WEFT_TRY(question->term.class_axis
                 ? take_class_axis_flag(output, question->term.class_axis, y, target)
                 : decide_class_axis(y, &labels, layers, target));
    const weft_node *squash = last_squash(output, views, &count);
    int axis = target->form.class_axis;
    target->through_logits =
        target->form.probabilities && squash && layers[axis] == squash &&
        y->shape.dims[axis] ==
            squash->outputs[0]
                ->shape.dims[((const weft_softmax_attributes *)squash->attributes)->axis];
    return NULL;
}

weft_status weft_find_loss_target(weft_probe *probe, const weft_sample_axes *axes,
                                  const weft_loss_question *question, weft_loss_target *target) {
    const weft_loss_term *term = &question->term;
    weft_value *output = probe->import.outputs[term->output];
    const weft_node *views[MAX_VIEWS];
    weft_range *ranges;
    int count;
    *target = (weft_loss_target){term->kind,
                                 term->output,
                                 term->index,
                                 term->weight,
                                 question->label_shape,
                                 .rank = output->shape.rank,
                                 .samples.axis = -1,
                                 .form = {.options = term->options,
                                          .on_host = question->on_host,
                                          .label_input = term->label_input,
                                          .label_name = term->label}};
    if (term->kind != WEFT_LOSS_OUTPUT)
        target->samples = axes->outputs[term->output].on;
    if (!weft_loss_classifies(term->kind) || !weft_dtype_is_float(output->dtype))
        return NULL;
    WEFT_TRY(weft_find_ranges(probe, &ranges));
    WEFT_TRY(decide_holds(&ranges[output->id], question, target));
    if (term->kind == WEFT_LOSS_CROSS_ENTROPY)
        return find_classes(probe, output, question, target);
    WEFT_TRY(term->options.positive_weights.count > 1
                 ? find_classes(probe, output, question, target)
                 : find_columns(probe, output, term->class_axis, target));
    const weft_node *squash = last_squash(output, views, &count);
    target->through_logits = target->form.probabilities && squash && squash->op == &weft_op_unary;
    return NULL;
}
