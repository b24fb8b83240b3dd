/* The CUDA back end through the per-primitive harness: on a GPU, or on the stand-in that
 * WEFT_CUDA_MODULE names. */
#include <dlfcn.h>
#include <math.h>

#include "ops/fused/chain.h"
#include "tests/cuda/products.h"
#include "tests/cuda/rows.h"
#include "tests/devices/compare.h"
#include "tests/devices/copies.h"
#include "tests/devices/mixes.h"

/* cuDNN's Winograd and FFT algorithms lose a digit. bfloat16 has 8 bits. */
#define LIBRARY_TOLERANCE 1e-4
#define ROUNDED_TOLERANCE 2e-2

enum {
    /* Beyond this the stand-in's plain loops take too long. */
    MOST_OPERATIONS_ON_HOST = 2000000,
};

/* NULL on a GPU. */
static const char *(*idle_kernel)(void);

static bool has_op(const trial *t, const weft_op_def *op) {
    bool found = false;
    for (int n = 0; n < t->graph.node_count; n++)
        found = found || t->graph.nodes[n]->op == op;
    return found;
}

static bool multiplies(const trial *t) {
    return has_op(t, &weft_op_matmul) || has_op(t, &weft_op_attention) ||
           has_op(t, &weft_op_conv) || has_op(t, &weft_op_conv_grad_input);
}

static bool is_affordable(const row *r) {
    if (!idle_kernel || !r->large)
        return true;
    machine *m = open_machine(1, true);
    const trial *t = start_trial(m, r, WEFT_F32);
    double work = 0;
    for (int n = 0; n < t->graph.node_count; n++) {
        const weft_node *node = t->graph.nodes[n];
        work += node->op->cost ? node->op->cost(node) : 0;
        work += 3 * (double)weft_shape_count(&node->inputs[0]->shape);
    }
    close_machine(m);
    return work < MOST_OPERATIONS_ON_HOST;
}

static bool is_small(const row *r) {
    return !r->large;
}

static void check_on(const row *r, weft_gpu_options options, weft_dtype real, double tolerance) {
    machine *m = open_gpu_machine(options);
    m->tolerance = tolerance;
    check_trial(m, r, start_trial(m, r, real));
    close_machine(m);
}

static void own_kernels(void **state) {
    check_on(*state, (weft_gpu_options){.portable = true}, WEFT_F32, tolerance_of(WEFT_F32));
}

static void with_libraries(void **state) {
    check_on(*state, (weft_gpu_options){0}, WEFT_F32, LIBRARY_TOLERANCE);
}

static void in_float64(void **state) {
    check_on(*state, (weft_gpu_options){0}, WEFT_F64, 1e-11);
}

/* The layout in which a bfloat16 convolution leaves a tensor like x. */
static const weft_layout *channels_last(machine *m, const weft_operand *x) {
    weft_conv_attributes pointwise = {{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}, {0}}, 1};
    weft_operand inputs[] = {{.tensor = x->tensor}, {.tensor = x->tensor}};
    inputs[0].tensor.dtype = inputs[1].tensor.dtype = WEFT_BF16;
    weft_shape *filters = &inputs[1].tensor.shape;
    for (int axis = 0; axis < filters->rank; axis++)
        filters->dims[axis] = axis < 2 ? x->tensor.shape.dims[1] : 1;
    weft_executor *conv =
        executor_for(m, node_for(m, &weft_op_conv, &pointwise, NULL, inputs, 2), inputs);
    assert_ok(weft_device_attach(&m->device, conv, &m->arena));
    return conv->outputs[0].layout;
}

static const trial *start_with_channels_last(machine *m, const row *r) {
    const trial *t = start_trial(m, r, WEFT_F32);
    for (int i = 0; i < t->graph.value_count; i++) {
        weft_operand *x = &t->values[i];
        if (t->graph.values[i]->role == WEFT_INPUT && x->tensor.dtype == WEFT_F32 &&
            x->tensor.shape.rank > 2 && x->tensor.shape.rank <= 5 && count_of(x) > 1)
            *x = in_layout(m, x, channels_last(m, x));
    }
    return t;
}

static void with_channels_last(void **state) {
    machine *m = open_gpu_machine((weft_gpu_options){0});
    m->tolerance = LIBRARY_TOLERANCE;
    check_trial(m, *state, start_with_channels_last(m, *state));
    close_machine(m);
}

