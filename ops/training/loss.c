/* The losses: cross-entropy, binary cross-entropy, squared and absolute error, and Huber's, as
 * PyTorch defines them.
 *
 * A new loss is built in weft_build_loss, and autodiff supplies its gradient. "Where to add things"
 * in CONTRIBUTING.md lists the files that name it. */
#include "ops/training/loss.h"

#include <float.h>
#include <inttypes.h>

#include "ops/ops.h"

static bool fits(const weft_shape *a, const weft_shape *b) {
    weft_shape left = weft_shape_squeezed(a), right = weft_shape_squeezed(b);
    return weft_shape_equal(&left, &right);
}

static weft_shape without_axis(const weft_shape *shape, int axis) {
    weft_shape rest = {0};
    for (int i = 0; i < shape->rank; i++)
        if (i != axis)
            rest.dims[rest.rank++] = shape->dims[i];
    return rest;
}

static weft_value *total(weft_builder *b, weft_value *x) {
    return weft_cast(b, weft_reduce_all(b, WEFT_REDUCE_SUM, x), WEFT_F64);
}

/* Both checks allow for an output whose leading axes are merged, as in [batch * time, classes]. */

bool weft_labels_fit(const weft_shape *output, int axis, const weft_shape *labels) {
    weft_shape positions = without_axis(output, axis);
    return fits(&positions, labels) ||
           (output->rank == 2 && output->dims[0] == weft_shape_count(labels));
}

bool weft_labels_are_soft(const weft_shape *output, const weft_shape *labels) {
    if (output->rank < 2 || weft_shape_span(output, 1, output->rank) < 2)
        return false;
    weft_shape merged = weft_shape_flat_kd(labels, 2);
    return fits(output, labels) || weft_shape_equal(output, &merged);
}

static int check_class_axis(weft_builder *b, const weft_shape *logits, const weft_shape *label,
                            weft_loss_form form) {
    if (logits->rank < 2) {
        weft_reject(b,
                    "cross-entropy needs an axis of samples and one of classes, but the output "
                    "has shape %s",
                    WEFT_SHAPE_TEXT(logits));
        return 0;
    }
    int axis = form.class_axis ? form.class_axis : logits->rank - 1;
    weft_shape positions = without_axis(logits, axis);
    if (!form.soft_labels && !weft_labels_fit(logits, axis, label))
        weft_reject(b,
                    "a batch of \"%s\" has shape %s, but cross-entropy on logits of "
                    "shape %s needs class numbers of shape %s, or probabilities of the logits' "
                    "shape, with the classes on the same axis",
                    form.label_name, WEFT_SHAPE_TEXT(label), WEFT_SHAPE_TEXT(logits),
                    WEFT_SHAPE_TEXT(&positions));
    return axis;
}

/* A probability of 0 gives -100, as in PyTorch's BCELoss, so that the loss stays finite. */
static weft_value *logarithm(weft_builder *b, weft_value *p) {
    weft_value *is_zero = weft_binary(b, WEFT_EQUAL, p, weft_scalar_like(b, p, 0));
    weft_value *log_p =
        weft_unary(b, WEFT_LOG, weft_unary_with(b, WEFT_CLIP, p, FLT_MIN, INFINITY));
    return weft_select(b, is_zero, weft_scalar_like(b, p, -100), log_p);
}

static weft_value *rows_of_classes(weft_builder *b, weft_value *x, int axis) {
    x = weft_move_axis(b, x, axis, -1);
    return weft_reshape(b, x, weft_shape_flat_kd(&x->shape, 2));
}

static weft_value *weight_vector(weft_builder *b, weft_numbers weights, weft_dtype dtype) {
    return weft_cast(b, weft_constant(b, WEFT_F64, WEFT_SHAPE(weights.count), weights.items),
                     dtype);
}

