/* For each operator that can hold the batch size in a constant, the constant at the new size. */
#include "onnx/import/refit.h"

/* How many primitives back a tensor is followed, to find that it only repeats. */
#define MAX_STEPS 64

static const weft_value *as_exported(const weft_onnx_scope *scope, const char *name) {
    return weft_onnx_value_in(&scope->refit->exported, name);
}

/* A single sample fits on any axis at its place in row-major order, with `before` elements ahead
 * of it. Likeliest is one of size one, then the one that the target leaves open, and then the
 * heads that follow it, or else the positions before it. */
static int likeliest_axis(const weft_shape *shape, int64_t before, int old_axis,
                          weft_onnx_list target) {
    int best = -1, best_score = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t ahead = weft_shape_span(shape, 0, axis);
        if (before % ahead || ahead * shape->dims[axis] % before)
            continue;
        int score = shape->dims[axis] == 1                            ? 4 + (axis == old_axis)
                    : axis < target.count && target.items[axis] == -1 ? 3
                    : ahead != before                                 ? 1
                                      : 2 * (axis < shape->rank - 1);
        best = score > best_score ? axis : best;
        best_score = score > best_score ? score : best_score;
    }
    return best;
}

static void refit_reshape(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node) {
    weft_onnx_refit *refit = scope->refit;
    const weft_onnx_node *source = node->source;
    const weft_placement *samples = weft_onnx_samples_in(scope, source->inputs[0]);
    const weft_value *result = as_exported(scope, source->outputs[0]);
    if (!samples || !result || weft_shape_count(&result->shape) == 0)
        return;
    weft_shape shape = result->shape;
    const weft_placement *known = weft_onnx_samples_in(scope, source->outputs[0]);
    int axis = known ? known->axis : -1;
    if (refit->exported_batch == 1) {
        const weft_shape *from = &as_exported(scope, source->inputs[0])->shape;
        weft_onnx_list target = node->inputs[1]->shape.rank == 1 ? weft_onnx_known_ints(b, node, 1)
                                                                 : (weft_onnx_list){0};
        axis = likeliest_axis(&shape, weft_shape_span(from, 0, samples->axis) * samples->outer,
                              samples->axis, target);
        bool stays_first =
            axis == 0 && samples->axis == 0 && from->dims[0] == 1 && shape.dims[0] == 1;
        if (!stays_first && !refit->guess)
            refit->guess = source;
    }
    if (axis < 0)
        return;
    shape.dims[axis] = shape.dims[axis] / refit->exported_batch * refit->batch;
    node->inputs[1] = weft_constant(b, WEFT_I64, WEFT_SHAPE(shape.rank), shape.dims);
}

/* Sizes that left the samples' axis as it was still do so. */
static void refit_sizes(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node,
                        int input) {
    const char *name = node->source->inputs[0];
    const weft_shape *now = &node->inputs[0]->shape;
    int axis = weft_onnx_batch_axis(scope, name);
    if (axis < 0 || input >= node->input_count || !node->inputs[input])
        return;
    weft_shape sizes = weft_onnx_known_shape(b, node, input);
    int at = axis + sizes.rank - now->rank;
    if (at < 0 || sizes.dims[at] != as_exported(scope, name)->shape.dims[axis])
        return;
    sizes.dims[at] = now->dims[axis];
    node->inputs[input] = weft_constant(b, WEFT_I64, WEFT_SHAPE(sizes.rank), sizes.dims);
}

static bool data_repeats(const char *data, const weft_value *x, int axis) {
    weft_shape flat = weft_shape_flat_3d(&x->shape, axis, axis + 1);
    size_t slice = (size_t)flat.dims[2] * weft_dtype_size(x->dtype);
    size_t run = (size_t)flat.dims[1] * slice;
    for (int64_t i = 0; run && i < flat.dims[0]; i++, data += run)
        if (memcmp(data, data + slice, run - slice) != 0)
            return false;
    return true;
}

/* Whether all slices of x along the axis are equal, whatever the weights become. */
static bool repeats(const weft_value *x, int axis, int *steps) {
    const weft_node *node = x->producer;
    if (x->shape.dims[axis] == 1 || x->data)
        return !x->data || data_repeats(x->data, x, axis);
    if (!node || !node->input_count || ++*steps > MAX_STEPS)
        return false;
    const weft_value *from = node->inputs[0];
    if (node->op == &weft_op_transpose)
        return repeats(from, (int)((const weft_transpose_attributes *)node->attributes)->axes[axis],
                       steps);
    if (node->op == &weft_op_slice)
        return repeats(from, axis, steps);
    if (node->op == &weft_op_matmul) /* rows repeat as the first factor's do */
        return axis == x->shape.rank - 2 &&
               !((const weft_matmul_attributes *)node->attributes)->transpose_a &&
               repeats(from, axis, steps);
    if (node->op == &weft_op_gather) {
        const weft_value *ids = node->inputs[1];
        int64_t own = axis - ((const weft_axis_attributes *)node->attributes)->axis;
        return own >= 0 && own < ids->shape.rank && repeats(ids, (int)own, steps);
    }
    for (int i = 0; node->op->is_view && i < from->shape.rank; i++)
        if (from->shape.dims[i] == x->shape.dims[axis] &&
            weft_shape_span(&from->shape, 0, i) == weft_shape_span(&x->shape, 0, axis))
            return repeats(from, i, steps);
    bool all = node->op->elementwise;
    for (int i = 0; all && i < node->input_count; i++)
        all = node->inputs[i]->shape.rank == x->shape.rank && repeats(node->inputs[i], axis, steps);
    return all;
}

