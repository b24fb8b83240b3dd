/* Operators that read an image between its pixels, at points that the model computes. */
#include <inttypes.h>

#include "onnx/lower/formulas.h"
#include "onnx/lower/windows.h"

/* In the order of their attributes' choices. */
enum {
    LINEAR,
    NEAREST,
    CUBIC
};
typedef enum edge {
    ZEROS,
    BORDER,
    REFLECTION,
    REFLECTION_AT_CENTRES
} edge;

/* The pixels that points read, and their weights. Both are [N, taps, points]. */
typedef struct taps {
    weft_value *places, *weights;
} taps;

/* Each tap's weight is a polynomial in the point's distance past the pixel before it. */
static const struct filter {
    int taps;
    double offsets[4];
    double coefficients[4][4]; /* by power, the highest first, and then by tap */
} filters[] = {
    [NEAREST] = {1, {0}, {{1}}},
    [LINEAR] = {2, {0, 1}, {{-1, 1}, {1, 0}}},
    [CUBIC] =
        {4, /* Keys's, with a = -0.75 */
         {-1, 0, 1, 2},
         {{-0.75, 1.25, -1.25, 0.75}, {1.5, -2.25, 1.5, -0.75}, {-0.75, 0, 0.75, 0}, {0, 1, 0, 0}}},
};

static weft_value *per_tap(weft_builder *b, const weft_value *like, const double *numbers,
                           int count) {
    return weft_cast(b, weft_constant(b, WEFT_F64, WEFT_SHAPE(1, count, 1), numbers), like->dtype);
}

/* The pixel that stands for one outside the image. */
static weft_value *brought_inside(weft_builder *b, weft_value *place, double size, edge rule) {
    if (rule < REFLECTION || size == 1)
        return weft_unary_with(b, WEFT_CLIP, place, 0, size - 1);
    double period = rule == REFLECTION ? 2 * size : 2 * size - 2;
    place = weft_binary(b, WEFT_MOD, place, weft_scalar_like(b, place, period));
    weft_value *turn = weft_scalar_like(b, place, period - (rule == REFLECTION));
    return weft_binary(b, WEFT_MIN, place, weft_sub(b, turn, place));
}

/* `points` is [N, 1, points], in pixels along an axis of `size`. */
static taps taps_at(weft_builder *b, weft_value *points, int64_t size, int kind, edge rule) {
    const struct filter *filter = &filters[kind];
    weft_value *pixel =
        weft_detach(b, weft_unary(b, kind == NEAREST ? WEFT_ROUND : WEFT_FLOOR, points));
    weft_value *past = weft_sub(b, points, pixel);
    weft_value *weights = per_tap(b, points, filter->coefficients[0], filter->taps);
    for (int i = 1; i < filter->taps; i++)
        weights = weft_add(b, weft_mul(b, weights, past),
                           per_tap(b, points, filter->coefficients[i], filter->taps));
    weft_value *places = weft_add(b, pixel, per_tap(b, points, filter->offsets, filter->taps));
    weft_value *inside = brought_inside(b, places, (double)size, rule);
    if (rule == ZEROS)
        weights = weft_select(b, weft_binary(b, WEFT_EQUAL, inside, places), weights,
                              weft_scalar_like(b, weights, 0));
    return (taps){weft_cast(b, inside, WEFT_I64), weft_broadcast(b, weights, places->shape)};
}

static weft_value *pairwise(weft_builder *b, weft_binary_function function, weft_value *x,
                            weft_value *y) {
    weft_value *pairs =
        weft_binary(b, function, weft_onnx_add_axis(b, x, 2), weft_onnx_add_axis(b, y, 1));
    return weft_failed(b) ? pairs : weft_reshape(b, pairs, weft_shape_flat_3d(&pairs->shape, 1, 3));
}

/* The taps on the axes so far, if there are any, crossed with those on one more axis of `size`. */
static taps crossed(weft_builder *b, taps outer, taps inner, int64_t size) {
    if (!outer.places)
        return inner;
    return (taps){pairwise(b, WEFT_ADD, weft_scale(b, outer.places, (double)size), inner.places),
                  pairwise(b, WEFT_MUL, outer.weights, inner.weights)};
}

