/* Shapes: concrete sizes, held by value. */
#ifndef WEFT_CORE_SHAPE_H
#define WEFT_CORE_SHAPE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/status.h"

#define WEFT_MAX_RANK 12

/* Leaves room to turn any count into bytes, and to add up many, without overflow. */
#define WEFT_MAX_ELEMENTS (INT64_C(1) << 48)

typedef struct weft_shape {
    int rank;
    int64_t dims[WEFT_MAX_RANK];
} weft_shape;

/* WEFT_SHAPE(2, 3) is [2, 3]. A scalar's shape is (weft_shape){0}. */
#define WEFT_SHAPE(...)                                                                            \
    ((weft_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* Refuses a negative size, or a rank or product (of the sizes that are not 0) past the limits.
 * Every shape from outside goes through this; the other functions rely on it. */
WEFT_CHECKED weft_status weft_shape_check(const weft_shape *shape);

/* A checked shape from `rank` sizes. */
WEFT_CHECKED weft_status weft_shape_from(const int64_t *dims, int64_t rank, weft_shape *shape);

bool weft_shape_equal(const weft_shape *a, const weft_shape *b);

/* The product of the sizes of axes [first, end), and of all axes. */
int64_t weft_shape_span(const weft_shape *shape, int first, int end);
int64_t weft_shape_count(const weft_shape *shape);

/* The shape without its axes of size one. */
weft_shape weft_shape_squeezed(const weft_shape *shape);

/* NumPy's broadcasting. False if the shapes do not fit each other. */
bool weft_shape_broadcast(const weft_shape *a, const weft_shape *b, weft_shape *result);

/* [count] */
weft_shape weft_shape_flat_1d(const weft_shape *shape);
/* [before axis, from axis on] */
weft_shape weft_shape_flat_2d(const weft_shape *shape, int axis);
/* [before first, axes first to end - 1, from end on] */
weft_shape weft_shape_flat_3d(const weft_shape *shape, int first, int end);
/* `rank` axes, at least one: the last ones are kept, and leading ones are merged or added. */
weft_shape weft_shape_flat_kd(const weft_shape *shape, int rank);

#define WEFT_ANY_RANK (-1)

/* Reads "2,3", "2x3", "(2, 3)", "(2,)", "[2, 3]" or "()". */
WEFT_CHECKED weft_status weft_shape_parse(const char *text, int rank, bool demand_nonzero,
                                          weft_shape *shape);

/* For messages: WEFT_SHAPE_TEXT(&shape) is "[2, 3]" until the end of the full expression. A
 * negative size, which stands for an unknown one, is written "?". */
typedef struct weft_shape_text {
    char text[WEFT_MAX_RANK * 22 + 3];
} weft_shape_text;

weft_shape_text weft_shape_format(const weft_shape *shape);

#define WEFT_SHAPE_TEXT(shape) (weft_shape_format(shape).text)

#endif
