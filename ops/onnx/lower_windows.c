/* Convolution and pooling. */
#include <inttypes.h>

#include "ops/onnx/rule.h"

/* Far above any real window, and low enough that the arithmetic here cannot overflow. */
#define MAX_WINDOW_NUMBER (INT64_C(1) << 30)

typedef enum padding {
    EXPLICIT,
    VALID,
    SAME_UPPER,
    SAME_LOWER
} padding;

/* The number of x's spatial axes, or 0 if it is rejected. */
static int spatial_rank(weft_builder *b, const weft_value *x) {
    int spatial = x->shape.rank - 2;
    if (spatial >= 1 && spatial <= WEFT_MAX_SPATIAL)
        return spatial;
    weft_reject(b, "the input has shape %s, but must be [N, C] and 1 to %d spatial axes",
                WEFT_SHAPE_TEXT(&x->shape), WEFT_MAX_SPATIAL);
    return 0;
}

/* Overwrites `numbers` if the attribute is present, and returns whether it is. */
static bool read_numbers(weft_builder *b, weft_onnx_call *node, const char *name, int count,
                         int64_t least, int64_t *numbers) {
    weft_onnx_list list = weft_onnx_ints(b, node, name);
    if (!list.items || !weft_onnx_expect_count(b, name, list, count))
        return false;
    for (int i = 0; i < count; i++) {
        if (list.items[i] < least || list.items[i] > MAX_WINDOW_NUMBER)
            weft_reject(b, "attribute \"%s\" holds %" PRId64 ", outside %" PRId64 " to %" PRId64,
                        name, list.items[i], least, MAX_WINDOW_NUMBER);
        else
            numbers[i] = list.items[i];
    }
    return true;
}

