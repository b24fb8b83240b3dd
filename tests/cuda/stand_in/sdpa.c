/* The stand-in's fused attention, in place of devices/cuda/attention/sdpa.cpp. It promises no more
 * than cuDNN does: it spoils the workspace, and the gradients of the keys that it skips.
 *
 * If STAND_IN_PLANNER names the library that tests/cuda/planner.c makes, the real cuDNN also plans
 * each form, and must agree on whether it is supported and on the size of its workspace. */
#include "devices/cuda/attention/sdpa.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/cuda/planner.h"
#include "tests/cuda/stand_in/listing.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    MOST_CHANNELS = 256, /* in a backward pass on Hopper */
    MOST_GRID_ROWS = 65535,
    TILE_QUERIES = 64,
    TILE_KEYS = 128,
};

struct weft_sdpa_plan {
    weft_sdpa_form form;
};

typedef struct call {
    weft_sdpa_form form;
    void *data[WEFT_SDPA_SLOTS], *workspace;
} call;

/* One query of one head. */
typedef struct query {
    const call *call;
    int64_t sample, head, position;
} query;

static const int64_t *sizes_of(const weft_sdpa_form *form, int slot) {
    return form->tensors[slot].sizes;
}

static bool has(const weft_sdpa_form *form, int slot) {
    return weft_sdpa_has(form->tensors, slot);
}

static int64_t count_of(const weft_sdpa_form *form, int slot) {
    const int64_t *sizes = sizes_of(form, slot);
    return sizes[0] * sizes[1] * sizes[2] * sizes[3];
}

static int64_t round_up(int64_t x, int64_t unit) {
    return weft_divide_up(x, unit) * unit;
}

/* As cuDNN 9.19 asks for on Hopper. A forward pass of one query needs less. */
static int64_t workspace_of(const weft_sdpa_form *form) {
    const int64_t *q = sizes_of(form, WEFT_SDPA_Q), *v = sizes_of(form, WEFT_SDPA_V);
    if (!has(form, WEFT_SDPA_DY))
        return WEFT_CUDA_ALIGNMENT;
    int64_t heads = q[0] * q[1], row_sums = heads * q[2] * 4, dq_sums = row_sums * q[3];
    int64_t scores = heads * round_up(q[2], TILE_QUERIES) * round_up(v[2], TILE_KEYS) * 2;
    int64_t ungrouped =
        round_up(heads * v[2] * q[3] * 2, 128) + round_up(heads * v[2] * v[3] * 2, 128);
    return WEFT_CUDA_ALIGNMENT + row_sums + (form->deterministic ? scores : dq_sums) +
           (q[1] > v[1] ? ungrouped : 0);
}

static void require_sizes(const weft_sdpa_form *form, int slot, const int64_t *sizes) {
    REQUIRE(!memcmp(sizes_of(form, slot), sizes, sizeof form->tensors->sizes));
}

static void check_form(const weft_sdpa_form *form) {
    const int64_t *q = sizes_of(form, WEFT_SDPA_Q), *v = sizes_of(form, WEFT_SDPA_V);
    const int64_t *bias = sizes_of(form, WEFT_SDPA_BIAS);
    REQUIRE(q[0] == v[0] && q[1] % v[1] == 0 && q[3] % 8 == 0 && v[3] % 8 == 0);
    REQUIRE(q[0] <= MOST_GRID_ROWS && q[1] <= MOST_GRID_ROWS);
    REQUIRE(form->scale > 0 && isfinite(1 / form->gain) && form->diagonal >= -1);
    REQUIRE((v[2] > 1 || !has(form, WEFT_SDPA_DY)) && (q[2] > 1 || form->diagonal < 0));
    require_sizes(form, WEFT_SDPA_K, (int64_t[]){v[0], v[1], v[2], q[3]});
    require_sizes(form, WEFT_SDPA_Y, (int64_t[]){q[0], q[1], q[2], v[3]});
    for (int slot = WEFT_SDPA_Q; slot <= WEFT_SDPA_Y && has(form, WEFT_SDPA_DY); slot++)
        require_sizes(form, slot + WEFT_SDPA_DQ, sizes_of(form, slot));
    if (has(form, WEFT_SDPA_LOGSUMEXP) || has(form, WEFT_SDPA_DY)) {
        weft_sdpa_tensor packed = {{q[0], q[1], q[2], 1}, {q[1] * q[2], q[2], 1, 1}};
        REQUIRE(!memcmp(&form->tensors[WEFT_SDPA_LOGSUMEXP], &packed, sizeof packed));
    }
    for (int axis = 0; axis < 4 && has(form, WEFT_SDPA_BIAS); axis++)
        REQUIRE(axis < 3 ? bias[axis] == 1 || bias[axis] == q[axis] : bias[axis] == v[2]);
    if (has(form, WEFT_SDPA_KEY_COUNTS) || has(form, WEFT_SDPA_QUERY_COUNTS)) {
        require_sizes(form, WEFT_SDPA_KEY_COUNTS, (int64_t[]){q[0], 1, 1, 1});
        require_sizes(form, WEFT_SDPA_QUERY_COUNTS, (int64_t[]){q[0], 1, 1, 1});
    }
    if (has(form, WEFT_SDPA_KEEP))
        require_sizes(form, WEFT_SDPA_KEEP, (int64_t[]){q[0], q[1], q[2], v[2]});
    for (int slot = 0; slot < WEFT_SDPA_SLOTS; slot++) {
        const int64_t *strides = form->tensors[slot].strides;
        for (int axis = 0; axis < 3 && has(form, slot); axis++)
            REQUIRE(strides[3] == 1 && strides[axis] > 0 &&
                    (weft_sdpa_element_size(slot) == 4 || strides[axis] % 8 == 0));
    }
}