/* From images [N, C, pixels...] to [N, C, points]. */
static weft_value *sample(weft_builder *b, weft_value *x, taps t) {
    if (!t.places || weft_failed(b))
        return &b->poison;
    const int64_t *sizes = t.places->shape.dims;
    weft_value *ids = weft_reshape(b, t.places, WEFT_SHAPE(sizes[0], 1, sizes[1] * sizes[2]));
    weft_value *read =
        weft_gather_elements(b, weft_reshape(b, x, weft_shape_flat_3d(&x->shape, 1, 2)), ids, 2);
    read = weft_reshape(b, read, WEFT_SHAPE(sizes[0], x->shape.dims[1], sizes[1], sizes[2]));
    weft_value *terms = weft_mul(b, read, weft_onnx_add_axis(b, t.weights, 1));
    return weft_onnx_drop_axes(b, weft_reduce(b, WEFT_REDUCE_SUM, terms, 1 << 2), 1 << 2);
}

/* The grid is [N, points..., coordinates]. Those run from -1 to 1, the last axis's first. */
static weft_value *lower_grid_sample(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *grid = node->inputs[1];
    int kind = weft_onnx_choice(
        b, node, "mode", WEFT_ONNX_CHOICES("linear", "nearest", "cubic", "bilinear", "bicubic"));
    kind = (const int[]){LINEAR, NEAREST, CUBIC, LINEAR, CUBIC}[kind];
    edge rule = (edge)weft_onnx_choice(b, node, "padding_mode",
                                       WEFT_ONNX_CHOICES("zeros", "border", "reflection"));
    bool corners = weft_onnx_flag(b, node, "align_corners", false);
    int spatial = x->shape.rank - 2;
    if (!weft_onnx_expect_rank(b, x, 3, 2 + WEFT_MAX_SPATIAL, "[N, C] and 1 to 3 spatial axes"))
        return &b->poison;
    weft_shape shape = x->shape, expected = x->shape;
    for (int i = 0; i < spatial; i++)
        shape.dims[2 + i] = expected.dims[1 + i] = grid->shape.dims[1 + i];
    expected.dims[1 + spatial] = spatial;
    if (!weft_onnx_expect_shape(b, "grid", grid, expected))
        return &b->poison;
    taps t = {0};
    for (int i = 0; i < spatial; i++) {
        int64_t size = x->shape.dims[2 + i];
        weft_value *points =
            weft_reshape(b, weft_slice(b, weft_cast(b, grid, x->dtype), -1, spatial - 1 - i, 1, 1),
                         WEFT_SHAPE(shape.dims[0], 1, weft_shape_span(&expected, 1, 1 + spatial)));
        points = weft_scale(b, weft_onnx_plus(b, points, 1), (double)(size - corners) / 2);
        points = weft_onnx_plus(b, points, corners ? 0 : -0.5);
        edge own = rule == REFLECTION && corners ? REFLECTION_AT_CENTRES : rule;
        t = crossed(b, t, taps_at(b, points, size, kind, own), size);
    }
    return weft_reshape(b, sample(b, x, t), shape);
}

typedef struct pixel_grid {
    weft_shape image;
    bool corners;
} pixel_grid;

/* [pixels, coordinates]: each pixel's centre from -1 to 1, the last axis's first, and then a 1. */
static double lattice_coordinate(const void *context, int64_t index) {
    const pixel_grid *l = context;
    int rank = l->image.rank, axis = rank - 1 - (int)(index % (rank - 1));
    if (axis == 1)
        return 1;
    int64_t size = l->image.dims[axis];
    int64_t place = index / (rank - 1) / weft_shape_span(&l->image, axis + 1, rank) % size;
    return size > 1 ? (double)(2 * place + 1 - size) / (double)(size - l->corners) : 0;
}

/* grid[n, pixel] = theta[n] (x, y, 1) */
static weft_value *lower_affine_grid(weft_builder *b, weft_onnx_call *node) {
    weft_value *theta = node->inputs[0];
    pixel_grid l = {weft_onnx_known_shape(b, node, 1),
                    weft_onnx_flag(b, node, "align_corners", false)};
    int spatial = l.image.rank - 2;
    if (spatial != 2 && spatial != 3)
        return weft_reject(b, "\"size\" has %d entries, but must have 4 or 5", l.image.rank);
    weft_shape shape = {l.image.rank, {theta->shape.dims[0]}};
    weft_onnx_expect_shape(b, "theta", theta, WEFT_SHAPE(shape.dims[0], spatial, spatial + 1));
    for (int i = 0; i <= spatial; i++)
        shape.dims[1 + i] = i < spatial ? l.image.dims[2 + i] : spatial;
    weft_value *points = weft_onnx_tabulate(
        b, theta->dtype, WEFT_SHAPE(weft_shape_span(&l.image, 2, l.image.rank), spatial + 1),
        lattice_coordinate, &l);
    return weft_reshape(b, weft_matmul(b, points, weft_move_axis(b, theta, 1, 2), NULL), shape);
}

