/* From views to cuDNN's tensors, rounds and plans. */
#include "devices/cuda/attention/fused_plan.h"

#include <stdlib.h>

#include "devices/cuda/driver.h"

/* The inputs. */
enum {
    MASK = 3,
    DY,
    Y,
};

enum {
    MOST_GRID_ROWS = 65535, /* cuDNN launches blocks for each sample and head, on these axes */
};

typedef struct answer {
    weft_sdpa_plan *plan; /* NULL if cuDNN declined */
    int64_t workspace_bytes;
} answer;

static bool is_backward(const weft_executor *executor) {
    return executor->op->min_inputs > DY;
}

const weft_view *weft_cuda_view_of(const weft_executor *executor, int slot,
                                   const weft_operand **operand) {
    const weft_attention_views *views = executor->attributes;
    bool is_gradient = slot >= WEFT_SDPA_DQ && slot <= WEFT_SDPA_DV;
    if (is_gradient || (slot == WEFT_SDPA_Y && !is_backward(executor))) {
        const weft_view *view = &views->outputs[is_gradient ? slot - WEFT_SDPA_DQ : 0];
        *operand = &executor->outputs[view->operand];
        return view;
    }
    const weft_view *view = &views->inputs[slot == WEFT_SDPA_Y    ? Y
                                           : slot == WEFT_SDPA_DY ? DY
                                                                  : slot];
    *operand = &executor->inputs[view->operand];
    return view;
}

/* The axes before the heads become one, of samples. False if strides or alignment forbid it. */
static bool describe_view(const weft_view *view, weft_sdpa_tensor *x) {
    weft_walk samples = WEFT_NEW_WALK;
    for (int axis = 0; axis < view->rank - 3; axis++)
        weft_walk_add_axis(&samples, view->dims[axis], WEFT_STRIDES(view->strides[axis]));
    *x = (weft_sdpa_tensor){{samples.count, 1}, {samples.strides[0][0]}};
    for (int64_t axis = 3, from = view->rank - 1; axis > 0 && from >= 0; axis--, from--) {
        x->sizes[axis] = view->dims[from];
        x->strides[axis] = view->strides[from];
    }
    /* An axis of size 1 may come with any stride, and cuDNN's copy engine wants a real one. */
    int64_t span = x->sizes[3], together = view->start | x->sizes[3];
    for (int axis = 2; axis >= 0; axis--) {
        x->strides[axis] = x->sizes[axis] > 1 ? x->strides[axis] : span;
        span = weft_greatest(span, x->sizes[axis] * x->strides[axis]);
        together |= x->strides[axis];
    }
    return samples.last == 0 && together % WEFT_VECTOR == 0 && span <= INT32_MAX;
}

/* A result in float32 is widened from cuDNN's, and the backward pass rounds y again. */
static bool describe_views(const weft_executor *executor, weft_sdpa_tensor *tensors) {
    for (int slot = 0; slot <= (is_backward(executor) ? WEFT_SDPA_DY : WEFT_SDPA_Y); slot++) {
        const weft_operand *x;
        const weft_view *view = weft_cuda_view_of(executor, slot, &x);
        bool is_factor = slot <= WEFT_SDPA_V || slot == WEFT_SDPA_DY;
        if (!(weft_is_bf16(x) || (!is_factor && x->tensor.dtype == WEFT_F32)) ||
            !weft_count_of(x) || !describe_view(view, &tensors[slot]))
            return false;
    }
    return true;
}

/* Row-major, with each row padded to a multiple of `unit`. */
static weft_sdpa_tensor dense(int64_t samples, int64_t heads, int64_t rows, int64_t columns,
                              int64_t unit) {
    int64_t stride = weft_divide_up(columns, unit) * unit;
    return (weft_sdpa_tensor){{samples, heads, rows, columns},
                              {heads * rows * stride, rows * stride, stride, 1}};
}

/* The bias has the axes along which the mask varies. A mask of keys alone also gives lengths. */
static void describe_mask(const weft_shape *q, const weft_shape *mask, weft_fused_plan *plan) {
    const int64_t *whole = plan->tensors[WEFT_SDPA_Q].sizes;
    int rows = q->rank - 2;
    int64_t heads = rows > 0 ? mask->dims[rows - 1] : 1, queries = mask->dims[rows];
    bool of_keys = heads == 1 && queries == 1;
    bool by_sample = of_keys || (rows > 1 && weft_shape_span(mask, 0, rows - 1) > 1);
    plan->mask_rows = WEFT_NEW_WALK;
    for (int axis = 0; axis <= rows; axis++)
        weft_walk_add_axis(&plan->mask_rows, (by_sample && axis < rows - 1 ? q : mask)->dims[axis],
                           WEFT_STRIDES(weft_stride(mask, axis)));
    plan->tensors[WEFT_SDPA_BIAS] =
        dense(by_sample ? whole[0] : 1, heads, queries, plan->rules.keys, WEFT_VECTOR);
    if (of_keys)
        plan->tensors[WEFT_SDPA_QUERY_COUNTS] = plan->tensors[WEFT_SDPA_KEY_COUNTS] =
            dense(whole[0], 1, 1, 1, 1);
}

/* cuDNN's fast backward pass adds to dq atomically, in any order. Its deterministic one stores the
 * gradients of all scores. Ranks that repeat each other's work need the latter, or would drift. */
static bool must_repeat_bits(const weft_executor *executor) {
    const char *asked = getenv("WEFT_DETERMINISTIC");
    return ((const weft_attention_views *)executor->attributes)->replicated ||
           (asked && *asked && strcmp(asked, "0") != 0);
}