static bool takes_bf16(const machine *m, const row *r, const weft_executor *executor) {
    (void)m;
    (void)r;
    const weft_op_def *op = executor->op;
    /* Long sums, and those with selected rows, are widened so that they are rounded only once. */
    return op->factors > 0 || (op->elementwise && op != &weft_op_sum) || op == &weft_op_reduce;
}

/* A product may round on the way: its bias, attention's probabilities, or cuDNN's result. */
static void in_bf16(void **state) {
    machine *m = open_gpu_machine((weft_gpu_options){0});
    const trial *t = start_with_channels_last(m, *state);
    m->tolerance = multiplies(t) ? ROUNDED_TOLERANCE : LIBRARY_TOLERANCE;
    check_mixes(m, *state, t, takes_bf16);
    close_machine(m);
}

static void every_primitive_has_a_kernel(void **state) {
    (void)state;
    machine *m = open_gpu_machine((weft_gpu_options){0});
    assert_int_equal(m->device.backend_count, 1);
    for (const weft_op_def *const *op = weft_ops; *op; op++)
        if (!(*op)->exchanges && *op != &weft_op_accumulate &&
            !weft_device_has_kernel(&m->device, *op))
            give_up("%s has no CUDA kernel", (*op)->name);
    machine *host = open_machine(1, true);
    for (const weft_kernel_def *const *k = host->device.backends[0].backend->kernels; *k; k++) {
        const weft_kernel_def *const *match = m->device.backends[0].backend->kernels;
        while (*match && ((*match)->op != (*k)->op || (*match)->on_rows != (*k)->on_rows))
            match++;
        /* An op that no plan holds is made only for a device that has its kernel. */
        if (!*match && weft_op_named((*k)->op->name) == (*k)->op)
            give_up("%s has no CUDA kernel for selected rows", (*k)->op->name);
    }
    close_machine(host);
    close_machine(m);
}

