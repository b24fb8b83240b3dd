/* Convolution as a matrix product. For one sample and group, the image is unfolded into columns
 * [channels x taps, positions], and y [filters, positions] = w [filters, channels x taps] columns.
 * The two gradients are that product's. */
#include "devices/cpu/products/blas.h"
#include "devices/cpu/support/sliding.h"

/* A large image is unfolded a few lines at a time, into about this many elements. */
#define COLUMNS_ELEMENTS (1 << 20)

typedef struct convolution {
    weft_sliding sliding;
    int64_t samples, groups;
    int64_t channels, filters; /* of one group */
    int64_t depth;             /* channels x taps */
    int64_t lines_at_once;
} convolution;

/* Some whole lines of the output, of one sample and group. */
typedef struct block {
    const convolution *plan;
    int64_t first_line, positions;
    void *image, *columns;
} block;

#define LOOPS "devices/cpu/products/conv_loops.h"
#include "devices/cpu/support/for_floats.h"

/* The three ops have the same three tensors, in different places. */
typedef struct roles {
    const weft_tensor *x, *w, *y;
} roles;

static roles roles_of(const weft_executor *executor) {
    const weft_tensor *first = &executor->inputs[0].tensor, *second = &executor->inputs[1].tensor;
    const weft_tensor *result = &executor->outputs[0].tensor;
    if (executor->op == &weft_op_conv)
        return (roles){first, second, result};
    if (executor->op == &weft_op_conv_grad_input)
        return (roles){result, second, first};
    return (roles){first, result, second};
}

static weft_status prepare_conv(weft_executor *executor, weft_arena *arena) {
    const weft_conv_attributes *attributes = executor->attributes;
    roles tensors = roles_of(executor);
    const weft_shape *x = &tensors.x->shape, *y = &tensors.y->shape;
    convolution *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    plan->sliding = weft_sliding_of(&attributes->window, x, y);
    plan->samples = x->dims[0];
    plan->groups = attributes->groups;
    plan->channels = x->dims[1] / plan->groups;
    plan->filters = y->dims[1] / plan->groups;
    plan->depth = plan->channels * plan->sliding.taps;
    WEFT_TRY(weft_blas_check(
        weft_greatest(plan->sliding.outputs, weft_greatest(plan->depth, plan->filters))));
    int64_t width = plan->sliding.axes[2].output;
    int64_t lines = weft_least(COLUMNS_ELEMENTS / weft_greatest(1, plan->depth * width),
                               plan->sliding.axes[0].output * plan->sliding.axes[1].output);
    plan->lines_at_once = weft_greatest(1, lines);
    executor->state = plan;
    executor->scratch_bytes =
        (size_t)(plan->lines_at_once * plan->depth * width) * weft_dtype_size(tensors.x->dtype);
    return NULL;
}

static void *element(const weft_tensor *tensor, int64_t index) {
    return (char *)tensor->data + (size_t)index * weft_dtype_size(tensor->dtype);
}

static void convolve_block(const weft_executor *executor, const block *part, weft_matrix w,
                           weft_matrix y) {
    const convolution *plan = part->plan;
    weft_dtype dtype = weft_in_dtype(executor, 0);
    weft_matrix columns = {.data = part->columns, .stride = part->positions};
    int64_t cost = plan->sliding.taps * part->positions;
    if (executor->op == &weft_op_conv_grad_input) {
        w.transposed = true;
        weft_blas_multiply(dtype, plan->depth, part->positions, plan->filters, w, y, columns,
                           false);
        weft_cpu_parallel(executor, BY_FLOAT(dtype, fold), part, plan->channels, cost);
        return;
    }
    weft_cpu_parallel(executor, BY_FLOAT(dtype, unfold), part, plan->channels, cost);
    if (executor->op == &weft_op_conv) {
        weft_blas_multiply(dtype, plan->filters, part->positions, plan->depth, w, columns, y,
                           false);
    } else {
        columns.transposed = true;
        weft_blas_multiply(dtype, plan->filters, plan->depth, part->positions, y, columns, w, true);
    }
}

static void convolve(const weft_executor *executor) {
    const convolution *plan = executor->state;
    roles tensors = roles_of(executor);
    int64_t outputs = plan->sliding.outputs, width = plan->sliding.axes[2].output;
    int64_t step = plan->lines_at_once * width;
    for (int64_t i = 0; i < plan->samples * plan->groups; i++) {
        void *image = element(tensors.x, i * plan->channels * plan->sliding.inputs);
        void *w = element(tensors.w, i % plan->groups * plan->filters * plan->depth);
        for (int64_t done = 0; done < outputs; done += step) {
            block part = {plan, done / width, weft_least(step, outputs - done), image,
                          executor->scratch};
            void *y = element(tensors.y, i * plan->filters * outputs + done);
            convolve_block(executor, &part, (weft_matrix){w, plan->depth, false},
                           (weft_matrix){y, outputs, false});
        }
    }
}

static weft_status run_conv(weft_executor *executor) {
    const convolution *plan = executor->state;
    convolve(executor);
    if (executor->input_count > 2)
        weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), add_bias), executor,
                          plan->samples * plan->groups * plan->filters, plan->sliding.outputs);
    return NULL;
}

const weft_kernel_def weft_cpu_conv = {
    .op = &weft_op_conv,
    .supports = weft_cpu_computes,
    .prepare = prepare_conv,
    .run = run_conv,
};

static weft_status run_conv_grad(weft_executor *executor) {
    const convolution *plan = executor->state;
    weft_cpu_clear(&executor->outputs[0]);
    if (executor->outputs[0].request != WEFT_SKIP)
        convolve(executor);
    if (executor->output_count > 1 && executor->outputs[1].request != WEFT_SKIP)
        weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), bias_gradient), executor,
                          plan->groups * plan->filters, plan->samples * plan->sliding.outputs);
    return NULL;
}

const weft_kernel_def weft_cpu_conv_grad_input = {
    .op = &weft_op_conv_grad_input,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_conv,
    .run = run_conv_grad,
};

const weft_kernel_def weft_cpu_conv_grad_weights = {
    .op = &weft_op_conv_grad_weights,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_conv,
    .run = run_conv_grad,
};
