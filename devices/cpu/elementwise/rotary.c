/* The rotary embedding and its gradient, row by row. */
#include "devices/cpu/support/walk.h"

enum {
    X,
    COSINES,
    SINES,
    RESULT /* among the row buffers */
};

static int64_t width_of(const weft_executor *executor, int input) {
    const weft_shape *shape = weft_in_shape(executor, input);
    return shape->dims[shape->rank - 1];
}

#define LOOPS "devices/cpu/elementwise/rotary_loops.h"
#include "devices/cpu/support/for_floats.h"

/* The state is the walk over the rows of x and of the tables. */
static weft_status prepare_rotary(weft_executor *executor, weft_arena *arena) {
    const weft_shape *shapes[] = {weft_in_shape(executor, X), weft_in_shape(executor, COSINES)};
    weft_walk rows = weft_walk_broadcasting(shapes, 2, shapes[0]->rank - 1);
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &rows, 1, sizeof rows));
    weft_cpu_reserve_rows(executor, RESULT + 1, width_of(executor, X));
    executor->outputs[0].overwrites = 1 << X;
    return NULL;
}

static weft_status run_rotary(weft_executor *executor) {
    const weft_walk *rows = executor->state;
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, COSINES), turn_rows), executor,
                      rows->count, width_of(executor, X));
    return NULL;
}

#define ROTARY_KERNEL(name)                                                                        \
    const weft_kernel_def weft_cpu_##name = {.op = &weft_op_##name,                                \
                                             .takes_bf16 = true,                                   \
                                             .supports = weft_cpu_computes,                        \
                                             .prepare = prepare_rotary,                            \
                                             .run = run_rotary}

ROTARY_KERNEL(rotary);
ROTARY_KERNEL(rotary_grad);
