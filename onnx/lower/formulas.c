/* The formulas that several families share. */
#include "onnx/lower/formulas.h"

#include <inttypes.h>

weft_value *weft_onnx_tabulate(weft_builder *b, weft_dtype dtype, weft_shape shape,
                               double (*formula)(const void *context, int64_t i),
                               const void *context) {
    if (!weft_record(b, weft_shape_check(&shape)))
        return &b->poison;
    int64_t count = weft_shape_count(&shape);
    if (count > WEFT_ONNX_MAX_TABLE)
        return weft_reject(b, "needs a table of %s numbers, beyond the limit of %" PRId64,
                           WEFT_SHAPE_TEXT(&shape), WEFT_ONNX_MAX_TABLE);
    weft_value *table = weft_constant(b, dtype, shape, NULL);
    for (int64_t i = 0; i < count && !weft_failed(b); i++)
        weft_convert((char *)table->data + (size_t)i * weft_dtype_size(dtype), dtype,
                     &(double){formula(context, i)}, WEFT_F64, 1);
    return table;
}

static double own_index(const void *context, int64_t i) {
    (void)context;
    return (double)i;
}

weft_value *weft_onnx_count_up(weft_builder *b, int64_t count) {
    return weft_onnx_tabulate(b, WEFT_I64, WEFT_SHAPE(count), own_index, NULL);
}

weft_value *weft_onnx_along(weft_builder *b, weft_value *v, int axis, int rank) {
    weft_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? weft_shape_count(&v->shape) : 1;
    return weft_reshape(b, v, shape);
}

weft_value *weft_onnx_indices(weft_builder *b, const weft_shape *shape, int axis) {
    return weft_onnx_along(b, weft_onnx_count_up(b, shape->dims[axis]), axis, shape->rank);
}

weft_value *weft_onnx_add_axis(weft_builder *b, weft_value *x, int64_t axis) {
    return weft_onnx_add_axes(b, x, (weft_onnx_list){&axis, 1});
}

weft_value *weft_onnx_plus(weft_builder *b, weft_value *x, double number) {
    return number == 0 ? x : weft_add(b, x, weft_scalar_like(b, x, number));
}

weft_value *weft_onnx_equals(weft_builder *b, weft_value *x, double number) {
    return weft_binary(b, WEFT_EQUAL, x, weft_scalar_like(b, x, number));
}

weft_value *weft_onnx_nonzero(weft_builder *b, weft_value *x) {
    return weft_select(b, weft_onnx_equals(b, x, 0), weft_scalar_like(b, x, 1), x);
}

weft_value *weft_onnx_magnitude_power(weft_builder *b, weft_value *x, int64_t p) {
    if (p < 1)
        return weft_reject(b, "attribute \"p\" is %" PRId64 ", but must be positive", p);
    if (p == 2)
        return weft_mul(b, x, x);
    x = weft_unary(b, WEFT_ABS, x);
    return p == 1 ? x : weft_binary(b, WEFT_POW, x, weft_scalar_like(b, x, (double)p));
}

weft_value *weft_onnx_root(weft_builder *b, weft_value *x, int64_t p) {
    if (p <= 1)
        return x;
    weft_value *positive = weft_onnx_nonzero(b, x);
    weft_value *root =
        p == 2 ? weft_unary(b, WEFT_SQRT, positive)
               : weft_binary(b, WEFT_POW, positive, weft_scalar_like(b, x, 1 / (double)p));
    return weft_select(b, weft_onnx_equals(b, x, 0), weft_scalar_like(b, x, 0), root);
}

/* BLAS has no integers, so those are multiplied out: [..., M, K, 1] by [..., 1, K, N]. */
weft_value *weft_onnx_matmul(weft_builder *b, weft_value *x, weft_value *y) {
    int left = x->shape.rank, right = y->shape.rank;
    if (weft_dtype_is_float(x->dtype) || left == 0 || right == 0)
        return weft_matmul(b, x, y, NULL);
    if (x->shape.dims[left - 1] != y->shape.dims[right > 1 ? right - 2 : 0])
        return weft_reject(b, "cannot multiply %s by %s", WEFT_SHAPE_TEXT(&x->shape),
                           WEFT_SHAPE_TEXT(&y->shape));
    y = right > 1 ? y : weft_onnx_add_axis(b, y, -1);
    weft_value *terms = weft_mul(b, weft_onnx_add_axis(b, x, -1), weft_onnx_add_axis(b, y, -3));
    int64_t inner = INT64_C(1) << weft_axis(b, terms, -2);
    return weft_onnx_drop_axes(b, weft_reduce(b, WEFT_REDUCE_SUM, terms, inner),
                               inner | (left == 1 ? inner >> 1 : 0) |
                                   (right == 1 ? inner << 1 : 0));
}

