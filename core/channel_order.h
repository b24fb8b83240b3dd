/* Where an array's channels lie, as a user may state it in --augment and --normalize. */
#ifndef WEFT_CORE_CHANNEL_ORDER_H
#define WEFT_CORE_CHANNEL_ORDER_H

#include <string.h>

typedef enum weft_channel_order {
    WEFT_CHANNELS_UNSTATED, /* the model's layers decide */
    WEFT_CHANNELS_FIRST,    /* right after the samples, as in NCHW */
    WEFT_CHANNELS_LAST,     /* as in NHWC */
} weft_channel_order;

static inline const char *weft_channel_order_name(weft_channel_order order) {
    return order == WEFT_CHANNELS_FIRST  ? "channels-first"
           : order == WEFT_CHANNELS_LAST ? "channels-last"
                                         : "";
}

/* WEFT_CHANNELS_UNSTATED for any other word. */
static inline weft_channel_order weft_channel_order_named(const char *word) {
    for (weft_channel_order order = WEFT_CHANNELS_FIRST; order <= WEFT_CHANNELS_LAST; order++)
        if (!strcmp(word, weft_channel_order_name(order)))
            return order;
    return WEFT_CHANNELS_UNSTATED;
}

#endif