/* Where the windows of each sample's `groups` groups of channels read. `offsets` and `mask` are
 * [N, groups x places in the window (x coordinates), windows...]. */
static taps deformed_taps(weft_builder *b, weft_onnx_call *node, const weft_window *window,
                          const weft_shape *y, int64_t groups) {
    weft_value *x = node->inputs[0], *offsets = node->inputs[2], *mask = node->inputs[4];
    int spatial = y->rank - 2;
    int64_t places = weft_shape_span(&node->inputs[1]->shape, 2, y->rank);
    weft_shape each = *y;
    each.dims[1] = groups * places * spatial;
    taps t = {0};
    if (!weft_onnx_expect_shape(b, "offset", offsets, each))
        return t;
    int64_t images = y->dims[0] * groups, windows = weft_shape_span(y, 2, y->rank);
    weft_shape points = WEFT_SHAPE(images, 1, places * windows);
    offsets = weft_reshape(b, offsets, WEFT_SHAPE(images, places, spatial, windows));
    for (int i = 0; i < spatial; i++) {
        weft_value *regular = weft_cast(b, weft_onnx_window_coordinates(b, window, y, i), x->dtype);
        weft_value *moved = weft_add(b, weft_reshape(b, weft_slice(b, offsets, 2, i, 1, 1), points),
                                     weft_onnx_along(b, regular, 2, 3));
        int64_t size = x->shape.dims[2 + i];
        t = crossed(b, t, taps_at(b, moved, size, LINEAR, ZEROS), size);
    }
    each.dims[1] = groups * places;
    if (mask && weft_onnx_expect_shape(b, "mask", mask, each))
        t.weights = weft_mul(b, t.weights, weft_reshape(b, mask, points));
    return t;
}

/* Samples each window's places into channels, which a window of one then convolves. */
static weft_value *lower_deform_conv(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *w = node->inputs[1];
    weft_conv_attributes conv = {{{1}, {1}, {1}, {0}, {0}}, weft_onnx_int(b, node, "group", 1)};
    weft_window window = weft_onnx_window(b, node, w);
    int64_t groups = weft_onnx_int(b, node, "offset_group", 1), channels = x->shape.dims[1];
    weft_shape y, images = x->shape;
    if (weft_failed(b) || !weft_record(b, weft_window_output(&window, false, &x->shape, &y)))
        return &b->poison;
    int64_t places = weft_shape_span(&w->shape, 2, y.rank);
    if (groups < 1 || groups > channels || channels % groups ||
        !weft_record(b, weft_shape_check(&WEFT_SHAPE(channels, places))))
        return weft_reject(b, "cannot divide %" PRId64 " channels into %" PRId64 " offset groups",
                           channels, groups);
    images.dims[0] *= groups;
    images.dims[1] /= groups;
    weft_value *columns =
        sample(b, weft_reshape(b, x, images), deformed_taps(b, node, &window, &y, groups));
    columns = weft_reshape(
        b, columns, WEFT_SHAPE(y.dims[0], channels * places, weft_shape_span(&y, 2, y.rank)));
    y.dims[1] = w->shape.dims[0];
    w = weft_reshape(b, w, weft_shape_flat_3d(&w->shape, 1, y.rank));
    return weft_reshape(b, weft_conv(b, columns, w, node->inputs[3], &conv), y);
}

/* Evenly spaced points across each box, on axis 2 or 3 of `lattice`, which is [1, boxes, rows,
 * columns]. Within a pixel of the image they read its border, and further out nothing. */
