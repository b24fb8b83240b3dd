/* Convolution and pooling, and their inverses. */
#include <inttypes.h>

#include "onnx/lower/windows.h"

#include "onnx/lower/formulas.h"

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

weft_window weft_onnx_window(weft_builder *b, weft_onnx_call *node, const weft_value *weights) {
    weft_window window;
    read_padded_window(b, node, weights, &window);
    return window;
}

/* The places in a window on `spatial` axes, as a shape. */
static weft_shape places_of(const weft_window *window, int spatial) {
    return (weft_shape){spatial, {window->size[0], window->size[1], window->size[2]}};
}

/* Coordinate i of row-major positions in `shape`. */
static weft_value *unravel(weft_builder *b, weft_value *positions, const weft_shape *shape, int i) {
    double stride = (double)weft_shape_span(shape, i + 1, shape->rank);
    weft_value *steps = weft_div(b, positions, weft_scalar_like(b, positions, stride));
    return weft_binary(b, WEFT_MOD, steps, weft_scalar_like(b, steps, (double)shape->dims[i]));
}

/* The coordinate on spatial axis i of `places` in the windows with the coordinates `windows`. */
static weft_value *coordinates_of(weft_builder *b, const weft_window *window, int spatial, int i,
                                  weft_value *places, weft_value *windows) {
    weft_shape shape = places_of(window, spatial);
    weft_value *starts = weft_scale(b, windows, (double)window->stride[i]);
    starts = weft_onnx_plus(b, starts, -(double)window->pad_before[i]);
    return weft_add(b, starts,
                    weft_scale(b, unravel(b, places, &shape, i), (double)window->dilation[i]));
}

weft_value *weft_onnx_window_coordinates(weft_builder *b, const weft_window *window,
                                         const weft_shape *y, int i) {
    weft_shape places = places_of(window, y->rank - 2);
    weft_shape table = WEFT_SHAPE(weft_shape_count(&places), weft_shape_span(y, 2, y->rank));
    weft_value *windows = unravel(b, weft_onnx_indices(b, &table, 1), y, 2 + i);
    return coordinates_of(b, window, y->rank - 2, i, weft_onnx_indices(b, &table, 0), windows);
}

static weft_value *lower_conv(weft_builder *b, weft_onnx_call *node) {
    weft_conv_attributes conv = {weft_onnx_window(b, node, node->inputs[1]),
                                 weft_onnx_int(b, node, "group", 1)};
    return weft_conv(b, node->inputs[0], node->inputs[1], node->inputs[2], &conv);
}

/* A depthwise convolution of [N, C, length] that reads no later position. The state is the end of
 * the sequence so far, as much of it as the next position needs. */
static weft_value *lower_causal_conv(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *w = node->inputs[1], *past = node->inputs[3];
    const int64_t *size = x->shape.dims, taps = w->shape.dims[2];
    int64_t dilation = node->opset >= 29 ? weft_onnx_int(b, node, "dilation", 1) : 1;
    bool gated =
        weft_onnx_choice(b, node, "activation", WEFT_ONNX_CHOICES("none", "silu", "swish"));
    if (!weft_onnx_expect_rank(b, x, 3, 3, "[N, C, length]") ||
        !weft_onnx_expect_shape(b, "weight", w, WEFT_SHAPE(size[1], 1, taps)))
        return &b->poison;
    if (taps < 1 || taps > MAX_WINDOW_NUMBER || dilation < 1 || dilation > MAX_WINDOW_NUMBER)
        return weft_reject(b, "cannot convolve with %" PRId64 " taps at dilation %" PRId64, taps,
                           dilation);
    int64_t kept = (taps - 1) * dilation;
    if (past && !weft_onnx_expect_shape(b, "past_state", past, WEFT_SHAPE(size[0], size[1], kept)))
        return &b->poison;
    weft_value *whole = past ? weft_concat(b, WEFT_VALUES(past, x), 2) : weft_pad(b, x, 2, kept, 0);
    if (node->output_count > 1)
        node->outputs[1] = weft_slice(b, whole, 2, kept ? size[2] : 0, kept, 1);
    if (size[2] == 0)
        return x;
    weft_conv_attributes conv = {unit_window(), size[1]};
    conv.window.size[0] = taps;
    conv.window.dilation[0] = dilation;
    conv.window.pad_before[0] = past ? 0 : kept;
    weft_value *y = weft_conv(b, past ? whole : x, w, node->inputs[2], &conv);
    return gated ? weft_unary_with(b, WEFT_SWISH, y, 1, 0) : y;
}

