/* The rotary embedding and its gradient, each in one pass over the heads. */
#include "ops/rotary.h"

#include "devices/cuda/backend.h"

enum {
    X,
    COSINES,
    SINES
};

static weft_status turn(weft_executor *executor, bool back) {
    const weft_rotary_attributes *attributes = executor->attributes;
    const weft_shape *shapes[] = {weft_in_shape(executor, X), weft_in_shape(executor, COSINES)};
    weft_dtype dtype = weft_in_dtype(executor, COSINES);
    int last = shapes[0]->rank - 1;
    weft_turning turning = {.x = weft_in(executor, X),
                            .cosines = weft_in(executor, COSINES),
                            .sines = weft_in(executor, SINES),
                            .y = weft_out(executor, 0),
                            .width = shapes[0]->dims[last],
                            .turned = attributes->turned,
                            .entries = shapes[1]->dims[last],
                            .rows = weft_walk_broadcasting(shapes, 2, last),
                            .interleaved = attributes->interleaved,
                            .x_rounded = weft_is_bf16(&executor->inputs[X]),
                            .y_rounded = weft_is_bf16(&executor->outputs[0]),
                            .back = back};
    int64_t rows = turning.rows.count, items = turning.width / WEFT_TURNED_AT_ONCE;
    if (dtype == WEFT_F64 || turning.width % WEFT_TURNED_AT_ONCE ||
        turning.turned % WEFT_TURNED_AT_ONCE || rows * items > INT32_MAX)
        return weft_launch_turn_pairs(executor, dtype, &turning,
                                      rows * weft_divide_up(turning.width, 2), WEFT_ALONE);
    turning.items = weft_make_divisor(items);
    for (int axis = 0; axis <= turning.rows.last; axis++)
        turning.sizes[axis] = weft_make_divisor(turning.rows.sizes[axis]);
    return weft_launch_turn_vectors(executor, &turning, rows * items, WEFT_ALONE);
}

static weft_status run_rotary(weft_executor *executor) {
    return turn(executor, false);
}

static weft_status run_rotary_grad(weft_executor *executor) {
    return turn(executor, true);
}

/* The tables are not rounded. */
static bool supports_rotary(const weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, COSINES);
    return (dtype == WEFT_F32 || dtype == WEFT_F64) && weft_in_dtype(executor, SINES) == dtype;
}

static weft_status prepare_rotary(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->outputs[0].overwrites = 1 << X;
    return NULL;
}

#define ROTARY .takes_bf16 = true, .supports = supports_rotary, .prepare = prepare_rotary

const weft_named_kernel weft_cuda_rotary[] = {
    {"rotary", {ROTARY, .run = run_rotary}},
    {"rotary_grad", {ROTARY, .run = run_rotary_grad}},
    {0},
};
