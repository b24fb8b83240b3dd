/* Attention and its gradients. A thread takes whole heads, and goes through each in tiles: a few
 * queries against all the keys that they see, whose scores stay in the cache. */
#include <omp.h>

#include "core/random.h"
#include "devices/cpu/blas.h"
#include "devices/cpu/walk.h"

enum {
    Q,
    K,
    V,
    MASK,
    DY
};

enum {
    TILE_QUERIES = 32,
    /* exp of less than this adds nothing to a sum of at least 1. Cutting it off keeps clear of
     * subnormal numbers, and of the scalar path that the vector exp takes for masked scores. */
    LOWEST_EXPONENT = -60,
};

typedef struct attention_plan {
    weft_walk heads; /* of q's and the mask's matrices */
    int64_t queries, keys;
    int64_t mask_row_stride, mask_step;
} attention_plan;

typedef struct tile {
    const weft_executor *executor;
    int64_t head, first, rows; /* of queries */
    int64_t reach;             /* the keys from here on are masked for all of them */
    int64_t mask_start;        /* of the first query's row */
    /* Scratch, [rows, reach]. `factors` are dropout's, and NULL without it. */
    void *probabilities, *gradients, *factors;
} tile;

static bool drops(const weft_executor *executor) {
    return executor->input_count > executor->op->min_inputs;
}

/* The index of a tile's first score among those of all ranks. */
static int64_t global_start(const tile *t) {
    const attention_plan *plan = t->executor->state;
    const weft_share *share =
        &((const weft_attention_attributes *)t->executor->attributes)->random.share;
    int64_t local = (t->head * plan->queries + t->first) * plan->keys;
    return weft_share_index(share, local);
}

#define LOOPS "devices/cpu/attention_loops.h"
#include "devices/cpu/for_floats.h"

/* An operand's matrix for the tile's head, from `row` on. */
static weft_matrix rows_from(const tile *t, const weft_operand *operand, int64_t row) {
    const weft_tensor *x = &operand->tensor;
    int64_t height = x->shape.dims[x->shape.rank - 2], width = x->shape.dims[x->shape.rank - 1];
    size_t start = (size_t)((t->head * height + row) * width) * weft_dtype_size(x->dtype);
    return (weft_matrix){(char *)x->data + start, width, false};
}

/* scores = (the tile's rows of one input) (the keys' rows of another)' */
static void pair_up(const tile *t, int per_query, int per_key, void *scores) {
    weft_matrix keys = rows_from(t, &t->executor->inputs[per_key], 0);
    keys.transposed = true;
    weft_blas_multiply(weft_in_dtype(t->executor, Q), t->rows, t->reach, keys.stride,
                       rows_from(t, &t->executor->inputs[per_query], t->first), keys,
                       (weft_matrix){scores, t->reach, false}, false);
}

/* The tile's rows of the first output = weights (the keys' rows of an input) */
static void mix_keys(const tile *t, void *weights, int per_key) {
    if (!weft_out(t->executor, 0))
        return;
    weft_matrix result = rows_from(t, &t->executor->outputs[0], t->first);
    weft_blas_multiply(weft_in_dtype(t->executor, Q), t->rows, result.stride, t->reach,
                       (weft_matrix){weights, t->reach, false},
                       rows_from(t, &t->executor->inputs[per_key], 0), result, false);
}

/* The keys' rows of an output += weights' (the tile's rows of an input) */
static void mix_queries(const tile *t, void *weights, int per_query, int output) {
    if (!weft_out(t->executor, output))
        return;
    const attention_plan *plan = t->executor->state;
    weft_dtype dtype = weft_in_dtype(t->executor, Q);
    weft_matrix result = rows_from(t, &t->executor->outputs[output], 0);
    if (t->first == 0)
        memset(result.data, 0, (size_t)(plan->keys * result.stride) * weft_dtype_size(dtype));
    weft_blas_multiply(dtype, t->reach, result.stride, t->rows,
                       (weft_matrix){weights, t->reach, true},
                       rows_from(t, &t->executor->inputs[per_query], t->first), result, true);
}

