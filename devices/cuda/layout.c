/* Layouts, walks through them, and conversions. */
#include "devices/cuda/layout.h"

enum {
    TO,
    FROM,
    WIDEST_UNIT = 16,
};

/* Without this, channels last is row-major. */
static bool order_matters(const weft_shape *shape) {
    return shape->rank > 2 && shape->dims[0] > 0 && shape->dims[1] > 1 &&
           weft_shape_span(shape, 2, shape->rank) > 1;
}

static weft_layout channels_last_layout(const weft_shape *shape) {
    return (weft_layout){
        .elements = weft_shape_count(shape), .fingerprint = 1, .channel_block = shape->dims[1]};
}

static weft_status give_layout(const weft_executor *executor, weft_operand *operand,
                               weft_layout wanted) {
    weft_cuda *cuda = weft_cuda_of(executor);
    if ((operand->layout = weft_table_get(&cuda->layouts, &wanted, sizeof wanted)) != NULL)
        return NULL;
    weft_layout *made = weft_arena_copy(cuda->arena, &wanted, 1, sizeof wanted);
    WEFT_TRY_POINTER(operand->layout = made);
    return weft_table_put(cuda->arena, &cuda->layouts, made, sizeof *made, made);
}

weft_status weft_cuda_ask(const weft_executor *executor, weft_operand *operand,
                          bool channels_last) {
    if (operand->request == WEFT_ADD_TO)
        return NULL;
    operand->layout = NULL;
    if (!channels_last || !order_matters(&operand->tensor.shape))
        return NULL;
    return give_layout(executor, operand, channels_last_layout(&operand->tensor.shape));
}

weft_status weft_cuda_hold_in_bytes(const weft_executor *executor, weft_operand *operand) {
    int64_t size = (int64_t)weft_dtype_size(operand->tensor.dtype);
    return give_layout(
        executor, operand,
        (weft_layout){.elements = weft_divide_up(weft_count_of(operand), size), .fingerprint = 2});
}

weft_status weft_cuda_follow_input(weft_executor *executor, int input) {
    bool channels_last = weft_is_channels_last(&executor->inputs[input]);
    for (int i = 0; i < executor->input_count; i++)
        WEFT_TRY(weft_cuda_ask(executor, &executor->inputs[i], channels_last));
    for (weft_operand *y = executor->outputs; y < executor->outputs + executor->output_count; y++) {
        if (y->request == WEFT_ADD_TO && weft_is_channels_last(y) != channels_last)
            y->request = WEFT_WRITE;
        WEFT_TRY(weft_cuda_ask(executor, y, channels_last));
    }
    return NULL;
}

int weft_cuda_axis_at(const weft_operand *operand, int position) {
    if (!weft_is_channels_last(operand) || position == 0)
        return position;
    return position == operand->tensor.shape.rank - 1 ? 1 : position + 1;
}

int64_t weft_cuda_stride(const weft_operand *operand, int axis) {
    const weft_shape *shape = &operand->tensor.shape;
    int64_t stride = weft_stride(shape, axis);
    if (!weft_is_channels_last(operand) || axis == 0)
        return stride;
    return axis == 1 ? 1 : stride * shape->dims[1];
}

weft_walk weft_cuda_walk(const weft_operand *const *operands, int count) {
    const weft_shape *shape = &operands[0]->tensor.shape;
    weft_walk walk = WEFT_NEW_WALK;
    for (int position = 0; position < shape->rank; position++) {
        int axis = weft_cuda_axis_at(operands[0], position);
        int64_t strides[WEFT_WALK_OPERANDS] = {0};
        for (int i = 0; i < count; i++)
            strides[i] = weft_cuda_stride(operands[i], axis);
        weft_walk_add_axis(&walk, shape->dims[axis], strides);
    }
    return walk;
}

static bool is_like(const weft_operand *a, const weft_operand *b) {
    return weft_arithmetic_dtype(a->tensor.dtype) == weft_arithmetic_dtype(b->tensor.dtype) &&
           weft_shape_equal(&a->tensor.shape, &b->tensor.shape);
}

void weft_cuda_lay_out_map(weft_executor *executor) {
    for (weft_operand *y = executor->outputs; y < executor->outputs + executor->output_count; y++) {
        for (int i = 0; i < executor->input_count && !y->layout; i++)
            y->layout = is_like(&executor->inputs[i], y) ? executor->inputs[i].layout : NULL;
        for (int i = 0; i < executor->input_count && i < 32; i++)
            if (is_like(&executor->inputs[i], y) && executor->inputs[i].layout == y->layout &&
                executor->inputs[i].tensor.dtype == y->tensor.dtype)
                y->overwrites |= UINT32_C(1) << i;
    }
}

int64_t weft_cuda_unit(uintptr_t together) {
    together |= WIDEST_UNIT;
    return (int64_t)(together & (0 - together));
}

