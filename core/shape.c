/* Shape arithmetic, parsing and formatting. */
#include "core/shape.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static weft_status check_rank(int64_t rank) {
    if (rank < 0 || rank > WEFT_MAX_RANK)
        return weft_refuse("a tensor has %" PRId64 " axes; the limit is %d", rank, WEFT_MAX_RANK);
    return NULL;
}

weft_status weft_shape_check(const weft_shape *shape) {
    WEFT_TRY(check_rank(shape->rank));
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        int64_t size = shape->dims[i];
        if (size < 0)
            return weft_refuse("axis %d has the negative size %" PRId64, i, size);
        if (__builtin_mul_overflow(count, size ? size : 1, &count) || count > WEFT_MAX_ELEMENTS)
            return weft_refuse("shape %s is past the limit of 2^48 elements",
                               WEFT_SHAPE_TEXT(shape));
    }
    return NULL;
}

weft_status weft_shape_from(const int64_t *dims, int64_t rank, weft_shape *shape) {
    WEFT_TRY(check_rank(rank));
    *shape = (weft_shape){.rank = (int)rank};
    for (int i = 0; i < rank; i++)
        shape->dims[i] = dims[i];
    return weft_shape_check(shape);
}

bool weft_shape_equal(const weft_shape *a, const weft_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]);
}

int64_t weft_shape_span(const weft_shape *shape, int first, int end) {
    int64_t count = 1;
    for (int i = first; i < end; i++)
        count *= shape->dims[i];
    return count;
}

int64_t weft_shape_count(const weft_shape *shape) {
    return weft_shape_span(shape, 0, shape->rank);
}

weft_shape weft_shape_squeezed(const weft_shape *shape) {
    weft_shape squeezed = {0};
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            squeezed.dims[squeezed.rank++] = shape->dims[i];
    return squeezed;
}

bool weft_shape_broadcast(const weft_shape *a, const weft_shape *b, weft_shape *result) {
    weft_shape joined = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int back = 1; back <= joined.rank; back++) {
        int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (x != y && x != 1 && y != 1)
            return false;
        joined.dims[joined.rank - back] = x == 1 ? y : x;
    }
    *result = joined;
    return true;
}

weft_shape weft_shape_flat_1d(const weft_shape *shape) {
    return WEFT_SHAPE(weft_shape_count(shape));
}

weft_shape weft_shape_flat_2d(const weft_shape *shape, int axis) {
    return WEFT_SHAPE(weft_shape_span(shape, 0, axis), weft_shape_span(shape, axis, shape->rank));
}

weft_shape weft_shape_flat_3d(const weft_shape *shape, int first, int end) {
    return WEFT_SHAPE(weft_shape_span(shape, 0, first), weft_shape_span(shape, first, end),
                      weft_shape_span(shape, end, shape->rank));
}

weft_shape weft_shape_flat_kd(const weft_shape *shape, int rank) {
    weft_shape flat = {.rank = rank};
    int shift = shape->rank - rank;
    flat.dims[0] = weft_shape_span(shape, 0, shift + 1);
    for (int i = 1; i < rank; i++)
        flat.dims[i] = i + shift < 0 ? 1 : shape->dims[i + shift];
    return flat;
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t");
}

static weft_status read_sizes(const char *text, weft_shape *shape) {
    const char *at = skip_spaces(text);
    char closing = (char)(*at == '(' ? ')' : *at == '[' ? ']' : '\0');
    at = skip_spaces(at + (closing != '\0'));
    *shape = (weft_shape){0};
    while (isdigit((unsigned char)*at)) {
        WEFT_TRY(check_rank(shape->rank + 1));
        char *end;
        shape->dims[shape->rank++] = strtoll(at, &end, 10); /* too large: refused below */
        at = skip_spaces(end);
        if (*at != ',' && *at != 'x')
            break;
        at = skip_spaces(at + 1);
    }
    if (*at != closing || (closing ? *skip_spaces(at + 1) != '\0' : shape->rank == 0))
        return weft_refuse("expected sizes like 8,3,224,224");
    return weft_shape_check(shape);
}

weft_status weft_shape_parse(const char *text, int rank, bool demand_nonzero, weft_shape *shape) {
    WEFT_TRY(weft_within(read_sizes(text, shape), "shape \"%s\"", text));
    if (rank != WEFT_ANY_RANK && shape->rank != rank)
        return weft_refuse("shape \"%s\" has %d axes, expected %d", text, shape->rank, rank);
    if (demand_nonzero && weft_shape_count(shape) == 0)
        return weft_refuse("shape \"%s\" has an axis of size 0", text);
    return NULL;
}

weft_shape_text weft_shape_format(const weft_shape *shape) {
    weft_shape_text out = {"["};
    char *at = out.text + 1, *end = out.text + sizeof out.text;
    for (int i = 0; i < shape->rank; i++) {
        const char *comma = i ? ", " : "";
        size_t room = (size_t)(end - at);
        at += shape->dims[i] < 0 ? snprintf(at, room, "%s?", comma)
                                 : snprintf(at, room, "%s%" PRId64, comma, shape->dims[i]);
    }
    *at = ']';
    return out;
}
