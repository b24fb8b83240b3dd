/* The rotary position embedding. */
#include "ops/rotary.h"

#include <inttypes.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/rules.h"

enum {
    X,
    COSINES,
    SINES
};

static int64_t width_of(const weft_value *x) {
    return x->shape.dims[x->shape.rank - 1];
}

static weft_status infer_rotary(weft_node *node) {
    const weft_value *x = node->inputs[X], *table = node->inputs[COSINES];
    int64_t turned = ((const weft_rotary_attributes *)node->attributes)->turned;
    WEFT_TRY(weft_expect_floats(node, SINES + 1));
    WEFT_TRY(weft_expect_rank(node, X, 1, WEFT_MAX_RANK));
    WEFT_TRY(weft_expect_rank(node, COSINES, x->shape.rank, x->shape.rank));
    WEFT_TRY(weft_expect_shape(node, SINES, SINES + 1, table->shape));
    if (turned < 2 || turned > width_of(x) || turned % 2)
        return weft_refuse("cannot turn %" PRId64 " of %" PRId64 " numbers in pairs", turned,
                           width_of(x));
    bool fits = width_of(table) == turned || width_of(table) == turned / 2;
    for (int axis = 0; axis < x->shape.rank - 1; axis++)
        fits = fits &&
               (table->shape.dims[axis] == 1 || table->shape.dims[axis] == x->shape.dims[axis]);
    if (!fits)
        return weft_refuse("angles of shape %s cannot turn rows of shape %s",
                           WEFT_SHAPE_TEXT(&table->shape), WEFT_SHAPE_TEXT(&x->shape));
    return weft_set_output(node, 0, &x->shape);
}

/* A table's gradient, from a term for each number of x. */
static weft_value *sum_to_table(weft_builder *b, const weft_node *node, weft_value *terms) {
    const weft_rotary_attributes *a = node->attributes;
    const weft_value *table = node->inputs[COSINES];
    int64_t pairs = a->turned / 2, step = a->interleaved ? 2 : 1;
    if (width_of(table) == a->turned)
        return weft_sum_to(b, weft_slice(b, terms, -1, 0, a->turned, 1), &table->shape);
    weft_value *first = weft_slice(b, terms, -1, 0, pairs, step);
    weft_value *second = weft_slice(b, terms, -1, a->interleaved ? 1 : pairs, pairs, step);
    return weft_sum_to(b, weft_add(b, first, second), &table->shape);
}

static void rotary_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    weft_value *const *in = node->inputs;
    dx[X] = weft_emit_backward(b, &weft_op_rotary_grad, node, NULL,
                               WEFT_VALUES(dy[0], in[COSINES], in[SINES]))
                ->outputs[0];
    weft_value *zeros = weft_broadcast(b, weft_scalar_like(b, in[X], 0), in[COSINES]->shape);
    weft_value *ones = weft_broadcast(b, weft_scalar_like(b, in[X], 1), in[COSINES]->shape);
    weft_value *quarter_turn =
        weft_apply(b, &weft_op_rotary, node->attributes, NULL, WEFT_VALUES(in[X], zeros, ones));
    dx[COSINES] = sum_to_table(b, node, weft_mul(b, dy[0], in[X]));
    dx[SINES] = sum_to_table(b, node, weft_mul(b, dy[0], quarter_turn));
}

static void place_rotary(const weft_node *node, weft_placing *placing) {
    weft_place_broadcasting(placing, node->outputs[0]->shape.rank - 1);
}

#define ROTARY_OP(op_name)                                                                         \
    .name = (op_name), .attributes_size = sizeof(weft_rotary_attributes), .min_inputs = 3,         \
    .max_inputs = 3, .outputs = 1, .mixes_floats = true, .infer = infer_rotary,                    \
    .place = place_rotary

const weft_op_def weft_op_rotary = {ROTARY_OP("rotary"), .gradient = rotary_gradient};
const weft_op_def weft_op_rotary_grad = {ROTARY_OP("rotary_grad")};

/* Undoes a transpose. Moving only axes of size one is a reshape. */
static weft_value *transposed_back(weft_builder *b, weft_value *table, const int64_t *axes) {
    int64_t inverse[WEFT_MAX_RANK] = {0}, last = -1;
    weft_shape shape = table->shape;
    bool keeps_order = true;
    for (int i = 0; i < shape.rank; i++) {
        inverse[axes[i]] = i;
        shape.dims[axes[i]] = table->shape.dims[i];
        if (table->shape.dims[i] != 1) {
            keeps_order = keeps_order && axes[i] > last;
            last = axes[i];
        }
    }
    return keeps_order ? weft_reshape(b, table, shape) : weft_transpose(b, table, inverse);
}

weft_value *weft_rotary(weft_builder *b, weft_value *x, weft_value *cosines, weft_value *sines,
                        weft_rotary_attributes attributes) {
    const weft_node *transpose =
        x->producer && x->producer->op == &weft_op_transpose ? x->producer : NULL;
    const int64_t *axes =
        transpose ? ((const weft_transpose_attributes *)transpose->attributes)->axes : NULL;
    int rank = x->shape.rank;
    if (!axes || axes[rank - 1] != rank - 1 || cosines->shape.rank != rank ||
        sines->shape.rank != rank)
        return weft_apply(b, &weft_op_rotary, &attributes, NULL, WEFT_VALUES(x, cosines, sines));
    cosines = transposed_back(b, cosines, axes);
    sines = transposed_back(b, sines, axes);
    x = weft_apply(b, &weft_op_rotary, &attributes, NULL,
                   WEFT_VALUES(transpose->inputs[0], cosines, sines));
    return weft_transpose(b, x, axes);
}
