/* Which positions each tap of a window joins. */
#include "devices/onednn/conv/taps.h"

/* Past these, on AVX2 and AVX-512 alike, moving rows costs more than the products save. */
#define MOST_POSITIONS_OF_ONE_TAP 16
#define FEWEST_CHANNELS 64
#define FEWEST_CHANNELS_PER_POSITION 8

static int64_t area_of(const weft_operand *operand) {
    return weft_shape_span(&operand->tensor.shape, 2, operand->tensor.shape.rank);
}

bool weft_conv_suits_taps(const weft_executor *executor) {
    const weft_conv_attributes *attributes = executor->attributes;
    int64_t positions = area_of(weft_conv_side(executor, WEFT_Y));
    for (weft_side side = WEFT_X; side <= WEFT_Y; side++) {
        const weft_tensor *images = &weft_conv_side(executor, side)->tensor;
        if (weft_arithmetic_dtype(images->dtype) != WEFT_F32 ||
            weft_shape_count(&images->shape) == 0 || images->shape.dims[1] < FEWEST_CHANNELS ||
            images->shape.dims[1] < FEWEST_CHANNELS_PER_POSITION * positions)
            return false;
    }
    bool one_tap = area_of(weft_conv_roles_of(executor).weights) == 1;
    return attributes->groups == 1 &&
           positions <= (one_tap ? MOST_POSITIONS_OF_ONE_TAP : WEFT_MOST_POSITIONS);
}

weft_status weft_conv_set_channels_last(const weft_executor *executor, weft_arena *arena) {
    weft_operand *result = executor->outputs;
    const weft_layout *given = result->layout;
    for (weft_side side = WEFT_X; side <= WEFT_Y; side++) {
        weft_operand *images = weft_conv_side(executor, side);
        weft_onednn_format format = weft_onednn_channels_last(arena, images);
        WEFT_TRY_POINTER(format);
        WEFT_TRY(weft_onednn_set_layout(executor->context, images, format));
    }
    if (result->request == WEFT_ADD_TO && result->layout != given)
        result->request = WEFT_WRITE;
    return NULL;
}

/* The position of x that a tap reads for a position of y, or -1 in the padding. */
static int64_t source_of(const weft_executor *executor, int64_t tap, int64_t position) {
    const weft_window *window = &((const weft_conv_attributes *)executor->attributes)->window;
    const weft_shape *x = &weft_conv_side(executor, WEFT_X)->tensor.shape;
    const weft_shape *y = &weft_conv_side(executor, WEFT_Y)->tensor.shape;
    int64_t source = 0;
    for (int i = x->rank - 3; i >= 0; i--) {
        int64_t at = position % y->dims[2 + i] * window->stride[i] - window->pad_before[i] +
                     tap % window->size[i] * window->dilation[i];
        if (at < 0 || at >= x->dims[2 + i])
            return -1;
        source += at * weft_shape_span(x, 3 + i, x->rank);
        position /= y->dims[2 + i];
        tap /= window->size[i];
    }
    return source;
}

weft_status weft_conv_list_taps(const weft_executor *executor, weft_arena *arena, weft_taps *taps) {
    for (weft_side side = WEFT_X; side <= WEFT_Y; side++) {
        const weft_operand *images = weft_conv_side(executor, side);
        taps->samples = images->tensor.shape.dims[0];
        taps->channels[side] = images->tensor.shape.dims[1];
        taps->area[side] = area_of(images);
    }
    taps->count = area_of(weft_conv_roles_of(executor).weights);
    WEFT_TRY_NEW(arena, taps->list, taps->count);
    for (weft_tap *tap = taps->list; tap < taps->list + taps->count; tap++) {
        for (int64_t position = 0; position < taps->area[WEFT_Y]; position++) {
            int64_t source = source_of(executor, tap - taps->list, position);
            if (source >= 0) {
                tap->positions[WEFT_X][tap->count] = source;
                tap->positions[WEFT_Y][tap->count++] = position;
            }
        }
    }
    return NULL;
}
