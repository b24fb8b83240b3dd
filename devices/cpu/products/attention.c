/* Attention and its gradients. A thread takes whole heads, and goes through each in tiles: a few
 * queries against all the keys that they see, whose scores stay in the cache. The scores are held
 * key by key, so that each query's softmax keeps to one lane of the vectors.
 *
 * Operands in bfloat16 are staged: widened into scratch space, or computed there and then rounded.
 *
 * Heads that share their keys still go to any threads. Each leaves its terms of dk and dv in
 * scratch space, and a second pass adds those up. */
#include "core/random.h"
#include "devices/cpu/products/microkernels.h"
#include "devices/cpu/support/walk.h"
#include "devices/widen.h"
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
    /* With more keys, the strided rows of a view would evict each other from the cache between
     * tiles, so they are staged. */
    MOST_SPREAD_KEYS = 128,
};

/* Beside a key whose mask is above SEEN_MASK, one at or below HIDING_MASK gets no weight. */
#define SEEN_MASK (-1e20)
#define HIDING_MASK (-1e30)

typedef struct attention_plan {
    const weft_op_def *op; /* the plain op, even if the executor's has views */
    weft_attention_views views;
    weft_walk heads; /* of q's and the mask's matrices */
    int64_t queries, keys;
    int64_t group_size; /* the heads of q that share one of k and v */
    int64_t diagonal;   /* `keys`, so that no key is in the future, unless attention is causal */
    int64_t mask_row_stride, mask_step;
    weft_microkernels microkernels;
    size_t element_bytes; /* of the mask's dtype, in which all is computed */
    bool stages_keys;     /* k, v and their gradients are staged, whatever their dtype */
    /* Of scratch space: a tile's scores, its rows of one operand, and all keys' rows of one. */
    size_t tile_bytes, query_bytes, key_bytes;
    size_t term_bytes; /* of all heads' terms of dk and dv, which follow the threads' scratch */
} attention_plan;

/* What the mask does to all of a tile's queries. */
typedef struct extent {
    int64_t clear; /* the mask is zero for all keys before this one */
    int64_t reach; /* the mask hides all keys from this one on */
} extent;

typedef struct tile {
    const weft_executor *executor;
    int64_t head, first, rows; /* of queries */
    int64_t clear, reach;
    int64_t mask_start; /* of the first query's row */
    /* The tile's rows of q, dy and the first output, and the head's of k, v and their gradients.
     * An output that is skipped has no data. */
    weft_matrix inputs[DY + 1], outputs[WEFT_MAX_OUTPUTS];
    /* Scratch, [reach, TILE_QUERIES]. `factors` are dropout's, and NULL without it. */
    void *probabilities, *gradients, *factors;
    void *transposed; /* scratch for the transpose of the tile's rows of an input */
    void *staged_inputs[DY + 1], *staged_outputs[V + 1]; /* scratch, or NULL if not staged */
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
    product.dtype = weft_in_dtype(t->executor, MASK);
    plan->microkernels.multiply(&product);
}

static void transpose(const tile *t, int64_t rows, int64_t columns, weft_matrix from,
                      weft_matrix to) {
    const attention_plan *plan = t->executor->state;
    plan->microkernels.transpose(weft_in_dtype(t->executor, MASK), rows, columns, &from, &to);
}

/* scores = (the keys' rows of one input) (the tile's rows of another)' */
static void pair_up(const tile *t, int per_query, int per_key, void *scores) {
    const attention_plan *plan = t->executor->state;
    int64_t width = width_of(&plan->views.inputs[per_query]);
    transpose(t, t->rows, width, t->inputs[per_query], by_key(t->transposed));
    multiply(t, (weft_small_product){.m = t->reach,
                                     .n = t->rows,
                                     .k = width,
                                     .a = t->inputs[per_key],
                                     .b = by_key(t->transposed),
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
                                         .c = t->outputs[0]});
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
                                     .b = t->inputs[per_query],
                                     .c = t->outputs[output],
                                     .adds = t->first > 0});
}

