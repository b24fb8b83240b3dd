/* Attention in bfloat16 by cuDNN, which reads and writes heads where they lie and stores no scores.
 * A worker keeps the plain ops, and so unfused.c, for the nodes that this declines.
 *
 * A mask is known only at run time, and may hold anything. One of keys alone gives each sample a
 * length, at which cuDNN stops, and one row of bias for any holes before that. The kernels in
 * kernels/attention/ make those, and repair the rows whose keys are all hidden. Without a
 * mask nothing is repaired, so a NaN in q or k shows even where a guard would have hidden it. */
#include "devices/cuda/attention/fused_plan.h"
#include "devices/cuda/layout.h"

enum {
    STATISTICS = 6,          /* the input of a backward pass */
    REPAIR_THREADS = 1 << 17 /* about as many as a large GPU runs at once */
};

/* One run of a node. */
typedef struct pass {
    const weft_executor *executor;
    const weft_fused_plan *plan;
    weft_scratch scratch;
    weft_score_rules rules;
    void *data[WEFT_SDPA_SLOTS];
    /* What cuDNN writes for each output: that itself, or bfloat16 scratch. */
    weft_operand results[WEFT_MAX_OUTPUTS];
} pass;

static bool has(const pass *p, int slot) {
    return weft_sdpa_has(p->plan->tensors, slot);
}

static void take_tensor(pass *p, const weft_sdpa_tensor *tensors, int slot) {
    const weft_sdpa_tensor *x = &tensors[slot];
    if (weft_sdpa_has(tensors, slot))
        p->data[slot] =
            weft_cuda_take(&p->scratch, x->sizes[0] * x->strides[0], weft_sdpa_element_size(slot));
}

static weft_operand rounded_like(pass *p, const weft_operand *x) {
    void *data = weft_cuda_take(&p->scratch, weft_count_of(x), sizeof(uint16_t));
    return (weft_operand){.tensor = {data, WEFT_BF16, x->tensor.shape, x->tensor.device}};
}

static weft_status find_views(pass *p) {
    const weft_executor *executor = p->executor;
    bool backward = has(p, WEFT_SDPA_DY);
    for (int i = 0; i < (backward ? executor->output_count : 1); i++) {
        const weft_operand *x = &executor->outputs[i];
        p->results[i] = weft_is_bf16(x) && weft_is_wanted(executor, i) ? *x : rounded_like(p, x);
    }
    for (int slot = 0; slot <= (backward ? WEFT_SDPA_DY : WEFT_SDPA_Y); slot++) {
        const weft_operand *x;
        const weft_view *view = weft_cuda_view_of(executor, slot, &x);
        weft_operand rounded =
            x == &executor->inputs[view->operand] ? *x : p->results[view->operand];
        if (!weft_is_bf16(&rounded)) {
            rounded = rounded_like(p, x);
            WEFT_TRY(weft_cuda_convert(executor, &rounded, x, NULL));
        }
        p->data[slot] = weft_cuda_offset(rounded.tensor.data,
                                         view->start * (int64_t)weft_sdpa_element_size(slot));
    }
    return NULL;
}

static weft_status widen_results(const pass *p) {
    const weft_executor *executor = p->executor;
    for (int i = 0; i < (has(p, WEFT_SDPA_DY) ? executor->output_count : 1); i++)
        if (!weft_is_bf16(&executor->outputs[i]) && weft_is_wanted(executor, i))
            WEFT_TRY(weft_cuda_convert(executor, &executor->outputs[i], &p->results[i], NULL));
    return NULL;
}

/* The team for a row of this many keys, of which each lane takes a vector at a time. */
static int lanes_for(int64_t keys) {
    return keys <= 4 * WEFT_VECTOR ? WEFT_ALONE : WEFT_WARP;
}

static weft_status make_bias(pass *p) {
    const weft_sdpa_tensor *tensors = p->plan->tensors;
    take_tensor(p, tensors, WEFT_SDPA_BIAS);
    take_tensor(p, tensors, WEFT_SDPA_QUERY_COUNTS);
    take_tensor(p, tensors, WEFT_SDPA_KEY_COUNTS);
    weft_bias_rounding rounding = {.mask = p->rules.mask,
                                   .bias = p->data[WEFT_SDPA_BIAS],
                                   .rows = p->plan->mask_rows,
                                   .keys = (int32_t)p->rules.keys,
                                   .row_stride = (int32_t)tensors[WEFT_SDPA_BIAS].strides[2],
                                   .mask_step = (int32_t)p->rules.mask_step,
                                   .query_counts = p->data[WEFT_SDPA_QUERY_COUNTS],
                                   .key_counts = p->data[WEFT_SDPA_KEY_COUNTS],
                                   .queries = (int32_t)p->rules.queries};
    return weft_launch_round_bias(p->executor, &rounding, rounding.rows.count,
                                  lanes_for(rounding.keys));
}

