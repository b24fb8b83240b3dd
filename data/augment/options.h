/* What --augment asks for. */
#ifndef WEFT_DATA_AUGMENT_OPTIONS_H
#define WEFT_DATA_AUGMENT_OPTIONS_H

#include "core/arena.h"
#include "core/channel_order.h"
#include "weft/weft.h"

#define WEFT_MAX_TRANSFORMS 8

/* The numbers choose the random streams, so a new kind goes at the end. */
typedef enum weft_transform_kind {
    WEFT_FLIP,         /* torchvision's RandomHorizontalFlip */
    WEFT_PAD_CROP,     /* RandomCrop with padding, to the picture's own size */
    WEFT_RESIZED_CROP, /* RandomResizedCrop, to the picture's own size */
    WEFT_TRANSFORM_KINDS
} weft_transform_kind;

typedef struct weft_transform {
    weft_transform_kind kind;
    double amount; /* the padding in pixels, or the least share of the area that a crop keeps */
} weft_transform;

/* Of one array. It holds no pointers, so that ranks can send it as it is. */
typedef struct weft_augmentation {
    weft_transform transforms[WEFT_MAX_TRANSFORMS]; /* in the order in which they apply */
    int count;                                      /* 0 for `none` */
    weft_channel_order order;
    bool nearest; /* resizing copies the nearest pixel */
    bool has_fill;
    double fill; /* the padding's value, as the data would store it */
} weft_augmentation;

typedef struct weft_augmentations {
    struct weft_named_augmentation {
        const char *name;
        const char *flag; /* as it was given */
        weft_augmentation how;
    } * items;
    int count;
} weft_augmentations;

/* Each of `flags` is NAME=HOW,... The result is in `arena`. */
WEFT_CHECKED weft_status weft_augmentations_parse(weft_arena *arena, weft_strings flags,
                                                  weft_augmentations *parsed);

/* NULL if no flag names the array. */
const weft_augmentation *weft_augmentation_find(weft_augmentations all, const char *name);

/* The flags that change anything, in one spelling, so that equal requests have equal
 * texts. They are in `arena`. */
WEFT_CHECKED weft_status weft_augmentations_spell(weft_arena *arena, weft_augmentations all,
                                                  weft_strings *flags);

/* The transforms alone, as "pad-crop:2,flip". NULL if memory runs out. */
const char *weft_transforms_spell(weft_arena *arena, const weft_augmentation *how);

bool weft_augmentation_has(const weft_augmentation *how, weft_transform_kind kind);

#endif
