/* The ops of ops/fused/space_to_depth.h, between a row-major x and a y with its channels last. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_IMAGES_SPACE_TO_DEPTH_H
#define WEFT_DEVICES_CUDA_KERNELS_IMAGES_SPACE_TO_DEPTH_H

#include "devices/cuda/kernels/images/pool.h"

/* As for a pool, the input is x and the output y. Neither has 2^31 elements. */
typedef struct weft_boxing {
    weft_pool_axis axes[WEFT_MAX_SPATIAL];
    weft_divisor inputs, outputs;
    weft_divisor box, channels; /* of x */
    weft_divisor vectors;       /* in y's channels */
    weft_array x, y;
} weft_boxing;

/* An item is a vector of y. */
WEFT_BODY void weft_space_to_depth(const weft_boxing *a, weft_thread t) {
    uint32_t line = weft_quotient((uint32_t)t.item, a->vectors);
    uint32_t sample = weft_quotient(line, a->outputs);
    uint32_t first_depth = ((uint32_t)t.item - line * a->vectors.value) * WEFT_VECTOR;
    weft_coordinates output = weft_coordinates_of((int)(line - sample * a->outputs.value),
                                                  a->axes[1].output, a->axes[2].output);
    weft_vector y;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++) {
        uint32_t depth = first_depth + (uint32_t)k, channel = weft_quotient(depth, a->box);
        weft_coordinates offset = weft_coordinates_of((int)(depth - channel * a->box.value),
                                                      a->axes[1].stride, a->axes[2].stride);
        uint32_t at = sample * a->channels.value + channel;
        bool inside = channel < a->channels.value;
        WEFT_UNROLL_ALL
        for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
            const weft_pool_axis *axis = &a->axes[i];
            uint32_t input = (uint32_t)output.at[i] * axis->stride.value +
                             (uint32_t)(offset.at[i] - axis->before);
            inside = inside && input < axis->input.value;
            at = at * axis->input.value + input;
        }
        y.at[k] = weft_load_some(a->x.data, a->x.rounded, at, inside).at[0];
    }
    weft_store_vector(a->y.data, a->y.rounded, t.item * WEFT_VECTOR, y);
}

/* An item is an element of x. */
WEFT_BODY void weft_depth_to_space(const weft_boxing *a, weft_thread t) {
    uint32_t plane = weft_quotient((uint32_t)t.item, a->inputs);
    uint32_t line = weft_quotient(plane, a->channels), depth = plane - line * a->channels.value;
    weft_coordinates input = weft_coordinates_of((int)((uint32_t)t.item - plane * a->inputs.value),
                                                 a->axes[1].input, a->axes[2].input);
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_pool_axis *axis = &a->axes[i];
        uint32_t padded = (uint32_t)(input.at[i] + axis->before);
        uint32_t output = weft_quotient(padded, axis->stride);
        line = line * axis->output.value + output;
        depth = (depth - output) * axis->stride.value + padded;
    }
    int64_t at = line * a->vectors.value * WEFT_VECTOR + depth;
    weft_store_some(a->x.data, a->x.rounded, t.item, 1,
                    weft_load_some(a->y.data, a->y.rounded, at, 1));
}

#endif
