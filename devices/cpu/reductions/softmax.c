/* Softmax and cross-entropy. */
#include "devices/cpu/kernels.h"

/* An exponential's work, in elements. */
#define EXP_COST 4

static weft_shape around_axis(const weft_executor *executor) {
    int axis = (int)((const weft_softmax_attributes *)executor->attributes)->axis;
    return weft_shape_flat_3d(weft_in_shape(executor, 0), axis, axis + 1);
}

#define LOOPS "devices/cpu/reductions/softmax_loops.h"
#include "devices/cpu/support/for_floats.h"

/* Lines in bfloat16 must be contiguous. */
static bool supports_softmax(const weft_executor *executor) {
    uint32_t allowed = around_axis(executor).dims[2] == 1 ? UINT32_MAX : 0;
    return weft_cpu_bf16_only_in(executor, allowed, allowed);
}

static weft_status prepare_softmax(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_cpu_reserve_rows(executor, 2, around_axis(executor).dims[1]);
    executor->outputs[0].overwrites = (UINT32_C(1) << executor->input_count) - 1;
    return NULL;
}

static weft_status run_softmax(weft_executor *executor) {
    weft_shape x = around_axis(executor);
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), softmax), executor,
                      x.dims[0] * x.dims[2], x.dims[1] * EXP_COST);
    return NULL;
}

const weft_kernel_def weft_cpu_softmax = {
    .op = &weft_op_softmax,
    .takes_bf16 = true,
    .supports = supports_softmax,
    .prepare = prepare_softmax,
    .run = run_softmax,
};

const weft_kernel_def weft_cpu_softmax_grad = {
    .op = &weft_op_softmax_grad,
    .takes_bf16 = true,
    .supports = supports_softmax,
    .prepare = prepare_softmax,
    .run = run_softmax,
};

/* `logits` is the number of that input. The labels are the next. */
static weft_status run_labelled_rows(weft_executor *executor, int logits, weft_task *task) {
    const int64_t *dims = weft_in_shape(executor, logits)->dims;
    const int64_t *labels = weft_in(executor, logits + 1);
    for (int64_t row = 0; row < dims[0]; row++)
        if (labels[row] != WEFT_IGNORED_LABEL && (labels[row] < 0 || labels[row] >= dims[1]))
            return weft_refuse(WEFT_BAD_LABEL_MESSAGE, (long long)labels[row],
                               (long long)dims[1] - 1, WEFT_IGNORED_LABEL);
    weft_cpu_parallel(executor, task, executor, dims[0], dims[1] * EXP_COST);
    return NULL;
}

static bool supports_cross_entropy(const weft_executor *executor) {
    return weft_cpu_bf16_only_in(executor, 1 << 0, 0);
}

static weft_status prepare_cross_entropy(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_cpu_reserve_rows(executor, 1, weft_in_shape(executor, 0)->dims[1]);
    return NULL;
}

static weft_status run_cross_entropy(weft_executor *executor) {
    return run_labelled_rows(executor, 0, BY_FLOAT(weft_in_dtype(executor, 0), cross_entropy));
}

const weft_kernel_def weft_cpu_cross_entropy = {
    .op = &weft_op_cross_entropy,
    .takes_bf16 = true,
    .supports = supports_cross_entropy,
    .prepare = prepare_cross_entropy,
    .run = run_cross_entropy,
};

static bool supports_cross_entropy_grad(const weft_executor *executor) {
    return weft_cpu_bf16_only_in(executor, 1 << 1, 1 << 0);
}

static weft_status prepare_cross_entropy_grad(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->outputs[0].overwrites = 1 << 1;
    return NULL;
}

static weft_status run_cross_entropy_grad(weft_executor *executor) {
    return run_labelled_rows(executor, 1, BY_FLOAT(weft_in_dtype(executor, 0), cross_entropy_grad));
}

const weft_kernel_def weft_cpu_cross_entropy_grad = {
    .op = &weft_op_cross_entropy_grad,
    .takes_bf16 = true,
    .supports = supports_cross_entropy_grad,
    .prepare = prepare_cross_entropy_grad,
    .run = run_cross_entropy_grad,
};