/* From this sample and this head of q on. */
static weft_status run_round(const pass *p, int64_t sample, int64_t head, void *workspace) {
    const weft_sdpa_tensor *tensors = p->plan->tensors;
    int64_t heads = tensors[WEFT_SDPA_Q].sizes[1];
    void *data[WEFT_SDPA_SLOTS];
    for (int slot = 0; slot < WEFT_SDPA_SLOTS; slot++) {
        const weft_sdpa_tensor *x = &tensors[slot];
        int64_t start = (x->sizes[0] > 1 ? sample * x->strides[0] : 0) +
                        head * x->sizes[1] / heads * x->strides[1];
        data[slot] = weft_cuda_offset(p->data[slot], start * (int64_t)weft_sdpa_element_size(slot));
    }
    if (has(p, WEFT_SDPA_KEEP)) {
        const weft_sdpa_tensor *keep = &p->plan->round.tensors[WEFT_SDPA_KEEP];
        weft_keep_drawing drawing = {p->rules, (sample * heads + head) * p->rules.queries,
                                     keep->strides[2], data[WEFT_SDPA_KEEP]};
        WEFT_TRY(weft_launch_draw_keep_mask(p->executor, &drawing,
                                            keep->sizes[0] * keep->sizes[1] * keep->sizes[2],
                                            lanes_for(keep->sizes[3])));
    }
    const weft_cuda *cuda = weft_cuda_of(p->executor);
    weft_sdpa_reason reason;
    if (cuda->rehearsing || weft_sdpa_run(p->plan->sdpa, cuda->dnn, data, workspace, &reason))
        return NULL;
    return weft_fail("cuDNN's attention failed: %s", reason.text);
}

/* The last round goes back over a few samples or heads, so that it is as large as the others. */
static weft_status run_rounds(pass *p) {
    const int64_t *whole = p->plan->tensors[WEFT_SDPA_Q].sizes;
    const int64_t *part = p->plan->round.tensors[WEFT_SDPA_Q].sizes;
    void *workspace = weft_cuda_take(&p->scratch, p->plan->workspace_bytes, 1);
    take_tensor(p, p->plan->round.tensors, WEFT_SDPA_KEEP);
    for (int64_t sample = 0; sample < whole[0]; sample += part[0])
        for (int64_t head = 0; head < whole[1]; head += part[1])
            WEFT_TRY(run_round(p, weft_least(sample, whole[0] - part[0]),
                               weft_least(head, whole[1] - part[1]), workspace));
    return NULL;
}

static int64_t row_count(const pass *p) {
    return p->rules.heads.count * p->rules.queries;
}

static weft_repair describe_repair(pass *p) {
    const weft_sdpa_tensor *tensors = p->plan->tensors;
    const int64_t *q = tensors[WEFT_SDPA_Q].sizes, *v = tensors[WEFT_SDPA_V].sizes;
    weft_repair r = {.rules = p->rules,
                     .heads = (uint32_t)q[1],
                     .group = (uint32_t)(q[1] / v[1]),
                     .depth = (uint32_t)q[3],
                     .width = (uint32_t)v[3],
                     .positions = weft_make_divisor(q[2]),
                     .heads_of_result = weft_make_divisor(q[1]),
                     .logsumexp = p->data[WEFT_SDPA_LOGSUMEXP],
                     .key_counts = p->data[WEFT_SDPA_KEY_COUNTS],
                     .softmaxes = weft_cuda_take(&p->scratch, row_count(p), sizeof *r.softmaxes)};
    weft_heads *heads[] = {&r.q, &r.k, &r.v, &r.y, &r.dq, &r.dk, &r.dv, &r.dy};
    for (int slot = 0; slot < WEFT_COUNT_OF(heads); slot++) {
        const int64_t *strides = tensors[slot].strides;
        *heads[slot] = (weft_heads){p->data[slot], strides[0], strides[1], strides[2]};
    }
    return r;
}

