/* Attention and its gradients. A thread takes whole heads, and goes through each in tiles: a few
 * queries against all the keys that they see, whose scores stay in the cache. The scores are held
 * key by key, so that each query's softmax keeps to one lane of the vectors. */
#include <omp.h>

#include "core/random.h"
#include "devices/cpu/products/microkernels.h"
#include "devices/cpu/support/walk.h"
#include "ops/fused/views.h"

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
    /* With more keys, a view's rows would drive each other out of the cache between tiles. */
    MOST_SPREAD_KEYS = 128,
};

/* No score makes up for the gap between these. */
#define SEEN_MASK (-1e20)
#define HIDING_MASK (-1e30)

typedef struct attention_plan {
    const weft_op_def *op; /* the one without views */
    weft_attention_views views;
    weft_walk heads; /* of q's and the mask's matrices */
    int64_t queries, keys;
    int64_t mask_row_stride, mask_step;
    weft_microkernels microkernels;
    size_t element_bytes;
    size_t tile_bytes, turned_bytes, packed_bytes, thread_bytes; /* of scratch */
} attention_plan;

/* What the mask does to all of a tile's queries. */
typedef struct extent {
    int64_t clear; /* it adds zero to the keys before this */
    int64_t reach; /* and hides those from this on */
} extent;

