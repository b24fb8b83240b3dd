/* Reductions. */
#include "devices/cuda/reductions/reduce.h"

enum {
    /* About as many as the largest GPUs hold at once. It is the same for every GPU, so that ranks
     * on unlike cards add in one order. */
    BUSY_THREADS = 1 << 18,
    LEAST_ELEMENTS = 16, /* for each thread */
    LEAST_ACROSS = 8,    /* vectors of a row in a block: a cache line of bfloat16 */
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

static weft_status sum_pieces(const weft_executor *executor, weft_column_sums *sums) {
    int64_t blocks = sums->count * sums->stack * sums->pieces * sums->tiles;
    return weft_launch_sum_columns(executor, sums, blocks, WEFT_BLOCK);
}

/* Makes the tiles narrow, as far as the rows still fill a block. */
static void choose_tiles(weft_column_sums *sums) {
    int64_t vectors = sums->width / WEFT_VECTOR;
    sums->across = 1;
    while (sums->across < weft_least(vectors, WEFT_BLOCK) &&
           (sums->across < LEAST_ACROSS ||
            sums->rows * sums->across < LEAST_ELEMENTS * WEFT_BLOCK / 2))
        sums->across *= 2;
    sums->tiles = (uint32_t)weft_divide_up(vectors, sums->across);
    sums->pieces = 1;
}

/* Where the columns alone would leave the GPU idle, a first launch sums pieces of the rows. */
weft_status weft_cuda_sum_columns(weft_scratch *scratch, weft_column_sums sums) {
    if (!sums.count)
        return NULL;
    choose_tiles(&sums);
    int64_t threads = sums.count * sums.stack * sums.tiles * WEFT_BLOCK;
    int64_t rows_for_each = sums.rows * sums.across / WEFT_BLOCK;
    int64_t pieces = weft_least(BUSY_THREADS / threads, rows_for_each / LEAST_ELEMENTS);
    if (pieces > 2) {
        weft_column_sums first = sums;
        first.pieces = (uint32_t)(sums.rows = pieces);
        for (int i = 0; i < sums.count; i++) {
            void *partials =
                weft_cuda_take(scratch, sums.stack * pieces * sums.width, sizeof(float));
            first.to[i] = sums.from[i] = (weft_array){partials, false};
        }
        WEFT_TRY(sum_pieces(scratch->executor, &first));
        choose_tiles(&sums);
    }
    return sum_pieces(scratch->executor, &sums);
}

/* Whether the fold sums a stack of matrices, whose rows are whole vectors, down their columns. */
static bool as_column_sums(const weft_fold *fold, weft_column_sums *sums) {
    const weft_walk *kept = &fold->kept, *reduced = &fold->reduced;
    int64_t width = kept->sizes[kept->last], rows = reduced->count;
    if (fold->function != WEFT_REDUCE_SUM || weft_arithmetic_dtype(fold->x.dtype) != WEFT_F32 ||
        !kept->count || width % WEFT_VECTOR || kept->last > 1 || reduced->last > 0)
        return false;
    *sums =
        (weft_column_sums){.count = 1, .stack = kept->count / width, .rows = rows, .width = width};
    bool fills_blocks = rows * width >= (sums->stack > 1 ? WEFT_BLOCK * WEFT_VECTOR : 1);
    return fills_blocks && reduced->strides[0][0] == width && kept->strides[kept->last][0] == 1 &&
           kept->strides[kept->last][1] == 1 &&
           (kept->last == 0 ||
            (kept->strides[0][0] == rows * width && kept->strides[0][1] == width));
}

/* Lanes share a run if its elements lie side by side. Otherwise neighbouring results do. */
static weft_status fold_pieces(weft_scratch *scratch, weft_fold *fold) {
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

weft_status weft_cuda_fold(weft_scratch *scratch, weft_fold *fold) {
    weft_column_sums sums;
    if (!as_column_sums(fold, &sums))
        return fold_pieces(scratch, fold);
    sums.from[0] = (weft_array){fold->x.data, fold->x.dtype == WEFT_BF16};
    sums.to[0] = (weft_array){fold->results[0].data, fold->results[0].dtype == WEFT_BF16};
    return weft_cuda_sum_columns(scratch, sums);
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

static bool reduce_supports(const weft_executor *executor) {
    return weft_in_dtype(executor, 0) != WEFT_F16;
}

#define FOLD .takes_bf16 = true, .supports = reduce_supports, .prepare = weft_cuda_rehearse

const weft_named_kernel weft_cuda_reductions[] = {
    {"reduce", {FOLD, .takes_layouts = true, .run = run_reduce}},
    {"reduce", {FOLD, .on_rows = true, .run = run_reduce_rows}},
    {0},
};
