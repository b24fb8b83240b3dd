/* The metrics' sums over a batch. "Where to add things" in CONTRIBUTING.md lists the files that
 * carry a new one to the report. */
#include "ops/training/metrics.h"

#include <string.h>

#include "ops/ops.h"

#define LOSS(kind) (1U << WEFT_LOSS_##kind)

static const struct {
    const char *name;
    unsigned losses;
    const char *needs;
} metrics[] = {
    {"f1", LOSS(CROSS_ENTROPY) | LOSS(BCE), "cross-entropy or bce"},
    {"top5", LOSS(CROSS_ENTROPY), "cross-entropy"},
    {"auc", LOSS(CROSS_ENTROPY) | LOSS(BCE), "cross-entropy or bce"},
    {"mae", LOSS(MSE) | LOSS(L1) | LOSS(HUBER), "mse, l1 or huber"},
    {"perplexity", LOSS(CROSS_ENTROPY), "cross-entropy"},
};

static weft_status check_metric(const char *name, weft_loss_kind loss) {
    for (int i = 0; i < WEFT_COUNT_OF(metrics); i++) {
        if (strcmp(name, metrics[i].name) != 0)
            continue;
        if (weft_loss_is_known(loss) && metrics[i].losses >> loss & 1)
            return NULL;
        return weft_refuse("--metric %s needs --loss %s; leave it out", name, metrics[i].needs);
    }
    return weft_refuse("--metric is \"%s\", but must be one of f1, top5, auc, mae and perplexity. "
                       "Repeat the flag for several; a classifier's accuracy needs none",
                       name);
}

weft_status weft_check_metrics(weft_strings names, weft_loss_kind loss) {
    for (int i = 0; i < names.count; i++)
        WEFT_TRY(check_metric(names.items[i], loss));
    return NULL;
}

bool weft_asks_for_metric(weft_strings names, const char *name) {
    for (int i = 0; i < names.count; i++)
        if (!strcmp(names.items[i], name))
            return true;
    return false;
}

static weft_value *as_number(weft_builder *b, weft_value *flags) {
    return weft_cast(b, flags, WEFT_F64);
}

static weft_value *count_true(weft_builder *b, weft_value *flags) {
    return weft_reduce_all(b, WEFT_REDUCE_SUM, as_number(b, flags));
}

static weft_value *sum_rows(weft_builder *b, weft_value *rows) {
    return weft_reshape(b, weft_reduce(b, WEFT_REDUCE_SUM, rows, 1),
                        WEFT_SHAPE(rows->shape.dims[1]));
}

static weft_value *is_above(weft_builder *b, weft_value *x, double threshold) {
    return weft_binary(b, WEFT_LESS, weft_scalar_like(b, x, threshold), x);
}

/* 0 to count - 1. It is computed, since a constant would swell the plan. */
static weft_value *positions(weft_builder *b, int64_t count) {
    weft_value *one = weft_scalar(b, WEFT_I64, 1);
    return weft_sub(b, weft_prefix_sum(b, weft_broadcast(b, one, WEFT_SHAPE(count)), 0, false),
                    one);
}

/* A table of that height in which each of `rows` is added at its id. */
static weft_value *add_at(weft_builder *b, weft_value *rows, weft_value *ids, int64_t height) {
    weft_shape shape = rows->shape;
    shape.dims[0] = height;
    return weft_apply(b, &weft_op_scatter, &(weft_axis_attributes){0}, &shape,
                      WEFT_VALUES(rows, ids));
}

/* ---- Cross-entropy ---- */

static weft_value *likeliest_class(weft_builder *b, weft_value *rows) {
    return weft_reshape(b, weft_arg_reduce(b, WEFT_REDUCE_MAX, rows, 1, false),
                        WEFT_SHAPE(rows->shape.dims[0]));
}

static weft_value *true_class(weft_builder *b, const weft_loss *loss) {
    return weft_dtype_is_float(loss->labels->dtype) ? likeliest_class(b, loss->labels)
                                                    : loss->labels;
}

static weft_value *is_counted(weft_builder *b, weft_value *truth) {
    weft_value *ignored = weft_scalar_like(b, truth, WEFT_IGNORED_LABEL);
    return weft_not(b, weft_binary(b, WEFT_EQUAL, truth, ignored));
}

/* An ignored label becomes class 0, so that it can serve as an index. */
static weft_value *as_index(weft_builder *b, weft_value *truth) {
    return weft_binary(b, WEFT_MAX, truth, weft_scalar_like(b, truth, 0));
}

/* Among equal scores the lower class comes first, as it does for accuracy. */
weft_value *weft_count_top5(weft_builder *b, const weft_loss *loss) {
    weft_value *scores = loss->scores;
    weft_value *truth = weft_reshape(b, true_class(b, loss), WEFT_SHAPE(scores->shape.dims[0], 1));
    weft_value *own = weft_gather_elements(b, scores, as_index(b, truth), 1);
    weft_value *wins_ties = weft_binary(b, WEFT_LESS_EQUAL, truth, positions(b, loss->classes));
    weft_value *beats = weft_select(b, wins_ties, weft_binary(b, WEFT_LESS_EQUAL, scores, own),
                                    weft_binary(b, WEFT_LESS, scores, own));
    weft_value *ahead =
        weft_reduce(b, WEFT_REDUCE_SUM, weft_cast(b, weft_not(b, beats), WEFT_F32), 1 << 1);
    weft_value *is_in = weft_binary(b, WEFT_LESS, ahead, weft_scalar_like(b, ahead, 5));
    return count_true(b, weft_binary(b, WEFT_MIN, is_in, is_counted(b, truth)));
}

