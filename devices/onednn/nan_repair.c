/* A vectorized scan finds the rare batch in which oneDNN loses a NaN, and plain loops repair it. */
#include "devices/onednn/nan_repair.h"

#include <math.h>

#include "core/vectorized.h"
#include "devices/cpu/support/sliding.h"
#include "devices/cpu/support/tile.h"
#include "devices/onednn/primitive.h"
#include "ops/softmax.h"

enum {
    SCANNED_AT_ONCE = 1 << 14
};

/* Just above the lowest finite number of either type, at which oneDNN starts a maximum. */
#define LOWEST_MAXIMUM (-3.38e38F)

WEFT_VECTORIZED static int scan(const weft_operand *operand, int64_t first, int64_t end,
                                float lowest) {
    int found = 0;
    if (weft_is_bf16(operand)) {
        const weft_bf16 *x = operand->tensor.data;
        for (int64_t i = first; i < end; i++)
            found |= !(weft_bf16_to_float(x[i]) >= lowest);
    } else {
        const float *x = operand->tensor.data;
#pragma omp simd reduction(| : found)
        for (int64_t i = first; i < end; i++)
            found |= !(x[i] >= lowest);
    }
    return found;
}

static float element_at(const weft_operand *x, int64_t index) {
    float buffer;
    return *(float *)weft_load_tile(x, index, 1, &buffer);
}

static void set_element(const weft_operand *y, int64_t index, float value) {
    float buffer, *element = weft_output_tile(y, index, &buffer);
    *element = value;
    weft_store_tile(y, index, 1, element);
}

static bool has_nan_or_less(const weft_operand *operand, float lowest, int threads) {
    int64_t count = weft_stored_count(operand);
    int found = 0;
#pragma omp parallel for reduction(| : found) num_threads(threads) if (count > SCANNED_AT_ONCE)
    for (int64_t at = 0; at < count; at += SCANNED_AT_ONCE)
        found |= scan(operand, at, weft_least(at + SCANNED_AT_ONCE, count), lowest);
    return found;
}

/* ---- Softmax ---- */

weft_status weft_onednn_run_softmax(weft_executor *executor) {
    WEFT_TRY(weft_onednn_run(executor));
    if (!weft_out(executor, 0) || !has_nan_or_less(executor->outputs, -INFINITY, executor->threads))
        return NULL;
    int axis = (int)((const weft_softmax_attributes *)executor->attributes)->axis;
    weft_shape shape = weft_shape_flat_3d(weft_out_shape(executor, 0), axis, axis + 1);
    int64_t length = shape.dims[1], step = shape.dims[2];
    for (int64_t line = 0; line < shape.dims[0] * step; line++) {
        int64_t start = line / step * length * step + line % step;
        bool spoiled = false;
        for (int64_t i = 0; i < length; i++)
            spoiled = spoiled || isnan(element_at(executor->outputs, start + i * step));
        for (int64_t i = 0; spoiled && i < length; i++)
            set_element(executor->outputs, start + i * step, NAN);
    }
    return NULL;
}

/* ---- Max pooling ---- */

/* Where one channel of one sample lies, in elements. Layouts split no spatial axis. */
typedef struct plane {
    int64_t start, strides[WEFT_MAX_SPATIAL];
} plane;

static plane plane_of(const weft_operand *operand, int64_t index) {
    const weft_shape *shape = &operand->tensor.shape;
    plane p = {.start = weft_onednn_offset(operand, 0, index / shape->dims[1]) +
                        weft_onednn_offset(operand, 1, index % shape->dims[1])};
    for (int axis = 2; axis < shape->rank; axis++)
        p.strides[WEFT_MAX_SPATIAL - shape->rank + axis] = weft_onednn_offset(operand, axis, 1);
    return p;
}

static int64_t index_of(const plane *p, const int64_t *at) {
    return p->start + at[0] * p->strides[0] + at[1] * p->strides[1] + at[2] * p->strides[2];
}

/* The tap that holds the window's last NaN, or else its first maximum, as in PyTorch. */
static int32_t find_maximum(const weft_sliding *sliding, const weft_operand *x, const plane *of_x,
                            const int64_t *output, float *maximum) {
    int32_t place = -1;
    for (int32_t tap = 0; tap < sliding->taps; tap++) {
        int64_t at[WEFT_MAX_SPATIAL], rest = tap;
        bool inside = true;
        for (int i = WEFT_MAX_SPATIAL - 1; i >= 0; rest /= sliding->axes[i--].taps) {
            at[i] = weft_tap_position(&sliding->axes[i], output[i], rest % sliding->axes[i].taps);
            inside = inside && at[i] >= 0 && at[i] < sliding->axes[i].input;
        }
        float value = inside ? element_at(x, index_of(of_x, at)) : 0;
        if (inside && (place < 0 || value > *maximum || isnan(value))) {
            *maximum = value;
            place = tap;
        }
    }
    return place;
}

/* oneDNN's workspace holds each window's tap, in a byte where that is enough. */
static void repair_plane(const weft_executor *executor, const weft_sliding *sliding,
                         int64_t index) {
    const weft_operand *workspace = &executor->outputs[1];
    void *places = weft_out(executor, 1);
    bool in_bytes = places && weft_onednn_type(weft_onednn_format_of(workspace->layout)) == dnnl_u8;
    plane of_x = plane_of(executor->inputs, index), of_y = plane_of(executor->outputs, index);
    plane of_places = plane_of(workspace, index);
    int64_t height = sliding->axes[1].output, width = sliding->axes[2].output;
    for (int64_t i = 0; i < sliding->outputs; i++) {
        const int64_t at[] = {i / width / height, i / width % height, i % width};
        float maximum = -INFINITY;
        int32_t place = find_maximum(sliding, executor->inputs, &of_x, at, &maximum);
        if (weft_out(executor, 0))
            set_element(executor->outputs, index_of(&of_y, at), maximum);
        if (in_bytes)
            ((uint8_t *)places)[index_of(&of_places, at)] = (uint8_t)place;
        else if (places)
            ((int32_t *)places)[index_of(&of_places, at)] = place;
    }
}

weft_status weft_onednn_run_max_pool(weft_executor *executor) {
    bool missed = has_nan_or_less(executor->inputs, LOWEST_MAXIMUM, executor->threads);
    WEFT_TRY(weft_onednn_run(executor));
    if (!missed)
        return NULL;
    const weft_pool_attributes *attributes = executor->attributes;
    const weft_shape *x = weft_in_shape(executor, 0);
    weft_sliding sliding = weft_sliding_of(&attributes->window, x, weft_out_shape(executor, 0));
#pragma omp parallel for num_threads(executor->threads)
    for (int64_t index = 0; index < x->dims[0] * x->dims[1]; index++)
        repair_plane(executor, &sliding, index);
    return NULL;
}