static bool is_supported(const weft_sdpa_form *form) {
    const int64_t *q = sizes_of(form, WEFT_SDPA_Q), *v = sizes_of(form, WEFT_SDPA_V);
    return !has(form, WEFT_SDPA_DY) || (q[3] <= MOST_CHANNELS && v[3] <= MOST_CHANNELS);
}

static void compare_with_cudnn(const char *planner, const weft_sdpa_form *form) {
    void *library = dlopen(planner, RTLD_NOW);
    __typeof__(planned_workspace) *plan;
    REQUIRE(library && (*(void **)&plan = dlsym(library, "planned_workspace")));
    weft_sdpa_reason reason = {""};
    int64_t real = plan(form, &reason), ours = is_supported(form) ? workspace_of(form) : -1;
    bool agrees = real == ours || (real == 0 && !has(form, WEFT_SDPA_DY));
    if (!agrees)
        (void)fprintf(stderr, "cuDNN's workspace is %lld, not %lld. %s\n", (long long)real,
                      (long long)ours, reason.text);
    REQUIRE(agrees);
}

weft_sdpa_plan *weft_sdpa_create(const weft_sdpa_target *target, const weft_sdpa_form *form,
                                 int64_t *workspace_bytes, weft_sdpa_reason *reason) {
    REQUIRE(target->handle && target->capability >= 80);
    check_form(form);
    const char *planner = getenv("STAND_IN_PLANNER");
    if (planner)
        compare_with_cudnn(planner, form);
    counted.attention_plans++;
    *reason = (weft_sdpa_reason){"the stand-in declines"};
    if (!is_supported(form) || declines("attention") ||
        (has(form, WEFT_SDPA_DY) && declines("attention_grad")))
        return NULL;
    weft_sdpa_plan *plan = malloc(sizeof *plan);
    REQUIRE(plan);
    plan->form = *form;
    *workspace_bytes = workspace_of(form);
    return plan;
}

void weft_sdpa_destroy(weft_sdpa_plan *plan) {
    free(plan);
}

/* Where a tensor has a row for this query's head. An axis of size 1 is broadcast. */
static void *row_of(query x, int slot, int64_t position) {
    const weft_sdpa_tensor *t = &x.call->form.tensors[slot];
    int64_t head = x.head * t->sizes[1] / sizes_of(&x.call->form, WEFT_SDPA_Q)[1];
    int64_t at = x.sample % t->sizes[0] * t->strides[0] + head * t->strides[1] +
                 position % t->sizes[2] * t->strides[2];
    return (char *)x.call->data[slot] + (size_t)at * weft_sdpa_element_size(slot);
}

static float entry(query x, int slot, int64_t position, int64_t column) {
    return weft_widen_bf16(((const uint16_t *)row_of(x, slot, position))[column]);
}

