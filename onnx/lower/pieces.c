/* Operators that take pieces of tensors, or put pieces together. */
#include <inttypes.h>

#include "onnx/lower/formulas.h"

static int64_t clamp(int64_t x, int64_t low, int64_t high) {
    return x > high ? high : x < low ? low : x;
}

static weft_value *lower_concat(weft_builder *b, weft_onnx_call *node) {
    return weft_concat(b, node->inputs, node->input_count, weft_onnx_required_int(b, node, "axis"));
}

static weft_value *lower_gather(weft_builder *b, weft_onnx_call *node) {
    weft_value *table = node->inputs[0], *ids = node->inputs[1];
    int64_t axis = weft_onnx_int(b, node, "axis", 0), padding = node->source->traced.padding_id;
    weft_value *rows = weft_gather(b, table, ids, axis);
    if (!node->source->traced.has_padding_id || !node->import->training || weft_failed(b))
        return rows;
    bool is_embedding = axis == 0 && table->shape.rank == 2;
    if (node->import->model->record && !(is_embedding && padding < table->shape.dims[0]))
        return weft_reject(b,
                           WEFT_ONNX_DAMAGED_RECORD
                           ": the padding id %" PRId64 " must name a row "
                           "of a matrix, but the lookup is on axis %" PRId64 " of %s",
                           padding, axis, WEFT_SHAPE_TEXT(&table->shape));
    if (!is_embedding)
        return rows;
    /* The padding row is looked up like any other, but gets no gradient from that. */
    weft_shape column = rows->shape;
    column.dims[column.rank - 1] = 1;
    weft_value *id = weft_constant(b, WEFT_I64, (weft_shape){0}, &padding);
    weft_value *pads = weft_binary(b, WEFT_EQUAL, weft_cast(b, ids, WEFT_I64), id);
    return weft_select(b, weft_reshape(b, pads, column),
                       weft_detach(b, weft_gather(b, table, id, 0)), rows);
}

/* Python's x[start:end:step] */
static weft_value *slice_axis(weft_builder *b, weft_value *x, int axis, int64_t start, int64_t end,
                              int64_t step) {
    int64_t size = x->shape.dims[axis];
    step = clamp(step, -size - 1, size + 1);
    if (step == 0)
        return weft_reject(b, "the step on axis %d is 0", axis);
    int64_t backward = step < 0;
    start = clamp(start < 0 ? start + size : start, 0, size - backward);
    end = clamp(end < 0 ? end + size : end, -backward, size - backward);
    int64_t length = (end - start + step + (backward ? 1 : -1)) / step;
    return length > 0 && size ? weft_slice(b, x, axis, start, length, step)
                              : weft_slice(b, x, axis, 0, 0, 1);
}

static weft_value *lower_slice(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list starts = weft_onnx_moved_ints(b, node, "starts", 1, 10);
    weft_onnx_list ends = weft_onnx_moved_ints(b, node, "ends", 2, 10);
    weft_onnx_list axes = weft_onnx_moved_ints(b, node, "axes", 3, 10);
    weft_onnx_list steps = weft_onnx_known_ints(b, node, 4);
    if (!weft_onnx_expect_count(b, "starts", starts, starts.count) ||
        !weft_onnx_expect_count(b, "ends", ends, starts.count) ||
        (axes.items && !weft_onnx_expect_count(b, "axes", axes, starts.count)) ||
        (steps.items && !weft_onnx_expect_count(b, "steps", steps, starts.count)))
        return &b->poison;
    weft_onnx_axes(b, axes, x->shape.rank);
    for (int i = 0; i < starts.count && !weft_failed(b); i++)
        x = slice_axis(b, x, weft_axis(b, x, axes.items ? axes.items[i] : i), starts.items[i],
                       ends.items[i], steps.items ? steps.items[i] : 1);
    return x;
}

static weft_value *lower_split(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0)), count = node->output_count;
    weft_onnx_list sizes = weft_onnx_moved_ints(b, node, "split", 1, 13);
    if (weft_onnx_int(b, node, "num_outputs", count) != count)
        return weft_reject(b, "attribute \"num_outputs\" differs from its %d outputs", count);
    if (sizes.items && !weft_onnx_expect_count(b, "split", sizes, count))
        return &b->poison;
    int64_t round_up = node->opset >= 18 ? count - 1 : 0;
    weft_onnx_cut(b, x, axis, sizes.items, (x->shape.dims[axis] + round_up) / count, node->outputs,
                  count);
    return node->outputs[0];
}

/* A negative amount crops. A `fill` of NULL stands for zeros. */
static weft_value *pad_axis(weft_builder *b, weft_value *x, int axis, int64_t before, int64_t after,
                            weft_value *fill) {
    int64_t size = x->shape.dims[axis];
    if (before != clamp(before, -size - INT32_MAX, INT32_MAX) ||
        after != clamp(after, -size - INT32_MAX, INT32_MAX) || size + before + after < 0)
        return weft_reject(b, "cannot pad axis %d of %s by %" PRId64 " and %" PRId64, axis,
                           WEFT_SHAPE_TEXT(&x->shape), before, after);
    if (before < -size ||
        after < -size) /* it crops all of x, and some of the other end's padding */
        return weft_onnx_margin(b, x, axis, size + before + after,
                                fill ? fill : weft_scalar_like(b, x, 0));
    int64_t head = before < 0 ? -before : 0, tail = after < 0 ? -after : 0;
    if (head || tail)
        x = weft_slice(b, x, axis, head, size - head - tail, 1);
    before += head;
    after += tail;
    if (fill)
        return weft_onnx_pad(b, x, axis, before, after, fill);
    return before || after ? weft_pad(b, x, axis, before, after) : x;
}