/* Cuts the work into vectors: `channels` for each position of a tensor. */
static weft_repair *in_pieces(weft_repair *r, const weft_sdpa_tensor *x, int64_t channels) {
    r->heads_of_result = weft_make_divisor(x->sizes[1]);
    r->positions = weft_make_divisor(x->sizes[2]);
    r->vectors = weft_make_divisor(channels / WEFT_VECTOR);
    r->count = (uint32_t)(x->sizes[0] * x->sizes[1] * x->sizes[2]) * r->vectors.value;
    r->threads = (uint32_t)weft_least(r->count, REPAIR_THREADS);
    return r;
}

static weft_status run_masked_forward(pass *p) {
    weft_repair r = describe_repair(p);
    WEFT_TRY(run_rounds(p));
    WEFT_TRY(weft_launch_find_irregular_rows(p->executor, &r, row_count(p), WEFT_ALONE));
    in_pieces(&r, &p->plan->tensors[WEFT_SDPA_Y], r.width);
    return weft_launch_repair_queries(p->executor, &r, r.threads, WEFT_ALONE);
}

/* cuDNN leaves the irregular rows out, and their gradients are added afterwards. */
static weft_status run_masked_backward(pass *p) {
    const weft_sdpa_tensor *tensors = p->plan->tensors;
    int64_t samples = tensors[WEFT_SDPA_Q].sizes[0];
    weft_repair r = describe_repair(p);
    take_tensor(p, tensors, WEFT_SDPA_LOGSUMEXP);
    r.excluding = p->data[WEFT_SDPA_LOGSUMEXP];
    r.has_gradients = weft_cuda_take(&p->scratch, samples, sizeof(int));
    WEFT_TRY(weft_cuda_clear(p->executor, r.has_gradients, (size_t)samples * sizeof(int)));
    WEFT_TRY(weft_launch_find_irregular_rows(p->executor, &r, row_count(p), WEFT_ALONE));
    WEFT_TRY(run_rounds(p));
    in_pieces(&r, &tensors[WEFT_SDPA_DQ], r.depth);
    WEFT_TRY(weft_launch_repair_queries(p->executor, &r, r.threads, WEFT_ALONE));
    in_pieces(&r, &tensors[WEFT_SDPA_DK], r.depth + r.width);
    return weft_launch_repair_keys(p->executor, &r, r.threads, WEFT_ALONE);
}

static weft_status run_fused(weft_executor *executor) {
    const weft_fused_plan *plan = executor->state;
    pass p = {executor, plan, {.executor = executor}, .rules = plan->rules};
    bool backward = has(&p, WEFT_SDPA_DY);
    weft_cuda_bind_score_rules(executor, &p.rules);
    WEFT_TRY(find_views(&p));
    if (backward)
        p.data[WEFT_SDPA_LOGSUMEXP] = weft_in(executor, STATISTICS);
    else if (executor->output_count > 1 && weft_is_wanted(executor, 1))
        p.data[WEFT_SDPA_LOGSUMEXP] = weft_out(executor, 1);
    else
        take_tensor(&p, plan->tensors, WEFT_SDPA_LOGSUMEXP);
    if (has(&p, WEFT_SDPA_BIAS)) {
        WEFT_TRY(make_bias(&p));
        WEFT_TRY(backward ? run_masked_backward(&p) : run_masked_forward(&p));
    } else {
        WEFT_TRY(run_rounds(&p));
    }
    return widen_results(&p);
}

static bool fused_supports(const weft_executor *executor) {
    weft_fused_plan plan;
    return weft_cuda_plan_fused_attention(executor, &plan);
}

static weft_status prepare_fused(weft_executor *executor, weft_arena *arena) {
    weft_fused_plan *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    executor->state = plan;
    if (!weft_cuda_plan_fused_attention(executor, plan))
        return weft_fail("cuDNN's plan for attention is gone");
    return weft_cuda_rehearse(executor, arena);
}

#define FUSED                                                                                      \
    { .takes_bf16 = true, .supports = fused_supports, .prepare = prepare_fused, .run = run_fused }

const weft_named_kernel weft_cuda_fused_attention[] = {
    {"attention_in_views", FUSED},
    {"flash_attention", FUSED},
    {"flash_attention_grad", FUSED},
    {0},
};
