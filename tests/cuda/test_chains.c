/* The chains that NVRTC compiles: on a GPU, or on the stand-in that WEFT_CUDA_MODULE names. */
#include <dlfcn.h>
#include <math.h>

#include "ops/fused/chain.h"
#include "tests/devices/interpreter.h"

/* Attaches and runs a chain. `operands` has the inputs and then the outputs' types and shapes. */
static const weft_operand *run_chain(machine *m, const weft_op_def *op,
                                     const weft_chain_attributes *chain, int inputs,
                                     const weft_operand *operands, int count) {
    weft_operand *own = weft_arena_copy(&m->arena, operands, count, sizeof *own);
    weft_executor executor = {op, chain, own, own + inputs, inputs, .output_count = count - inputs};
    assert_ok(weft_device_attach(&m->device, &executor, &m->arena));
    assert_non_null(executor.kernel->op); /* it was not widened */
    assert_ok(try_executor(m, &executor, operands, 0));
    return executor.outputs;
}

static weft_operand result(weft_dtype dtype, weft_shape shape) {
    return (weft_operand){.tensor = {.dtype = dtype, .shape = shape}};
}

static double by_definition(weft_unary_function function, double x) {
    if (function == WEFT_GELU)
        return x * (1 + erf(x / sqrt(2))) / 2;
    if (function == WEFT_GELU_TANH)
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    return x / (1 + exp(-1.5 * x));
}

static void assert_within_rounding(double found, double expected) {
    if (isnan(expected) ? !isnan(found) : !(fabs(found - expected) <= fabs(expected) / 256 + 2e-6))
        give_up("found %g, and expected %g", found, expected);
}

static void quick_activations_err_less_than_rounding(void **state) {
    (void)state;
    enum {
        COUNT = 512
    };
    double numbers[COUNT] = {NAN, -1024, 1024}, ones[] = {1};
    for (int i = 3; i < COUNT; i++)
        numbers[i] = (i - 256) / 32.0;
    machine *m = open_gpu_machine((weft_gpu_options){0});
    weft_operand y = result(WEFT_BF16, WEFT_SHAPE(COUNT));
    const weft_unary_function functions[] = {WEFT_GELU, WEFT_GELU_TANH, WEFT_SWISH};
    for (int f = 0; f < WEFT_COUNT_OF(functions); f++) {
        weft_chain_attributes chain = {WEFT_F32,
                                       2,
                                       {{WEFT_LINK_UNARY, functions[f], 1.5, 0, {0}},
                                        {WEFT_LINK_UNARY_GRAD, functions[f], 1.5, 0, {1, 0}}},
                                       {2, 3}};
        const weft_operand *found =
            run_chain(m, &weft_op_chain, &chain, 2,
                      OPERANDS(from_doubles(m, WEFT_BF16, y.tensor.shape, numbers),
                               from_doubles(m, WEFT_F32, WEFT_SHAPE(1), ones), y, y));
        const double *values = to_doubles(m, found), *slopes = to_doubles(m, found + 1);
        for (int i = 0; i < COUNT; i++) {
            double rise = by_definition(functions[f], numbers[i] + 1e-5) -
                          by_definition(functions[f], numbers[i] - 1e-5);
            assert_within_rounding(values[i], by_definition(functions[f], numbers[i]));
            assert_within_rounding(slopes[i], rise / 2e-5);
        }
    }
    close_machine(m);
}

/* y = x row + column, where the rows do not come out even in bands. All numbers are exact. */
static void a_chain_broadcasts_and_sums_its_columns(void **state) {
    (void)state;
    enum {
        ROWS = 1001,
        WIDTH = 264,
        COUNT = ROWS * WIDTH
    };
    static double x[COUNT], y[COUNT], row[WIDTH], column[ROWS], sums[WIDTH];
    for (int i = 0; i < COUNT; i++) {
        x[i] = i % 7 - 3;
        row[i % WIDTH] = i % WIDTH % 5;
        column[i / WIDTH] = i / WIDTH % 11;
        y[i] = x[i] * row[i % WIDTH] + column[i / WIDTH];
        sums[i % WIDTH] += y[i];
    }
    weft_chain_attributes chain = {WEFT_F32,
                                   2,
                                   {{WEFT_LINK_BINARY, WEFT_MUL, .operands = {0, 1}},
                                    {WEFT_LINK_BINARY, WEFT_ADD, .operands = {3, 2}}},
                                   {4, 4}};
    machine *m = open_gpu_machine((weft_gpu_options){0});
    weft_shape shape = WEFT_SHAPE(ROWS, WIDTH);
    const weft_operand *found =
        run_chain(m, &weft_op_summed_chain, &chain, 3,
                  OPERANDS(from_doubles(m, WEFT_BF16, shape, x),
                           from_doubles(m, WEFT_F32, WEFT_SHAPE(1, WIDTH), row),
                           from_doubles(m, WEFT_BF16, WEFT_SHAPE(ROWS, 1), column),
                           result(WEFT_BF16, shape), result(WEFT_F32, WEFT_SHAPE(1, WIDTH))));
    assert_close("y", to_doubles(m, found), y, COUNT, 0);
    assert_close("sums", to_doubles(m, found + 1), sums, WIDTH, 0);
    close_machine(m);
}

static void a_module_is_unloaded_with_its_last_plan(void **state) {
    (void)state;
    const char *path = getenv("WEFT_CUDA_MODULE");
    const int *loaded = path ? dlsym(dlopen(path, RTLD_NOW), "stand_in_loaded_modules") : NULL;
    if (!loaded) {
        skip();
        return;
    }
    machine *m = open_gpu_machine((weft_gpu_options){0});
    weft_chain_attributes chain = {WEFT_F32, 1, {{WEFT_LINK_UNARY, WEFT_NEG, 0, 0, {0}}}, {1}};
    weft_arena plans[2] = {0};
    for (int i = 0; i < 2; i++) {
        weft_operand x = result(WEFT_F32, WEFT_SHAPE(3)), y = x;
        weft_executor executor = {&weft_op_chain, &chain, &x, &y, 1, .output_count = 1};
        assert_ok(weft_device_attach(&m->device, &executor, &plans[i]));
        assert_int_equal(*loaded, 1);
    }
    weft_arena_release(&plans[0]);
    assert_int_equal(*loaded, 1);
    weft_arena_release(&plans[1]);
    assert_int_equal(*loaded, 0);
    close_machine(m);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quick_activations_err_less_than_rounding),
        cmocka_unit_test(a_chain_broadcasts_and_sums_its_columns),
        cmocka_unit_test(a_module_is_unloaded_with_its_last_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
