/* The losses: cross-entropy, binary cross-entropy and squared error, as PyTorch defines them.
 *
 * A new loss is built in weft_build_loss, and autodiff supplies its gradient. "Where to add things"
 * in CONTRIBUTING.md lists the files that name it. */
#include "ops/training/loss.h"

#include <float.h>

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
                    "a batch of \"" WEFT_LABEL_NAME
                    "\" has shape %s, but cross-entropy on logits of "
                    "shape %s needs class numbers of shape %s, or probabilities of the logits' "
                    "shape, with the classes on the same axis",
                    WEFT_SHAPE_TEXT(label), WEFT_SHAPE_TEXT(logits), WEFT_SHAPE_TEXT(&positions));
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

/* -sum(label log(p)). Every position counts. */
static weft_loss soft_cross_entropy(weft_builder *b, weft_value *y, const weft_shape *label_shape,
                                    int axis, bool probabilities) {
    weft_value *label = weft_input(b, WEFT_LABEL_NAME, y->dtype, *label_shape);
    label = rows_of_classes(b, weft_reshape(b, label, y->shape), axis);
    y = rows_of_classes(b, y, axis);

    weft_loss loss = {WEFT_LOSS_CROSS_ENTROPY, .scores = y, .labels = label,
                      .classes = y->shape.dims[1]};
    loss.count = weft_scalar(b, WEFT_F64, (double)y->shape.dims[0]);
    weft_value *surprise =
        weft_unary(b, WEFT_NEG, probabilities ? logarithm(b, y) : weft_softmax(b, y, 1, true));
    loss.sum = total(b, weft_mul(b, label, surprise));
    return loss;
}

/* -log(p[label]) for each row, or 0 where the label does not count. */
static weft_value *surprises(weft_builder *b, weft_value *p, weft_value *label,
                             weft_value *counts) {
    weft_value *ids = weft_select(b, counts, label, weft_scalar_like(b, label, 0));
    ids = weft_reshape(b, ids, WEFT_SHAPE(label->shape.dims[0], 1));
    weft_value *chosen = weft_reshape(b, weft_gather_elements(b, p, ids, 1), label->shape);
    return weft_select(b, counts, weft_unary(b, WEFT_NEG, logarithm(b, chosen)),
                       weft_scalar_like(b, p, 0));
}

static weft_loss cross_entropy(weft_builder *b, weft_value *y, const weft_shape *label_shape,
                               int axis, bool probabilities) {
    y = rows_of_classes(b, y, axis);
    weft_shape rows = WEFT_SHAPE(y->shape.dims[0]);
    weft_value *label =
        weft_reshape(b, weft_input(b, WEFT_LABEL_NAME, WEFT_I64, *label_shape), rows);
    weft_value *ignored = weft_scalar_like(b, label, WEFT_IGNORED_LABEL);
    weft_value *counts = weft_not(b, weft_binary(b, WEFT_EQUAL, label, ignored));

    weft_loss loss = {WEFT_LOSS_CROSS_ENTROPY, .scores = y, .labels = label,
                      .classes = y->shape.dims[1]};
    loss.count = total(b, weft_cast(b, counts, WEFT_F64));
    loss.sum =
        total(b, probabilities ? surprises(b, y, label, counts) : weft_cross_entropy(b, y, label));
    return loss;
}

static weft_value *label_like(weft_builder *b, const weft_value *output, const weft_shape *shape) {
    if (!fits(&output->shape, shape))
        return weft_reject(
            b, "a batch of \"" WEFT_LABEL_NAME "\" has shape %s, expected the output's %s",
            WEFT_SHAPE_TEXT(shape), WEFT_SHAPE_TEXT(&output->shape));
    return weft_reshape(b, weft_input(b, WEFT_LABEL_NAME, output->dtype, *shape), output->shape);
}

static weft_value *logit(weft_builder *b, weft_value *p) {
    weft_value *of_rest = logarithm(b, weft_sub(b, weft_scalar_like(b, p, 1), p));
    return weft_sub(b, logarithm(b, p), of_rest);
}

/* -y log(sigmoid(x)) - (1 - y) log(1 - sigmoid(x)) = y softplus(-x) + (1 - y) softplus(x),
 * in which nothing cancels. */
static weft_value *binary_cross_entropy(weft_builder *b, weft_value *x, weft_value *y) {
    weft_value *if_one = weft_unary(b, WEFT_SOFTPLUS, weft_unary(b, WEFT_NEG, x));
    weft_value *if_zero = weft_unary(b, WEFT_SOFTPLUS, x);
    if_one = weft_mul(b, y, if_one);
    if_zero = weft_mul(b, weft_sub(b, weft_scalar_like(b, y, 1), y), if_zero);
    return total(b, weft_add(b, if_one, if_zero));
}

bool weft_loss_is_known(weft_loss_kind kind) {
    switch (kind) { /* with no default, so that the compiler names a missing kind */
    case WEFT_LOSS_CROSS_ENTROPY:
    case WEFT_LOSS_BCE:
    case WEFT_LOSS_MSE:
    case WEFT_LOSS_OUTPUT:
        return true;
    case WEFT_LOSS_L1:
    case WEFT_LOSS_HUBER:
        break;
    }
    return false;
}

weft_loss weft_build_loss(weft_builder *b, weft_loss_kind kind, weft_value *output,
                          const weft_shape *label_shape, weft_loss_form form) {
    if (!weft_dtype_is_float(output->dtype))
        output = weft_reject(b, "the output is %s, but a loss needs floating-point numbers",
                             weft_dtype_name(output->dtype));
    if (weft_dtype_size(output->dtype) == 2)
        output = weft_cast(b, output, WEFT_F32);
    if (kind == WEFT_LOSS_CROSS_ENTROPY)
        return (form.soft_labels ? soft_cross_entropy : cross_entropy)(
            b, output, label_shape, check_class_axis(b, &output->shape, label_shape, form),
            form.probabilities);
    weft_loss loss = {kind, .scores = output};
    loss.count = weft_scalar(b, WEFT_F64, (double)weft_shape_count(&output->shape));
    if (kind == WEFT_LOSS_BCE) {
        loss.scores = form.probabilities ? logit(b, output) : output;
        loss.labels = label_like(b, loss.scores, label_shape);
        loss.sum = binary_cross_entropy(b, loss.scores, loss.labels);
    } else if (kind == WEFT_LOSS_MSE) {
        loss.labels = label_like(b, output, label_shape);
        weft_value *error = weft_sub(b, output, loss.labels);
        loss.sum = weft_cast(b, weft_reduce_all(b, WEFT_REDUCE_SQUARES, error), WEFT_F64);
    } else {
        loss.sum = total(b, output);
    }
    return loss;
}

weft_value *weft_loss_mean(weft_builder *b, const weft_loss *loss) {
    return weft_div(b, loss->sum,
                    weft_binary(b, WEFT_MAX, loss->count, weft_scalar(b, WEFT_F64, 1)));
}