static weft_sdpa_form describe_round(const weft_executor *executor, const weft_fused_plan *plan) {
    const weft_attention_attributes *attributes = executor->attributes;
    const int64_t *q = plan->tensors[WEFT_SDPA_Q].sizes, *k = plan->tensors[WEFT_SDPA_K].sizes;
    bool drops = weft_sdpa_has(plan->tensors, WEFT_SDPA_KEEP);
    bool has_future =
        (attributes->options & WEFT_ATTENTION_CAUSAL) && attributes->diagonal < k[2] - 1;
    weft_sdpa_form form = {.scale = (float)attributes->scale,
                           .gain = drops ? (float)attributes->gain : 1,
                           .diagonal = has_future ? (int32_t)attributes->diagonal : -1,
                           .deterministic = is_backward(executor) && must_repeat_bits(executor)};
    int64_t group = q[1] / k[1], groups = k[1], samples = q[0];
    if (drops || form.deterministic) {
        int64_t bytes = group * q[2] * k[2] * (int64_t)sizeof(uint16_t);
        groups = weft_cuda_round_size(executor, k[1], bytes);
        samples = weft_cuda_round_size(executor, q[0], k[1] * bytes);
    }
    groups = weft_least(groups, weft_greatest(1, MOST_GRID_ROWS / group));
    samples = groups < k[1] ? 1 : weft_least(samples, MOST_GRID_ROWS);
    for (int slot = 0; slot < WEFT_SDPA_SLOTS; slot++) {
        weft_sdpa_tensor x = plan->tensors[slot];
        x.sizes[0] = weft_least(x.sizes[0], samples);
        x.sizes[1] = x.sizes[1] == q[1] ? groups * group : weft_least(x.sizes[1], groups);
        form.tensors[slot] = x;
    }
    if (weft_sdpa_has(plan->tensors, WEFT_SDPA_LOGSUMEXP))
        form.tensors[WEFT_SDPA_LOGSUMEXP] = dense(samples, groups * group, q[2], 1, 1);
    if (drops)
        form.tensors[WEFT_SDPA_KEEP] = dense(samples, groups * group, q[2], k[2], WEFT_VECTOR);
    return form;
}

/* cuDNN plans these, but its release notes list them as known issues: the gradients for a single
 * key, and a causal mask on a single query. */
static bool has_known_issue(const weft_sdpa_form *form) {
    return (weft_sdpa_has(form->tensors, WEFT_SDPA_DY) &&
            form->tensors[WEFT_SDPA_K].sizes[2] == 1) ||
           (form->diagonal >= 0 && form->tensors[WEFT_SDPA_Q].sizes[2] == 1);
}

static void destroy_plan(void *plan) {
    weft_sdpa_destroy(plan);
}

static weft_status ask_cudnn(weft_cuda *cuda, const weft_sdpa_form *form, answer **found) {
    *found = weft_table_get(&cuda->attention_plans, form, sizeof *form);
    if (*found)
        return NULL;
    WEFT_TRY_NEW(cuda->arena, *found, 1);
    weft_sdpa_target target = {cuda->gpu.major * 10 + cuda->gpu.minor, .handle = cuda->dnn};
    weft_sdpa_reason reason; /* the frontend's own log has it too */
    (*found)->plan = weft_sdpa_create(&target, form, &(*found)->workspace_bytes, &reason);
    if ((*found)->plan)
        WEFT_TRY(weft_cuda_defer(cuda->arena, destroy_plan, (*found)->plan));
    return weft_table_put(cuda->arena, &cuda->attention_plans, form, sizeof *form, *found);
}

bool weft_cuda_plan_fused_attention(const weft_executor *executor, weft_fused_plan *plan) {
    const weft_attention_views *views = executor->attributes;
    bool drops = executor->input_count > executor->op->min_inputs;
    bool is_masked = !(views->attention.options & WEFT_ATTENTION_UNMASKED);
    double gain = views->attention.gain;
    *plan = (weft_fused_plan){0};
    /* cuDNN scales a row's largest product, which only a positive scale leaves the largest. */
    if (!weft_cuda_of(executor)->libraries || weft_in_dtype(executor, MASK) != WEFT_F32 ||
        !(views->attention.scale > 0) || (drops && !(gain > 0 && isfinite(gain))) ||
        !describe_views(executor, plan->tensors))
        return false;
    weft_shape shape = {.rank = (int)views->inputs[0].rank};
    memcpy(shape.dims, views->inputs[0].dims, sizeof shape.dims);
    const int64_t *q = plan->tensors[WEFT_SDPA_Q].sizes, *k = plan->tensors[WEFT_SDPA_K].sizes;
    plan->rules = weft_cuda_score_rules(executor, &shape, k[2]);
    if (is_masked)
        describe_mask(&shape, weft_in_shape(executor, MASK), plan);
    if (is_masked || executor->output_count > 1 || is_backward(executor))
        plan->tensors[WEFT_SDPA_LOGSUMEXP] = dense(q[0], q[1], q[2], 1, 1);
    if (drops)
        plan->tensors[WEFT_SDPA_KEEP] = (weft_sdpa_tensor){.sizes = {q[0], q[1], q[2], k[2]}};
    plan->round = describe_round(executor, plan);
    answer *found;
    if (has_known_issue(&plan->round) ||
        !weft_passes(ask_cudnn(weft_cuda_of(executor), &plan->round, &found)))
        return false;
    plan->sdpa = found->plan;
    plan->workspace_bytes = found->workspace_bytes;
    return plan->sdpa != NULL;
}