/* For rows of classes. NULL if all classes weigh the same. */
static weft_value *class_weights(weft_builder *b, const weft_value *y, weft_numbers weights) {
    if (weights.count && weights.count != y->shape.dims[1])
        return weft_reject(b,
                           "--class-weights has %d number%s, but the output has %" PRId64
                           " classes; give one for each",
                           weights.count, weights.count == 1 ? "" : "s", y->shape.dims[1]);
    return weights.count ? weight_vector(b, weights, y->dtype) : NULL;
}

/* `weights` may be NULL. */
static weft_value *weighted(weft_builder *b, weft_value *x, weft_value *weights) {
    return weights ? weft_mul(b, x, weights) : x;
}

static weft_value *log_probabilities(weft_builder *b, weft_value *y, bool probabilities) {
    return probabilities ? logarithm(b, y) : weft_softmax(b, y, 1, true);
}

/* -sum(weight label log(p)). Every position counts once, whatever its classes weigh. */
static weft_loss soft_cross_entropy(weft_builder *b, weft_value *y, const weft_shape *label_shape,
                                    int axis, const weft_loss_form *form) {
    weft_value *label = weft_input(b, form->label_input, y->dtype, *label_shape);
    label = rows_of_classes(b, weft_reshape(b, label, y->shape), axis);
    y = rows_of_classes(b, y, axis);

    weft_loss loss = {WEFT_LOSS_CROSS_ENTROPY, .scores = y, .labels = label,
                      .classes = y->shape.dims[1], .probabilities = form->probabilities};
    loss.count = weft_scalar(b, WEFT_F64, (double)y->shape.dims[0]);
    weft_value *surprise = weft_unary(b, WEFT_NEG, log_probabilities(b, y, form->probabilities));
    loss.sum = loss.plain_sum = total(b, weft_mul(b, label, surprise));

    double smoothing = form->options.label_smoothing;
    if (smoothing > 0)
        label = weft_add(b, weft_scale(b, label, 1 - smoothing),
                         weft_scalar_like(b, label, smoothing / (double)loss.classes));
    label = weighted(b, label, class_weights(b, y, form->options.class_weights));
    if (label != loss.labels)
        loss.sum = total(b, weft_mul(b, label, surprise));
    return loss;
}

/* The labels, with class 0 in place of those that do not count. */
static weft_value *valid_ids(weft_builder *b, weft_value *label, weft_value *counts) {
    return weft_select(b, counts, label, weft_scalar_like(b, label, 0));
}

/* -log(p[label]) for each row, or 0 where the label does not count. */
static weft_value *surprises(weft_builder *b, weft_value *p, weft_value *label,
                             weft_value *counts) {
    weft_value *ids =
        weft_reshape(b, valid_ids(b, label, counts), WEFT_SHAPE(label->shape.dims[0], 1));
    weft_value *chosen = weft_reshape(b, weft_gather_elements(b, p, ids, 1), label->shape);
    return weft_select(b, counts, weft_unary(b, WEFT_NEG, logarithm(b, chosen)),
                       weft_scalar_like(b, p, 0));
}

/* Mixes each row's loss with the mean of the losses that it would have with each class as its
 * label. `weights` are the classes', or NULL. */
static weft_value *smoothed(weft_builder *b, const weft_loss *loss, weft_value *losses,
                            weft_value *counts, weft_value *weights, double smoothing) {
    weft_value *logs =
        weighted(b, log_probabilities(b, loss->scores, loss->probabilities), weights);
    weft_value *sums = weft_reduce(b, WEFT_REDUCE_SUM, logs, INT64_C(1) << 1);
    sums =
        weft_select(b, counts, weft_reshape(b, sums, losses->shape), weft_scalar_like(b, sums, 0));
    return weft_sub(b, weft_scale(b, losses, 1 - smoothing),
                    weft_scale(b, sums, smoothing / (double)loss->classes));
}

