/* The random choices of a transform. Each is a function of a stream's key and the picture's size,
 * so that a picture and its mask get the same. */
#ifndef WEFT_DATA_AUGMENT_DRAWS_H
#define WEFT_DATA_AUGMENT_DRAWS_H

#include <stdbool.h>
#include <stdint.h>

/* A part of a picture, in pixels. */
typedef struct weft_box {
    int64_t top, left, height, width;
} weft_box;

bool weft_draw_flip(uint64_t key);

/* The box has the picture's size, and reaches past its edges by up to `padding`. */
weft_box weft_draw_padded_crop(uint64_t key, int64_t height, int64_t width, int64_t padding);

/* As torchvision's RandomResizedCrop.get_params, with scale (least_scale, 1) and ratio (3/4, 4/3).
 * The box lies within the picture. */
weft_box weft_draw_resized_crop(uint64_t key, int64_t height, int64_t width, double least_scale);

#endif