static bool input_repeats(const weft_onnx_call *node, int input, int axis) {
    const weft_onnx_initializer *stored = node->initializers[input];
    int steps = 0;
    return stored && stored->use == WEFT_ONNX_CONSTANT
               ? data_repeats(stored->data, node->inputs[input], axis)
               : repeats(node->inputs[input], axis, &steps);
}

/* The sizes may follow the batch, while what they expand was repeated for each exported sample. */
static void refit_expanded(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node) {
    weft_shape sizes = weft_onnx_known_shape(b, node, 1), shape = node->inputs[0]->shape;
    for (int i = 1; i <= shape.rank && i <= sizes.rank; i++) {
        int axis = shape.rank - i;
        if (sizes.dims[sizes.rank - i] != shape.dims[axis] && shape.dims[axis] > 1 &&
            shape.dims[axis] / scope->refit->exported_batch * scope->refit->batch ==
                sizes.dims[sizes.rank - i] &&
            input_repeats(node, 0, axis)) {
            node->inputs[0] = weft_slice(b, node->inputs[0], axis, 0, 1, 1);
            return;
        }
    }
}

/* The operators whose inputs line up from the last axis. */
typedef struct junction {
    const char *types; /* each between spaces */
    int first_input;   /* of those that line up with the others */
    int own_axes;      /* how many of the last do not */
    bool broadcasts;
} junction;

static const junction junctions[] = {
    {" Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub "
     "Sum Where Xor ",
     0, 0, true},
    {" MatMul ", 0, 2, true},
    {" Attention ", 3, 2, true},
    {" Concat ", 0, 0, false},
    {" GRU LSTM RNN ", 5, 1, false},
};

static const junction *junction_of(const weft_onnx_node *node) {
    size_t length = strlen(node->type);
    for (int i = 0; length && i < WEFT_COUNT_OF(junctions); i++)
        for (const char *at = junctions[i].types + 1; (at = strstr(at, node->type)); at++)
            if (at[-1] == ' ' && at[length] == ' ')
                return &junctions[i];
    return NULL;
}

/* A mask, a class token or a first state that was repeated for each exported sample is repeated
 * for each present one. `samples` names an input that has them. */
static void refit_repeats(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node,
                          const junction *joins, const char *samples) {
    const weft_shape *now = &weft_onnx_value_in(scope, samples)->shape;
    int along = weft_onnx_batch_axis(scope, samples);
    int64_t exported = as_exported(scope, samples)->shape.dims[along];
    if (along >= now->rank - joins->own_axes ||
        (weft_node_is(node->source, "Concat") &&
         (weft_onnx_int(b, node, "axis", 0) - along) % now->rank == 0))
        return;
    for (int i = joins->first_input; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        int axis = x ? along + x->shape.rank - now->rank : -1;
        if (axis < 0 || x->shape.dims[axis] != exported || (joins->broadcasts && exported == 1) ||
            weft_onnx_batch_axis(scope, node->source->inputs[i]) >= 0 ||
            !input_repeats(node, i, axis))
            continue;
        weft_shape shape = x->shape;
        shape.dims[axis] = joins->broadcasts ? 1 : now->dims[along];
        node->inputs[i] = weft_broadcast(b, weft_slice(b, x, axis, 0, 1, 1), shape);
    }
}

void weft_onnx_refit_inputs(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node) {
    const weft_onnx_node *source = node->source;
    const junction *joins = junction_of(source);
    if (weft_node_is(source, "Reshape") && !weft_onnx_is_dynamic(scope, source->inputs[1]))
        refit_reshape(b, scope, node);
    if (weft_node_is(source, "Expand") && weft_onnx_is_dynamic(scope, source->inputs[1]))
        refit_expanded(b, scope, node);
    if (weft_node_is(source, "Expand") || weft_node_is(source, "Resize"))
        refit_sizes(b, scope, node, weft_node_is(source, "Expand") ? 1 : 3);
    for (int i = 0; joins && i < node->input_count; i++) {
        if (weft_onnx_batch_axis(scope, source->inputs[i]) >= 0) {
            refit_repeats(b, scope, node, joins, source->inputs[i]);
            return;
        }
    }
}
