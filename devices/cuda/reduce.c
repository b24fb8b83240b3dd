/* Reductions. */
#include "devices/cuda/reduce.h"

enum {
    /* About as many as the largest GPUs hold at once. It is the same for every GPU, so that ranks
     * on unlike cards add in one order. */
    BUSY_THREADS = 1 << 18,
    LEAST_ELEMENTS = 16, /* for each thread */
};

weft_fold weft_cuda_fold_of(const weft_operand *x, int64_t axes, int function) {
    weft_fold fold = {
        .kept = WEFT_NEW_WALK, .reduced = WEFT_NEW_WALK, .function = function, .x = x->tensor};
    weft_shape result = x->tensor.shape;
    for (int axis = 0; axis < result.rank; axis++)
        result.dims[axis] = axes >> axis & 1 ? 1 : result.dims[axis];
    for (int position = 0; position < result.rank; position++) {
        int axis = weft_cuda_axis_at(x, position);
        weft_walk_add_axis(axes >> axis & 1 ? &fold.reduced : &fold.kept,
                           x->tensor.shape.dims[axis],
                           WEFT_STRIDES(weft_cuda_stride(x, axis), weft_stride(&result, axis)));
    }
    return fold;
}

/* Lanes share a run if its elements lie side by side. Otherwise neighbouring results do. */
weft_status weft_cuda_fold(weft_scratch *scratch, weft_fold *fold) {
    const weft_executor *executor = scratch->executor;
    const weft_walk *reduced = &fold->reduced;
    bool floats = weft_dtype_is_float(fold->x.dtype);
    bool shares = floats && reduced->strides[reduced->last][0] == 1 &&
                  weft_cuda_lanes(reduced->sizes[reduced->last]) > WEFT_ALONE;
    int lanes = shares ? WEFT_WARP : WEFT_ALONE;
    int64_t results = fold->kept.count;
    if (!results)
        return NULL;
    int64_t most =
        floats ? reduced->count / (lanes * LEAST_ELEMENTS) : (int64_t)sqrt((double)reduced->count);
    fold->pieces = weft_greatest(1, weft_least(BUSY_THREADS / (results * lanes), most));
    fold->partials = weft_cuda_take(scratch, 2 * fold->pieces * results, sizeof(double));
    if (!floats) {
        WEFT_TRY(weft_launch_fold_integers(executor, fold, fold->pieces * results, WEFT_ALONE));
        return weft_launch_join_integers(executor, fold, results, WEFT_ALONE);
    }
    WEFT_TRY(weft_launch_fold_floats(executor, fold->x.dtype, fold, fold->pieces * results, lanes));
    return weft_launch_join_floats(executor, fold, results, weft_cuda_lanes(fold->pieces));
}

static weft_status run_reduce(weft_executor *executor) {
    const weft_reduce_attributes *attributes = executor->attributes;
    weft_fold fold =
        weft_cuda_fold_of(executor->inputs, attributes->axes, (int)attributes->function);
    uint64_t lowest = weft_lowest_integer(fold.x.dtype);
    fold.results[0] = executor->outputs[0].tensor;
    fold.is_signed = weft_dtype_is_signed(fold.x.dtype);
    fold.identity = fold.function == WEFT_REDUCE_MAX   ? lowest
                    : fold.function == WEFT_REDUCE_MIN ? ~lowest
                                                       : 0;
    return weft_cuda_fold(&(weft_scratch){.executor = executor}, &fold);
}

static weft_status run_reduce_rows(weft_executor *executor) {
    weft_rows rows = weft_operand_rows(executor->inputs);
    weft_operand values = {
        .tensor = {rows.values, rows.dtype, WEFT_SHAPE(rows.capacity * rows.width), {0}}};
    weft_fold fold = weft_cuda_fold_of(&values, 1, WEFT_REDUCE_SQUARES);
    fold.results[0] = executor->outputs[0].tensor;
    fold.rows = rows.count;
    fold.row_width = rows.width;
    return weft_cuda_fold(&(weft_scratch){.executor = executor}, &fold);
}

static weft_status run_moments(weft_executor *executor) {
    weft_fold fold = weft_cuda_fold_of(executor->inputs, ~2, WEFT_FOLD_MOMENTS);
    fold.results[0] = fold.results[1] = executor->outputs[0].tensor;
    fold.results[1].data =
        weft_cuda_offset(weft_out(executor, 0), fold.kept.count * (int64_t)sizeof(double));
    return weft_cuda_fold(&(weft_scratch){.executor = executor}, &fold);
}

#define FOLD(function)                                                                             \
    .supports = weft_cuda_computes, .prepare = weft_cuda_rehearse, .run = function

const weft_named_kernel weft_cuda_reductions[] = {
    {"reduce", {FOLD(run_reduce), .takes_layouts = true}},
    {"reduce", {FOLD(run_reduce_rows), .on_rows = true}},
    {"moments", {FOLD(run_moments), .takes_layouts = true}},
    {0},
};