/* 1 + 2^-12 is a float32, which TF32 and bfloat16 round to 1. */
static void precision_is_what_was_asked_for(void **state) {
    (void)state;
    enum {
        SIDE = 64
    };
    static double numbers[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        numbers[i] = 1 + 0x1p-12;
    weft_conv_attributes pointwise = {{{1, 1}, {1, 1}, {1, 1}, {0}, {0}}, 1};
    for (int rounds = 0; rounds < 2; rounds++) {
        machine *m = open_gpu_machine((weft_gpu_options){0});
        weft_dtype dtype = rounds ? WEFT_BF16 : WEFT_F32;
        weft_operand matrix = from_doubles(m, dtype, WEFT_SHAPE(SIDE, SIDE), numbers);
        weft_operand image = from_doubles(m, dtype, WEFT_SHAPE(1, SIDE, 8, 8), numbers);
        weft_operand filters = from_doubles(m, dtype, WEFT_SHAPE(SIDE, SIDE, 1, 1), numbers);
        const weft_executor *ran[] = {
            run_op(m, &weft_op_matmul, &(weft_matmul_attributes){0}, OPERANDS(matrix, matrix)),
            run_op(m, &weft_op_conv, &pointwise, OPERANDS(image, filters))};
        double expected = SIDE * (rounds ? 1 : numbers[0] * numbers[0]);
        for (int i = 0; i < WEFT_COUNT_OF(ran); i++)
            assert_close(ran[i]->op->name, to_doubles(m, ran[i]->outputs), &expected, 1, 1e-5);
        close_machine(m);
    }
}

static void short_floats_convert_as_on_the_host(void **state) {
    (void)state;
    machine *m = open_gpu_machine((weft_gpu_options){.portable = true});
    const double numbers[] = {0,    -1.00390625, 1.01171875, 65519, 65520,
                              3e-8, 1e-41,       -INFINITY,  NAN};
    weft_shape shape = WEFT_SHAPE(WEFT_COUNT_OF(numbers));
    for (weft_dtype dtype = WEFT_F16; dtype <= WEFT_BF16; dtype++) {
        weft_operand expected = from_doubles(m, dtype, shape, numbers);
        const weft_operand *narrow = run_op(m, &weft_op_cast, &(weft_cast_attributes){dtype},
                                            OPERANDS(from_doubles(m, WEFT_F64, shape, numbers)))
                                         ->outputs;
        const weft_operand *wide =
            run_op(m, &weft_op_cast, &(weft_cast_attributes){WEFT_F64}, narrow, 1)->outputs;
        assert_close("cast", to_doubles(m, wide), to_doubles(m, &expected), shape.dims[0], 0);
    }
    close_machine(m);
}

/* More tensors than a launch takes, of which some are empty and most end within a pack. */
static void updates_share_launches(void **state) {
    (void)state;
    enum {
        TENSORS = 150
    };
    const double numbers[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    weft_update_attributes sgd = {.optimizer = WEFT_OPTIMIZER_SGD};
    machine *m = open_gpu_machine((weft_gpu_options){.portable = true});
    weft_operand rate = from_doubles(m, WEFT_F64, (weft_shape){0}, &(double){0.5});
    weft_operand step = from_doubles(m, WEFT_I64, (weft_shape){0}, numbers);
    weft_executor *updates[TENSORS];
    for (int n = 0; n < TENSORS; n++) {
        weft_shape shape = WEFT_SHAPE(n % 10);
        weft_operand inputs[] = {from_doubles(m, WEFT_F32, shape, numbers),
                                 from_doubles(m, WEFT_F32, shape, numbers + 1), rate, step, rate};
        updates[n] = executor_for(m, node_for(m, &weft_op_update, &sgd, NULL, inputs, 5), inputs);
        assert_ok(weft_device_attach(&m->device, updates[n], &m->arena));
        for (int i = 0; i < WEFT_COUNT_OF(inputs); i++)
            updates[n]->inputs[i].tensor = inputs[i].tensor;
    }
    assert_ok(run_on_copies(&m->device, updates, TENSORS));
    for (int n = 0; n < TENSORS; n++)
        for (int i = 0; i < n % 10; i++)
            assert_true(to_doubles(m, updates[n]->inputs)[i] == numbers[i] - numbers[i + 1] / 4);
    close_machine(m);
}

/* Each kind of link, constants that C has no digits for, and inputs that are packed, broadcast and
 * bool: y = flag ? clip(x w, -inf, 1) : nan, dy = w relu'(x), and less = x < w. */
static void a_chain_computes_its_links(void **state) {
    (void)state;
    const weft_chain_attributes chain = {WEFT_F32,
                                         6,
                                         {{WEFT_LINK_BINARY, WEFT_MUL, .operands = {0, 1}},
                                          {WEFT_LINK_UNARY, WEFT_CLIP, -INFINITY, 1, {3}},
                                          {WEFT_LINK_CONSTANT, .alpha = NAN},
                                          {WEFT_LINK_SELECT, .operands = {2, 4, 5}},
                                          {WEFT_LINK_UNARY_GRAD, WEFT_RELU, 0.25, 0, {1, 0}},
                                          {WEFT_LINK_BINARY, WEFT_LESS, .operands = {0, 1}}},
                                         {6, 7, 8}};
    machine *m = open_gpu_machine((weft_gpu_options){0});
    weft_shape shape = WEFT_SHAPE(2, 2);
    weft_operand inputs[] = {from_doubles(m, WEFT_F32, shape, (double[]){-1, 3, 0.125, 5}),
                             from_doubles(m, WEFT_F32, WEFT_SHAPE(2, 1), (double[]){2, 4}),
                             from_doubles(m, WEFT_BOOL, shape, (double[]){1, 1, 1, 0})};
    weft_operand operands[] = {inputs[0],
                               inputs[1],
                               inputs[2],
                               {.tensor = {.dtype = WEFT_F32, .shape = shape}},
                               {.tensor = {.dtype = WEFT_F32, .shape = shape}},
                               {.tensor = {.dtype = WEFT_BOOL, .shape = shape}}};
    weft_executor executor = {&weft_op_chain, &chain, operands, operands + 3, 3, .output_count = 3};
    assert_ok(weft_device_attach(&m->device, &executor, &m->arena));
    assert_int_equal(executor.outputs[0].overwrites, 1);
    executor.outputs[0].request = WEFT_IN_PLACE;
    assert_ok(try_executor(m, &executor, inputs, 0));
    assert_numbers(m, "y", &executor.outputs[0], NUMBERS(-2, 1, 0.5, NAN));
    assert_numbers(m, "dy", &executor.outputs[1], NUMBERS(0.5, 2, 4, 4));
    assert_numbers(m, "less", &executor.outputs[2], NUMBERS(1, 0, 1, 0));
    close_machine(m);
}

static void out_of_memory_names_the_size_and_the_flags(void **state) {
    (void)state;
    machine *m = open_gpu_machine((weft_gpu_options){.portable = true});
    void *memory;
    assert_error(m->device.allocate(&m->arena, (size_t)1 << 45, &memory), WEFT_FAILED,
                 "(32768.00 GiB) are needed");
    assert_error(m->device.allocate(&m->arena, (size_t)1 << 45, &memory), WEFT_FAILED, "--batch");
    assert_ok(m->device.allocate(&m->arena, 0, &memory));
    close_machine(m);
}

static size_t scratch_of_a_convolution(weft_dtype dtype, const char *declined) {
    const double numbers[] = {1, 2, 3, 4};
    weft_conv_attributes padded_before = {{{1}, {1}, {1}, {99}, {0}}, 1};
    machine *m = open_gpu_machine((weft_gpu_options){0});
    weft_operand x = from_doubles(m, dtype, WEFT_SHAPE(2, 2, 1), numbers);
    setenv("STAND_IN_DECLINES", declined, 1);
    const weft_executor *conv = run_op(m, &weft_op_conv, &padded_before, OPERANDS(x, x));
    unsetenv("STAND_IN_DECLINES");
    const double expected[400] = {[99] = 5, [199] = 11, [299] = 11, [399] = 25};
    assert_numbers(m, "y", conv->outputs, expected, WEFT_COUNT_OF(expected));
    size_t bytes = conv->scratch_bytes;
    close_machine(m);
    return bytes;
}

/* cuDNN pads both ends alike, so the scratch for its longer result tells it from the plain kernel.
 */
static void cudnn_convolves_in_float32_what_it_cannot_round(void **state) {
    (void)state;
    size_t workspace = scratch_of_a_convolution(WEFT_F32, "");
    assert_true(workspace > scratch_of_a_convolution(WEFT_F32, "all"));
    assert_true(scratch_of_a_convolution(WEFT_BF16, "bf16") >
                scratch_of_a_convolution(WEFT_BF16, "all"));
}

static void every_dense_kernel_has_run(void **state) {
    (void)state;
    const char *idle = idle_kernel();
    if (idle)
        give_up("no row reaches the kernel %s", idle);
}

static int check_both_tables(const char *group, CMUnitTestFunction check,
                             bool (*applies)(const row *r)) {
    return check_rows(group, check, applies) +
           check_table(gpu_rows, gpu_row_count, group, check, applies);
}

static int check_what_only_the_stand_in_can(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cudnn_convolves_in_float32_what_it_cannot_round),
        cmocka_unit_test(every_dense_kernel_has_run)};
    setenv("STAND_IN_DECLINES", "bias", 1);
    int failed = check_table(gpu_rows, gpu_row_count, "no epilogues", with_libraries, NULL);
    failed += check_table(gpu_rows, gpu_row_count, "no epilogues in bf16", in_bf16, NULL);
    setenv("STAND_IN_DECLINES", "all", 1);
    failed += check_both_tables("no algorithms", with_libraries, is_small);
    failed += check_table(gpu_rows, gpu_row_count, "no algorithms in bf16", in_bf16, NULL);
    unsetenv("STAND_IN_DECLINES");
    /* So little memory that attention takes its heads in several rounds. */
    setenv("STAND_IN_MEMORY", "700000", 1);
    failed += check_table(gpu_rows + gpu_row_count - 1, 1, "little memory", own_kernels, NULL);
    unsetenv("STAND_IN_MEMORY");
    return failed + cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) {
    int gpus;
    assert_ok(weft_gpu_count(&gpus));
    const char *path = getenv("WEFT_CUDA_MODULE");
    void *module = path ? dlopen(path, RTLD_NOW) : NULL;
    *(void **)&idle_kernel = module ? dlsym(module, "stand_in_idle_kernel") : NULL;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_primitive_has_a_kernel),
        cmocka_unit_test(precision_is_what_was_asked_for),
        cmocka_unit_test(short_floats_convert_as_on_the_host),
        cmocka_unit_test(updates_share_launches),
        cmocka_unit_test(a_chain_computes_its_links),
        cmocka_unit_test(out_of_memory_names_the_size_and_the_flags),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    failed += check_products();
    failed += check_both_tables("own kernels", own_kernels, is_affordable);
    failed += check_both_tables("with libraries", with_libraries, idle_kernel ? is_small : NULL);
    failed += check_both_tables("float64", in_float64, is_small);
    failed += check_both_tables("channels last", with_channels_last, idle_kernel ? is_small : NULL);
    failed += check_both_tables("bf16", in_bf16, idle_kernel ? is_small : NULL);
    failed += check_table(compiled_rows, compiled_row_count, "NVRTC", with_libraries, NULL);
    failed += check_table(compiled_rows, compiled_row_count, "NVRTC in bf16", in_bf16, NULL);
    return failed + (idle_kernel ? check_what_only_the_stand_in_can() : 0) != 0;
}
