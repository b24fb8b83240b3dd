/* The convolutions and products that the libraries do not take. An item is an element
 * of the result. A gradient collects what reaches its element, so nothing is added atomically. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_IMAGES_WINDOWS_H
#define WEFT_DEVICES_CUDA_KERNELS_IMAGES_WINDOWS_H

#include "devices/cpu/support/sliding.h"
#include "devices/cuda/kernels/thread.h"

/* A place on the three spatial axes, and a box of such places. */
typedef struct weft_point {
    int64_t at[WEFT_MAX_SPATIAL];
} weft_point;

typedef struct weft_box {
    weft_range sides[WEFT_MAX_SPATIAL];
} weft_box;

#define WEFT_FOR_SIDE(point, box, i)                                                               \
    for ((point).at[i] = (box).sides[i].first; (point).at[i] < (box).sides[i].end; (point).at[i]++)
#define WEFT_FOR_BOX(point, box)                                                                   \
    WEFT_FOR_SIDE(point, box, 0) WEFT_FOR_SIDE(point, box, 1) WEFT_FOR_SIDE(point, box, 2)

WEFT_BODY weft_point weft_point_of(const weft_sliding *s, int64_t index, bool of_output) {
    int64_t height = of_output ? s->axes[1].output : s->axes[1].input;
    weft_triple parts =
        weft_take_apart(index, height, of_output ? s->axes[2].output : s->axes[2].input);
    weft_point point = {{parts.outer, parts.middle, parts.inner}};
    return point;
}

/* The taps of an output's window that lie inside the input. */
WEFT_BODY weft_box weft_taps_of(const weft_sliding *s, const weft_point *output) {
    weft_box box;
    WEFT_UNROLL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_sliding_axis *axis = &s->axes[i];
        int64_t start = weft_tap_position(axis, output->at[i], 0);
        box.sides[i] = weft_range_inside(start, axis->dilation, axis->taps, axis->input);
    }
    return box;
}

/* The outputs whose windows reach over an input. */
WEFT_BODY weft_box weft_outputs_over(const weft_sliding *s, const weft_point *input) {
    weft_box box;
    WEFT_UNROLL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_sliding_axis *axis = &s->axes[i];
        int64_t last = input->at[i] + axis->before;
        int64_t first = last - (axis->taps - 1) * axis->dilation;
        box.sides[i].first = first > 0 ? weft_divide_up(first, axis->stride) : 0;
        box.sides[i].end = last > 0 ? weft_least(last / axis->stride + 1, axis->output) : 1;
    }
    return box;
}

/* The row-major numbers of a tap, of the input that it reads, and of the output. */
typedef struct weft_contact {
    int64_t tap, input, output;
    bool exists;
} weft_contact;

WEFT_BODY weft_contact weft_through_tap(const weft_sliding *s, const weft_point *output,
                                        const weft_point *tap) {
    weft_contact contact = {0, 0, 0, true};
    WEFT_UNROLL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        const weft_sliding_axis *axis = &s->axes[i];
        int64_t input = weft_tap_position(axis, output->at[i], tap->at[i]);
        contact.tap = contact.tap * axis->taps + tap->at[i];
        contact.input = contact.input * axis->input + input;
        contact.output = contact.output * axis->output + output->at[i];
        contact.exists = contact.exists && input >= 0 && input < axis->input;
    }
    return contact;
}

/* For one of the outputs over the input. The input may lie between a dilated window's taps. */
WEFT_BODY weft_contact weft_between(const weft_sliding *s, const weft_point *output,
                                    const weft_point *input) {
    weft_point tap;
    bool exists = true;
    WEFT_UNROLL
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        int64_t dilation = s->axes[i].dilation;
        int64_t offset = input->at[i] - weft_tap_position(&s->axes[i], output->at[i], 0);
        tap.at[i] = dilation > 1 ? offset / dilation : offset;
        exists = exists && tap.at[i] * dilation == offset;
    }
    weft_contact contact = weft_through_tap(s, output, &tap);
    contact.exists = exists;
    return contact;
}

