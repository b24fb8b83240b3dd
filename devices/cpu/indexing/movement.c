/* Kernels that move elements to places that their attributes fix. Most are one strided copy. */
#include "devices/cpu/products/microkernels.h"
#include "devices/cpu/support/walk.h"

enum {
    TO,
    FROM
};

/* How many rows a transpose reads at once: enough to fill a cache line with each write. */
#define STRIP 16

typedef struct move {
    weft_walk walk;
    int64_t to_start, from_start;
    /* A transpose takes out of the walk the axis along which its input is contiguous. */
    int64_t lines, line_stride;
    weft_microkernels microkernels; /* tuned only for such a transpose */
} move;

#define LOOPS "devices/cpu/indexing/movement_loops.h"
#include "devices/cpu/support/for_floats.h"

SPECIALIZED void copy_run(const move *plan, const weft_cursor *run, char *to, const char *from,
                          int64_t size) {
    int64_t to_step = run->steps[TO] * size, from_step = run->steps[FROM] * size;
    int64_t lines = plan->lines, line_step = plan->line_stride * size;
    int64_t strip = lines > 1 ? STRIP : run->length;
    for (int64_t first = 0; first < run->length; first += strip) {
        int64_t end = weft_least(first + strip, run->length);
        for (int64_t line = 0; line < lines; line++)
            for (int64_t i = first; i < end; i++)
                memcpy(to + line * line_step + i * to_step, from + line * size + i * from_step,
                       (size_t)size);
    }
}

static void copy_moved(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const move *plan = executor->state;
    int64_t size = (int64_t)weft_dtype_size(weft_in_dtype(executor, 0));
    for (weft_cursor run = weft_first_run(&plan->walk, first, end); run.length;
         weft_next_run(&run)) {
        char *to = (char *)weft_out(executor, 0) + (plan->to_start + run.at[TO]) * size;
        const char *from = (char *)weft_in(executor, 0) + (plan->from_start + run.at[FROM]) * size;
        if (run.steps[TO] == 1 && run.steps[FROM] == 1)
            memcpy(to, from, (size_t)(run.length * size));
        else if (plan->microkernels.tuned)
            plan->microkernels.transpose(WEFT_F32, run.length, plan->lines,
                                         &(weft_matrix){(void *)from, run.steps[FROM], false},
                                         &(weft_matrix){to, plan->line_stride, false});
        else if (size == 1)
            copy_run(plan, &run, to, from, 1);
        else if (size == 2)
            copy_run(plan, &run, to, from, 2);
        else if (size == 4)
            copy_run(plan, &run, to, from, 4);
        else
            copy_run(plan, &run, to, from, 8);
    }
}

static weft_status run_move(weft_executor *executor) {
    const move *plan = executor->state;
    bool adds = executor->outputs[0].request == WEFT_ADD_TO;
    weft_cpu_parallel(executor, adds ? BY_FLOAT(weft_in_dtype(executor, 0), add_moved) : copy_moved,
                      executor, plan->walk.count, plan->lines);
    return NULL;
}

static weft_status new_move(weft_executor *executor, weft_arena *arena, move **plan) {
    WEFT_TRY_NEW(arena, *plan, 1);
    **plan = (move){.walk = WEFT_NEW_WALK, .lines = 1};
    executor->state = *plan;
    return NULL;
}

static bool has_one_layout(const weft_executor *executor) {
    return executor->inputs[0].layout == executor->outputs[0].layout;
}

static weft_status prepare_copy(weft_executor *executor, weft_arena *arena) {
    move *plan;
    WEFT_TRY(new_move(executor, arena, &plan));
    weft_walk_add_axis(&plan->walk, weft_stored_count(&executor->inputs[0]), WEFT_STRIDES(1, 1));
    executor->outputs[0].overwrites = 1;
    return NULL;
}

static weft_status run_copy(weft_executor *executor) {
    return weft_out(executor, 0) == weft_in(executor, 0) ? NULL : run_move(executor);
}

const weft_kernel_def weft_cpu_copy = {
    .op = &weft_op_copy,
    .takes_layouts = true,
    .supports = has_one_layout,
    .prepare = prepare_copy,
    .run = run_copy,
};

const weft_kernel_def weft_cpu_detach = {
    .op = &weft_op_detach,
    .prepare = prepare_copy,
    .run = run_copy,
};

const weft_kernel_def weft_cpu_reshape = {
    .op = &weft_op_reshape,
    .prepare = prepare_copy,
    .run = run_copy,
};

static weft_status prepare_broadcast(weft_executor *executor, weft_arena *arena) {
    const weft_shape *shapes[] = {weft_out_shape(executor, 0), weft_in_shape(executor, 0)};
    move *plan;
    WEFT_TRY(new_move(executor, arena, &plan));
    plan->walk = weft_walk_broadcasting(shapes, 2, shapes[TO]->rank);
    return NULL;
}

const weft_kernel_def weft_cpu_broadcast = {
    .op = &weft_op_broadcast,
    .prepare = prepare_broadcast,
    .run = run_move,
};