static taps box_taps(weft_builder *b, weft_value *boxes, const weft_shape *lattice, int axis,
                     int64_t size, bool half_pixel) {
    weft_value *start = weft_onnx_along(b, weft_slice(b, boxes, 1, 3 - axis, 1, 1), 1, 4);
    weft_value *end = weft_onnx_along(b, weft_slice(b, boxes, 1, 5 - axis, 1, 1), 1, 4);
    weft_value *length = weft_sub(b, end, start), *one = weft_scalar_like(b, boxes, 1);
    length = half_pixel ? length : weft_binary(b, WEFT_MAX, length, one);
    weft_value *steps = weft_cast(b, weft_onnx_indices(b, lattice, axis), boxes->dtype);
    steps = weft_scale(b, weft_onnx_plus(b, steps, 0.5), 1 / (double)lattice->dims[axis]);
    weft_value *points =
        weft_add(b, weft_onnx_plus(b, start, half_pixel ? -0.5 : 0), weft_mul(b, steps, length));
    points = weft_reshape(b, weft_broadcast(b, points, *lattice),
                          WEFT_SHAPE(1, 1, weft_shape_count(lattice)));
    weft_value *near =
        weft_binary(b, WEFT_EQUAL, weft_unary_with(b, WEFT_CLIP, points, -1, (double)size), points);
    taps t = taps_at(b, points, size, LINEAR, BORDER);
    t.weights = weft_select(b, near, t.weights, weft_scalar_like(b, points, 0));
    return t;
}

/* The mean of a few points in each bin of each box. Any box may lie in any image, so the images'
 * axis is sampled like a third spatial one. */
static weft_value *lower_roi_align(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *boxes = node->inputs[1], *owners = node->inputs[2];
    int64_t rows = weft_onnx_int(b, node, "output_height", 1), count = boxes->shape.dims[0];
    int64_t columns = weft_onnx_int(b, node, "output_width", 1);
    int64_t ratio = weft_onnx_int(b, node, "sampling_ratio", 0);
    bool half_pixel = node->opset >= 16 &&
                      !weft_onnx_choice(b, node, "coordinate_transformation_mode",
                                        WEFT_ONNX_CHOICES("half_pixel", "output_half_pixel"));
    weft_onnx_choice(b, node, "mode", WEFT_ONNX_CHOICES("avg"));
    if (ratio < 1)
        return weft_reject(b, "without a \"sampling_ratio\" the number of points depends on the "
                              "data; export with one, such as 2");
    weft_shape bins = WEFT_SHAPE(x->shape.dims[1], count, rows, ratio, columns, ratio);
    weft_onnx_expect_rank(b, x, 4, 4, "[N, C, H, W]");
    weft_onnx_expect_shape(b, "rois", boxes, WEFT_SHAPE(count, 4));
    weft_onnx_expect_shape(b, "batch_indices", owners, WEFT_SHAPE(count));
    if (!weft_record(b, weft_shape_check(&bins)) || rows < 1 || columns < 1)
        return weft_reject(b, "cannot make %" PRId64 " by %" PRId64 " bins", rows, columns);
    weft_shape lattice = WEFT_SHAPE(1, count, rows * ratio, columns * ratio);
    boxes = weft_scale(b, weft_detach(b, boxes), weft_onnx_float(b, node, "spatial_scale", 1));
    owners = weft_broadcast(b, weft_onnx_along(b, weft_as_ids(b, owners), 1, 4), lattice);
    taps t = {weft_onnx_along(b, owners, 2, 3),
              weft_with_rank(b, weft_scalar_like(b, x, 1 / (double)(ratio * ratio)), 3)};
    for (int axis = 2; axis < 4; axis++)
        t = crossed(b, t, box_taps(b, boxes, &lattice, axis, x->shape.dims[axis], half_pixel),
                    x->shape.dims[axis]);
    weft_value *y = sample(b, weft_with_rank(b, weft_move_axis(b, x, 0, 1), 5), t);
    y = weft_reduce(b, WEFT_REDUCE_SUM, weft_reshape(b, y, bins), 1 << 3 | 1 << 5);
    return weft_move_axis(b, weft_onnx_drop_axes(b, y, 1 << 3 | 1 << 5), 0, 1);
}

const weft_onnx_rule weft_onnx_sampling_rules[] = {
    {"AffineGrid", 20, 2, 2, lower_affine_grid, 0},
    {"DeformConv", 19, 3, 5, lower_deform_conv, 0},
    {"GridSample", 16, 2, 2, lower_grid_sample, 0},
    {"RoiAlign", 10, 3, 3, lower_roi_align, 0},
    {0},
};