weft_dtype weft_onnx_type_of(weft_builder *b, weft_onnx_call *node, const char *name,
                             weft_dtype otherwise) {
    if (!weft_onnx_attribute_of(b, node, name, WEFT_ONNX_INT))
        return otherwise;
    weft_dtype dtype = otherwise;
    const char *unsupported = weft_onnx_dtype(weft_onnx_int(b, node, name, 0), &dtype);
    if (unsupported)
        weft_reject(b, "attribute \"%s\" asks for the unsupported type %s", name, unsupported);
    return unsupported ? otherwise : dtype;
}

bool weft_onnx_expect_float(weft_builder *b, const weft_value *x) {
    if (!weft_dtype_is_float(x->dtype))
        weft_reject(b, "takes floating point, not %s", weft_dtype_name(x->dtype));
    return !weft_failed(b);
}

bool weft_onnx_expect_rank(weft_builder *b, const weft_value *x, int lowest, int highest,
                           const char *form) {
    if (x->shape.rank < lowest || x->shape.rank > highest)
        weft_reject(b, "an input has shape %s, but must be %s", WEFT_SHAPE_TEXT(&x->shape), form);
    return !weft_failed(b);
}

bool weft_onnx_expect_shape(weft_builder *b, const char *name, const weft_value *x,
                            weft_shape shape) {
    if (!weft_shape_equal(&x->shape, &shape))
        weft_reject(b, "\"%s\" has shape %s, but must have %s", name, WEFT_SHAPE_TEXT(&x->shape),
                    WEFT_SHAPE_TEXT(&shape));
    return !weft_failed(b);
}

int64_t weft_onnx_known_int(weft_builder *b, const weft_onnx_call *node, int input,
                            int64_t otherwise) {
    weft_onnx_list list = weft_onnx_known_ints(b, node, input);
    return list.items && weft_onnx_expect_count(b, node->source->inputs[input], list, 1)
               ? list.items[0]
               : otherwise;
}

weft_value *weft_onnx_drop_axes(weft_builder *b, weft_value *x, int64_t axes) {
    weft_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(axes >> axis & 1))
            shape.dims[shape.rank++] = x->shape.dims[axis];
        else if (x->shape.dims[axis] != 1)
            return weft_reject(b, "cannot drop axis %d of %s, whose size is not 1", axis,
                               WEFT_SHAPE_TEXT(&x->shape));
    }
    return weft_reshape(b, x, shape);
}

weft_value *weft_onnx_add_axes(weft_builder *b, weft_value *x, weft_onnx_list list) {
    if (list.count > WEFT_MAX_RANK - x->shape.rank)
        return weft_reject(b, "makes more than the limit of %d axes", WEFT_MAX_RANK);
    weft_shape shape = {.rank = x->shape.rank + list.count};
    int64_t axes = weft_onnx_axes(b, list, shape.rank);
    for (int axis = 0, from = 0; axis < shape.rank; axis++)
        shape.dims[axis] = (axes >> axis & 1) ? 1 : x->shape.dims[from++];
    return weft_reshape(b, x, shape);
}

void weft_onnx_cut(weft_builder *b, weft_value *x, int axis, const int64_t *sizes, int64_t chunk,
                   weft_value **pieces, int count) {
    int64_t start = 0, size = x->shape.dims[axis];
    for (int i = 0; i < count; i++) {
        int64_t left = size - start, length = sizes ? sizes[i] : chunk < left ? chunk : left;
        if (length < 0 || length > left || (i == count - 1 && length != left)) {
            weft_reject(b, "the %d pieces do not add up to axis %d of %s", count, axis,
                        WEFT_SHAPE_TEXT(&x->shape));
            return;
        }
        pieces[i] = weft_slice(b, x, axis, length ? start : 0, length, 1);
        start += length;
    }
}

weft_value *weft_onnx_margin(weft_builder *b, const weft_value *x, int axis, int64_t size,
                             weft_value *fill) {
    weft_shape shape = x->shape;
    shape.dims[axis] = size;
    return weft_broadcast(b, fill, shape);
}

weft_value *weft_onnx_pad(weft_builder *b, weft_value *x, int axis, int64_t before, int64_t after,
                          weft_value *fill) {
    weft_value *parts[3];
    int count = 0;
    if (before)
        parts[count++] = weft_onnx_margin(b, x, axis, before, fill);
    parts[count++] = x;
    if (after)
        parts[count++] = weft_onnx_margin(b, x, axis, after, fill);
    return count > 1 ? weft_concat(b, parts, count, axis) : x;
}

weft_value *weft_onnx_per_channel(weft_builder *b, weft_value *v, const weft_value *x) {
    weft_shape shape = {.rank = x->shape.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 1 ? x->shape.dims[1] : 1;
    return weft_reshape(b, v, shape);
}