/* A row counts as much as its label's class weighs. */
static weft_loss cross_entropy(weft_builder *b, weft_value *y, const weft_shape *label_shape,
                               int axis, const weft_loss_form *form) {
    y = rows_of_classes(b, y, axis);
    weft_shape rows = WEFT_SHAPE(y->shape.dims[0]);
    weft_value *label =
        weft_reshape(b, weft_input(b, form->label_input, WEFT_I64, *label_shape), rows);
    weft_value *ignored = weft_scalar_like(b, label, WEFT_IGNORED_LABEL);
    weft_value *counts = weft_not(b, weft_binary(b, WEFT_EQUAL, label, ignored));
    weft_value *weights = class_weights(b, y, form->options.class_weights);
    weft_value *row_weights =
        weights ? weft_select(b, counts, weft_gather(b, weights, valid_ids(b, label, counts), 0),
                              weft_scalar_like(b, y, 0))
                : NULL;

    weft_loss loss = {WEFT_LOSS_CROSS_ENTROPY, .scores = y, .labels = label,
                      .classes = y->shape.dims[1], .probabilities = form->probabilities};
    loss.count = total(b, weft_cast(b, weights ? row_weights : counts, WEFT_F64));
    weft_value *plain =
        form->probabilities ? surprises(b, y, label, counts) : weft_cross_entropy(b, y, label);
    weft_value *losses = weighted(b, plain, row_weights);
    double smoothing = form->options.label_smoothing;
    if (smoothing > 0 && form->on_host && !weights && !form->probabilities)
        losses = weft_smoothed_cross_entropy(b, y, label, smoothing);
    else if (smoothing > 0)
        losses = smoothed(b, &loss, losses, counts, weights, smoothing);
    loss.plain_sum = total(b, plain);
    loss.sum = losses == plain ? loss.plain_sum : total(b, losses);
    return loss;
}

static weft_value *label_like(weft_builder *b, const weft_value *output, const weft_shape *shape,
                              const weft_loss_form *form) {
    if (!fits(&output->shape, shape))
        return weft_reject(b, "a batch of \"%s\" has shape %s, expected the output's %s",
                           form->label_name, WEFT_SHAPE_TEXT(shape),
                           WEFT_SHAPE_TEXT(&output->shape));
    return weft_reshape(b, weft_input(b, form->label_input, output->dtype, *shape), output->shape);
}

static weft_value *logit(weft_builder *b, weft_value *p) {
    weft_value *of_rest = logarithm(b, weft_sub(b, weft_scalar_like(b, p, 1), p));
    return weft_sub(b, logarithm(b, p), of_rest);
}

/* In a shape that broadcasts over x. NULL if there are none. */
static weft_value *positive_weights(weft_builder *b, const weft_value *x,
                                    const weft_loss_form *form) {
    weft_numbers weights = form->options.positive_weights;
    if (weights.count < 2)
        return weights.count ? weft_scalar_like(b, x, *weights.items) : NULL;
    int axis = form->class_axis ? form->class_axis : x->shape.rank - 1;
    int64_t columns = axis > 0 ? x->shape.dims[axis] : 1;
    if (columns != weights.count)
        return weft_reject(b,
                           "--pos-weight has %d numbers, but the output of shape %s has %" PRId64
                           " column%s of classes; give one for each, or one for all",
                           weights.count, WEFT_SHAPE_TEXT(&x->shape), columns,
                           columns == 1 ? "" : "s");
    weft_shape along = x->shape;
    for (int i = 0; i < along.rank; i++)
        along.dims[i] = i == axis ? columns : 1;
    return weft_reshape(b, weight_vector(b, weights, x->dtype), along);
}

/* -w y log(sigmoid(x)) - (1 - y) log(1 - sigmoid(x)) = w y softplus(-x) + (1 - y) softplus(x),
 * in which nothing cancels. `w` may be NULL. */
static weft_value *binary_cross_entropy(weft_builder *b, weft_value *x, weft_value *y,
                                        weft_value *w) {
    weft_value *if_one = weft_unary(b, WEFT_SOFTPLUS, weft_unary(b, WEFT_NEG, x));
    weft_value *if_zero = weft_unary(b, WEFT_SOFTPLUS, x);
    if_one = weft_mul(b, weighted(b, y, w), if_one);
    if_zero = weft_mul(b, weft_sub(b, weft_scalar_like(b, y, 1), y), if_zero);
    return total(b, weft_add(b, if_one, if_zero));
}

