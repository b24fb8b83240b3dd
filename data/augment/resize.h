/* Stretching a box of a picture to the size of the whole. */
#ifndef WEFT_DATA_AUGMENT_RESIZE_H
#define WEFT_DATA_AUGMENT_RESIZE_H

#include <stddef.h>

#include "data/augment/draws.h"

/* One sample is a row-major [planes, height, width, depth]. Its channels are planes in NCHW, and
 * depth in NHWC. */
typedef struct weft_picture_shape {
    int64_t planes, height, width, depth;
} weft_picture_shape;

static inline int64_t weft_picture_elements(const weft_picture_shape *shape) {
    return shape->planes * shape->height * shape->width * shape->depth;
}

/* An element of a resized line comes from these two of the picture's line. */
typedef struct weft_tap {
    int64_t before, after;
    float share; /* of `after` */
} weft_tap;

/* Scratch memory for one resizing at a time. */
typedef struct weft_resize_scratch {
    weft_tap *taps; /* width x depth */
    float *lines;   /* height x width x depth */
} weft_resize_scratch;

/* As torch.nn.functional.interpolate's "bilinear". The box only grows, so antialiasing would change
 * nothing. `to` may be `from`. */
void weft_resize_bilinear(const weft_picture_shape *shape, weft_box box, const float *from,
                          float *to, weft_resize_scratch scratch);

/* As its "nearest-exact", for elements of `size` bytes. `to` may not be `from`. */
void weft_resize_nearest(const weft_picture_shape *shape, weft_box box, size_t size,
                         const void *from, void *to, weft_resize_scratch scratch);

#endif