/* Of the query's row of one tensor, and a position's row of another. */
static float dot(query x, int own, int other, int64_t position) {
    const uint16_t *a = row_of(x, own, x.position), *b = row_of(x, other, position);
    float total = 0;
    for (int64_t i = 0; i < sizes_of(&x.call->form, own)[3]; i++)
        total += weft_widen_bf16(a[i]) * weft_widen_bf16(b[i]);
    return total;
}

/* Tensor cores take the weight rounded. */
static void add_row(float *total, float weight, query x, int slot, int64_t position) {
    const uint16_t *row = row_of(x, slot, position);
    weight = weft_widen_bf16(weft_round_to_bf16(weight));
    for (int64_t i = 0; i < sizes_of(&x.call->form, slot)[3]; i++)
        total[i] += weight * weft_widen_bf16(row[i]);
}

static void store_row(query x, int slot, int64_t position, const float *numbers, float factor) {
    uint16_t *row = row_of(x, slot, position);
    for (int64_t i = 0; i < sizes_of(&x.call->form, slot)[3]; i++)
        row[i] = weft_round_to_bf16(numbers[i] * factor);
}

static int64_t key_count(query x) {
    const weft_sdpa_form *form = &x.call->form;
    int64_t keys = sizes_of(form, WEFT_SDPA_K)[2];
    if (!has(form, WEFT_SDPA_KEY_COUNTS))
        return keys;
    int32_t count = *(int32_t *)row_of(x, WEFT_SDPA_KEY_COUNTS, 0);
    REQUIRE(count >= weft_least(2, keys) && count <= keys);
    REQUIRE(*(int32_t *)row_of(x, WEFT_SDPA_QUERY_COUNTS, 0) == sizes_of(form, WEFT_SDPA_Q)[2]);
    return count;
}

static int64_t keys_seen(query x) {
    int64_t diagonal = x.call->form.diagonal;
    return diagonal < 0 ? key_count(x) : weft_least(key_count(x), x.position + diagonal + 1);
}

/* In base 2, in which a bias of the lowest float would overflow. */
static float score(query x, int64_t key) {
    const weft_sdpa_form *form = &x.call->form;
    float bias = has(form, WEFT_SDPA_BIAS) ? entry(x, WEFT_SDPA_BIAS, x.position, key) : 0;
    return (dot(x, WEFT_SDPA_Q, WEFT_SDPA_K, key) * form->scale + bias) * (float)M_LOG2E;
}

static float kept(query x, int64_t key) {
    const weft_sdpa_form *form = &x.call->form;
    return has(form, WEFT_SDPA_KEEP) ? entry(x, WEFT_SDPA_KEEP, x.position, key) * form->gain : 1;
}

static float *zeros(int64_t count) {
    float *numbers = calloc((size_t)count, sizeof *numbers);
    REQUIRE(numbers);
    return numbers;
}

static void attend(query x) {
    const weft_sdpa_form *form = &x.call->form;
    int64_t keys = keys_seen(x);
    float *scores = zeros(keys), *y = zeros(sizes_of(form, WEFT_SDPA_Y)[3]);
    float peak = -INFINITY, total = 0;
    for (int64_t key = 0; key < keys; key++)
        peak = fmaxf(peak, scores[key] = score(x, key));
    for (int64_t key = 0; key < keys; key++) {
        float weight = exp2f(scores[key] - peak);
        total += weight;
        add_row(y, weight * kept(x, key), x, WEFT_SDPA_V, key);
    }
    store_row(x, WEFT_SDPA_Y, x.position, y, 1 / total);
    if (has(form, WEFT_SDPA_LOGSUMEXP))
        *(float *)row_of(x, WEFT_SDPA_LOGSUMEXP, x.position) = (peak + log2f(total)) * (float)M_LN2;
    free(scores);
    free(y);
}

/* Writes the query's dq, and adds to its head's dk and dv. */
static void attend_back(query x, float *dk, float *dv) {
    const weft_sdpa_form *form = &x.call->form;
    int64_t depth = sizes_of(form, WEFT_SDPA_K)[3], width = sizes_of(form, WEFT_SDPA_V)[3];
    float logsumexp = *(float *)row_of(x, WEFT_SDPA_LOGSUMEXP, x.position) * (float)M_LOG2E;
    float shared = dot(x, WEFT_SDPA_DY, WEFT_SDPA_Y, x.position), *dq = zeros(depth);
    for (int64_t key = 0, keys = keys_seen(x); key < keys; key++) {
        float p = exp2f(score(x, key) - logsumexp), dp = dot(x, WEFT_SDPA_DY, WEFT_SDPA_V, key);
        float gradient = p * (dp * kept(x, key) - shared) * form->scale;
        add_row(dq, gradient, x, WEFT_SDPA_K, key);
        add_row(dk + key * depth, gradient, x, WEFT_SDPA_Q, x.position);
        add_row(dv + key * width, p * kept(x, key), x, WEFT_SDPA_DY, x.position);
    }
    store_row(x, WEFT_SDPA_DQ, x.position, dq, 1);
    free(dq);
}

