/* Convolution and its gradients: by cuDNN, and otherwise by weft's own, slow, kernels. */
#include "devices/cuda/images/dnn_conv.h"
#include "devices/cuda/products/product.h"
#include "devices/cuda/reductions/reduce.h"

enum {
    X = WEFT_CONV_X,
    W = WEFT_CONV_W,
    Y = WEFT_CONV_Y,
};

/* The inputs are the other two roles, in this order. */
static weft_operand *operand_of(const weft_executor *executor, weft_conv_role result, int role) {
    static const int first_input[] = {[X] = Y, [W] = X, [Y] = X};
    return role == (int)result ? executor->outputs : &executor->inputs[role != first_input[result]];
}

/* cuDNN pads both ends of an axis alike. Where that gives too few outputs, x is extended with
 * zeros. Where it gives too many, y is, and they are dropped. */
static void even_out_padding(const weft_window *window, weft_shape *shapes) {
    for (int i = 0; i < shapes[X].rank - 2; i++) {
        int64_t *input = &shapes[X].dims[2 + i], *output = &shapes[Y].dims[2 + i];
        int64_t reach = (window->size[i] - 1) * window->dilation[i] + 1;
        int64_t margin = 2 * window->pad_before[i] - reach;
        *input = weft_greatest(*input, (*output - 1) * window->stride[i] - margin);
        *output = (*input + margin) / window->stride[i] + 1;
    }
}

/* Whether cuDNN is to be given a tensor: not in float64, not empty, and counted by an int. */
static bool dnn_takes(const weft_executor *executor, const weft_shape *shape) {
    int64_t count = weft_shape_count(shape);
    return weft_cuda_of(executor)->libraries && weft_in_dtype(executor, 0) != WEFT_F64 &&
           count > 0 && count <= INT32_MAX;
}

/* Otherwise a result to add goes to scratch first, and is added as it is converted. */
static bool adds_in_place(const weft_executor *executor, const weft_dnn_conv *conv) {
    return executor->outputs->request == WEFT_ADD_TO &&
           weft_cuda_has_form(executor->outputs, &conv->shapes[conv->result], conv->form);
}

static weft_status try_dnn(const weft_executor *executor, weft_arena *arena, weft_form form,
                           weft_dnn_conv *conv) {
    const weft_conv_attributes *attributes = executor->attributes;
    weft_dnn_conv tried = *conv;
    tried.form = form;
    tried.tensor_cores = form.channels_last;
    even_out_padding(&attributes->window, tried.shapes);
    for (int role = 0; role < WEFT_CONV_ROLES; role++)
        if (!dnn_takes(executor, &conv->shapes[role]) || !dnn_takes(executor, &tried.shapes[role]))
            return NULL;
    tried.adds = adds_in_place(executor, &tried);
    WEFT_TRY(weft_dnn_conv_prepare(weft_cuda_of(executor), arena, attributes, &tried));
    *conv = tried.plan ? tried : *conv;
    return NULL;
}

static bool sums_bias(const weft_executor *executor) {
    return executor->output_count > 1 && weft_is_wanted(executor, 1);
}

/* Tensor cores want the channels last, in the filters too, and cuDNN's exact float32 engines want
 * row-major. It takes one type for all three tensors, so it rounds a weight's gradient, which is
 * then stored in float32. */
static weft_status prepare_conv(weft_executor *executor, weft_arena *arena, weft_conv_role result) {
    weft_dnn_conv *conv;
    WEFT_TRY_NEW(arena, conv, 1);
    executor->state = conv;
    conv->result = result;
    for (int role = 0; role < WEFT_CONV_ROLES; role++)
        conv->shapes[role] = operand_of(executor, result, role)->tensor.shape;
    conv->form.dtype = weft_arithmetic_dtype(weft_in_dtype(executor, 0));
    conv->adds = adds_in_place(executor, conv);
    weft_form for_tensor_cores = {weft_in_dtype(executor, 0), .channels_last = true};
    if (weft_is_wanted(executor, 0) && (weft_is_bf16(executor->inputs) || executor->allows_tf32))
        WEFT_TRY(try_dnn(executor, arena, for_tensor_cores, conv));
    /* Any engine of cuDNN's beats the plain kernel. */
    if (weft_is_wanted(executor, 0) && !conv->plan)
        WEFT_TRY(try_dnn(executor, arena, conv->form, conv));
    /* A bias's gradient alone is summed in whatever layout dy has. */
    for (int role = 0; weft_is_wanted(executor, 0) && role < WEFT_CONV_ROLES; role++)
        WEFT_TRY(
            weft_cuda_ask(executor, operand_of(executor, result, role), conv->form.channels_last));
    return weft_cuda_rehearse(executor, arena);
}

