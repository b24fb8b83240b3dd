/* Drawing flips and crops, with torchvision's distributions. */
#include "data/augment/draws.h"

#include <math.h>

#include "core/random.h"

#define MOST_RATIO (4.0 / 3) /* of a crop's longer side to its shorter one */

enum {
    ATTEMPTS = 10
};

/* One of 0 to `most`, each as likely. */
static int64_t up_to(uint64_t key, uint64_t index, int64_t most) {
    return (int64_t)(weft_random_bits(key, index) % (uint64_t)(most + 1));
}

static double between(uint64_t key, uint64_t index, double low, double high) {
    return low + (high - low) * weft_random_uniform(key, index);
}

bool weft_draw_flip(uint64_t key) {
    return weft_random_uniform(key, 0) < 0.5F;
}

weft_box weft_draw_padded_crop(uint64_t key, int64_t height, int64_t width, int64_t padding) {
    return (weft_box){up_to(key, 0, 2 * padding) - padding, up_to(key, 1, 2 * padding) - padding,
                      height, width};
}

/* The largest box in the middle whose sides are within the ratio. */
static weft_box central_crop(int64_t height, int64_t width) {
    int64_t longest = llround((double)(height < width ? height : width) * MOST_RATIO);
    int64_t h = height < longest ? height : longest, w = width < longest ? width : longest;
    return (weft_box){(height - h) / 2, (width - w) / 2, h, w};
}

weft_box weft_draw_resized_crop(uint64_t key, int64_t height, int64_t width, double least_scale) {
    for (uint64_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t own = weft_random_key(key, attempt);
        double area = (double)(height * width) * between(own, 0, least_scale, 1);
        double ratio = pow(MOST_RATIO, between(own, 1, -1, 1));
        int64_t h = llround(sqrt(area / ratio)), w = llround(sqrt(area * ratio));
        if (h > 0 && h <= height && w > 0 && w <= width)
            return (weft_box){up_to(own, 2, height - h), up_to(own, 3, width - w), h, w};
    }
    return central_crop(height, width);
}
