/* Primitives that move elements to places that their attributes fix. Each is a strided copy. */
#include "devices/cuda/layout.h"

enum {
    LEAST_TURNED = 16, /* a shorter side would leave most of a tile empty */
};

/* The axis of a walk along which the source has neighbours, if the destination's is another and
 * both are long. Otherwise -1. */
static int turned_axis(const weft_walk *walk) {
    if (walk->strides[walk->last][0] != 1 || walk->sizes[walk->last] < LEAST_TURNED)
        return -1;
    int axis = walk->last - 1;
    while (axis >= 0 && (walk->strides[axis][1] != 1 || walk->sizes[axis] < LEAST_TURNED))
        axis--;
    return axis;
}

/* Moves all of input 0. */
static weft_status rearrange(const weft_executor *executor, weft_walk walk) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    size_t size = weft_dtype_size(dtype);
    int turned = turned_axis(&walk);
    if (turned < 0 || (size != 2 && size != 4))
        return weft_cuda_move(executor, dtype, walk, weft_out(executor, 0), weft_in(executor, 0),
                              false);
    weft_turn turn = {.stack = WEFT_NEW_WALK,
                      .to = weft_out(executor, 0),
                      .from = weft_in(executor, 0),
                      .rows = walk.sizes[walk.last],
                      .columns = walk.sizes[turned],
                      .to_stride = walk.strides[turned][0],
                      .from_stride = walk.strides[walk.last][1],
                      .is_short = size == 2};
    for (int axis = 0; axis < walk.last; axis++)
        if (axis != turned)
            weft_walk_add_axis(&turn.stack, walk.sizes[axis], walk.strides[axis]);
    int64_t tiles = weft_divide_up(turn.rows, WEFT_TILE) * weft_divide_up(turn.columns, WEFT_TILE);
    return weft_launch_turn_tiles(executor, &turn, turn.stack.count * tiles, WEFT_BLOCK);
}

/* From `from_start` of input 0 to `to_start` of the output, in elements. */
static weft_status move(const weft_executor *executor, weft_walk walk, int64_t to_start,
                        int64_t from_start) {
    const weft_operand *y = executor->outputs;
    int64_t size = (int64_t)weft_dtype_size(y->tensor.dtype);
    return weft_cuda_move(
        executor, y->tensor.dtype, walk, weft_cuda_offset(y->tensor.data, to_start * size),
        weft_cuda_offset(weft_in(executor, 0), from_start * size), y->request == WEFT_ADD_TO);
}

static weft_status prepare_copy(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_operand *x = executor->inputs;
    weft_operand *y = executor->outputs;
    y->overwrites = x->layout == y->layout && weft_operand_bytes(x) == weft_operand_bytes(y);
    return NULL;
}

static weft_status run_copy(weft_executor *executor) {
    const weft_operand *x = executor->inputs, *y = executor->outputs;
    if (weft_dtype_size(x->tensor.dtype) != weft_dtype_size(y->tensor.dtype))
        return weft_cuda_convert(executor, y, x, NULL);
    if (x->layout == y->layout) {
        weft_walk bytes = WEFT_NEW_WALK;
        weft_walk_add_axis(&bytes, (int64_t)weft_operand_bytes(y), WEFT_STRIDES(1, 1));
        return x->tensor.data == y->tensor.data
                   ? NULL
                   : weft_cuda_move(executor, WEFT_U8, bytes, y->tensor.data, x->tensor.data,
                                    false);
    }
    return rearrange(executor, weft_cuda_walk((const weft_operand *[]){y, x}, 2));
}

static weft_status run_broadcast(weft_executor *executor) {
    const weft_operand *operands[] = {executor->outputs, executor->inputs};
    return move(executor, weft_cuda_walk(operands, 2), 0, 0);
}

static weft_status run_transpose(weft_executor *executor) {
    const int64_t *axes = ((const weft_transpose_attributes *)executor->attributes)->axes;
    const weft_shape *y = weft_out_shape(executor, 0);
    weft_walk walk = WEFT_NEW_WALK;
    for (int axis = 0; axis < y->rank; axis++)
        weft_walk_add_axis(&walk, y->dims[axis],
                           WEFT_STRIDES(weft_stride(y, axis),
                                        weft_cuda_stride(executor->inputs, (int)axes[axis])));
    return rearrange(executor, walk);
}

