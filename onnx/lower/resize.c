/* Resize and Upsample. Axis by axis, each result is a weighted sum of a few neighbours, its taps,
 * whose places and weights are worked out at import. */
#include <math.h>
#include <string.h>

#include "onnx/lower/formulas.h"

/* In the order of their attributes' choices. */
enum {
    NEAREST,
    LINEAR,
    CUBIC
};
enum {
    ROUND_DOWN,
    ROUND_UP,
    FLOOR,
    CEIL,
    CEIL_IF_SHRINKING /* not a choice: what opset 10 does */
};
enum {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};
enum {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH,
    CORNERS,
    ASYMMETRIC,
    HALF_PIXEL_NEAREST,
    CROP
};

typedef struct method {
    int filter, rounding, mapping;
    bool antialias, exclude_outside;
    double cubic_a, extrapolation;
} method;

/* One axis. The scale is a fraction, so that a coordinate that should be whole comes out whole. */
typedef struct stretch {
    const method *method;
    int64_t from, to;
    double numerator, denominator;
    double start, end; /* of the region to crop, as fractions */
} stretch;

/* Where in the input result i lies. */
static double source_of(const stretch *s, int64_t i) {
    double from = (double)s->from, last = from - 1, at = (double)i;
    double to = (double)s->to;
    double centre = (at + 0.5) * s->denominator / s->numerator;
    switch (s->method->mapping) {
    case SYMMETRIC:
        return centre - 0.5 + (from - to * s->denominator / s->numerator) / 2;
    case PYTORCH:
        return s->to > 1 ? centre - 0.5 : 0;
    case CORNERS:
        return s->to > 1 ? at * last / (to - 1) : 0;
    case ASYMMETRIC:
        return at * s->denominator / s->numerator;
    case HALF_PIXEL_NEAREST:
        return centre;
    case CROP:
        return s->to > 1 ? s->start * last + at * (s->end - s->start) * last / (to - 1)
                         : (s->start + s->end) * last / 2;
    default:
        return centre - 0.5;
    }
}

static double clamped(const stretch *s, double place) {
    return fmax(0, fmin(place, (double)s->from - 1));
}

static double nearest_place(const void *context, int64_t i) {
    const stretch *s = context;
    /* A scale is a float32, so its last bit must not decide the rounding. */
    double x = s->denominator == 1 ? (float)source_of(s, i) : source_of(s, i);
    const double rounded[] = {ceil(x - 0.5), floor(x + 0.5), floor(x), ceil(x),
                              s->numerator < s->denominator ? ceil(x) : floor(x)};
    return clamped(s, rounded[s->method->rounding]);
}

/* Antialiasing widens the filter as much as the axis shrinks. */
static double width_of(const stretch *s) {
    return s->method->antialias ? fmax(1, s->denominator / s->numerator) : 1;
}

/* The taps on each side. */
static double reach_of(const stretch *s) {
    return ceil((s->method->filter == CUBIC ? 2 : 1) * width_of(s));
}

/* These three take an index into [taps, results]. */
static double unclamped_place(const stretch *s, int64_t index) {
    int64_t tap = index / s->to;
    return floor(source_of(s, index % s->to)) + 1 - reach_of(s) + (double)tap;
}

static double tap_place(const void *context, int64_t index) {
    return clamped(context, unclamped_place(context, index));
}