typedef struct tile {
    const weft_executor *executor;
    int64_t head, first, rows; /* of queries */
    int64_t clear, reach;
    int64_t mask_start; /* of the first query's row */
    /* The head's. An output that is skipped has no data. */
    weft_matrix inputs[DY + 1], outputs[WEFT_MAX_OUTPUTS];
    /* Scratch, [reach, TILE_QUERIES]. `factors` are dropout's, and NULL without it. */
    void *probabilities, *gradients, *factors;
    void *turned; /* scratch for the transpose of the tile's rows of an input */
    char *packed; /* scratch for k, v and their gradients */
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

#define LOOPS "devices/cpu/products/attention_loops.h"
#include "devices/cpu/support/for_floats.h"

static int64_t width_of(const weft_view *view) {
    return view->dims[view->rank - 1];
}

static weft_matrix matrix_of(const tile *t, const weft_operand *operands, const weft_view *view) {
    const attention_plan *plan = t->executor->state;
    char *data = operands[view->operand].tensor.data;
    int64_t start = view->start;
    for (int64_t axis = view->rank - 3, head = t->head; axis >= 0; head /= view->dims[axis--])
        start += head % view->dims[axis] * view->strides[axis];
    return (weft_matrix){data ? data + (size_t)start * plan->element_bytes : NULL,
                         view->strides[view->rank - 2], false};
}

static weft_matrix rows_from(const tile *t, weft_matrix x, int64_t row) {
    const attention_plan *plan = t->executor->state;
    x.data = (char *)x.data + (size_t)(row * x.stride) * plan->element_bytes;
    return x;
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
    plan->microkernels.multiply(&product);
}

static void transpose(const tile *t, int64_t rows, int64_t columns, weft_matrix from,
                      weft_matrix to) {
    const attention_plan *plan = t->executor->state;
    plan->microkernels.transpose(weft_in_dtype(t->executor, Q), rows, columns, &from, &to);
}

/* scores = (the keys' rows of one input) (the tile's rows of another)' */
static void pair_up(const tile *t, int per_query, int per_key, void *scores) {
    const attention_plan *plan = t->executor->state;
    int64_t width = width_of(&plan->views.inputs[per_query]);
    transpose(t, t->rows, width, rows_from(t, t->inputs[per_query], t->first), by_key(t->turned));
    multiply(t, (weft_small_product){.m = t->reach,
                                     .n = t->rows,
                                     .k = width,
                                     .a = t->inputs[per_key],
                                     .b = by_key(t->turned),
                                     .c = by_key(scores)});
}

/* The tile's rows of the first output = weights' (the keys' rows of an input) */
static void mix_keys(const tile *t, void *weights, int per_key) {
    const attention_plan *plan = t->executor->state;
    if (t->outputs[0].data)
        multiply(t, (weft_small_product){.m = t->rows,
                                         .n = width_of(&plan->views.outputs[0]),
                                         .k = t->reach,
                                         .a = by_query(weights),
                                         .b = t->inputs[per_key],
                                         .c = rows_from(t, t->outputs[0], t->first)});
}

/* The keys' rows of an output += weights (the tile's rows of an input) */
static void mix_queries(const tile *t, void *weights, int per_query, int output) {
    const attention_plan *plan = t->executor->state;
    int64_t width = width_of(&plan->views.outputs[output]);
    if (!t->outputs[output].data)
        return;
    for (int64_t key = t->reach; t->first == 0 && key < plan->keys; key++)
        memset(rows_from(t, t->outputs[output], key).data, 0, (size_t)width * plan->element_bytes);
    multiply(t, (weft_small_product){.m = t->reach,
                                     .n = width,
                                     .k = t->rows,
                                     .a = by_key(weights),
                                     .b = rows_from(t, t->inputs[per_query], t->first),
                                     .c = t->outputs[output],
                                     .adds = t->first > 0});
}

static void store_gradients(const tile *t) {
    const attention_plan *plan = t->executor->state;
    weft_matrix lines = rows_from(t, t->outputs[0], t->first);
    memset(lines.data, 0, (size_t)(t->rows * lines.stride) * plan->element_bytes);
    transpose(t, t->reach, t->rows, by_key(t->gradients), lines);
}

/* Into the gradients' scratch, which is free until the probabilities are known. */
static void load_mask(const tile *t) {
    const attention_plan *plan = t->executor->state;
    weft_dtype dtype = weft_in_dtype(t->executor, Q);
    char *first = (char *)weft_in(t->executor, MASK) +
                  (size_t)(t->mask_start + t->clear * plan->mask_step) * plan->element_bytes;
    if (plan->mask_row_stride && plan->mask_step)
        transpose(t, t->rows, t->reach - t->clear,
                  (weft_matrix){first, plan->mask_row_stride, false},
                  rows_from(t, by_key(t->gradients), t->clear));
    else
        BY_FLOAT(dtype, repeat_mask)(t, t->gradients);
}

static void run_tile(const tile *t) {
    const weft_op_def *op = ((const attention_plan *)t->executor->state)->op;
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

static void find_matrices(tile *t) {
    const weft_executor *executor = t->executor;
    const attention_plan *plan = executor->state;
    for (int i = 0; i < plan->op->min_inputs; i++)
        if (i != MASK)
            t->inputs[i] = matrix_of(t, executor->inputs, &plan->views.inputs[i]);
    for (int i = 0; i < plan->op->outputs; i++)
        t->outputs[i] = matrix_of(t, executor->outputs, &plan->views.outputs[i]);
}

static void copy_keys(const tile *t, weft_matrix to, weft_matrix from, int64_t width) {
    const attention_plan *plan = t->executor->state;
    for (int64_t key = 0; from.data && key < plan->keys; key++)
        memcpy(rows_from(t, to, key).data, rows_from(t, from, key).data,
               (size_t)width * plan->element_bytes);
}

/* Points the tile at room in scratch for k, v and their gradients, and fills in the first two. */
static void pack(tile *t) {
    const attention_plan *plan = t->executor->state;
    char *room = t->packed;
    for (int i = K; i <= V; i++, room += 2 * plan->packed_bytes) {
        int64_t width = width_of(&plan->views.inputs[i]);
        copy_keys(t, (weft_matrix){room, width, false}, t->inputs[i], width);
        t->inputs[i] = (weft_matrix){room, width, false};
        if (t->outputs[i].data)
            t->outputs[i] = (weft_matrix){room + plan->packed_bytes, width, false};
    }
}

static void unpack(const tile *t) {
    const attention_plan *plan = t->executor->state;
    for (int i = K; i <= V; i++) {
        const weft_view *view = &plan->views.outputs[i];
        if (t->outputs[i].data)
            copy_keys(t, matrix_of(t, t->executor->outputs, view), t->outputs[i], width_of(view));
    }
}

/* The loops compute all lanes. Those past the last query are never used, but should not hold
 * numbers on which arithmetic is slow. */
static void run_head(tile *t, int64_t mask, extent *extents, bool extents_known) {
    const attention_plan *plan = t->executor->state;
    find_matrices(t);
    if (plan->packed_bytes)
        pack(t);
    for (t->first = 0; t->first < plan->queries; t->first += TILE_QUERIES, extents++) {
        t->rows = weft_least(TILE_QUERIES, plan->queries - t->first);
        t->mask_start = mask + t->first * plan->mask_row_stride;
        if (!extents_known)
            *extents = BY_FLOAT(weft_in_dtype(t->executor, Q), extent_of)(t);
        t->clear = extents->clear;
        t->reach = extents->reach;
        if (t->rows < TILE_QUERIES) {
            memset(t->probabilities, 0, plan->tile_bytes);
            memset(t->gradients, 0, plan->tile_bytes);
        }
        run_tile(t);
    }
    if (plan->packed_bytes)
        unpack(t);
}

static void run_heads(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const attention_plan *plan = executor->state;
    size_t bytes = plan->tile_bytes;
    char *scratch = (char *)executor->scratch + plan->thread_bytes * (size_t)omp_get_thread_num();
    tile t = {.executor = executor,
              .probabilities = scratch,
              .gradients = scratch + bytes,
              .factors = drops(executor) ? scratch + 2 * bytes : NULL,
              .turned = scratch + 3 * bytes,
              .packed = scratch + 3 * bytes + plan->turned_bytes};
    extent *extents = (extent *)(t.packed + 4 * plan->packed_bytes);
    int64_t last_mask = -1;
    for (t.head = first; t.head < end; t.head++) {
        int64_t mask = weft_first_run(&plan->heads, t.head, t.head + 1).at[1];
        run_head(&t, mask, extents, mask == last_mask);
        last_mask = mask;
    }
}

static size_t whole_lines(int64_t count, size_t size) {
    return (size_t)weft_divide_up(count * (int64_t)size, CACHE_LINE) * CACHE_LINE;
}

static void plan_scratch(attention_plan *plan) {
    const weft_view *k = &plan->views.inputs[K], *v = &plan->views.inputs[V];
    int64_t widest = weft_greatest(width_of(k), width_of(v));
    bool spread = k->strides[k->rank - 2] > widest || v->strides[v->rank - 2] > widest;
    plan->tile_bytes = whole_lines(TILE_QUERIES * plan->keys, plan->element_bytes);
    plan->turned_bytes = whole_lines(TILE_QUERIES * widest, plan->element_bytes);
    if (spread && plan->keys > MOST_SPREAD_KEYS && plan->queries > TILE_QUERIES)
        plan->packed_bytes = whole_lines(plan->keys * widest, plan->element_bytes);
    plan->thread_bytes = 3 * plan->tile_bytes + plan->turned_bytes + 4 * plan->packed_bytes +
                         whole_lines(weft_divide_up(plan->queries, TILE_QUERIES), sizeof(extent));
}

static void describe_operands(const weft_executor *executor, attention_plan *plan) {
    const weft_op_def *op = executor->op;
    if (op == &weft_op_attention_in_views || op == &weft_op_attention_grad_in_views) {
        plan->op = op == &weft_op_attention_in_views ? &weft_op_attention : &weft_op_attention_grad;
        plan->views = *(const weft_attention_views *)executor->attributes;
        return;
    }
    plan->op = op;
    for (int i = 0; i < op->min_inputs; i++)
        plan->views.inputs[i] = weft_whole_view(i, weft_in_shape(executor, i));
    for (int i = 0; i < op->outputs; i++)
        plan->views.outputs[i] = weft_whole_view(i, weft_out_shape(executor, i));
}

static weft_status prepare_attention(weft_executor *executor, weft_arena *arena) {
    attention_plan *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    describe_operands(executor, plan);
    const weft_view *views = plan->views.inputs;
    const weft_shape *mask = weft_in_shape(executor, MASK);
    int rows = mask->rank - 2;
    weft_shape q;
    WEFT_TRY(weft_shape_from(views[Q].dims, views[Q].rank, &q));
    for (int i = 0; i <= DY; i++)
        WEFT_TRY(weft_blas_check(views[i].strides[rows]));
    for (int i = 0; i < WEFT_MAX_OUTPUTS; i++)
        WEFT_TRY(weft_blas_check(plan->views.outputs[i].strides[rows]));
    plan->heads = weft_walk_broadcasting((const weft_shape *[]){&q, mask}, 2, rows);
    plan->queries = q.dims[rows];
    plan->keys = views[V].dims[rows];
    WEFT_TRY(weft_blas_check(plan->keys));
    plan->mask_row_stride = weft_stride(mask, rows);
    plan->mask_step = weft_stride(mask, rows + 1);
    plan->microkernels = weft_microkernels_for(weft_in_dtype(executor, Q));
    plan->element_bytes = weft_dtype_size(weft_in_dtype(executor, Q));
    plan_scratch(plan);
    executor->state = plan;
    executor->scratch_bytes = plan->thread_bytes * (size_t)executor->threads;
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
ATTENTION_KERNEL(attention_in_views);
ATTENTION_KERNEL(attention_grad_in_views);
