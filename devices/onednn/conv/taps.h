/* A convolution of small images, seen tap by tap: each tap of the window joins some positions of x
 * to some of y, and for those it is a matrix product over the channels.
 *
 * The direct primitives reuse a weight along a row of the image, so they starve on short rows. A
 * product reuses it over the whole batch, and leaves out the positions that fall in the padding. */
#ifndef WEFT_DEVICES_ONEDNN_CONV_TAPS_H
#define WEFT_DEVICES_ONEDNN_CONV_TAPS_H

#include "devices/onednn/conv/common.h"

#define WEFT_MOST_POSITIONS 64

/* The two sides of a convolution. */
typedef enum weft_side {
    WEFT_X,
    WEFT_Y
} weft_side;

/* One tap joins x at positions[WEFT_X][i] to y at positions[WEFT_Y][i]. */
typedef struct weft_tap {
    int64_t count, positions[2][WEFT_MOST_POSITIONS];
} weft_tap;

typedef struct weft_taps {
    int64_t samples, channels[2], area[2];
    weft_tap *list; /* in the order of the weights */
    int64_t count;
} weft_taps;

/* These take an executor of any of the three passes. */

static inline weft_operand *weft_conv_side(const weft_executor *executor, weft_side side) {
    weft_conv_roles roles = weft_conv_roles_of(executor);
    return side == WEFT_X ? roles.x : roles.y;
}

/* Whether the convolution is faster tap by tap. The answer ignores the batch size, so that ranks
 * with unequal shares agree on the layouts. */
bool weft_conv_suits_taps(const weft_executor *executor);

/* Gives x and y their layout, and declines to add to a term that has another. */
WEFT_CHECKED weft_status weft_conv_set_channels_last(const weft_executor *executor,
                                                     weft_arena *arena);

WEFT_CHECKED weft_status weft_conv_list_taps(const weft_executor *executor, weft_arena *arena,
                                             weft_taps *taps);

#endif