/* In the order of the attribute's choices. */
enum {
    CONSTANT,
    EDGE,
    REFLECT,
    WRAP
};

typedef struct extension {
    int mode;
    int64_t size, before;
} extension;

/* The element that place i of the padded axis repeats. */
static double repeated_place(const void *context, int64_t i) {
    const extension *e = context;
    if (e->mode == EDGE || e->size == 1)
        return (double)clamp(i - e->before, 0, e->size - 1);
    int64_t period = e->mode == WRAP ? e->size : 2 * e->size - 2;
    int64_t place = ((i - e->before) % period + period) % period;
    return (double)(place < e->size ? place : period - place);
}

/* Pads with x's own elements. What a negative amount crops is not among them. */
static weft_value *extend_axis(weft_builder *b, weft_value *x, int axis, int64_t before,
                               int64_t after, int mode) {
    x = pad_axis(b, x, axis, clamp(before, INT64_MIN, 0), clamp(after, INT64_MIN, 0), NULL);
    extension e = {mode, x->shape.dims[axis], clamp(before, 0, INT32_MAX)};
    int64_t added = e.before + clamp(after, 0, INT32_MAX);
    if (!added)
        return x;
    if (e.size == 0)
        return weft_reject(b, "axis %d has no element to repeat", axis);
    weft_shape line = WEFT_SHAPE(e.size + added);
    return weft_gather(b, x, weft_onnx_tabulate(b, WEFT_I64, line, repeated_place, &e), axis);
}

static weft_value *pad_value(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *fill = node->inputs[2];
    if (!fill || fill->role == WEFT_CONSTANT) {
        double number = weft_onnx_moved_number(b, node, "value", 2, 11, 0);
        if (number == 0)
            return NULL;
        fill = fill ? fill : weft_scalar_like(b, x, number);
    }
    return weft_reshape(b, fill, (weft_shape){0});
}

static weft_value *lower_pad(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *fill = pad_value(b, node);
    int mode =
        weft_onnx_choice(b, node, "mode", WEFT_ONNX_CHOICES("constant", "edge", "reflect", "wrap"));
    weft_onnx_list pads = weft_onnx_moved_ints(b, node, "pads", 1, 11);
    weft_onnx_list axes = weft_onnx_known_ints(b, node, 3);
    int count = axes.items ? axes.count : x->shape.rank;
    weft_onnx_axes(b, axes, x->shape.rank);
    if (weft_failed(b) || !weft_onnx_expect_count(b, "pads", pads, 2 * count))
        return &b->poison;
    for (int i = 0; i < count; i++) {
        int axis = weft_axis(b, x, axes.items ? axes.items[i] : i);
        int64_t before = pads.items[i], after = pads.items[count + i];
        x = mode == CONSTANT ? pad_axis(b, x, axis, before, after, fill)
                             : extend_axis(b, x, axis, before, after, mode);
    }
    return x;
}

/* An odd element is cropped from the end, or added to it. */
static weft_value *lower_center_crop_pad(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_shape sizes = weft_onnx_known_shape(b, node, 1);
    weft_onnx_list axes = weft_onnx_ints(b, node, "axes");
    weft_onnx_axes(b, axes, x->shape.rank);
    weft_onnx_expect_count(b, "shape", (weft_onnx_list){sizes.dims, sizes.rank},
                           axes.items ? axes.count : x->shape.rank);
    for (int i = 0; i < sizes.rank && !weft_failed(b); i++) {
        int axis = weft_axis(b, x, axes.items ? axes.items[i] : i);
        int64_t change = sizes.dims[i] - x->shape.dims[axis];
        x = pad_axis(b, x, axis, change / 2, change - change / 2, NULL);
    }
    return x;
}

/* Trilu(x, k) keeps x[i, j] where j - i >= k if `upper`, and where j - i <= k if not. */
static weft_value *lower_trilu(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_value *k = node->inputs[1] ? weft_reshape(b, node->inputs[1], (weft_shape){0})
                                    : weft_scalar(b, WEFT_I64, 0);
    int64_t rows = x->shape.dims[weft_axis(b, x, -2)], columns = x->shape.dims[weft_axis(b, x, -1)];
    weft_value *i = weft_reshape(b, weft_onnx_count_up(b, rows), WEFT_SHAPE(rows, 1));
    weft_value *diagonal = weft_sub(b, weft_onnx_count_up(b, columns), i);
    weft_value *kept = weft_onnx_flag(b, node, "upper", true)
                           ? weft_binary(b, WEFT_LESS_EQUAL, k, diagonal)
                           : weft_binary(b, WEFT_LESS_EQUAL, diagonal, k);
    return weft_select(b, kept, x, weft_scalar_like(b, x, 0));
}

const weft_onnx_rule weft_onnx_piece_rules[] = {
    {"CenterCropPad", 18, 2, 2, lower_center_crop_pad, 0},
    {"Concat", 4, 1, WEFT_VARIADIC, lower_concat, 0},
    {"Gather", 1, 2, 2, lower_gather, 0},
    {"Pad", 2, 1, 4, lower_pad, 0},
    {"Slice", 1, 1, 5, lower_slice, 0},
    {"Split", 2, 1, 2, lower_split, 0},
    {"Trilu", 14, 1, 2, lower_trilu, 0},
    {0},
};
