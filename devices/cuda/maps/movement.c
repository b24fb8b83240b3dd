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

/* From `from_start` of an input to `to_start` of the output, in elements. */
static weft_status move(const weft_executor *executor, weft_walk walk, const weft_operand *from,
                        int64_t to_start, int64_t from_start) {
    const weft_operand *y = executor->outputs;
    int64_t size = (int64_t)weft_dtype_size(y->tensor.dtype);
    return weft_cuda_move(
        executor, y->tensor.dtype, walk, weft_cuda_offset(y->tensor.data, to_start * size),
        weft_cuda_offset(from->tensor.data, from_start * size), y->request == WEFT_ADD_TO);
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
    return move(executor, weft_cuda_walk(operands, 2), executor->inputs, 0, 0);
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
    return weft_cuda_follow_input(executor, 0);
}

/* Moves between all of `part` and its image in the other operand, which is that slice of it. */
static weft_status move_part(const weft_executor *executor, const weft_operand *from,
                             const weft_operand *part, weft_slice_attributes slice) {
    const weft_operand *to = executor->outputs, *whole = part == to ? from : to;
    if (!weft_count_of(part))
        return NULL;
    weft_walk walk = WEFT_NEW_WALK;
    for (int position = 0; position < to->tensor.shape.rank; position++) {
        int axis = weft_cuda_axis_at(whole, position);
        int64_t length = part->tensor.shape.dims[axis], in_part = weft_cuda_stride(part, axis);
        int64_t step = axis == slice.axis && length > 1 ? slice.step : 1;
        int64_t in_whole = step * weft_cuda_stride(whole, axis);
        weft_walk_add_axis(&walk, length,
                           part == to ? WEFT_STRIDES(in_part, in_whole)
                                      : WEFT_STRIDES(in_whole, in_part));
    }
    int64_t start = slice.start * weft_cuda_stride(whole, (int)slice.axis);
    return move(executor, walk, from, part == to ? 0 : start, part == to ? start : 0);
}

static weft_status run_slice(weft_executor *executor) {
    return move_part(executor, executor->inputs, executor->outputs,
                     *(const weft_slice_attributes *)executor->attributes);
}

static weft_status run_pad(weft_executor *executor) {
    const weft_operand *y = executor->outputs;
    if (y->request != WEFT_ADD_TO)
        WEFT_TRY(weft_cuda_clear(executor, y->tensor.data, weft_operand_bytes(y)));
    return move_part(executor, executor->inputs, executor->inputs,
                     *(const weft_slice_attributes *)executor->attributes);
}

static weft_status run_take_share(weft_executor *executor) {
    const weft_share *share = &((const weft_take_share_attributes *)executor->attributes)->share;
    weft_walk walk = WEFT_NEW_WALK;
    weft_walk_add_axis(&walk, share->groups,
                       WEFT_STRIDES(share->runs * share->length, share->group_stride));
    weft_walk_add_axis(&walk, share->runs, WEFT_STRIDES(share->length, share->stride));
    weft_walk_add_axis(&walk, share->length, WEFT_STRIDES(1, 1));
    return move(executor, walk, executor->inputs, 0, share->offset);
}

/* If any part has its channels last, a convolution probably wants the whole so too. */
static weft_status prepare_concat(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    int leader = executor->input_count - 1;
    while (leader > 0 && !weft_is_channels_last(&executor->inputs[leader]))
        leader--;
    return weft_cuda_follow_input(executor, leader);
}

static weft_status run_concat(weft_executor *executor) {
    weft_slice_attributes image = {((const weft_axis_attributes *)executor->attributes)->axis,
                                   .step = 1};
    for (int i = 0; i < executor->input_count; i++) {
        const weft_operand *part = &executor->inputs[i];
        WEFT_TRY(move_part(executor, part, part, image));
        image.start += part->tensor.shape.dims[image.axis];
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
    {"slice", {.takes_layouts = true, .adds = true, .prepare = prepare_slice, .run = run_slice}},
    {"pad", {.takes_layouts = true, .adds = true, .prepare = prepare_slice, .run = run_pad}},
    {"take_share", {.run = run_take_share}},
    {"concat", {.takes_layouts = true, .prepare = prepare_concat, .run = run_concat}},
    {0},
};