static weft_class_counts count_by_class(weft_builder *b, const weft_loss *loss) {
    weft_value *guess = likeliest_class(b, loss->scores), *truth = true_class(b, loss);
    weft_value *is_right = as_number(b, weft_binary(b, WEFT_EQUAL, guess, truth));
    weft_value *counts = as_number(b, is_counted(b, truth));
    weft_value *guesses = add_at(b, counts, guess, loss->classes);
    weft_value *labels = add_at(b, counts, as_index(b, truth), loss->classes);
    return (weft_class_counts){add_at(b, is_right, guess, loss->classes),
                               weft_add(b, guesses, labels)};
}

/* ---- Losses that compare element by element ---- */

/* It takes the number of samples from the labels as they were fed. */
static weft_value *row_for_each_sample(weft_builder *b, const weft_loss *loss, weft_value *x) {
    const weft_value *labels = loss->labels;
    while (labels->producer)
        labels = labels->producer->inputs[0];
    const weft_shape *fed = &labels->shape;
    return weft_reshape(b, x, WEFT_SHAPE(fed->dims[0], weft_shape_span(fed, 1, fed->rank)));
}

/* Bce's scores or labels as [rows, columns]. An output of more than two axes has its columns on
 * its class axis, and is one column if it has none, as a mask [samples, height, width] is. */
static weft_value *in_columns(weft_builder *b, const weft_loss *loss, weft_value *x) {
    if (loss->class_axis) {
        x = weft_move_axis(b, x, loss->class_axis, -1);
        return weft_reshape(b, x, weft_shape_flat_kd(&x->shape, 2));
    }
    return x->shape.rank == 2 ? x : weft_reshape(b, x, WEFT_SHAPE(weft_shape_count(&x->shape), 1));
}

static weft_class_counts count_by_column(weft_builder *b, const weft_loss *loss) {
    weft_value *guess = as_number(b, is_above(b, in_columns(b, loss, loss->scores), 0));
    weft_value *truth = as_number(b, is_above(b, in_columns(b, loss, loss->labels), 0.5));
    return (weft_class_counts){sum_rows(b, weft_mul(b, guess, truth)),
                               sum_rows(b, weft_add(b, guess, truth))};
}

weft_value *weft_sum_absolute_errors(weft_builder *b, const weft_loss *loss) {
    weft_value *errors = weft_unary(b, WEFT_ABS, weft_sub(b, loss->scores, loss->labels));
    return sum_rows(b, as_number(b, row_for_each_sample(b, loss, errors)));
}

/* ---- Both kinds of classifier ---- */

weft_value *weft_count_predictions(weft_builder *b, const weft_loss *loss) {
    if (loss->kind == WEFT_LOSS_BCE)
        return weft_scalar(b, WEFT_F64, (double)weft_shape_count(&loss->scores->shape));
    if (weft_dtype_is_float(loss->labels->dtype))
        return weft_scalar(b, WEFT_F64, (double)loss->scores->shape.dims[0]);
    return count_true(b, is_counted(b, loss->labels));
}

weft_value *weft_count_correct(weft_builder *b, const weft_loss *loss) {
    bool is_bce = loss->kind == WEFT_LOSS_BCE;
    weft_value *guess = is_bce ? is_above(b, loss->scores, 0) : likeliest_class(b, loss->scores);
    weft_value *truth = is_bce ? is_above(b, loss->labels, 0.5) : true_class(b, loss);
    return count_true(b, weft_binary(b, WEFT_EQUAL, guess, truth));
}

weft_class_counts weft_count_classes(weft_builder *b, const weft_loss *loss) {
    return loss->kind == WEFT_LOSS_BCE ? count_by_column(b, loss) : count_by_class(b, loss);
}

/* Each rank and micro-batch writes its own rows among zeros, and the sum has them all. A gather
 * would be cheaper, but cannot join micro-batches. */
static weft_value *collect(weft_builder *b, weft_value *rows) {
    int64_t count = rows->shape.dims[0];
    return add_at(b, rows, positions(b, count), count);
}

weft_scored_rows weft_collect_scores(weft_builder *b, const weft_loss *loss) {
    bool is_bce = loss->kind == WEFT_LOSS_BCE;
    weft_value *scores = is_bce ? in_columns(b, loss, loss->scores) : loss->scores;
    weft_value *truth =
        is_bce ? is_above(b, in_columns(b, loss, loss->labels), 0.5) : true_class(b, loss);
    return (weft_scored_rows){collect(b, scores), collect(b, as_number(b, truth))};
}
