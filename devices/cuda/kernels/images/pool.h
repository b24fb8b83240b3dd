/* Max and average pooling. An item is a group of neighbouring channels at one position of the
 * result. A gradient collects what reaches its position, so nothing is added atomically. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_IMAGES_POOL_H
#define WEFT_DEVICES_CUDA_KERNELS_IMAGES_POOL_H

#include "devices/cpu/support/sliding.h"
#include "devices/cuda/kernels/images/channels.h"

enum {
    WEFT_NO_PLACE = -1, /* of a window that covers only padding */
};

/* A weft_sliding_axis in 32 bits. */
typedef struct weft_pool_axis {
    weft_divisor input, output, taps, stride, dilation;
    int before, after;
} weft_pool_axis;

/* Nothing is divided by a size of zero, since such an axis has no positions. */
static inline weft_divisor weft_size_divisor(int64_t size) {
    weft_divisor none = {0, 0, 0};
    return size ? weft_make_divisor(size) : none;
}

static inline void weft_pool_axes_of(const weft_sliding *sliding, weft_pool_axis *axes) {
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_sliding_axis *a = &sliding->axes[i];
        weft_pool_axis axis = {weft_size_divisor(a->input),
                               weft_size_divisor(a->output),
                               weft_size_divisor(a->taps),
                               weft_size_divisor(a->stride),
                               weft_size_divisor(a->dilation),
                               (int)a->before,
                               (int)a->after};
        axes[i] = axis;
    }
}

/* Tensors are [outer, positions, inner] in memory. */
typedef struct weft_pooling {
    weft_pool_axis axes[WEFT_MAX_SPATIAL];
    weft_divisor inputs, outputs; /* positions */
    weft_divisor groups;          /* in `inner` */
    int taps;
    weft_access access;
    weft_array from, to; /* `to` may have no data if there are places */
    void *places;        /* may be NULL going forward */
    bool byte_places;    /* and not int32 */
    bool count_padding;
} weft_pooling;

typedef struct weft_coordinates {
    int at[WEFT_MAX_SPATIAL];
} weft_coordinates;

/* Of a row-major index into a box whose last two sides are given. */
WEFT_BODY weft_coordinates weft_coordinates_of(int index, weft_divisor height, weft_divisor width) {
    uint32_t row = weft_quotient((uint32_t)index, width), slab = weft_quotient(row, height);
    weft_coordinates point = {
        {(int)slab, (int)(row - slab * height.value), index - (int)(row * width.value)}};
    return point;
}

WEFT_BODY int64_t weft_wide_quotient(int64_t n, weft_divisor d) {
    return n <= INT32_MAX ? weft_quotient((uint32_t)n, d) : n / d.value;
}

/* The item's position, and where its group lies at position 0 of a tensor of `others` positions. */
WEFT_BODY int weft_pool_position(const weft_pooling *a, int64_t item, weft_divisor positions,
                                 weft_divisor others, int64_t *first_group) {
    int64_t line = weft_wide_quotient(item, a->groups), outer = weft_wide_quotient(line, positions);
    *first_group = (outer * others.value - line) * a->groups.value + item;
    return (int)(line - outer * positions.value);
}

/* How many of a window's taps lie before position `limit`, if the first is at `start`. */
WEFT_BODY int weft_taps_before(const weft_pool_axis *axis, int start, int limit) {
    int taps =
        start < limit ? (int)weft_quotient((uint32_t)(limit - start - 1), axis->dilation) + 1 : 0;
    return taps < (int)axis->taps.value ? taps : (int)axis->taps.value;
}

/* What an average divides by. The padding may count, but the overhang never does. */
WEFT_BODY int weft_averaged_taps(const weft_pooling *a, weft_coordinates output) {
    int count = 1;
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_pool_axis *axis = &a->axes[i];
        int start = output.at[i] * (int)axis->stride.value - axis->before;
        int end = (int)axis->input.value;
        count *= a->count_padding
                     ? weft_taps_before(axis, start, end + axis->after)
                     : weft_taps_before(axis, start, end) - weft_taps_before(axis, start, 0);
    }
    return count > 0 ? count : 1;
}