static weft_status prepare_slice(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_operand *y = executor->outputs;
    if (y->request == WEFT_ADD_TO && weft_arithmetic_dtype(y->tensor.dtype) > WEFT_F64)
        y->request = WEFT_WRITE;
    return NULL;
}

/* Moves between all of the smaller operand and its image in the larger. */
static weft_status move_part(const weft_executor *executor, bool pads) {
    const weft_slice_attributes *slice = executor->attributes;
    const weft_shape *x = weft_in_shape(executor, 0), *y = weft_out_shape(executor, 0);
    int axis = (int)slice->axis;
    weft_shape part = weft_shape_flat_3d(pads ? x : y, axis, axis + 1);
    int64_t whole = (pads ? y : x)->dims[axis], inner = part.dims[2];
    if (!weft_shape_count(&part))
        return NULL;
    int64_t in_part[] = {part.dims[1] * inner, inner, 1};
    int64_t in_whole[] = {whole * inner, part.dims[1] > 1 ? slice->step * inner : 0, 1};
    weft_walk walk = WEFT_NEW_WALK;
    for (int i = 0; i < 3; i++)
        weft_walk_add_axis(
            &walk, part.dims[i],
            WEFT_STRIDES((pads ? in_whole : in_part)[i], (pads ? in_part : in_whole)[i]));
    return move(executor, walk, pads ? slice->start * inner : 0, pads ? 0 : slice->start * inner);
}

static weft_status run_slice(weft_executor *executor) {
    return move_part(executor, false);
}

static weft_status run_pad(weft_executor *executor) {
    const weft_operand *y = executor->outputs;
    if (y->request != WEFT_ADD_TO)
        WEFT_TRY(weft_cuda_clear(executor, y->tensor.data, weft_operand_bytes(y)));
    return move_part(executor, true);
}

static weft_status run_take_share(weft_executor *executor) {
    const weft_share *share = &((const weft_take_share_attributes *)executor->attributes)->share;
    weft_walk walk = WEFT_NEW_WALK;
    weft_walk_add_axis(&walk, share->groups,
                       WEFT_STRIDES(share->runs * share->length, share->group_stride));
    weft_walk_add_axis(&walk, share->runs, WEFT_STRIDES(share->length, share->stride));
    weft_walk_add_axis(&walk, share->length, WEFT_STRIDES(1, 1));
    return move(executor, walk, 0, share->offset);
}

static weft_status run_concat(weft_executor *executor) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    const weft_tensor *y = &executor->outputs[0].tensor;
    weft_shape joined = weft_shape_flat_2d(&y->shape, axis);
    char *to = y->data;
    for (int i = 0; i < executor->input_count; i++) {
        int64_t width = weft_shape_flat_2d(weft_in_shape(executor, i), axis).dims[1];
        weft_walk walk = WEFT_NEW_WALK;
        weft_walk_add_axis(&walk, joined.dims[0], WEFT_STRIDES(joined.dims[1], width));
        weft_walk_add_axis(&walk, width, WEFT_STRIDES(1, 1));
        WEFT_TRY(weft_cuda_move(executor, y->dtype, walk, to, weft_in(executor, i), false));
        to += (size_t)width * weft_dtype_size(y->dtype);
    }
    return NULL;
}

const weft_named_kernel weft_cuda_movement[] = {
    {"copy", {.takes_layouts = true, .prepare = prepare_copy, .run = run_copy}},
    {"detach", {.prepare = prepare_copy, .run = run_copy}},
    {"reshape", {.prepare = prepare_copy, .run = run_copy}},
    {"bit_cast", {.prepare = prepare_copy, .run = run_copy}},
    {"broadcast", {.run = run_broadcast}},
    {"transpose", {.takes_layouts = true, .run = run_transpose}},
    {"slice", {.adds = true, .prepare = prepare_slice, .run = run_slice}},
    {"pad", {.adds = true, .prepare = prepare_slice, .run = run_pad}},
    {"take_share", {.run = run_take_share}},
    {"concat", {.run = run_concat}},
    {0},
};