static weft_status prepare_transpose(weft_executor *executor, weft_arena *arena) {
    const weft_transpose_attributes *attributes = executor->attributes;
    const weft_shape *x = weft_in_shape(executor, 0), *y = weft_out_shape(executor, 0);
    move *plan;
    WEFT_TRY(new_move(executor, arena, &plan));
    for (int axis = 0; axis < y->rank; axis++) {
        int64_t to = weft_stride(y, axis), from = weft_stride(x, (int)attributes->axes[axis]);
        if (from == 1 && to > 1) {
            plan->lines = y->dims[axis];
            plan->line_stride = to;
            plan->microkernels = weft_microkernels_for(weft_in_dtype(executor, 0));
        } else {
            weft_walk_add_axis(&plan->walk, y->dims[axis], WEFT_STRIDES(to, from));
        }
    }
    return NULL;
}

const weft_kernel_def weft_cpu_transpose = {
    .op = &weft_op_transpose,
    .prepare = prepare_transpose,
    .run = run_move,
};

/* Slice and pad walk the smaller tensor and its image in the larger, in opposite directions. */
static weft_status prepare_slice(weft_executor *executor, weft_arena *arena) {
    const weft_slice_attributes *slice = executor->attributes;
    const weft_shape *shapes[] = {weft_out_shape(executor, 0), weft_in_shape(executor, 0)};
    int whole = executor->op == &weft_op_slice ? FROM : TO;
    const weft_shape *part = shapes[!whole];
    move *plan;
    WEFT_TRY(new_move(executor, arena, &plan));
    for (int axis = 0; axis < part->rank; axis++) {
        int64_t strides[WEFT_WALK_OPERANDS] = {weft_stride(shapes[TO], axis),
                                               weft_stride(shapes[FROM], axis)};
        /* The start means nothing without an element, nor the step without two. */
        if (axis == slice->axis && part->dims[axis] > 0) {
            *(whole == TO ? &plan->to_start : &plan->from_start) = slice->start * strides[whole];
            strides[whole] *= part->dims[axis] > 1 ? slice->step : 0;
        }
        weft_walk_add_axis(&plan->walk, part->dims[axis], strides);
    }
    weft_operand *y = &executor->outputs[0];
    const int64_t *steps = plan->walk.strides[plan->walk.last];
    bool can_add = y->tensor.dtype == WEFT_F32 || y->tensor.dtype == WEFT_F64 ||
                   (weft_is_bf16(y) && steps[TO] == 1 && steps[FROM] == 1);
    if (y->request == WEFT_ADD_TO && !can_add)
        y->request = WEFT_WRITE;
    return NULL;
}

const weft_kernel_def weft_cpu_slice = {
    .op = &weft_op_slice,
    .adds = true,
    .prepare = prepare_slice,
    .run = run_move,
};

static weft_status run_pad(weft_executor *executor) {
    weft_cpu_clear(&executor->outputs[0]);
    return run_move(executor);
}

const weft_kernel_def weft_cpu_pad = {
    .op = &weft_op_pad,
    .adds = true,
    .prepare = prepare_slice,
    .run = run_pad,
};

static weft_status prepare_take_share(weft_executor *executor, weft_arena *arena) {
    const weft_share *share = &((const weft_take_share_attributes *)executor->attributes)->share;
    move *plan;
    WEFT_TRY(new_move(executor, arena, &plan));
    plan->from_start = share->offset;
    weft_walk_add_axis(&plan->walk, share->runs, WEFT_STRIDES(share->length, share->stride));
    weft_walk_add_axis(&plan->walk, share->length, WEFT_STRIDES(1, 1));
    return NULL;
}

const weft_kernel_def weft_cpu_take_share = {
    .op = &weft_op_take_share,
    .prepare = prepare_take_share,
    .run = run_move,
};

/* A row is all that lies at one index of the axes before the joined one. */
static size_t row_bytes(const weft_executor *executor, const weft_tensor *tensor) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    return (size_t)weft_shape_span(&tensor->shape, axis, tensor->shape.rank) *
           weft_dtype_size(tensor->dtype);
}

static void join_rows(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    size_t joined = row_bytes(executor, &executor->outputs[0].tensor);
    char *to = weft_out(executor, 0);
    for (int i = 0; i < executor->input_count; i++) {
        size_t bytes = row_bytes(executor, &executor->inputs[i].tensor);
        for (size_t row = (size_t)first; bytes && row < (size_t)end; row++)
            memcpy(to + row * joined, (const char *)weft_in(executor, i) + row * bytes, bytes);
        to += bytes;
    }
}

static weft_status run_concat(weft_executor *executor) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    weft_shape y = weft_shape_flat_2d(weft_out_shape(executor, 0), axis);
    weft_cpu_parallel(executor, join_rows, executor, y.dims[0], y.dims[1]);
    return NULL;
}

const weft_kernel_def weft_cpu_concat = {.op = &weft_op_concat, .run = run_concat};