static weft_window unit_window(void) {
    return (weft_window){.size = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
}

/* The size comes from the weights `w`, if there are any. Automatic padding is left to the caller.
 */
static padding read_window(weft_builder *b, weft_onnx_call *node, const weft_value *w,
                           weft_window *window) {
    int spatial = spatial_rank(b, node->inputs[0]);
    int64_t pads[2 * WEFT_MAX_SPATIAL] = {0};
    *window = unit_window();
    bool sized = read_numbers(b, node, "kernel_shape", spatial, 1, window->size);
    read_numbers(b, node, "strides", spatial, 1, window->stride);
    read_numbers(b, node, "dilations", spatial, 1, window->dilation);
    read_numbers(b, node, "pads", 2 * spatial, 0, pads);
    padding mode = (padding)weft_onnx_choice(
        b, node, "auto_pad", WEFT_ONNX_CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    if (!w && !sized)
        weft_reject(b, "attribute \"kernel_shape\" is missing");
    for (int i = 0; i < spatial; i++) {
        int64_t size = w ? w->shape.dims[2 + i] : window->size[i];
        if (w && (w->shape.rank != spatial + 2 || size > MAX_WINDOW_NUMBER ||
                  (sized && size != window->size[i])))
            weft_reject(b, "weights of shape %s do not fit the input or \"kernel_shape\"",
                        WEFT_SHAPE_TEXT(&w->shape));
        else
            window->size[i] = size;
        if (mode != EXPLICIT && (pads[i] || pads[spatial + i]))
            weft_reject(b, "has both \"auto_pad\" and \"pads\"");
        window->pad_before[i] = pads[i];
        window->pad_after[i] = pads[spatial + i];
    }
    return mode;
}

/* The length that `count` windows cover on spatial axis i. */
static int64_t coverage(const weft_window *window, int i, int64_t count) {
    return (count - 1) * window->stride[i] + (window->size[i] - 1) * window->dilation[i] + 1;
}

static void share_padding(weft_window *window, int i, int64_t total, padding mode) {
    total = total > 0 ? total : 0;
    window->pad_before[i] = mode == SAME_UPPER ? total / 2 : total - total / 2;
    window->pad_after[i] = total - window->pad_before[i];
}

/* SAME pads so that there are size / stride windows, rounded up. */
static padding read_padded_window(weft_builder *b, weft_onnx_call *node, const weft_value *w,
                                  weft_window *window) {
    const weft_shape *x = &node->inputs[0]->shape;
    padding mode = read_window(b, node, w, window);
    for (int i = 0; i < x->rank - 2 && mode >= SAME_UPPER && !weft_failed(b); i++) {
        int64_t size = x->dims[2 + i], count = (size + window->stride[i] - 1) / window->stride[i];
        share_padding(window, i, coverage(window, i, count) - size, mode);
    }
    return mode;
}

static weft_value *lower_conv(weft_builder *b, weft_onnx_call *node) {
    weft_conv_attributes conv = {.groups = weft_onnx_int(b, node, "group", 1)};
    read_padded_window(b, node, node->inputs[1], &conv.window);
    return weft_conv(b, node->inputs[0], node->inputs[1], node->inputs[2], &conv);
}

/* The result's size follows from the pads, or the pads from a size that is asked for. */
static weft_value *lower_conv_transpose(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *w = node->inputs[1], *bias = node->inputs[2];
    weft_conv_attributes conv = {.groups = weft_onnx_int(b, node, "group", 1)};
    weft_window *window = &conv.window;
    padding mode = read_window(b, node, w, window);
    int spatial = spatial_rank(b, x);
    weft_shape shape = x->shape;
    int64_t extra[WEFT_MAX_SPATIAL] = {0}, *sizes = shape.dims + 2;
    read_numbers(b, node, "output_padding", spatial, 0, extra);
    bool asked = read_numbers(b, node, "output_shape", spatial, 1, sizes);
    if (__builtin_mul_overflow(w->shape.dims[1], conv.groups, &shape.dims[1]))
        return weft_reject(b, "has too many groups");
    for (int i = 0; i < spatial; i++) {
        if (x->shape.dims[2 + i] > MAX_WINDOW_NUMBER)
            return weft_reject(b, "an input of shape %s is too long", WEFT_SHAPE_TEXT(&x->shape));
        int64_t whole = coverage(window, i, x->shape.dims[2 + i]) + extra[i];
        if (!asked)
            sizes[i] = mode >= SAME_UPPER ? sizes[i] * window->stride[i]
                                          : whole - window->pad_before[i] - window->pad_after[i];
        if (asked || mode >= SAME_UPPER)
            share_padding(window, i, whole - sizes[i], mode);
    }
    weft_record(b, weft_shape_check(&shape));
    weft_value *y = weft_conv_transpose(b, x, w, shape, &conv);
    return bias ? weft_add(b, y, weft_onnx_per_channel(b, bias, y)) : y;
}

static weft_pool_attributes read_pool(weft_builder *b, weft_onnx_call *node) {
    weft_pool_attributes pool = {0};
    padding mode = read_padded_window(b, node, NULL, &pool.window);
    /* With automatic padding, the specification's sizes are the same in both modes. */
    pool.ceil_mode = weft_onnx_flag(b, node, "ceil_mode", false) && mode == EXPLICIT;
    return pool;
}

static weft_value *lower_max_pool(weft_builder *b, weft_onnx_call *node) {
    weft_pool_attributes pool = read_pool(b, node);
    weft_onnx_flag(b, node, "storage_order", false); /* concerns only the optional indices */
    return weft_max_pool(b, node->inputs[0], &pool);
}

static weft_value *lower_average_pool(weft_builder *b, weft_onnx_call *node) {
    weft_pool_attributes pool = read_pool(b, node);
    pool.count_padding = weft_onnx_flag(b, node, "count_include_pad", false);
    return weft_average_pool(b, node->inputs[0], &pool);
}

/* A pool and not a reduction, so that the convolutions' memory layout can stay. */
static weft_value *lower_global_pool(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_pool_attributes pool = {.window = unit_window()};
    for (int i = spatial_rank(b, x) - 1; i >= 0; i--)
        pool.window.size[i] = x->shape.dims[2 + i];
    return node->variant == WEFT_REDUCE_MAX ? weft_max_pool(b, x, &pool)
                                            : weft_average_pool(b, x, &pool);
}

const weft_onnx_rule weft_onnx_window_rules[] = {
    {"AveragePool", 7, 1, 1, lower_average_pool, 0},
    {"Conv", 1, 2, 3, lower_conv, 0},
    {"ConvTranspose", 1, 2, 3, lower_conv_transpose, 0},
    {"GlobalAveragePool", 1, 1, 1, lower_global_pool, WEFT_REDUCE_SUM},
    {"GlobalMaxPool", 1, 1, 1, lower_global_pool, WEFT_REDUCE_MAX},
    {"MaxPool", 1, 1, 1, lower_max_pool, 0},
    {0},
};