/* The result's size follows from the pads, or the pads from a size that is asked for. What the
 * windows leave uncovered is zeros: at the end, or at both ends under SAME. */
static weft_value *lower_conv_transpose(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *w = node->inputs[1], *bias = node->inputs[2];
    weft_conv_attributes conv = {.groups = weft_onnx_int(b, node, "group", 1)};
    weft_window *window = &conv.window;
    padding mode = read_window(b, node, w, window);
    int spatial = spatial_rank(b, x);
    weft_shape shape = x->shape;
    int64_t extra[WEFT_MAX_SPATIAL] = {0}, lead[WEFT_MAX_SPATIAL] = {0}, *sizes = shape.dims + 2;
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
        if (mode >= SAME_UPPER && sizes[i] > whole)
            lead[i] = (sizes[i] - whole + (mode == SAME_LOWER)) / 2;
        sizes[i] -= lead[i];
    }
    weft_record(b, weft_shape_check(&shape));
    weft_value *y = weft_conv_transpose(b, x, w, shape, &conv);
    for (int i = 0; i < spatial; i++)
        y = lead[i] ? weft_pad(b, y, 2 + i, lead[i], 0) : y;
    return bias ? weft_add(b, y, weft_onnx_per_channel(b, bias, y)) : y;
}

static weft_pool_attributes read_pool(weft_builder *b, weft_onnx_call *node) {
    weft_pool_attributes pool = {0};
    padding mode = read_padded_window(b, node, NULL, &pool.window);
    /* With automatic padding, the specification's sizes are the same in both modes. */
    pool.ceil_mode = weft_onnx_flag(b, node, "ceil_mode", false) && mode == EXPLICIT;
    return pool;
}

/* int64 [N, C, 1...]: where each image starts among all the elements of `shape`. */
static weft_value *image_starts(weft_builder *b, const weft_shape *shape) {
    weft_value *images = weft_scale(b, weft_onnx_indices(b, shape, 0), (double)shape->dims[1]);
    images = weft_add(b, images, weft_onnx_indices(b, shape, 1));
    return weft_scale(b, images, (double)weft_shape_span(shape, 2, shape->rank));
}

/* From the maxima's places in their windows to their positions among all of x's elements. */
static weft_value *positions_of(weft_builder *b, const weft_window *window, const weft_shape *x,
                                weft_value *places, bool column_major) {
    weft_value *positions = image_starts(b, x);
    places = weft_cast(b, places, WEFT_I64);
    for (int axis = 2; axis < x->rank; axis++) {
        int64_t stride =
            column_major ? weft_shape_span(x, 2, axis) : weft_shape_span(x, axis + 1, x->rank);
        weft_value *own = coordinates_of(b, window, x->rank - 2, axis - 2, places,
                                         weft_onnx_indices(b, &places->shape, axis));
        positions = weft_add(b, positions, weft_scale(b, own, (double)stride));
    }
    return positions;
}

static weft_value *lower_max_pool(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_pool_attributes pool = read_pool(b, node);
    bool column_major = weft_onnx_flag(b, node, "storage_order", false);
    weft_value *floats = weft_dtype_size(x->dtype) == 1 ? weft_cast(b, x, WEFT_F32) : x;
    const weft_node *pooled = weft_emit(b, &weft_op_max_pool, &pool, NULL, WEFT_VALUES(floats));
    if (node->output_count > 1 && !weft_failed(b))
        node->outputs[1] =
            positions_of(b, &pool.window, &x->shape, pooled->outputs[1], column_major);
    return weft_cast(b, pooled->outputs[0], x->dtype);
}

