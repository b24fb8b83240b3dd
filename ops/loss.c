/* Cross-entropy, binary cross-entropy and squared error, as PyTorch defines them. */
#include "ops/loss.h"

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

static weft_value *how_many(weft_builder *b, weft_value *condition) {
    return total(b, weft_cast(b, condition, WEFT_F64));
}

/* The last axis, or axis 1 where only that fits. Rejects labels that fit neither. */
static int class_axis(weft_builder *b, const weft_shape *logits, const weft_shape *label) {
    if (logits->rank < 2) {
        weft_reject(b,
                    "cross-entropy needs an axis of samples and one of classes, but the output "
                    "has shape %s",
                    WEFT_SHAPE_TEXT(logits));
        return 0;
    }
    weft_shape last = without_axis(logits, logits->rank - 1), second = without_axis(logits, 1);
    bool flattened = logits->rank == 2 && logits->dims[0] == weft_shape_count(label);
    if (fits(&last, label) || flattened)
        return logits->rank - 1;
    if (!fits(&second, label))
        weft_reject(b,
                    "a batch of \"" WEFT_LABEL_NAME
                    "\" has shape %s, but cross-entropy on logits of "
                    "shape %s needs class numbers of shape %s, or probabilities of the logits' "
                    "shape, with the classes on the same axis",
                    WEFT_SHAPE_TEXT(label), WEFT_SHAPE_TEXT(logits), WEFT_SHAPE_TEXT(&last));
    return 1;
}

static weft_value *rows_of_classes(weft_builder *b, weft_value *x, int axis) {
    x = weft_move_axis(b, x, axis, -1);
    return weft_reshape(b, x, weft_shape_flat_kd(&x->shape, 2));
}

static weft_value *likeliest(weft_builder *b, weft_value *rows) {
    return weft_reshape(b, weft_arg_reduce(b, WEFT_REDUCE_MAX, rows, 1, false),
                        WEFT_SHAPE(rows->shape.dims[0]));
}

/* One label for each logit, where the output may have merged its leading axes. */
static bool are_probabilities(const weft_shape *logits, const weft_shape *label,
                              weft_class_place place) {
    if (logits->rank < 2 || weft_shape_span(logits, 1, logits->rank) < 2)
        return false;
    weft_shape merged = weft_shape_flat_kd(label, 2);
    return fits(logits, label) ||
           (weft_shape_equal(logits, &merged) && place != WEFT_CLASSES_FIRST);
}

/* The shapes cannot tell [N, classes, H, W] from [N, positions, classes], so the values must. */
static int probability_axis(weft_builder *b, const weft_shape *logits, weft_class_place place) {
    int first = 1, last = logits->rank - 1;
    while (logits->dims[first] == 1)
        first++;
    while (logits->dims[last] == 1)
        last--;
    if (first != last && place == WEFT_CLASSES_UNKNOWN)
        weft_reject(b,
                    "\"" WEFT_LABEL_NAME "\" has the logits' shape, %s, but which axis has the "
                    "classes is not clear; make it sum to 1 along either axis %d or axis %d (for "
                    "a model in memory, set `class_axis`), or "
                    "give class numbers",
                    WEFT_SHAPE_TEXT(logits), first, last);
    return place == WEFT_CLASSES_FIRST ? first : last;
}

/* -sum(p log(softmax(x))). Every position counts, and is right if its likeliest class is. */
static weft_loss soft_cross_entropy(weft_builder *b, weft_value *logits,
                                    const weft_shape *label_shape, weft_class_place place) {
    int axis = probability_axis(b, &logits->shape, place);
    weft_value *label = weft_input(b, WEFT_LABEL_NAME, logits->dtype, *label_shape);
    label = rows_of_classes(b, weft_reshape(b, label, logits->shape), axis);
    logits = rows_of_classes(b, logits, axis);

    weft_loss loss = {.classes = logits->shape.dims[1]};
    loss.count = weft_scalar(b, WEFT_F64, (double)logits->shape.dims[0]);
    weft_value *surprise = weft_unary(b, WEFT_NEG, weft_softmax(b, logits, 1, true));
    loss.sum = total(b, weft_mul(b, label, surprise));
    weft_value *guess = likeliest(b, logits);
    loss.correct = how_many(b, weft_binary(b, WEFT_EQUAL, guess, likeliest(b, label)));
    return loss;
}

