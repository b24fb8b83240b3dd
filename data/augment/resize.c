/* Resizing, with pixels taken as squares: their centres are at 0.5, 1.5 and so on. */
#include "data/augment/resize.h"

#include <string.h>

/* For pixel `index` of `count`, which together show `length` pixels from `start` on. */
static weft_tap linear_tap(int64_t index, int64_t count, int64_t start, int64_t length) {
    double at = ((double)index + 0.5) * (double)length / (double)count - 0.5;
    int64_t before = at > 0 ? (int64_t)at : 0;
    return (weft_tap){start + before, start + before + (before + 1 < length),
                      at > 0 ? (float)(at - (double)before) : 0};
}

static int64_t nearest_pixel(int64_t index, int64_t count, int64_t start, int64_t length) {
    return start + (2 * index + 1) * length / (2 * count);
}

/* Repeats a pixel's tap for each of its elements. */
static void set_taps(weft_tap *taps, int64_t pixel, int64_t depth, weft_tap tap) {
    for (int64_t d = 0; d < depth; d++)
        taps[pixel * depth + d] =
            (weft_tap){tap.before * depth + d, tap.after * depth + d, tap.share};
}

static void stretch_line(const weft_tap *taps, const float *restrict from, float *restrict to,
                         int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = from[taps[i].before] + taps[i].share * (from[taps[i].after] - from[taps[i].before]);
}

static void mix_lines(const float *upper, const float *lower, float share, float *restrict to,
                      int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = upper[i] + share * (lower[i] - upper[i]);
}

/* Widening comes first: it does not vectorise, and so far there are only the box's lines. */
void weft_resize_bilinear(const weft_picture_shape *shape, weft_box box, const float *from,
                          float *to, weft_resize_scratch scratch) {
    int64_t line = shape->width * shape->depth, plane = shape->height * line;
    for (int64_t x = 0; x < shape->width; x++)
        set_taps(scratch.taps, x, shape->depth, linear_tap(x, shape->width, box.left, box.width));
    for (int64_t p = 0; p < shape->planes; p++, from += plane, to += plane) {
        for (int64_t y = box.top; y < box.top + box.height; y++)
            stretch_line(scratch.taps, from + y * line, scratch.lines + y * line, line);
        for (int64_t y = 0; y < shape->height; y++) {
            weft_tap tap = linear_tap(y, shape->height, box.top, box.height);
            mix_lines(scratch.lines + tap.before * line, scratch.lines + tap.after * line,
                      tap.share, to + y * line, line);
        }
    }
}

static inline void pick_elements(const weft_tap *taps, size_t size, const char *from, char *to,
                                 int64_t count) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + (size_t)i * size, from + (size_t)taps[i].before * size, size);
}

void weft_resize_nearest(const weft_picture_shape *shape, weft_box box, size_t size,
                         const void *from, void *to, weft_resize_scratch scratch) {
    int64_t line = shape->width * shape->depth;
    for (int64_t x = 0; x < shape->width; x++)
        set_taps(scratch.taps, x, shape->depth,
                 (weft_tap){.before = nearest_pixel(x, shape->width, box.left, box.width)});
    for (int64_t row = 0; row < shape->planes * shape->height; row++) {
        int64_t y = row % shape->height;
        int64_t source = row - y + nearest_pixel(y, shape->height, box.top, box.height);
        const char *in = (const char *)from + (size_t)(source * line) * size;
        char *out = (char *)to + (size_t)(row * line) * size;
        if (size == sizeof(int64_t)) /* class numbers: a known size turns memcpy into a move */
            pick_elements(scratch.taps, sizeof(int64_t), in, out, line);
        else
            pick_elements(scratch.taps, size, in, out, line);
    }
}