/* For the heads of q, from this one on, that share a head of k and v. */
static void run_group(query first, int64_t group) {
    const weft_sdpa_form *form = &first.call->form;
    const int64_t *q = sizes_of(form, WEFT_SDPA_Q), *v = sizes_of(form, WEFT_SDPA_V);
    bool backward = has(form, WEFT_SDPA_DY);
    float *dk = zeros(v[2] * q[3]), *dv = zeros(v[2] * v[3]);
    for (query x = first; x.head < first.head + group; x.head++)
        for (x.position = 0; x.position < q[2]; x.position++)
            backward ? attend_back(x, dk, dv) : attend(x);
    for (int64_t key = 0; key < v[2] && backward; key++) {
        float factor = key < key_count(first) ? 1 : NAN;
        store_row(first, WEFT_SDPA_DK, key, dk + key * q[3], factor);
        store_row(first, WEFT_SDPA_DV, key, dv + key * v[3], factor);
    }
    free(dk);
    free(dv);
}

static void run_call(const void *argument) {
    const call *c = argument;
    const int64_t *q = sizes_of(&c->form, WEFT_SDPA_Q);
    int64_t group = q[1] / sizes_of(&c->form, WEFT_SDPA_K)[1];
    memset(c->workspace, 0xff, (size_t)workspace_of(&c->form));
    for (int64_t sample = 0; sample < q[0]; sample++)
        for (int64_t head = 0; head < q[1]; head += group)
            run_group((query){c, sample, head, 0}, group);
}

/* Samples count at their full length. The workspace is written and then read. */
static void list_call(const call *c) {
    const weft_sdpa_form *form = &c->form;
    const int64_t *q = sizes_of(form, WEFT_SDPA_Q), *v = sizes_of(form, WEFT_SDPA_V);
    bool backward = has(form, WEFT_SDPA_DY);
    int64_t pairs = 0;
    for (int64_t i = 0; i < q[2]; i++)
        pairs += form->diagonal < 0 ? v[2] : weft_least(v[2], i + form->diagonal + 1);
    for (int slot = 0; slot < WEFT_SDPA_SLOTS; slot++)
        list_array(c->data[slot], (size_t)count_of(form, slot) * weft_sdpa_element_size(slot));
    list_array(c->workspace, 2 * (size_t)workspace_of(form));
    const char *gradient =
        form->deterministic ? "cudnn_deterministic_grad" : "cudnn_attention_grad";
    list_launch(backward ? gradient : "cudnn_attention",
                2 * (double)(q[0] * q[1] * pairs) *
                    (double)(backward ? 3 * q[3] + 2 * v[3] : q[3] + v[3]));
}

bool weft_sdpa_run(const weft_sdpa_plan *plan, cudnnHandle_t handle, void *const *data,
                   void *workspace, weft_sdpa_reason *reason) {
    (void)reason;
    call c = {plan->form, .workspace = workspace};
    for (int slot = 0; slot < WEFT_SDPA_SLOTS; slot++) {
        if (!has(&c.form, slot))
            continue;
        const weft_sdpa_tensor *t = &c.form.tensors[slot];
        int64_t span = 1;
        for (int axis = 0; axis < 4; axis++)
            span += (t->sizes[axis] - 1) * t->strides[axis];
        c.data[slot] = data[slot];
        REQUIRE((uintptr_t)data[slot] % (weft_sdpa_element_size(slot) == 4 ? 4 : 16) == 0);
        require_on_device(data[slot], (size_t)span * weft_sdpa_element_size(slot));
    }
    REQUIRE((uintptr_t)workspace % 16 == 0);
    require_on_device(workspace, (size_t)workspace_of(&c.form));
    cudaStream_t stream;
    REQUIRE(!cudnnGetStream(handle, &stream));
    counted.attentions++;
    list_call(&c);
    submit(stream, run_call, &c, sizeof c);
    return true;
}
