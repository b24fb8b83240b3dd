/* Attention and its gradients. A thread takes whole heads, and goes through each in tiles: a few
 * queries against all the keys that they see, whose scores stay in the cache. The scores are held
 * key by key, so that each query's softmax keeps to one lane of the vectors. */
#include <omp.h>

#include "core/random.h"
#include "devices/cpu/small.h"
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
    CACHE_LINE = 64,
};

typedef struct attention_plan {
    weft_walk heads; /* of q's and the mask's matrices */
    int64_t queries, keys;
    int64_t mask_row_stride, mask_step;
    weft_small_routines routines;
    size_t tile_bytes, turned_bytes, thread_bytes; /* of scratch */
} attention_plan;

typedef struct tile {
    const weft_executor *executor;
    int64_t head, first, rows; /* of queries */
    int64_t reach;             /* the keys from here on are masked for all of them */
    int64_t mask_start;        /* of the first query's row */
    /* Scratch, [reach, TILE_QUERIES]. `factors` are dropout's, and NULL without it. */
    void *probabilities, *gradients, *factors;
    void *turned; /* scratch for the transpose of the tile's rows of an input */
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

static weft_matrix by_key(void *scores) {
    return (weft_matrix){scores, TILE_QUERIES, false};
}

static weft_matrix by_query(void *scores) {
    return (weft_matrix){scores, TILE_QUERIES, true};
}

static void multiply(const tile *t, weft_small_product product) {
    const attention_plan *plan = t->executor->state;
    product.dtype = weft_in_dtype(t->executor, Q);
    plan->routines.multiply(&product);
}

static void transpose(const tile *t, int64_t rows, int64_t columns, weft_matrix from,
                      weft_matrix to) {
    const attention_plan *plan = t->executor->state;
    plan->routines.transpose(weft_in_dtype(t->executor, Q), rows, columns, &from, &to);
}

static int64_t width_of(const weft_operand *operand) {
    return operand->tensor.shape.dims[operand->tensor.shape.rank - 1];
}

/* scores = (the keys' rows of one input) (the tile's rows of another)' */
static void pair_up(const tile *t, int per_query, int per_key, void *scores) {
    const weft_operand *inputs = t->executor->inputs;
    int64_t width = width_of(&inputs[per_query]);
    transpose(t, t->rows, width, rows_from(t, &inputs[per_query], t->first), by_key(t->turned));
    multiply(t, (weft_small_product){.m = t->reach,
                                     .n = t->rows,
                                     .k = width,
                                     .a = rows_from(t, &inputs[per_key], 0),
                                     .b = by_key(t->turned),
                                     .c = by_key(scores)});
}

/* The tile's rows of the first output = weights' (the keys' rows of an input) */
static void mix_keys(const tile *t, void *weights, int per_key) {
    const weft_operand *result = &t->executor->outputs[0];
    if (result->tensor.data)
        multiply(t, (weft_small_product){.m = t->rows,
                                         .n = width_of(result),
                                         .k = t->reach,
                                         .a = by_query(weights),
                                         .b = rows_from(t, &t->executor->inputs[per_key], 0),
                                         .c = rows_from(t, result, t->first)});
}

/* The keys' rows of an output += weights (the tile's rows of an input) */
static void mix_queries(const tile *t, void *weights, int per_query, int output) {
    const attention_plan *plan = t->executor->state;
    const weft_operand *result = &t->executor->outputs[output];
    if (!result->tensor.data)
        return;
    size_t bytes = (size_t)width_of(result) * weft_dtype_size(result->tensor.dtype);
    for (int64_t key = t->reach; t->first == 0 && key < plan->keys; key++)
        memset(rows_from(t, result, key).data, 0, bytes);
    multiply(t, (weft_small_product){.m = t->reach,
                                     .n = width_of(result),
                                     .k = t->rows,
                                     .a = by_key(weights),
                                     .b = rows_from(t, &t->executor->inputs[per_query], t->first),
                                     .c = rows_from(t, result, 0),
                                     .adds = t->first > 0});
}

static void store_gradients(const tile *t) {
    weft_matrix lines = rows_from(t, &t->executor->outputs[0], t->first);
    memset(lines.data, 0,
           (size_t)(t->rows * lines.stride) * weft_dtype_size(weft_in_dtype(t->executor, Q)));
    transpose(t, t->reach, t->rows, by_key(t->gradients), lines);
}

/* Into the gradients' scratch, which is free until the probabilities are known. */
static void load_mask(const tile *t) {
    const attention_plan *plan = t->executor->state;
    weft_dtype dtype = weft_in_dtype(t->executor, Q);
    char *first =
        (char *)weft_in(t->executor, MASK) + (size_t)t->mask_start * weft_dtype_size(dtype);
    if (plan->mask_row_stride && plan->mask_step)
        transpose(t, t->rows, t->reach, (weft_matrix){first, plan->mask_row_stride, false},
                  by_key(t->gradients));
    else
        BY_FLOAT(dtype, repeat_mask)(t, t->gradients);
}

static void run_tile(const tile *t) {
    const weft_op_def *op = t->executor->op;
    const weft_attention_attributes *attributes = t->executor->attributes;
    weft_dtype dtype = weft_in_dtype(t->executor, Q);
    pair_up(t, Q, K, t->probabilities);
    load_mask(t);
    BY_FLOAT(dtype, normalize)(t, t->gradients);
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

/* The loops compute all lanes. Those past the last query are never used, but should not hold
 * numbers on which arithmetic is slow. Heads with the same mask have the same reaches. */
static void run_heads(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const attention_plan *plan = executor->state;
    size_t bytes = plan->tile_bytes;
    char *scratch = (char *)executor->scratch + plan->thread_bytes * (size_t)omp_get_thread_num();
    tile t = {.executor = executor,
              .probabilities = scratch,
              .gradients = scratch + bytes,
              .factors = drops(executor) ? scratch + 2 * bytes : NULL,
              .turned = scratch + 3 * bytes};
    int64_t *reaches = (int64_t *)(scratch + 3 * bytes + plan->turned_bytes), last_mask = -1;
    for (t.head = first; t.head < end; t.head++) {
        int64_t mask = weft_first_run(&plan->heads, t.head, t.head + 1).at[1];
        for (t.first = 0; t.first < plan->queries; t.first += TILE_QUERIES) {
            int64_t *reach = &reaches[t.first / TILE_QUERIES];
            t.rows = weft_least(TILE_QUERIES, plan->queries - t.first);
            t.mask_start = mask + t.first * plan->mask_row_stride;
            if (mask != last_mask)
                *reach = BY_FLOAT(weft_in_dtype(executor, Q), reach_of)(&t);
            t.reach = *reach;
            if (t.rows < TILE_QUERIES)
                memset(scratch, 0, 2 * bytes);
            run_tile(&t);
        }
        last_mask = mask;
    }
}

static weft_status prepare_attention(weft_executor *executor, weft_arena *arena) {
    const weft_shape *q = weft_in_shape(executor, Q), *v = weft_in_shape(executor, V);
    const weft_shape *mask = weft_in_shape(executor, MASK);
    int rows = q->rank - 2, columns = q->rank - 1;
    weft_dtype dtype = weft_in_dtype(executor, Q);
    int64_t widest = weft_greatest(q->dims[columns], v->dims[columns]);
    attention_plan plan = {weft_walk_broadcasting((const weft_shape *[]){q, mask}, 2, rows),
                           q->dims[rows],
                           v->dims[rows],
                           weft_stride(mask, rows),
                           weft_stride(mask, columns),
                           .routines = weft_small_routines_for(dtype)};
    WEFT_TRY(weft_blas_check(weft_greatest(plan.keys, widest)));
    int64_t reach_bytes = weft_divide_up(plan.queries, TILE_QUERIES) * (int64_t)sizeof(int64_t);
    plan.tile_bytes = TILE_QUERIES * (size_t)plan.keys * weft_dtype_size(dtype);
    plan.turned_bytes = TILE_QUERIES * (size_t)widest * weft_dtype_size(dtype);
    plan.thread_bytes = 3 * plan.tile_bytes + plan.turned_bytes +
                        (size_t)weft_divide_up(reach_bytes, CACHE_LINE) * CACHE_LINE;
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &plan, 1, sizeof plan));
    executor->scratch_bytes = plan.thread_bytes * (size_t)executor->threads;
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