static weft_loss cross_entropy(weft_builder *b, weft_value *logits, const weft_shape *label_shape) {
    logits = rows_of_classes(b, logits, class_axis(b, &logits->shape, label_shape));
    weft_shape rows = WEFT_SHAPE(logits->shape.dims[0]);
    weft_value *label =
        weft_reshape(b, weft_input(b, WEFT_LABEL_NAME, WEFT_I64, *label_shape), rows);
    weft_value *ignored = weft_scalar_like(b, label, WEFT_IGNORED_LABEL);

    weft_loss loss = {.classes = logits->shape.dims[1]};
    loss.count = how_many(b, weft_not(b, weft_binary(b, WEFT_EQUAL, label, ignored)));
    loss.sum = total(b, weft_cross_entropy(b, logits, label));
    loss.correct = how_many(b, weft_binary(b, WEFT_EQUAL, likeliest(b, logits), label));
    return loss;
}

static weft_value *label_like(weft_builder *b, const weft_value *output, const weft_shape *shape) {
    if (!fits(&output->shape, shape))
        return weft_reject(
            b, "a batch of \"" WEFT_LABEL_NAME "\" has shape %s, expected the output's %s",
            WEFT_SHAPE_TEXT(shape), WEFT_SHAPE_TEXT(&output->shape));
    return weft_reshape(b, weft_input(b, WEFT_LABEL_NAME, output->dtype, *shape), output->shape);
}

/* -y log(sigmoid(x)) - (1 - y) log(1 - sigmoid(x)) = y softplus(-x) + (1 - y) softplus(x),
 * in which nothing cancels. */
static void binary_cross_entropy(weft_builder *b, weft_value *x, weft_value *y, weft_loss *loss) {
    weft_value *if_one = weft_unary(b, WEFT_SOFTPLUS, weft_unary(b, WEFT_NEG, x));
    weft_value *if_zero = weft_unary(b, WEFT_SOFTPLUS, x);
    if_one = weft_mul(b, y, if_one);
    if_zero = weft_mul(b, weft_sub(b, weft_scalar_like(b, y, 1), y), if_zero);
    loss->sum = total(b, weft_add(b, if_one, if_zero));
    weft_value *guess = weft_binary(b, WEFT_LESS, weft_scalar_like(b, x, 0), x);
    weft_value *truth = weft_binary(b, WEFT_LESS, weft_scalar_like(b, y, 0.5), y);
    loss->correct = how_many(b, weft_binary(b, WEFT_EQUAL, guess, truth));
}

weft_loss weft_build_loss(weft_builder *b, weft_loss_kind kind, weft_value *output,
                          const weft_shape *label_shape, weft_class_place place) {
    if (!weft_dtype_is_float(output->dtype))
        output = weft_reject(b, "the output is %s, but a loss needs floating-point numbers",
                             weft_dtype_name(output->dtype));
    if (weft_dtype_size(output->dtype) == 2)
        output = weft_cast(b, output, WEFT_F32);
    if (kind == WEFT_LOSS_CROSS_ENTROPY)
        return are_probabilities(&output->shape, label_shape, place)
                   ? soft_cross_entropy(b, output, label_shape, place)
                   : cross_entropy(b, output, label_shape);
    weft_loss loss = {.count = weft_scalar(b, WEFT_F64, (double)weft_shape_count(&output->shape))};
    if (kind == WEFT_LOSS_BCE) {
        binary_cross_entropy(b, output, label_like(b, output, label_shape), &loss);
    } else if (kind == WEFT_LOSS_MSE) {
        weft_value *error = weft_sub(b, output, label_like(b, output, label_shape));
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