/* With c the error clipped to [-delta, delta], c (error - c / 2) is error^2 / 2 inside that range
 * and delta (|error| - delta / 2) outside. Its slope is c in both, so c needs no gradient. */
static weft_value *huber(weft_builder *b, weft_value *error, double delta) {
    weft_value *c = weft_detach(b, weft_unary_with(b, WEFT_CLIP, error, -delta, delta));
    return weft_mul(b, c, weft_sub(b, error, weft_scale(b, c, 0.5)));
}

static weft_value *regression(weft_builder *b, weft_loss_kind kind, weft_value *error,
                              double huber_delta) {
    if (kind == WEFT_LOSS_MSE)
        return weft_cast(b, weft_reduce_all(b, WEFT_REDUCE_SQUARES, error), WEFT_F64);
    return total(b, kind == WEFT_LOSS_L1 ? weft_unary(b, WEFT_ABS, error)
                                         : huber(b, error, huber_delta > 0 ? huber_delta : 1));
}

bool weft_loss_is_known(weft_loss_kind kind) {
    switch (kind) { /* with no default, so that the compiler names a missing kind */
    case WEFT_LOSS_CROSS_ENTROPY:
    case WEFT_LOSS_BCE:
    case WEFT_LOSS_MSE:
    case WEFT_LOSS_OUTPUT:
    case WEFT_LOSS_L1:
    case WEFT_LOSS_HUBER:
        return true;
    }
    return false;
}

weft_loss weft_build_loss(weft_builder *b, weft_loss_kind kind, weft_value *output,
                          const weft_shape *label_shape, weft_loss_form form) {
    form.label_input = form.label_input ? form.label_input : WEFT_LABEL_NAME;
    form.label_name = form.label_name ? form.label_name : WEFT_LABEL_NAME;
    if (!weft_dtype_is_float(output->dtype))
        output = weft_reject(b, "the output is %s, but a loss needs floating-point numbers",
                             weft_dtype_name(output->dtype));
    if (weft_dtype_size(output->dtype) == 2)
        output = weft_cast(b, output, WEFT_F32);
    if (kind == WEFT_LOSS_CROSS_ENTROPY)
        return (form.soft_labels ? soft_cross_entropy : cross_entropy)(
            b, output, label_shape, check_class_axis(b, &output->shape, label_shape, form), &form);
    weft_loss loss = {kind, .scores = output, .class_axis = form.class_axis};
    loss.count = weft_scalar(b, WEFT_F64, (double)weft_shape_count(&output->shape));
    if (kind == WEFT_LOSS_BCE) {
        loss.scores = form.probabilities ? logit(b, output) : output;
        loss.labels = label_like(b, loss.scores, label_shape, &form);
        loss.sum =
            binary_cross_entropy(b, loss.scores, loss.labels, positive_weights(b, output, &form));
    } else if (kind == WEFT_LOSS_OUTPUT) {
        loss.sum = total(b, output);
    } else {
        loss.labels = label_like(b, output, label_shape, &form);
        loss.sum = regression(b, kind, weft_sub(b, output, loss.labels), form.options.huber_delta);
    }
    return loss;
}

/* A count of class weights may lie between 0 and 1. Where nothing counts, the infinite divisor
 * makes the mean and its gradients 0. */
weft_value *weft_loss_mean(weft_builder *b, const weft_loss *loss) {
    weft_value *is_empty = weft_binary(b, WEFT_EQUAL, loss->count, weft_scalar(b, WEFT_F64, 0));
    return weft_div(b, loss->sum,
                    weft_select(b, is_empty, weft_scalar(b, WEFT_F64, INFINITY), loss->count));
}

weft_value *weft_total_loss(weft_builder *b, const weft_loss *loss, const weft_added_loss *added,
                            int added_count) {
    weft_value *sum = weft_loss_mean(b, loss);
    for (int i = 0; i < added_count; i++)
        sum = weft_add(b, sum, weft_scale(b, weft_loss_mean(b, &added[i].loss), added[i].weight));
    return sum;
}