/* Puts each maximum back at its position, among zeros. A position in another image is an error. */
static weft_value *lower_max_unpool(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *positions = node->inputs[1];
    weft_window window = weft_onnx_window(b, node, NULL);
    weft_shape shape = x->shape;
    for (int i = 0; i < shape.rank - 2 && !weft_failed(b); i++)
        shape.dims[2 + i] = x->shape.dims[2 + i] > MAX_WINDOW_NUMBER
                                ? -1
                                : coverage(&window, i, x->shape.dims[2 + i]) -
                                      window.pad_before[i] - window.pad_after[i];
    weft_shape asked = node->inputs[2] ? weft_onnx_known_shape(b, node, 2) : shape;
    if (!weft_shape_equal(&asked, &shape))
        return weft_reject(b,
                           "\"output_shape\" is %s and not %s, and runtimes disagree on which of "
                           "the two the indices count in; pad the result instead",
                           WEFT_SHAPE_TEXT(&asked), WEFT_SHAPE_TEXT(&shape));
    if (!weft_record(b, weft_shape_check(&shape)) ||
        !weft_onnx_expect_shape(b, "I", positions, x->shape))
        return &b->poison;
    weft_shape lines = weft_shape_flat_3d(&x->shape, 1, 2),
               images = weft_shape_flat_3d(&shape, 1, 2);
    weft_value *ids = weft_reshape(b, weft_sub(b, positions, image_starts(b, &shape)), lines);
    weft_value *early = weft_binary(b, WEFT_LESS, ids, weft_scalar_like(b, ids, 0));
    ids = weft_select(b, early, weft_onnx_plus(b, ids, -(double)images.dims[2]), ids);
    weft_value *zeros = weft_broadcast(b, weft_scalar_like(b, x, 0), images);
    return weft_reshape(
        b, weft_scatter_elements(b, WEFT_REPLACE, zeros, ids, weft_reshape(b, x, lines), 2), shape);
}

/* How far the last window on spatial axis i reaches past the padding, as `ceil_mode` lets it. */
static int64_t overhang(const weft_window *window, int i, const weft_shape *x,
                        const weft_shape *y) {
    return coverage(window, i, y->dims[2 + i]) - window->pad_before[i] - x->dims[2 + i] -
           window->pad_after[i];
}

/* The specification does not say whether an overhang counts as padding. In PyTorch, which it cites,
 * it does not. But PyTorch has no dilated average, and there ONNX's releases disagree. */
static weft_value *lower_average_pool(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_pool_attributes pool = read_pool(b, node);
    pool.count_padding = weft_onnx_flag(b, node, "count_include_pad", false);
    weft_value *y = weft_average_pool(b, x, &pool);
    for (int i = 0; pool.count_padding && i < x->shape.rank - 2 && !weft_failed(b); i++)
        if (pool.window.dilation[i] > 1 && overhang(&pool.window, i, &x->shape, &y->shape) > 0)
            return weft_reject(b,
                               "with \"ceil_mode\" a dilated window overhangs axis %d, and ONNX's "
                               "releases disagree on whether \"count_include_pad\" counts the "
                               "overhang; set that to 0, or replace \"ceil_mode\" by \"pads\"",
                               2 + i);
    return y;
}

/* The root of a sum, which is a mean times the window's size if the overhang counts as padding. */
static weft_value *lp_pool(weft_builder *b, weft_onnx_call *node, weft_pool_attributes pool) {
    weft_value *x = node->inputs[0];
    weft_window *window = &pool.window;
    int64_t p = weft_onnx_int(b, node, "p", 2);
    weft_shape y;
    if (weft_failed(b) ||
        !weft_record(b, weft_window_output(window, pool.ceil_mode, &x->shape, &y)))
        return &b->poison;
    double places = 1;
    for (int i = 0; i < y.rank - 2; i++) {
        int64_t after = window->pad_after[i] + overhang(window, i, &x->shape, &y);
        window->pad_after[i] = after > 0 ? after : 0;
        places *= (double)window->size[i];
    }
    pool = (weft_pool_attributes){*window, .count_padding = true};
    weft_value *means = weft_average_pool(b, weft_onnx_magnitude_power(b, x, p), &pool);
    return weft_onnx_root(b, weft_scale(b, means, places), p);
}