static void store_gradients(const tile *t) {
    size_t size = weft_dtype_size(weft_in_dtype(t->executor, Q)), used = (size_t)t->reach * size;
    for (int64_t row = 0; row < t->rows; row++) {
        weft_matrix line = rows_from(t, &t->executor->outputs[0], t->first + row);
        memset(line.data, 0, (size_t)line.stride * size);
        memcpy(line.data, (char *)t->gradients + (size_t)row * used, used);
    }
}

static void run_tile(tile *t) {
    const weft_op_def *op = t->executor->op;
    const weft_attention_attributes *attributes = t->executor->attributes;
    weft_dtype dtype = weft_in_dtype(t->executor, Q);
    t->reach = BY_FLOAT(dtype, reach_of)(t);
    pair_up(t, Q, K, t->probabilities);
    BY_FLOAT(dtype, normalize)(t);
    if (t->factors)
        BY_FLOAT(dtype, draw_factors)(t);
    if (op != &weft_op_attention) {
        pair_up(t, DY, V, t->gradients);
        BY_FLOAT(dtype, drop)(t, t->gradients);
        BY_FLOAT(dtype, through_softmax)(t, op == &weft_op_attention_grad ? attributes->scale : 1);
    }
    BY_FLOAT(dtype, drop)(t, t->probabilities);
    if (op == &weft_op_attention) {
        mix_keys(t, t->probabilities, V);
    } else if (op == &weft_op_attention_grad) {
        mix_keys(t, t->gradients, K);
        mix_queries(t, t->gradients, Q, K);
        mix_queries(t, t->probabilities, DY, V);
    } else {
        store_gradients(t);
    }
}

static size_t tile_bytes(const weft_executor *executor) {
    const attention_plan *plan = executor->state;
    return TILE_QUERIES * (size_t)plan->keys * weft_dtype_size(weft_in_dtype(executor, Q));
}

static void run_heads(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const attention_plan *plan = executor->state;
    size_t bytes = tile_bytes(executor);
    char *scratch = (char *)executor->scratch + 3 * bytes * (size_t)omp_get_thread_num();
    tile t = {.executor = executor,
              .probabilities = scratch,
              .gradients = scratch + bytes,
              .factors = drops(executor) ? scratch + 2 * bytes : NULL};
    for (t.head = first; t.head < end; t.head++) {
        int64_t mask = weft_first_run(&plan->heads, t.head, t.head + 1).at[1];
        for (t.first = 0; t.first < plan->queries; t.first += TILE_QUERIES) {
            t.rows = weft_least(TILE_QUERIES, plan->queries - t.first);
            t.mask_start = mask + t.first * plan->mask_row_stride;
            run_tile(&t);
        }
    }
}

static weft_status prepare_attention(weft_executor *executor, weft_arena *arena) {
    const weft_shape *q = weft_in_shape(executor, Q), *v = weft_in_shape(executor, V);
    const weft_shape *mask = weft_in_shape(executor, MASK);
    int rows = q->rank - 2, columns = q->rank - 1;
    attention_plan plan = {weft_walk_broadcasting((const weft_shape *[]){q, mask}, 2, rows),
                           q->dims[rows], v->dims[rows], weft_stride(mask, rows),
                           weft_stride(mask, columns)};
    WEFT_TRY(weft_blas_check(
        weft_greatest(plan.keys, weft_greatest(q->dims[columns], v->dims[columns]))));
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &plan, 1, sizeof plan));
    executor->scratch_bytes = 3 * tile_bytes(executor) * (size_t)executor->threads;
    return NULL;
}

static weft_status run_attention(weft_executor *executor) {
    const attention_plan *plan = executor->state;
    weft_cpu_parallel(executor, run_heads, executor, plan->heads.count, plan->queries * plan->keys);
    return NULL;
}

#define ATTENTION_KERNEL(name)                                                                     \
    const weft_kernel_def weft_cpu_##name = {.op = &weft_op_##name,                                \
                                             .supports = weft_cpu_computes,                        \
                                             .prepare = prepare_attention,                         \
                                             .run = run_attention}

ATTENTION_KERNEL(attention);
ATTENTION_KERNEL(attention_grad);
ATTENTION_KERNEL(attention_grad_scores);
