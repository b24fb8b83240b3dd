/* Pooling. Every plane has the same windows, so `prepare` lists what each of them covers. */
#include "core/table.h"
#include "devices/cpu/support/sliding.h"

/* The place of the maximum of a window that covers only padding. */
#define NO_PLACE (-1)

/* The window at one output position. */
typedef struct footprint {
    int64_t origin;  /* where in the plane its first tap would lie */
    int32_t *places; /* the taps that lie inside the plane */
    int64_t count;
    double weight; /* of each tap in an average */
} footprint;

typedef struct pooling {
    int64_t planes, inputs, outputs, taps;
    int64_t *offsets; /* of each tap from the origin */
    footprint *windows;
    weft_task *task;
} pooling;

#define LOOPS "devices/cpu/reductions/pool_loops.h"
#include "devices/cpu/support/for_floats.h"

/* Windows with the same taps inside the plane share one list of them, which `known` caches. */
static weft_status list_places(weft_arena *arena, weft_table *known, const weft_sliding *sliding,
                               const weft_range *inside, footprint *window) {
    size_t key_size = WEFT_MAX_SPATIAL * sizeof *inside;
    window->places = weft_table_get(known, inside, key_size);
    if (window->places)
        return NULL;
    WEFT_TRY_NEW(arena, window->places, window->count);
    int32_t *next = window->places;
    for (int64_t z = inside[0].first; z < inside[0].end; z++)
        for (int64_t y = inside[1].first; y < inside[1].end; y++)
            for (int64_t x = inside[2].first; x < inside[2].end; x++)
                *next++ = (int32_t)((z * sliding->axes[1].taps + y) * sliding->axes[2].taps + x);
    return weft_table_put(arena, known, inside, key_size, window->places);
}

static weft_status trace_window(weft_arena *arena, weft_table *known, const weft_sliding *sliding,
                                bool count_padding, int64_t position, footprint *window) {
    weft_range inside[WEFT_MAX_SPATIAL];
    int64_t padded_count = 1, stride = 1;
    window->count = 1;
    for (int i = WEFT_MAX_SPATIAL - 1; i >= 0; i--) {
        const weft_sliding_axis *axis = &sliding->axes[i];
        int64_t start = weft_tap_position(axis, position % axis->output, 0);
        inside[i] = weft_range_inside(start, axis->dilation, axis->taps, axis->input);
        window->origin += start * stride;
        window->count *= inside[i].end - inside[i].first;
        padded_count *=
            weft_range_inside(start, axis->dilation, axis->taps, axis->input + axis->after).end;
        position /= axis->output;
        stride *= axis->input;
    }
    window->weight = 1 / (double)weft_greatest(1, count_padding ? padded_count : window->count);
    return list_places(arena, known, sliding, inside, window);
}

static weft_task *task_of(const weft_op_def *op, weft_dtype dtype) {
    return op == &weft_op_max_pool        ? BY_FLOAT(dtype, max_pool)
           : op == &weft_op_max_pool_grad ? BY_FLOAT(dtype, max_pool_grad)
           : op == &weft_op_average_pool  ? BY_FLOAT(dtype, average_pool)
                                          : BY_FLOAT(dtype, average_pool_grad);
}

static weft_status prepare_windows(weft_executor *executor, weft_arena *arena, const weft_shape *x,
                                   const weft_shape *y) {
    const weft_pool_attributes *attributes = executor->attributes;
    weft_sliding sliding = weft_sliding_of(&attributes->window, x, y);
    const weft_sliding_axis *depth = &sliding.axes[0], *height = depth + 1, *width = depth + 2;
    pooling *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    *plan = (pooling){x->dims[0] * x->dims[1], sliding.inputs, sliding.outputs, sliding.taps,
                      .task = task_of(executor->op, weft_in_dtype(executor, 0))};
    WEFT_TRY_NEW(arena, plan->offsets, plan->taps);
    for (int64_t tap = 0; tap < plan->taps; tap++) {
        int64_t line = tap / width->taps / height->taps * depth->dilation * height->input +
                       tap / width->taps % height->taps * height->dilation;
        plan->offsets[tap] = line * width->input + tap % width->taps * width->dilation;
    }
    WEFT_TRY_NEW(arena, plan->windows, plan->outputs);
    weft_table known = {0};
    for (int64_t i = 0; i < plan->outputs; i++)
        WEFT_TRY(
            trace_window(arena, &known, &sliding, attributes->count_padding, i, &plan->windows[i]));
    executor->state = plan;
    return NULL;
}

static weft_status prepare_pool(weft_executor *executor, weft_arena *arena) {
    return prepare_windows(executor, arena, weft_in_shape(executor, 0),
                           weft_out_shape(executor, 0));
}

static weft_status prepare_pool_grad(weft_executor *executor, weft_arena *arena) {
    return prepare_windows(executor, arena, weft_out_shape(executor, 0),
                           weft_in_shape(executor, 0));
}

static weft_status run_pool(weft_executor *executor) {
    const pooling *plan = executor->state;
    weft_cpu_parallel(executor, plan->task, executor, plan->planes, plan->outputs * plan->taps);
    return NULL;
}

static weft_status run_pool_grad(weft_executor *executor) {
    weft_cpu_clear(&executor->outputs[0]);
    return run_pool(executor);
}

const weft_kernel_def weft_cpu_max_pool = {
    .op = &weft_op_max_pool,
    .supports = weft_cpu_computes,
    .prepare = prepare_pool,
    .run = run_pool,
};

const weft_kernel_def weft_cpu_max_pool_grad = {
    .op = &weft_op_max_pool_grad,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_pool_grad,
    .run = run_pool_grad,
};

const weft_kernel_def weft_cpu_average_pool = {
    .op = &weft_op_average_pool,
    .supports = weft_cpu_computes,
    .prepare = prepare_pool,
    .run = run_pool,
};

const weft_kernel_def weft_cpu_average_pool_grad = {
    .op = &weft_op_average_pool_grad,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_pool_grad,
    .run = run_pool_grad,
};