/* A triangle, or Keys's cubic. */
static double tap_weight(const void *context, int64_t index) {
    const stretch *s = context;
    double place = unclamped_place(s, index), a = s->method->cubic_a;
    double d = fabs(place - source_of(s, index % s->to)) / width_of(s);
    if (s->method->exclude_outside && place != clamped(s, place))
        return 0;
    if (s->method->filter == LINEAR)
        return fmax(0, 1 - d);
    return d <= 1 ? ((a + 2) * d - a - 3) * d * d + 1 : d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

static double is_inside(const void *context, int64_t i) {
    return clamped(context, source_of(context, i)) == source_of(context, i);
}

static weft_value *filtered(weft_builder *b, weft_value *x, int axis, const stretch *s) {
    weft_shape taps = WEFT_SHAPE((int64_t)fmin(2 * reach_of(s), INT32_MAX), s->to);
    weft_value *places = weft_onnx_tabulate(b, WEFT_I64, taps, tap_place, s);
    weft_value *weights = weft_onnx_tabulate(b, x->dtype, taps, tap_weight, s);
    weights =
        weft_div(b, weights, weft_onnx_nonzero(b, weft_reduce(b, WEFT_REDUCE_SUM, weights, 1)));
    for (int i = axis + 1; i < x->shape.rank; i++)
        weights = weft_onnx_add_axis(b, weights, -1);
    weft_value *terms = weft_mul(b, weft_gather(b, x, places, axis), weights);
    return weft_onnx_drop_axes(b, weft_reduce(b, WEFT_REDUCE_SUM, terms, INT64_C(1) << axis),
                               INT64_C(1) << axis);
}

static weft_value *resize_axis(weft_builder *b, weft_value *x, int axis, const stretch *s) {
    if (s->to == s->from && s->numerator == s->denominator && s->start == 0 && s->end == 1)
        return x;
    if (s->to == 0)
        return weft_slice(b, x, axis, 0, 0, 1);
    if (s->from == 0 || s->to < 0)
        return weft_reject(b, "cannot resize axis %d of %s to %lld", axis,
                           WEFT_SHAPE_TEXT(&x->shape), (long long)s->to);
    weft_shape line = WEFT_SHAPE(s->to);
    if (s->method->filter == NEAREST)
        x = weft_gather(b, x, weft_onnx_tabulate(b, WEFT_I64, line, nearest_place, s), axis);
    else if (weft_onnx_expect_float(b, x))
        x = filtered(b, x, axis, s);
    if (s->method->mapping != CROP)
        return x;
    weft_value *inside = weft_onnx_tabulate(b, WEFT_BOOL, line, is_inside, s);
    return weft_select(b, weft_onnx_along(b, inside, axis, x->shape.rank), x,
                       weft_scalar_like(b, x, s->method->extrapolation));
}

/* Before opset 11 a node does not say how `nearest` rounds. ONNX's example and ONNX Runtime round
 * up on an axis that shrinks. PyTorch rounds down, and a file means what its exporter computes. */
static int early_rounding(const weft_onnx_model *model) {
    bool pytorch = model->producer && !strncmp(model->producer, "pytorch", strlen("pytorch"));
    return pytorch ? FLOOR : CEIL_IF_SHRINKING;
}

static method read_method(weft_builder *b, weft_onnx_call *node) {
    method m = {.rounding = early_rounding(node->import->model), .mapping = ASYMMETRIC};
    m.filter = weft_onnx_choice(b, node, "mode", WEFT_ONNX_CHOICES("nearest", "linear", "cubic"));
    if (node->variant)
        return m;
    m.rounding = weft_onnx_choice(
        b, node, "nearest_mode",
        WEFT_ONNX_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    m.mapping =
        weft_onnx_choice(b, node, "coordinate_transformation_mode",
                         WEFT_ONNX_CHOICES("half_pixel", "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners", "asymmetric",
                                           "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    m.antialias = weft_onnx_flag(b, node, "antialias", false);
    m.exclude_outside = weft_onnx_flag(b, node, "exclude_outside", false);
    m.cubic_a = weft_onnx_float(b, node, "cubic_coeff_a", -0.75);
    m.extrapolation = weft_onnx_float(b, node, "extrapolation_value", 0);
    return m;
}

/* Reads a list of `count` numbers. Returns false if it is left out, empty or rejected. */
static bool read_numbers(weft_builder *b, const char *name, const weft_value *list, int count,
                         double *numbers) {
    if (!list || weft_shape_count(&list->shape) == 0 ||
        !weft_onnx_expect_shape(b, name, list, WEFT_SHAPE(count)))
        return false;
    weft_convert(numbers, WEFT_F64, list->data, list->dtype, count);
    return true;
}

static const weft_value *scales_of(weft_builder *b, weft_onnx_call *node) {
    if (node->opset >= 9)
        return weft_onnx_known(b, node, node->variant ? 1 : 2);
    const weft_onnx_attribute *scales = weft_onnx_attribute_of(b, node, "scales", WEFT_ONNX_FLOATS);
    return scales ? weft_constant(b, scales->dtype, scales->shape, scales->data) : NULL;
}

static int64_t size_from(double size) {
    return size >= 0 && size <= WEFT_MAX_ELEMENTS ? (int64_t)size : -1;
}

/* Gives all axes the smallest scale among them, or the largest. */
static void keep_aspect_ratio(stretch *axes, int count, int policy) {
    stretch chosen = axes[0];
    for (const stretch *s = axes; s < axes + count; s++)
        if ((s->numerator * chosen.denominator < chosen.numerator * s->denominator) ==
            (policy == NOT_LARGER))
            chosen = *s;
    for (stretch *s = axes; s < axes + count; s++) {
        s->numerator = chosen.numerator;
        s->denominator = chosen.denominator;
        s->to = size_from((double)s->from * s->numerator / s->denominator + 0.5);
    }
}

static void read_scales(weft_builder *b, weft_onnx_call *node, stretch *axes, int count) {
    double numbers[WEFT_MAX_RANK] = {0};
    bool scaled = read_numbers(b, "scales", scales_of(b, node), count, numbers);
    bool sized =
        !node->variant && read_numbers(b, "sizes", weft_onnx_known(b, node, 3), count, numbers);
    if (scaled == sized)
        weft_reject(b, "must have either \"scales\" or \"sizes\"");
    for (int i = 0; i < count; i++) {
        stretch *s = &axes[i];
        s->numerator = numbers[i];
        s->denominator = scaled ? 1 : (double)s->from;
        s->to = size_from(scaled ? (float)(numbers[i] * (double)s->from) : numbers[i]);
        if (scaled && !(numbers[i] > 0))
            weft_reject(b, "a scale is %g, but must be positive", numbers[i]);
    }
    int policy = weft_onnx_choice(b, node, "keep_aspect_ratio_policy",
                                  WEFT_ONNX_CHOICES("stretch", "not_larger", "not_smaller"));
    if (sized && policy != STRETCH)
        keep_aspect_ratio(axes, count, policy);
}

static weft_value *lower_resize(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    method m = read_method(b, node);
    weft_onnx_list listed = weft_onnx_ints(b, node, "axes");
    weft_onnx_axes(b, listed, x->shape.rank);
    if (weft_failed(b))
        return &b->poison;
    int count = listed.items ? listed.count : x->shape.rank, axes[WEFT_MAX_RANK] = {0};
    double region[2 * WEFT_MAX_RANK] = {0};
    bool crops =
        m.mapping == CROP && read_numbers(b, "roi", weft_onnx_known(b, node, 1), 2 * count, region);
    stretch stretches[WEFT_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        axes[i] = listed.items ? weft_axis(b, x, listed.items[i]) : i;
        stretches[i] = (stretch){&m, x->shape.dims[axes[i]], .start = crops ? region[i] : 0,
                                 .end = crops ? region[count + i] : 1};
    }
    read_scales(b, node, stretches, count);
    /* The last axis is the slowest to gather, so it goes before the others have grown. */
    for (int i = count - 1; i >= 0 && !weft_failed(b); i--)
        x = resize_axis(b, x, axes[i], &stretches[i]);
    return x;
}

/* The variant says that it is the early form, which takes only scales. */
const weft_onnx_rule weft_onnx_resize_rules[] = {
    {"Resize", 10, 2, 2, lower_resize, true},
    {"Resize", 11, 1, 4, lower_resize, false},
    {"Upsample", 7, 1, 1, lower_resize, true},
    {"Upsample", 9, 2, 2, lower_resize, true},
    {0},
};