/* How many neighbouring elements of `size` bytes can be moved as one, of at most `most`. */
static int64_t run_width(const weft_move *move, int64_t size, int64_t most) {
    const weft_walk *walk = &move->walk;
    if (walk->strides[walk->last][TO] != 1 || walk->strides[walk->last][FROM] != 1)
        return 1;
    int64_t together = walk->sizes[walk->last] | most;
    for (int axis = 0; axis < walk->last; axis++)
        together |= walk->strides[axis][TO] | walk->strides[axis][FROM];
    together |= weft_cuda_unit((uintptr_t)move->to | (uintptr_t)move->from) / size;
    return together & -together;
}

static weft_status convert(const weft_executor *executor, weft_dtype dtype, weft_move *move) {
    move->width = run_width(move, sizeof(float), WEFT_PACK) == WEFT_PACK ? WEFT_PACK : 1;
    return weft_launch_convert_floats(executor, dtype, move, move->walk.count / move->width,
                                      WEFT_ALONE);
}

weft_status weft_cuda_move(const weft_executor *executor, weft_dtype dtype, weft_walk walk,
                           void *to, const void *from, bool adds) {
    bool rounded = dtype == WEFT_BF16;
    weft_move move = {walk, to, from, .to_rounded = rounded, .from_rounded = rounded, .adds = adds};
    if (adds)
        return convert(executor, dtype, &move);
    int64_t size = (int64_t)weft_dtype_size(dtype);
    int64_t width = run_width(&move, size, WIDEST_UNIT / size);
    for (int axis = 0; axis < walk.last; axis++) {
        move.walk.strides[axis][TO] /= width;
        move.walk.strides[axis][FROM] /= width;
    }
    move.walk.sizes[walk.last] /= width;
    move.size = size * width;
    return weft_launch_move_units(executor, &move, walk.count / width, WEFT_ALONE);
}

weft_status weft_cuda_convert(const weft_executor *executor, const weft_operand *to,
                              const weft_operand *from, const void *bias) {
    weft_move move = {.walk = WEFT_NEW_WALK,
                      .to = to->tensor.data,
                      .from = from->tensor.data,
                      .bias = bias,
                      .to_rounded = weft_is_bf16(to),
                      .from_rounded = weft_is_bf16(from),
                      .adds = to->request == WEFT_ADD_TO && to != from};
    for (int position = 0; position < to->tensor.shape.rank; position++) {
        int axis = weft_cuda_axis_at(to, position);
        weft_walk_add_axis(&move.walk,
                           weft_least(to->tensor.shape.dims[axis], from->tensor.shape.dims[axis]),
                           WEFT_STRIDES(weft_cuda_stride(to, axis), weft_cuda_stride(from, axis),
                                        bias && axis == 1));
    }
    return convert(executor, to->tensor.dtype, &move);
}

weft_access weft_cuda_access(const weft_operand *x, int64_t run, bool all_bf16) {
    if (x->tensor.dtype == WEFT_F64 || run % WEFT_VECTOR)
        return WEFT_BY_ELEMENT;
    return all_bf16 ? WEFT_BY_BF16_VECTOR : WEFT_BY_VECTOR;
}

bool weft_cuda_has_form(const weft_operand *operand, const weft_shape *shape, weft_form form) {
    return form.dtype == operand->tensor.dtype && weft_shape_equal(shape, &operand->tensor.shape) &&
           (form.channels_last && order_matters(shape)) == weft_is_channels_last(operand);
}

void weft_cuda_stage(weft_scratch *scratch, const weft_operand *operand, const weft_shape *shape,
                     weft_form form, weft_staged *staged) {
    bool channels_last = form.channels_last && order_matters(shape);
    staged->copied = !weft_cuda_has_form(operand, shape, form);
    staged->operand = *operand;
    if (!staged->copied)
        return;
    void *data = weft_cuda_take(scratch, weft_shape_count(shape), weft_dtype_size(form.dtype));
    staged->layout = channels_last_layout(shape);
    staged->operand = (weft_operand){{data, form.dtype, *shape, operand->tensor.device},
                                     .layout = channels_last ? &staged->layout : NULL};
}

weft_status weft_cuda_stage_input(weft_scratch *scratch, const weft_operand *input,
                                  const weft_shape *shape, weft_form form, weft_staged *staged) {
    weft_cuda_stage(scratch, input, shape, form, staged);
    if (!weft_shape_equal(shape, &input->tensor.shape))
        WEFT_TRY(weft_cuda_clear(scratch->executor, staged->operand.tensor.data,
                                 weft_operand_bytes(&staged->operand)));
    return staged->copied ? weft_cuda_convert(scratch->executor, &staged->operand, input, NULL)
                          : NULL;
}
