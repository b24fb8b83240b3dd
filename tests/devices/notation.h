/* Shorthand for writing the rows that rows.h declares. */
#ifndef WEFT_TESTS_DEVICES_NOTATION_H
#define WEFT_TESTS_DEVICES_NOTATION_H

// clang-format off
#define X(...) {REAL, DIMS(__VA_ARGS__), .low = -2, .high = 2}
#define POSITIVE(...) {REAL, DIMS(__VA_ARGS__), .low = 0.5, .high = 3}
#define FRACTION(...) {REAL, DIMS(__VA_ARGS__), .low = -0.9, .high = 0.9}
#define WHOLE(dtype, low, high, ...) {FIXED, DIMS(__VA_ARGS__), low, high, dtype}
#define SCALAR(dtype, number) {FIXED, {0}, number, number, dtype}

#define OP(op_name, type, ...) .op = &weft_op_##op_name, .attributes = &(const type){__VA_ARGS__}
#define UNARY(...) OP(unary, weft_unary_attributes, .function = __VA_ARGS__)
#define BINARY(function) OP(binary, weft_binary_attributes, function)
#define REDUCE(function, axes) OP(reduce, weft_reduce_attributes, WEFT_REDUCE_##function, axes)
#define SCATTER(axis, function) .whole_axes = 1 << (axis), \
    OP(scatter_elements, weft_scatter_elements_attributes, axis, function)
#define ORDERED(op_name, axis, reverse) .whole_axes = 1 << (axis), OP(op_name, weft_ordered_attributes, axis, reverse)
#define MATMUL(a, b) OP(matmul, weft_matmul_attributes, a, b)
#define TRANSPOSE(...) OP(transpose, weft_transpose_attributes, {__VA_ARGS__})
#define CONV(...) .whole_axes = ~1, OP(conv, weft_conv_attributes, __VA_ARGS__)
#define POOL(kind, ...) .whole_axes = ~3, OP(kind##_pool, weft_pool_attributes, __VA_ARGS__)
#define UPDATE(kind, ...) OP(update, weft_update_attributes, WEFT_OPTIMIZER_##kind, __VA_ARGS__, 0)
#define STEP(...) X(__VA_ARGS__), X(__VA_ARGS__), \
    SCALAR(WEFT_F64, 0.125), SCALAR(WEFT_I64, 3), SCALAR(WEFT_F64, 0.5)

/* Windows are size, stride, dilation, padding before and padding after. */
#define SAME_3X3 {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}
#define HALVE_3X3 {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}
#define HALVE_2X2 {{2, 2}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}
#define LOPSIDED_1D {{3}, {2}, {2}, {2}, {1}}
#define LOPSIDED_2D {{2, 3}, {2, 1}, {1, 2}, {1, 0}, {0, 2}}
#define LOPSIDED_3D {{2, 3, 2}, {1, 2, 2}, {2, 1, 1}, {1, 1, 0}, {0, 2, 1}}
// clang-format on

#endif