/* The position that a tap reads, or -1 in the padding. */
WEFT_BODY int weft_tapped(const weft_pooling *a, weft_coordinates output, int tap) {
    weft_coordinates offset = weft_coordinates_of(tap, a->axes[1].taps, a->axes[2].taps);
    uint32_t position = 0;
    bool inside = true;
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_pool_axis *axis = &a->axes[i];
        uint32_t input = (uint32_t)(output.at[i] * (int)axis->stride.value - axis->before +
                                    offset.at[i] * (int)axis->dilation.value);
        inside = inside && input < axis->input.value;
        position = position * axis->input.value + input;
    }
    return inside ? (int)position : -1;
}

/* The outputs whose windows reach over an input are [first, end) on each axis. */
WEFT_BODY void weft_windows_over(const weft_pooling *a, weft_coordinates input,
                                 weft_coordinates *first, weft_coordinates *end) {
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_pool_axis *axis = &a->axes[i];
        int padded = input.at[i] + axis->before;
        int lowest = padded - (int)((axis->taps.value - 1) * axis->dilation.value);
        uint32_t after = weft_quotient((uint32_t)padded, axis->stride) + 1;
        first->at[i] = lowest > 0 ? (int)weft_quotient((uint32_t)lowest - 1, axis->stride) + 1 : 0;
        end->at[i] = (int)(after < axis->output.value ? after : axis->output.value);
    }
}

/* The tap of such a window that reads the input, or -1 if it lies between dilated taps. */
WEFT_BODY int weft_tap_on(const weft_pooling *a, weft_coordinates output, weft_coordinates input) {
    uint32_t tap = 0;
    bool exists = true;
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_pool_axis *axis = &a->axes[i];
        uint32_t offset =
            (uint32_t)(input.at[i] + axis->before - output.at[i] * (int)axis->stride.value);
        uint32_t own = weft_quotient(offset, axis->dilation);
        exists = exists && own * axis->dilation.value == offset;
        tap = tap * axis->taps.value + own;
    }
    return exists ? (int)tap : -1;
}

typedef struct weft_group_places {
    int at[WEFT_VECTOR];
} weft_group_places;

/* Only vectors have their places in bytes, and no tap has the number of WEFT_NO_PLACE's byte. */
WEFT_BODY void weft_store_places(const weft_pooling *a, int64_t group, weft_group_places places,
                                 weft_access access) {
    if (a->byte_places) {
        uint64_t bytes = 0;
        WEFT_FOR_GROUP (k, access)
            bytes |= (uint64_t)(uint8_t)places.at[k] << 8 * k;
        ((uint64_t *)a->places)[group] = bytes;
        return;
    }
    WEFT_FOR_GROUP (k, access)
        ((int32_t *)a->places)[group * weft_group_width(access) + k] = places.at[k];
}

WEFT_BODY weft_group_places weft_load_places(const weft_pooling *a, int64_t group,
                                             weft_access access) {
    weft_group_places places = {{0}};
    if (a->byte_places) {
        uint64_t bytes = ((const uint64_t *)a->places)[group];
        WEFT_FOR_GROUP (k, access)
            places.at[k] = (uint8_t)(bytes >> 8 * k);
        return places;
    }
    WEFT_FOR_GROUP (k, access)
        places.at[k] = ((const int32_t *)a->places)[group * weft_group_width(access) + k];
    return places;
}

#endif

#ifdef real

/* The first maximum wins, or else the last NaN. */
WEFT_BODY void TYPED(weft_take_maxima_with)(const weft_pooling *a, weft_thread t,
                                            weft_access access) {
    const int width = weft_group_width(access);
    int64_t first_group;
    int position = weft_pool_position(a, t.item, a->outputs, a->inputs, &first_group);
    weft_coordinates output = weft_coordinates_of(position, a->axes[1].output, a->axes[2].output);
    TYPED(weft_group) best = {{0}};
    weft_group_places places = {{0}};
    WEFT_FOR_GROUP (k, access) {
        best.at[k] = -INFINITY;
        places.at[k] = WEFT_NO_PLACE;
    }
    for (int tap = 0; tap < a->taps; tap++) {
        int64_t input = weft_tapped(a, output, tap);
        if (input < 0)
            continue;
        TYPED(weft_group)
        x = TYPED(weft_load_group)(a->from, (first_group + input * a->groups.value) * width,
                                   access);
        bool is_first = places.at[0] == WEFT_NO_PLACE;
        WEFT_FOR_GROUP (k, access) {
            bool wins = is_first || x.at[k] > best.at[k] || x.at[k] != x.at[k];
            best.at[k] = wins ? x.at[k] : best.at[k];
            places.at[k] = wins ? tap : places.at[k];
        }
    }
    if (a->to.data)
        TYPED(weft_store_group)(a->to, t.item * width, best, access);
    if (a->places)
        weft_store_places(a, t.item, places, access);
}

