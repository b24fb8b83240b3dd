/* The matrix product. */
#include "ops/matmul.h"

#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/rules.h"

/* Which axis of a is M and K, and which of b is K and N. */
typedef struct matrix_axes {
    int a_m, a_k, b_k, b_n;
} matrix_axes;

static matrix_axes axes_of(const weft_node *node) {
    const weft_matmul_attributes *a = node->attributes;
    int rows = node->inputs[0]->shape.rank - 2, columns = rows + 1;
    return (matrix_axes){a->transpose_a ? columns : rows, a->transpose_a ? rows : columns,
                         a->transpose_b ? columns : rows, a->transpose_b ? rows : columns};
}

static weft_status infer_matmul(weft_node *node) {
    weft_shape a = node->inputs[0]->shape, b = node->inputs[1]->shape, y;
    WEFT_TRY(weft_expect_floats(node, 3));
    WEFT_TRY(weft_expect_rank(node, 0, 2, WEFT_MAX_RANK));
    WEFT_TRY(weft_expect_rank(node, 1, a.rank, a.rank));
    matrix_axes axes = axes_of(node);
    a.rank = b.rank -= 2;
    if (a.dims[axes.a_k] != b.dims[axes.b_k] || !weft_shape_broadcast(&a, &b, &y))
        return weft_refuse(
            "cannot multiply %s%s by %s%s", WEFT_SHAPE_TEXT(weft_input_shape(node, 0)),
            axes.a_k < axes.a_m ? " transposed" : "", WEFT_SHAPE_TEXT(weft_input_shape(node, 1)),
            axes.b_n < axes.b_k ? " transposed" : "");
    y.dims[y.rank++] = a.dims[axes.a_m];
    y.dims[y.rank++] = b.dims[axes.b_n];
    WEFT_TRY(weft_expect_shape(node, 2, 3, WEFT_SHAPE(b.dims[axes.b_n])));
    return weft_set_output(node, 0, &y);
}

static weft_value *product(weft_builder *b, weft_value *x, bool transpose_x, weft_value *y,
                           bool transpose_y) {
    weft_matmul_attributes attributes = {transpose_x, transpose_y};
    return weft_apply(b, &weft_op_matmul, &attributes, NULL, WEFT_VALUES(x, y));
}

/* For Z = X Y: dX = dZ Y' and dY = X' dZ. Each is produced as its operand is stored. */
static void matmul_gradient(weft_builder *b, const weft_node *node, weft_value *const *gradients,
                            weft_value **dx) {
    const weft_matmul_attributes *a = node->attributes;
    weft_value *x = node->inputs[0], *y = node->inputs[1], *dz = gradients[0];
    if (node->input_count > 2) {
        int64_t all_but_last = (INT64_C(1) << (dz->shape.rank - 1)) - 1;
        weft_value *sum = weft_reduce(b, WEFT_REDUCE_SUM, dz, all_but_last);
        dx[2] = weft_reshape(b, sum, node->inputs[2]->shape);
    }
    dx[1] = a->transpose_b ? product(b, dz, true, x, a->transpose_a)
                           : product(b, x, !a->transpose_a, dz, false);
    dx[1] = weft_sum_to(b, dx[1], &y->shape);
    dx[0] = a->transpose_a ? product(b, y, a->transpose_b, dz, true)
                           : product(b, dz, false, y, !a->transpose_b);
    dx[0] = weft_sum_to(b, dx[0], &x->shape);
}

static void place_matmul(const weft_node *node, weft_placing *placing) {
    matrix_axes axes = axes_of(node);
    int rank = node->outputs[0]->shape.rank;
    weft_place_broadcasting(placing, rank - 2);
    weft_place_option(placing, WEFT_AXES(axes.a_m, WEFT_WHOLE, WEFT_WHOLE), WEFT_AXES(rank - 2));
    weft_place_option(placing, WEFT_AXES(WEFT_WHOLE, axes.b_n, 0), WEFT_AXES(rank - 1));
    weft_place_option(placing, WEFT_AXES(axes.a_k, axes.b_k, WEFT_TERM), WEFT_AXES(WEFT_TERM));
}

static double matmul_cost(const weft_node *node) {
    return 2 * (double)weft_shape_count(&node->outputs[0]->shape) *
           (double)node->inputs[0]->shape.dims[axes_of(node).a_k];
}

const weft_op_def weft_op_matmul = {
    .name = "matmul",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_matmul_attributes),
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .factors = 2,
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .place = place_matmul,
    .cost = matmul_cost,
};

/* If x is another value with its last two axes swapped, replaces x by that value. */
static bool undo_transpose(weft_value **x) {
    const weft_node *producer = (*x)->producer;
    if (!producer || producer->op != &weft_op_transpose)
        return false;
    const int64_t *axes = ((const weft_transpose_attributes *)producer->attributes)->axes;
    for (int i = 0; i < (*x)->shape.rank; i++)
        if ((axes[i] == i) != (i < (*x)->shape.rank - 2))
            return false;
    *x = producer->inputs[0];
    return true;
}

static weft_value *multiply_matrices(weft_builder *b, weft_value *x, weft_value *y,
                                     weft_value *bias) {
    int rank = x->shape.rank > y->shape.rank ? x->shape.rank : y->shape.rank;
    weft_matmul_attributes attributes = {undo_transpose(&x), undo_transpose(&y)};
    x = weft_with_rank(b, x, rank);
    y = weft_with_rank(b, y, rank);
    return weft_apply(b, &weft_op_matmul, &attributes, NULL, WEFT_VALUES(x, y, bias));
}

weft_value *weft_matmul(weft_builder *b, weft_value *x, weft_value *y, weft_value *bias) {
    weft_shape left = x->shape, right = y->shape;
    if (left.rank == 0 || right.rank == 0)
        return weft_reject(b, "a matrix product cannot take a scalar");
    if (right.rank == 1)
        y = weft_reshape(b, y, WEFT_SHAPE(right.dims[0], 1));
    if (right.rank <= 2 || left.rank == 1)
        x = weft_reshape(b, x, weft_shape_flat_kd(&left, 2));
    weft_value *z = multiply_matrices(b, x, y, bias);
    if (weft_failed(b) || (right.rank > 2 && left.rank > 1))
        return z;
    /* Restore the axes that were merged, and drop the one that a vector was given. */
    weft_shape shape = right.rank <= 2 ? left : right;
    shape.rank -= right.rank <= 2 ? 1 : 2;
    if (right.rank > 1)
        shape.dims[shape.rank++] = right.dims[right.rank - 1];
    return weft_reshape(b, z, shape);
}