static weft_value *lower_lp_pool(weft_builder *b, weft_onnx_call *node) {
    return lp_pool(b, node, read_pool(b, node));
}

enum {
    AVERAGE,
    LP,
    MAX
};

/* A pool and not a reduction, so that the convolutions' memory layout can stay. */
static weft_value *lower_global_pool(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_pool_attributes pool = {.window = unit_window()};
    for (int i = spatial_rank(b, x) - 1; i >= 0; i--)
        pool.window.size[i] = x->shape.dims[2 + i];
    if (node->variant == LP)
        return lp_pool(b, node, pool);
    return node->variant == MAX ? weft_max_pool(b, x, &pool) : weft_average_pool(b, x, &pool);
}

/* Adds up the windows in [N, C x places, windows]. That is the transpose of a convolution in which
 * each filter picks one place of one channel. */
static weft_value *lower_col_to_image(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_shape sizes = weft_onnx_known_shape(b, node, 1), block = weft_onnx_known_shape(b, node, 2);
    int64_t places = weft_shape_count(&block), pads[2 * WEFT_MAX_SPATIAL] = {0};
    if (!weft_onnx_expect_rank(b, x, 3, 3, "[N, C x places, windows]") ||
        sizes.rank != block.rank || block.rank > WEFT_MAX_SPATIAL || places == 0 ||
        x->shape.dims[1] % places)
        return weft_reject(b, "%s does not hold blocks %s of an image %s on 1 to 3 axes",
                           WEFT_SHAPE_TEXT(&x->shape), WEFT_SHAPE_TEXT(&block),
                           WEFT_SHAPE_TEXT(&sizes));
    weft_conv_attributes conv = {unit_window(), 1};
    read_numbers(b, node, "strides", block.rank, 1, conv.window.stride);
    read_numbers(b, node, "dilations", block.rank, 1, conv.window.dilation);
    read_numbers(b, node, "pads", 2 * block.rank, 0, pads);
    int64_t channels = x->shape.dims[1] / places;
    weft_shape images = {2 + block.rank, {x->shape.dims[0] * channels, 1}}, windows,
               filters = {images.rank, {places, 1}};
    for (int i = 0; i < block.rank; i++) {
        images.dims[2 + i] = sizes.dims[i];
        filters.dims[2 + i] = conv.window.size[i] = block.dims[i];
        conv.window.pad_before[i] = pads[i];
        conv.window.pad_after[i] = pads[block.rank + i];
    }
    if (!weft_record(b, weft_window_output(&conv.window, false, &images, &windows)))
        return &b->poison;
    windows.dims[1] = places;
    weft_value *each = weft_onnx_count_up(b, places);
    weft_value *picks =
        weft_cast(b, weft_binary(b, WEFT_EQUAL, weft_onnx_add_axis(b, each, 1), each), x->dtype);
    picks = weft_reshape(b, picks, filters);
    weft_value *y = weft_conv_transpose(b, weft_reshape(b, x, windows), picks, images, &conv);
    images.dims[0] = x->shape.dims[0];
    images.dims[1] = channels;
    return weft_reshape(b, y, images);
}

const weft_onnx_rule weft_onnx_window_rules[] = {
    {"AveragePool", 7, 1, 1, lower_average_pool, 0},
    {"CausalConvWithState", 27, 2, 4, lower_causal_conv, 0},
    {"Col2Im", 18, 3, 3, lower_col_to_image, 0},
    {"Conv", 1, 2, 3, lower_conv, 0},
    {"ConvTranspose", 1, 2, 3, lower_conv_transpose, 0},
    {"GlobalAveragePool", 1, 1, 1, lower_global_pool, AVERAGE},
    {"GlobalLpPool", 2, 1, 1, lower_global_pool, LP},
    {"GlobalMaxPool", 1, 1, 1, lower_global_pool, MAX},
    {"LpPool", 2, 1, 1, lower_lp_pool, 0},
    {"MaxPool", 1, 1, 1, lower_max_pool, 0},
    {"MaxUnpool", 9, 2, 3, lower_max_unpool, 0},
    {0},
};