static void store_gradients(const tile *t) {
    const attention_plan *plan = t->executor->state;
    weft_matrix lines = t->outputs[0];
    memset(lines.data, 0, (size_t)(t->rows * lines.stride) * plan->element_bytes);
    transpose(t, t->reach, t->rows, by_key(t->gradients), lines);
}

/* Loads the tile's mask into the gradients' scratch, which is free until the probabilities are
 * known. */
static void load_mask(const tile *t) {
    const attention_plan *plan = t->executor->state;
    weft_dtype dtype = weft_in_dtype(t->executor, MASK);
    char *first = (char *)weft_in(t->executor, MASK) +
                  (size_t)(t->mask_start + t->clear * plan->mask_step) * plan->element_bytes;
    if (plan->mask_row_stride && plan->mask_step)
        transpose(t, t->rows, t->reach - t->clear,
                  (weft_matrix){first, plan->mask_row_stride, false},
                  rows_from(t, by_key(t->gradients), t->clear));
    else
        BY_FLOAT(dtype, repeat_mask)(t, t->gradients);
    BY_FLOAT(dtype, mask_future)(t, t->gradients);
}

static void run_tile(const tile *t) {
    const weft_op_def *op = ((const attention_plan *)t->executor->state)->op;
    const weft_attention_attributes *attributes = t->executor->attributes;
    weft_dtype dtype = weft_in_dtype(t->executor, MASK);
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

/* Some of a head's rows in an operand: those of the tile's queries, or those of all keys. */
typedef struct rows {
    const weft_operand *operand;
    int64_t start, stride, count, width; /* in elements */
} rows;

static rows rows_of(const tile *t, const weft_operand *operands, const weft_view *views, int i) {
    const attention_plan *plan = t->executor->state;
    const weft_view *view = &views[i];
    bool of_keys = i == K || i == V;
    rows r = {&operands[view->operand], view->start, view->strides[view->rank - 2],
              of_keys ? plan->keys : t->rows, width_of(view)};
    r.start += of_keys ? 0 : t->first * r.stride;
    int64_t head = of_keys ? t->head / plan->group_size : t->head;
    for (int64_t axis = view->rank - 3; axis >= 0; head /= view->dims[axis--])
        r.start += head % view->dims[axis] * view->strides[axis];
    return r;
}

static weft_matrix matrix_of(rows r, void *staged) {
    if (!r.operand->tensor.data)
        return (weft_matrix){0};
    return staged ? (weft_matrix){staged, r.width, false}
                  : (weft_matrix){weft_output_tile(r.operand, r.start, NULL), r.stride, false};
}

static void load_input(tile *t, int i) {
    const attention_plan *plan = t->executor->state;
    rows r = rows_of(t, t->executor->inputs, plan->views.inputs, i);
    t->inputs[i] = matrix_of(r, t->staged_inputs[i]);
    for (int64_t row = 0; t->staged_inputs[i] && row < r.count; row++) {
        void *to = rows_from(t, t->inputs[i], row).data;
        const void *from = weft_load_tile(r.operand, r.start + row * r.stride, r.width, to);
        if (from != to)
            memcpy(to, from, (size_t)r.width * plan->element_bytes);
    }
}

static void find_output(tile *t, int i) {
    const attention_plan *plan = t->executor->state;
    t->outputs[i] =
        matrix_of(rows_of(t, t->executor->outputs, plan->views.outputs, i), t->staged_outputs[i]);
}

static void store_output(const tile *t, int i) {
    const attention_plan *plan = t->executor->state;
    if (!t->staged_outputs[i] || !t->outputs[i].data)
        return;
    rows r = rows_of(t, t->executor->outputs, plan->views.outputs, i);
    for (int64_t row = 0; row < r.count; row++) {
        void *from = rows_from(t, t->outputs[i], row).data;
        void *to = weft_output_tile(r.operand, r.start + row * r.stride, from);
        if (to != from)
            memcpy(to, from, (size_t)r.width * plan->element_bytes);
        weft_store_tile(r.operand, r.start + row * r.stride, r.width, to);
    }
}

/* Where a head leaves its term of dk or dv. */
static void *term_of(const weft_executor *executor, int64_t head, int i) {
    const attention_plan *plan = executor->state;
    return (char *)executor->scratch + executor->scratch_bytes - plan->term_bytes +
           (size_t)(2 * head + i - K) * plan->key_bytes;
}

/* The loops compute all TILE_QUERIES lanes. Lanes past the last query are never used, but are
 * zeroed, because arithmetic on subnormal leftovers would be slow. */
static void run_head(tile *t, int64_t mask, extent *extents, bool extents_known) {
    const attention_plan *plan = t->executor->state;
    load_input(t, K);
    load_input(t, V);
    for (int i = K; i < plan->op->outputs; i++) {
        if (plan->term_bytes)
            t->staged_outputs[i] = term_of(t->executor, t->head, i);
        find_output(t, i);
    }
    for (t->first = 0; t->first < plan->queries; t->first += TILE_QUERIES, extents++) {
        t->rows = weft_least(TILE_QUERIES, plan->queries - t->first);
        t->mask_start = mask + t->first * plan->mask_row_stride;
        if (!extents_known)
            *extents = BY_FLOAT(weft_in_dtype(t->executor, MASK), extent_of)(t);
        t->clear = extents->clear;
        t->reach = extents->reach;
        if (t->rows < TILE_QUERIES) {
            memset(t->probabilities, 0, plan->tile_bytes);
            memset(t->gradients, 0, plan->tile_bytes);
        }
        load_input(t, Q);
        if (plan->op->min_inputs > DY)
            load_input(t, DY);
        find_output(t, Q);
        run_tile(t);
        store_output(t, Q);
    }
    for (int i = K; i < plan->op->outputs && !plan->term_bytes; i++)
        store_output(t, i);
}

/* An item is dk or dv of one group of heads. */
static void sum_groups(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const attention_plan *plan = executor->state;
    weft_dtype dtype = weft_in_dtype(executor, MASK);
    for (int64_t item = first; item < end; item++) {
        int i = K + (int)(item % 2);
        tile t = {.executor = executor, .head = item / 2 * plan->group_size};
        void *total = t.staged_outputs[i] = term_of(executor, t.head, i);
        int64_t count = plan->keys * width_of(&plan->views.outputs[i]);
        find_output(&t, i);
        for (int64_t next = 1; t.outputs[i].data && next < plan->group_size; next++)
            BY_FLOAT(dtype, add_term)(total, term_of(executor, t.head + next, i), count);
        store_output(&t, i);
    }
}

/* Takes room from *scratch for rows of an operand, if they are staged. Otherwise NULL. */
static void *take_staging(const attention_plan *plan, const weft_operand *operand, int i,
                          char **scratch) {
    bool of_keys = i == K || i == V;
    if (!weft_is_bf16(operand) && !(of_keys && plan->stages_keys))
        return NULL;
    void *room = *scratch;
    *scratch += of_keys ? plan->key_bytes : plan->query_bytes;
    return room;
}

static void run_heads(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const attention_plan *plan = executor->state;
    size_t bytes = plan->tile_bytes;
    weft_executor without_terms = *executor;
    without_terms.scratch_bytes -= plan->term_bytes;
    char *scratch = weft_cpu_thread_scratch(&without_terms);
    tile t = {.executor = executor,
              .probabilities = scratch,
              .gradients = scratch + bytes,
              .factors = drops(executor) ? scratch + 2 * bytes : NULL,
              .transposed = scratch + 3 * bytes};
    scratch += 3 * bytes + plan->query_bytes;
    for (int i = 0; i < plan->op->min_inputs; i++)
        if (i != MASK)
            t.staged_inputs[i] =
                take_staging(plan, &executor->inputs[plan->views.inputs[i].operand], i, &scratch);
    for (int i = 0; i < plan->op->outputs; i++)
        t.staged_outputs[i] =
            take_staging(plan, &executor->outputs[plan->views.outputs[i].operand], i, &scratch);
    extent *extents = (extent *)scratch;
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

static void plan_scratch(weft_executor *executor, attention_plan *plan) {
    const weft_view *k = &plan->views.inputs[K], *v = &plan->views.inputs[V];
    int64_t widest = weft_greatest(width_of(k), width_of(v));
    bool spread = k->strides[k->rank - 2] > widest || v->strides[v->rank - 2] > widest;
    plan->tile_bytes = whole_lines(TILE_QUERIES * plan->keys, plan->element_bytes);
    plan->query_bytes = whole_lines(TILE_QUERIES * widest, plan->element_bytes);
    plan->stages_keys = spread && plan->keys > MOST_SPREAD_KEYS && plan->queries > TILE_QUERIES;
    bool has_terms = plan->group_size > 1 && plan->op == &weft_op_attention_grad;
    if (plan->stages_keys || has_terms || weft_has_bf16_operand(executor))
        plan->key_bytes = whole_lines(plan->keys * widest, plan->element_bytes);
    size_t extent_bytes = whole_lines(weft_divide_up(plan->queries, TILE_QUERIES), sizeof(extent));
    weft_cpu_reserve_per_thread(executor, 3 * plan->tile_bytes + 4 * plan->query_bytes +
                                              4 * plan->key_bytes + extent_bytes);
    plan->term_bytes = has_terms ? 2 * (size_t)plan->heads.count * plan->key_bytes : 0;
    executor->scratch_bytes += plan->term_bytes;
}

/* The mask and the scores' gradient are not staged. */
static bool supports_attention(const weft_executor *executor) {
    bool writes_scores = executor->op == &weft_op_attention_grad_scores;
    return weft_cpu_bf16_only_in(executor, ~(UINT32_C(1) << MASK), writes_scores ? 0 : UINT32_MAX);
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
    int row_axis = mask->rank - 2;
    weft_shape q;
    WEFT_TRY(weft_shape_from(views[Q].dims, views[Q].rank, &q));
    for (int i = 0; i <= DY; i++)
        WEFT_TRY(weft_blas_check(views[i].strides[row_axis]));
    for (int i = 0; i < WEFT_MAX_OUTPUTS; i++)
        WEFT_TRY(weft_blas_check(plan->views.outputs[i].strides[row_axis]));
    plan->heads = weft_walk_broadcasting((const weft_shape *[]){&q, mask}, 2, row_axis);
    plan->queries = q.dims[row_axis];
    plan->keys = views[V].dims[row_axis];
    WEFT_TRY(weft_blas_check(plan->keys));
    int64_t groups = row_axis ? views[K].dims[row_axis - 1] : 0;
    plan->group_size = groups ? q.dims[row_axis - 1] / groups : 1;
    const weft_attention_attributes *attributes = executor->attributes;
    plan->diagonal =
        attributes->options & WEFT_ATTENTION_CAUSAL ? attributes->diagonal : plan->keys;
    plan->mask_row_stride = weft_stride(mask, row_axis);
    plan->mask_step = weft_stride(mask, row_axis + 1);
    plan->microkernels = weft_microkernels_for(weft_in_dtype(executor, MASK));
    plan->element_bytes = weft_dtype_size(weft_in_dtype(executor, MASK));
    plan_scratch(executor, plan);
    executor->state = plan;
    return NULL;
}

static weft_status run_attention(weft_executor *executor) {
    const attention_plan *plan = executor->state;
    weft_cpu_parallel(executor, run_heads, executor, plan->heads.count, plan->queries * plan->keys);
    if (plan->term_bytes)
        weft_cpu_parallel(executor, sum_groups, executor, 2 * plan->heads.count / plan->group_size,
                          plan->group_size * plan->keys * width_of(&plan->views.inputs[K]));
    return NULL;
}

#define ATTENTION_KERNEL(name)                                                                     \
    const weft_kernel_def weft_cpu_##name = {.op = &weft_op_##name,                                \
                                             .takes_bf16 = true,                                   \
                                             .supports = supports_attention,                       \
                                             .prepare = prepare_attention,                         \
                                             .run = run_attention}

ATTENTION_KERNEL(attention);
ATTENTION_KERNEL(attention_grad);
ATTENTION_KERNEL(attention_grad_scores);
ATTENTION_KERNEL(attention_in_views);
ATTENTION_KERNEL(attention_grad_in_views);
