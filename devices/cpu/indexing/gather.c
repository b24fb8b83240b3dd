/* Kernels that move rows to and from the places that ids name. */
#include "devices/cpu/kernels.h"

/* The table is [outer, height, width], and the rows [outer, ids, width]. */
typedef struct lookup {
    int64_t outer, height, width, ids;
} lookup;

static inline int64_t table_row(const lookup *sizes, int64_t outer, int64_t id) {
    return outer * sizes->height + weft_row_of(id, sizes->height);
}

#define LOOPS "devices/cpu/indexing/gather_loops.h"
#include "devices/cpu/support/for_floats.h"

static weft_status prepare_lookup(weft_executor *executor, weft_arena *arena) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    weft_shape table = weft_shape_flat_3d(
        executor->op == &weft_op_gather ? weft_in_shape(executor, 0) : weft_out_shape(executor, 0),
        axis, axis + 1);
    lookup sizes = {table.dims[0], table.dims[1], table.dims[2],
                    weft_shape_count(weft_in_shape(executor, 1))};
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &sizes, 1, sizeof sizes));
    return NULL;
}

static void gather_rows(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const lookup *sizes = executor->state;
    const int64_t *ids = weft_in(executor, 1);
    const char *table = weft_in(executor, 0);
    char *rows = weft_out(executor, 0);
    int64_t bytes = sizes->width * (int64_t)weft_dtype_size(weft_in_dtype(executor, 0));
    for (int64_t outer = first / sizes->ids, row = first; row < end; outer++)
        for (int64_t k = row - outer * sizes->ids; k < sizes->ids && row < end; k++, row++) {
            int64_t ahead = ids[weft_least(k + WEFT_ROWS_AHEAD, sizes->ids - 1)];
            weft_prefetch_row(table + table_row(sizes, outer, ahead) * bytes, (size_t)bytes);
            weft_copy_element(rows + row * bytes, table + table_row(sizes, outer, ids[k]) * bytes,
                              bytes);
        }
}

static weft_status run_gather(weft_executor *executor) {
    const lookup *sizes = executor->state;
    WEFT_TRY(weft_cpu_check_ids(weft_in(executor, 1), sizes->ids, sizes->height));
    weft_cpu_parallel(executor, gather_rows, executor, sizes->outer * sizes->ids, sizes->width);
    return NULL;
}

const weft_kernel_def weft_cpu_gather = {
    .op = &weft_op_gather,
    .prepare = prepare_lookup,
    .run = run_gather,
};

static weft_status run_scatter(weft_executor *executor) {
    const lookup *sizes = executor->state;
    WEFT_TRY(weft_cpu_check_ids(weft_in(executor, 1), sizes->ids, sizes->height));
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), scatter), executor,
                      sizes->outer * sizes->height,
                      sizes->width * (1 + sizes->ids / sizes->height));
    return NULL;
}

const weft_kernel_def weft_cpu_scatter = {
    .op = &weft_op_scatter,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_lookup,
    .run = run_scatter,
};