/* Row-major. Of x, w and y, the one that is computed is `result`. */
typedef struct weft_convolution {
    weft_sliding sliding;
    int64_t samples, groups, channels, filters; /* the last two in each group */
    const void *x, *w, *y;
    void *result;
    bool adds;
} weft_convolution;

#endif

#ifdef real

WEFT_BODY void TYPED(weft_deliver)(void *result, bool adds, int64_t at, double total) {
    real *y = (real *)result + at;
    *y = (real)(adds ? *y + total : total);
}

WEFT_BODY void TYPED(weft_convolve)(const weft_convolution *a, weft_thread t) {
    const weft_sliding *s = &a->sliding;
    weft_triple at = weft_take_apart(t.item, a->groups * a->filters, s->outputs);
    int64_t image = at.outer * a->groups + at.middle / a->filters;
    const real *x = (const real *)a->x + image * a->channels * s->inputs;
    const real *w = (const real *)a->w + at.middle * a->channels * s->taps;
    weft_point output = weft_point_of(s, at.inner, true), tap;
    weft_box taps = weft_taps_of(s, &output);
    double total = 0;
    WEFT_FOR_BOX(tap, taps) {
        weft_contact contact = weft_through_tap(s, &output, &tap);
        for (int64_t c = 0; c < a->channels; c++)
            total += x[c * s->inputs + contact.input] * w[c * s->taps + contact.tap];
    }
    TYPED(weft_deliver)(a->result, a->adds, t.item, total);
}

WEFT_BODY void TYPED(weft_convolve_back)(const weft_convolution *a, weft_thread t) {
    const weft_sliding *s = &a->sliding;
    weft_triple at = weft_take_apart(t.item, a->groups * a->channels, s->inputs);
    int64_t group = at.middle / a->channels, depth = a->channels * s->taps;
    const real *dy = (const real *)a->y + (at.outer * a->groups + group) * a->filters * s->outputs;
    const real *w =
        (const real *)a->w + group * a->filters * depth + at.middle % a->channels * s->taps;
    weft_point input = weft_point_of(s, at.inner, false), output;
    weft_box outputs = weft_outputs_over(s, &input);
    double total = 0;
    WEFT_FOR_BOX(output, outputs) {
        weft_contact contact = weft_between(s, &output, &input);
        for (int64_t f = 0; contact.exists && f < a->filters; f++)
            total += dy[f * s->outputs + contact.output] * w[f * depth + contact.tap];
    }
    TYPED(weft_deliver)(a->result, a->adds, t.item, total);
}

/* A team shares the samples and positions. */
WEFT_BODY void TYPED(weft_correlate)(const weft_convolution *a, weft_thread t) {
    const weft_sliding *s = &a->sliding;
    weft_triple at = weft_take_apart(t.item, a->channels, s->taps);
    weft_triple parts = weft_take_apart(at.inner, s->axes[1].taps, s->axes[2].taps);
    weft_point tap = {{parts.outer, parts.middle, parts.inner}};
    const real *x = (const real *)a->x, *dy = (const real *)a->y;
    double total = 0;
    for (int64_t i = t.lane; i < a->samples * s->outputs; i += t.lanes) {
        weft_point output = weft_point_of(s, i % s->outputs, true);
        weft_contact contact = weft_through_tap(s, &output, &tap);
        int64_t images = i / s->outputs * a->groups;
        int64_t channel = (images + at.outer / a->filters) * a->channels + at.middle;
        if (contact.exists)
            total += x[channel * s->inputs + contact.input] *
                     dy[(images * a->filters + at.outer) * s->outputs + contact.output];
    }
    total = weft_team_sum(t, total);
    if (t.lane == 0)
        TYPED(weft_deliver)(a->result, a->adds, t.item, total);
}

#endif