static weft_status convolve_plainly(const weft_executor *executor, void *const *tensors) {
    const weft_conv_attributes *attributes = executor->attributes;
    const weft_dnn_conv *conv = executor->state;
    const weft_shape *shapes = conv->shapes;
    weft_convolution plain = {.sliding =
                                  weft_sliding_of(&attributes->window, &shapes[X], &shapes[Y]),
                              .samples = shapes[X].dims[0],
                              .groups = attributes->groups,
                              .channels = shapes[W].dims[1],
                              .filters = shapes[W].dims[0] / attributes->groups,
                              .x = tensors[X],
                              .w = tensors[W],
                              .y = tensors[Y],
                              .result = tensors[conv->result],
                              .adds = conv->adds};
    weft_dtype dtype = conv->form.dtype;
    int64_t items = weft_count_of(executor->outputs);
    if (conv->result == WEFT_CONV_W)
        return weft_launch_correlate(executor, dtype, &plain, items,
                                     weft_cuda_lanes(plain.samples * plain.sliding.outputs));
    return (conv->result == WEFT_CONV_Y ? weft_launch_convolve : weft_launch_convolve_back)(
        executor, dtype, &plain, items, WEFT_ALONE);
}

static weft_status convolve(weft_scratch *scratch) {
    const weft_executor *executor = scratch->executor;
    const weft_dnn_conv *conv = executor->state;
    const weft_cuda *cuda = weft_cuda_of(executor);
    const weft_operand *output = executor->outputs;
    weft_staged staged[WEFT_CONV_ROLES], *result = &staged[conv->result];
    void *tensors[WEFT_CONV_ROLES];
    for (int role = 0; role < WEFT_CONV_ROLES; role++) {
        const weft_operand *operand = operand_of(executor, conv->result, role);
        if (operand == output)
            weft_cuda_stage(scratch, operand, &conv->shapes[role], conv->form, &staged[role]);
        else
            WEFT_TRY(weft_cuda_stage_input(scratch, operand, &conv->shapes[role], conv->form,
                                           &staged[role]));
        tensors[role] = staged[role].operand.tensor.data;
    }
    bool biased = executor->input_count > 2;
    void *workspace = weft_cuda_take(scratch, (int64_t)conv->workspace_bytes, 1);
    if (!conv->plan)
        WEFT_TRY(convolve_plainly(executor, tensors));
    else if (!cuda->rehearsing)
        WEFT_TRY(weft_dnn_conv_run(cuda, conv, tensors, workspace));
    if (!result->copied && !biased)
        return NULL;
    return weft_cuda_convert(executor, output, result->copied ? &result->operand : output,
                             biased ? weft_in(executor, 2) : NULL);
}

static weft_status run_conv(weft_executor *executor) {
    weft_scratch scratch = {.executor = executor};
    if (weft_is_wanted(executor, 0))
        WEFT_TRY(convolve(&scratch));
    if (!sums_bias(executor))
        return NULL;
    weft_fold fold = weft_cuda_fold_of(&executor->inputs[1], ~2, WEFT_REDUCE_SUM);
    fold.results[0] = executor->outputs[1].tensor;
    return weft_cuda_fold(&scratch, &fold);
}

static weft_status prepare_forward(weft_executor *executor, weft_arena *arena) {
    return prepare_conv(executor, arena, WEFT_CONV_Y);
}

static weft_status prepare_grad_input(weft_executor *executor, weft_arena *arena) {
    return prepare_conv(executor, arena, WEFT_CONV_X);
}

static weft_status prepare_grad_weights(weft_executor *executor, weft_arena *arena) {
    return prepare_conv(executor, arena, WEFT_CONV_W);
}

/* A bias and its gradient are never rounded. */
static bool conv_supports(const weft_executor *executor) {
    return weft_cuda_takes_factors(executor) &&
           !(sums_bias(executor) && weft_is_bf16(&executor->outputs[1]));
}

#define CONV                                                                                       \
    .takes_layouts = true, .takes_bf16 = true, .adds = true, .supports = conv_supports,            \
    .run = run_conv

const weft_named_kernel weft_cuda_convolutions[] = {
    {"conv", {CONV, .prepare = prepare_forward}},
    {"conv_grad_input", {CONV, .prepare = prepare_grad_input}},
    {"conv_grad_weights", {CONV, .prepare = prepare_grad_weights}},
    {0},
};