WEFT_BODY void TYPED(weft_take_maxima)(const weft_pooling *a, weft_thread t) {
    WEFT_WITH_ACCESS(a->access, TYPED(weft_take_maxima_with), a, t);
}

/* A team shares the taps. */
WEFT_BODY void TYPED(weft_take_averages_with)(const weft_pooling *a, weft_thread t,
                                              weft_access access) {
    const int width = weft_group_width(access);
    int64_t first_group;
    int position = weft_pool_position(a, t.item, a->outputs, a->inputs, &first_group);
    weft_coordinates output = weft_coordinates_of(position, a->axes[1].output, a->axes[2].output);
    TYPED(weft_group) total = {{0}};
    WEFT_UNROLL
    for (int tap = t.lane; tap < a->taps; tap += t.lanes) {
        int64_t input = weft_tapped(a, output, tap);
        int64_t at = (first_group + (input < 0 ? 0 : input) * a->groups.value) * width;
        TYPED(weft_group) x = TYPED(weft_load_group)(a->from, at, access);
        WEFT_FOR_GROUP (k, access)
            total.at[k] += input < 0 ? 0 : x.at[k];
    }
    real count = (real)weft_averaged_taps(a, output);
    WEFT_FOR_GROUP (k, access)
        total.at[k] = (t.lanes > 1 ? (real)weft_team_sum(t, total.at[k]) : total.at[k]) / count;
    if (t.lane == 0)
        TYPED(weft_store_group)(a->to, t.item * width, total, access);
}

WEFT_BODY void TYPED(weft_take_averages)(const weft_pooling *a, weft_thread t) {
    WEFT_WITH_ACCESS(a->access, TYPED(weft_take_averages_with), a, t);
}

/* Adds what one window passes back through `tap`. */
WEFT_BODY void TYPED(weft_take_back)(const weft_pooling *a, weft_coordinates output, int tap,
                                     int64_t first_group, TYPED(weft_group) * total, bool largest,
                                     weft_access access) {
    int64_t position = (output.at[0] * (int)a->axes[1].output.value + output.at[1]) *
                           (int)a->axes[2].output.value +
                       output.at[2];
    int64_t group = first_group + position * a->groups.value;
    TYPED(weft_group)
    dy = TYPED(weft_load_group)(a->from, group * weft_group_width(access), access);
    if (largest) {
        weft_group_places places = weft_load_places(a, group, access);
        WEFT_FOR_GROUP (k, access)
            total->at[k] += places.at[k] == tap ? dy.at[k] : 0;
        return;
    }
    real share = 1 / (real)weft_averaged_taps(a, output);
    WEFT_FOR_GROUP (k, access)
        total->at[k] += dy.at[k] * share;
}

WEFT_BODY void TYPED(weft_unpool_with)(const weft_pooling *a, weft_thread t, bool largest,
                                       weft_access access) {
    int64_t first_group;
    int position = weft_pool_position(a, t.item, a->inputs, a->outputs, &first_group);
    weft_coordinates input = weft_coordinates_of(position, a->axes[1].input, a->axes[2].input);
    weft_coordinates first, end, output;
    weft_windows_over(a, input, &first, &end);
    TYPED(weft_group) total = {{0}};
    for (output.at[0] = first.at[0]; output.at[0] < end.at[0]; output.at[0]++) {
        for (output.at[1] = first.at[1]; output.at[1] < end.at[1]; output.at[1]++) {
            for (output.at[2] = first.at[2]; output.at[2] < end.at[2]; output.at[2]++) {
                int tap = weft_tap_on(a, output, input);
                if (tap >= 0)
                    TYPED(weft_take_back)(a, output, tap, first_group, &total, largest, access);
            }
        }
    }
    TYPED(weft_store_group)(a->to, t.item * weft_group_width(access), total, access);
}

WEFT_BODY void TYPED(weft_return_maxima)(const weft_pooling *a, weft_thread t) {
    WEFT_WITH_ACCESS(a->access, TYPED(weft_unpool_with), a, t, true);
}

WEFT_BODY void TYPED(weft_return_averages)(const weft_pooling *a, weft_thread t) {
    WEFT_WITH_ACCESS(a->access, TYPED(weft_unpool_with), a, t, false);
}

#endif
