/* The N-ary sum, where gradients meet. */
#include "ops/elementwise.h"
#include "ops/list.h"
#include "ops/movement.h"
#include "ops/rules.h"

/* A kernel merges selected rows by looking at every term for each id, so longer sums are halved. */
enum {
    MAX_MERGED_TERMS = 32
};

static bool is_empty(const weft_value *x) {
    return weft_shape_count(&x->shape) == 0;
}

/* Selected rows stay so, unless a dense term that is not empty is added to them. */
static void infer_kind(const weft_node *node, weft_value *sum) {
    bool rows = false, dense = false;
    int64_t capacity = 0;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *term = node->inputs[i];
        rows = rows || term->kind == WEFT_ROWS;
        dense = dense || (term->kind == WEFT_DENSE && !is_empty(term));
        capacity += term->capacity;
        capacity = capacity < sum->shape.dims[0] ? capacity : sum->shape.dims[0];
    }
    sum->kind = rows && !dense ? WEFT_ROWS : WEFT_DENSE;
    sum->capacity = sum->kind == WEFT_ROWS ? capacity : 0;
}

static weft_status infer_sum(weft_node *node) {
    const weft_value *model = node->inputs[0];
    WEFT_TRY(weft_expect_one_dtype(node, 0, node->input_count));
    if (model->dtype == WEFT_BOOL)
        return weft_refuse("sum takes numbers, not bool");
    for (int i = 0; i < node->input_count; i++) {
        if (is_empty(node->inputs[i]))
            continue;
        model = is_empty(model) ? node->inputs[i] : model;
        WEFT_TRY(weft_expect_shape(node, i, i + 1, model->shape));
    }
    WEFT_TRY(weft_set_output(node, 0, &model->shape));
    infer_kind(node, node->outputs[0]);
    return NULL;
}

static void sum_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                         weft_value **dx) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *term = node->inputs[i];
        dx[i] = is_empty(term) ? weft_constant(b, term->dtype, term->shape, NULL) : dy[0];
    }
}

const weft_op_def weft_op_sum = {
    .name = "sum",
    .mixes_floats = true,
    .min_inputs = 1,
    .max_inputs = WEFT_VARIADIC,
    .outputs = 1,
    .takes_rows = true,
    .elementwise = true,
    .in_place = true,
    .infer = infer_sum,
    .gradient = sum_gradient,
    .place = weft_place_linear,
};

static bool are_all_rows(weft_value *const *terms, int count) {
    for (int i = 0; i < count; i++)
        if (terms[i]->kind != WEFT_ROWS)
            return false;
    return true;
}

weft_value *weft_sum(weft_builder *b, weft_value *const *terms, int count) {
    if (count > 1 && terms[0]->kind == WEFT_LIST)
        return weft_sum_lists(b, terms, count);
    if (count > MAX_MERGED_TERMS && are_all_rows(terms, count)) {
        weft_value *front = weft_sum(b, terms, count / 2);
        return weft_sum(b, WEFT_VALUES(front, weft_sum(b, terms + count / 2, count - count / 2)));
    }
    return count == 1 ? terms[0] : weft_apply(b, &weft_op_sum, NULL, NULL, terms, count);
}

weft_value *weft_dense(weft_builder *b, weft_value *x) {
    if (x->kind != WEFT_ROWS)
        return x;
    return weft_sum(b, WEFT_VALUES(weft_broadcast(b, weft_scalar_like(b, x, 0), x->shape), x));
}
