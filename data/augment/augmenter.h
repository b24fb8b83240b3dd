/* Augmenting pictures in place, once they have been converted and normalized. The result is as if
 * that came last, as in torchvision: normalizing commutes with moving and mixing pixels, and the
 * padding is normalized too. */
#ifndef WEFT_DATA_AUGMENT_AUGMENTER_H
#define WEFT_DATA_AUGMENT_AUGMENTER_H

#include "data/array.h"
#include "data/augment/options.h"
#include "data/augment/resize.h"

typedef struct weft_augmenter weft_augmenter;

/* For pictures that are read as `column` says, by up to `threads` threads at once. It is in
 * `arena`. Refuses a padding that the column does not allow. */
WEFT_CHECKED weft_status weft_augmenter_open(weft_arena *arena, const weft_augmentation *how,
                                             weft_picture_shape shape, const weft_column *column,
                                             int threads, const weft_augmenter **augmenter);

/* `pictures` are the samples from place `first` of the batch on. What happens to each depends only
 * on the step's key and its place, and not on the array, the rank or the thread. */
void weft_augment(const weft_augmenter *augmenter, int thread, uint64_t step_key, int64_t first,
                  int64_t count, void *pictures);

#endif
