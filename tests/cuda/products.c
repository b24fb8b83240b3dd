/* Each expected value is the op's formula in float64. */
#include "tests/cuda/products.h"

#include <math.h>
#include <stdlib.h>

#include "core/random.h"
#include "ops/fused/cross_entropy.h"
#include "ops/fused/matmul_gelu.h"
#include "tests/devices/interpreter.h"

/* Multiples of 1/16 in [-4, 4), which bfloat16 holds exactly. */
static double *draw(machine *m, weft_shape shape, uint64_t seed) {
    double *x = machine_alloc(m, weft_shape_count(&shape), sizeof *x);
    for (int64_t i = 0; i < weft_shape_count(&shape); i++)
        x[i] = floorf(weft_random_uniform(seed, (uint64_t)i) * 128) / 16 - 4;
    return x;
}

static weft_operand result(weft_dtype dtype, weft_shape shape) {
    return (weft_operand){.tensor = {.dtype = dtype, .shape = shape}};
}

/* For an op that has no rule for its results' shapes. */
static weft_executor executor_of(machine *m, const weft_op_def *op, const void *attributes,
                                 const weft_operand *operands, int count, int outputs) {
    weft_operand *own = machine_alloc(m, count, sizeof *own);
    for (int i = 0; i < count; i++)
        own[i] = result(operands[i].tensor.dtype, operands[i].tensor.shape);
    return (weft_executor){
        op, attributes, own, own + count - outputs, count - outputs, .output_count = outputs};
}

/* Returns the loss, and turns the row into its gradient. */
static double entropy_of(double *row, int64_t classes, int64_t stride, double label,
                         double weight) {
    double total = 0;
    for (int64_t i = 0; i < classes; i++)
        total += exp(row[i]);
    double loss = label < 0 ? 0 : log(total) - row[(int64_t)label];
    for (int64_t i = 0; i < stride; i++)
        row[i] =
            label < 0 || i >= classes ? 0 : weight * (exp(row[i]) / total - ((double)i == label));
    return loss;
}

static void check_entropy(weft_dtype from, weft_dtype to, int64_t classes, int64_t stride) {
    enum {
        ROWS = 6
    };
    machine *m = open_gpu_machine((weft_gpu_options){.portable = true});
    weft_shape shape = WEFT_SHAPE(ROWS, stride), rows = WEFT_SHAPE(ROWS);
    double last = (double)classes - 1, *x = draw(m, shape, 1), losses[ROWS];
    double labels[] = {last, 0, WEFT_IGNORED_LABEL, floor(last / 2), floor(last * 0.9), 0};
    double weights[] = {1, -2, 3, 0.5, 1, 1};
    for (int64_t i = 0; i < ROWS * stride; i++)
        x[i] = i % stride >= classes || i / stride == 2 ? NAN : x[i];
    x[0] = x[stride + classes - 1] = -INFINITY;
    x[5 * stride + classes - 1] = NAN;
    weft_operand operands[] = {
        from_doubles(m, from, shape, x), from_doubles(m, WEFT_I64, rows, labels),
        from_doubles(m, WEFT_F32, rows, weights), result(WEFT_F32, rows), result(to, shape)};
    weft_fused_cross_entropy_attributes attributes = {classes};
    weft_executor e = executor_of(m, &weft_op_fused_cross_entropy, &attributes, operands, 5, 2);
    assert_ok(weft_device_attach(&m->device, &e, &m->arena));
    assert_int_equal(e.scratch_bytes, 0);
    assert_int_equal(e.outputs[1].overwrites, 1);
    e.outputs[1].request = from == to ? WEFT_IN_PLACE : WEFT_WRITE;
    assert_ok(try_executor(m, &e, operands, 0));
    for (int r = 0; r < ROWS; r++)
        losses[r] = entropy_of(x + r * stride, classes, stride, labels[r], weights[r]);
    assert_close("losses", to_doubles(m, &e.outputs[0]), losses, ROWS, 2e-6);
    const double *found = to_doubles(m, &e.outputs[1]);
    for (int64_t i = 0; i < ROWS * stride; i++) /* each to its own size, however small */
        assert_close("dlogits", found + i, x + i, 1, to == WEFT_BF16 ? 0x1.1p-8 : 1e-4);
    close_machine(m);
}

/* For a thread, a warp and a block, whose registers hold a row or do not. Odd strides start the
 * rows at every alignment. */
static void cross_entropy_writes_its_gradient_over_the_logits(void **state) {
    (void)state;
    const int64_t sizes[][2] = {{3, 3}, {2, 8}, {13, 13}, {101, 101}, {523, 576}, {37001, 37001}};
    for (int i = 0; i < WEFT_COUNT_OF(sizes); i++) {
        check_entropy(WEFT_BF16, WEFT_BF16, sizes[i][0], sizes[i][1]);
        check_entropy(WEFT_F32, i % 2 ? WEFT_F32 : WEFT_BF16, sizes[i][0], sizes[i][1]);
    }
    check_entropy(WEFT_BF16, WEFT_F32, 4100, 4160);
}

static void softmax_takes_bf16_and_keeps_nan(void **state) {
    (void)state;
    machine *m = open_gpu_machine((weft_gpu_options){0});
    const double x[] = {-INFINITY, 100, 100, 1, NAN, 2, -INFINITY, -INFINITY, -INFINITY};
    const double expected[][9] = {{0, 0.5, 0.5, NAN, NAN, NAN, NAN, NAN, NAN},
                                  {0, NAN, 1, 1, NAN, 0, 0, NAN, 0}};
    for (int along_rows = 0; along_rows < 2; along_rows++) {
        weft_operand logits = from_doubles(m, WEFT_BF16, WEFT_SHAPE(3, 3), x);
        weft_softmax_attributes attributes = {.axis = along_rows};
        const weft_executor *e = run_op(m, &weft_op_softmax, &attributes, &logits, 1);
        assert_int_equal(e->scratch_bytes, 0);
        assert_close("y", to_doubles(m, e->outputs), expected[!along_rows], 9, 1e-6);
    }
    close_machine(m);
}

typedef struct stack {
    int64_t count, m, k, n;
    weft_matmul_attributes order;
} stack;

/* Adds the products to y. */
static void multiply(const stack *s, const double *a, const double *b, double *y) {
    for (int64_t i = 0; i < s->count * s->m * s->n; i++) {
        int64_t matrix = i / (s->m * s->n), row = i / s->n % s->m, column = i % s->n;
        for (int64_t k = 0; k < s->k; k++)
            y[i] +=
                a[matrix * s->m * s->k + (s->order.transpose_a ? k * s->m + row : row * s->k + k)] *
                b[matrix * s->k * s->n +
                  (s->order.transpose_b ? column * s->k + k : k * s->n + column)];
    }
}

static void check_stack(const stack *s, weft_dtype factors, weft_dtype sums, bool adds) {
    machine *m = open_gpu_machine((weft_gpu_options){0});
    weft_shape a =
        s->order.transpose_a ? WEFT_SHAPE(s->count, s->k, s->m) : WEFT_SHAPE(s->count, s->m, s->k);
    weft_shape b =
        s->order.transpose_b ? WEFT_SHAPE(s->count, s->n, s->k) : WEFT_SHAPE(s->count, s->k, s->n);
    weft_shape y = WEFT_SHAPE(s->count, s->m, s->n);
    double *left = draw(m, a, 2), *right = draw(m, b, 3);
    double *expected =
        adds ? draw(m, y, 4) : machine_alloc(m, weft_shape_count(&y), sizeof(double));
    weft_operand operands[] = {from_doubles(m, factors, a, left),
                               from_doubles(m, factors, b, right),
                               from_doubles(m, sums, y, expected)};
    weft_executor e = executor_of(m, &weft_op_matmul, &s->order, operands, 3, 1);
    e.outputs->request = adds ? WEFT_ADD_TO : WEFT_WRITE;
    assert_ok(weft_device_attach(&m->device, &e, &m->arena));
    e.outputs->tensor.data = adds ? operands[2].tensor.data : NULL;
    assert_ok(try_executor(m, &e, operands, 0));
    multiply(s, left, right, expected);
    assert_close("y", to_doubles(m, e.outputs), expected, weft_shape_count(&y),
                 sums == WEFT_BF16 ? 0x1p-8 : 1e-6);
    close_machine(m);
}

static void stacks_of_small_matrices(void **state) {
    (void)state;
    const stack stacks[] = {
        {257, 4, 24, 7, {0, 1}}, {257, 5, 3, 16, {0, 0}}, {257, 5, 3, 24, {1, 0}}};
    for (int i = 0; i < WEFT_COUNT_OF(stacks); i++) {
        check_stack(&stacks[i], WEFT_BF16, WEFT_BF16, false);
        check_stack(&stacks[i], WEFT_BF16, WEFT_F32, true);
        check_stack(&stacks[i], WEFT_F32, WEFT_F32, false);
    }
}

static void a_stack_that_is_too_long_for_one_call(void **state) {
    (void)state;
    check_stack(&(stack){65540, 2, 1, 2, {0, 0}}, WEFT_F32, WEFT_F32, true);
}

/* Only the stand-in heeds the variable. */
static void a_product_with_a_vector_does_without_the_library(void **state) {
    (void)state;
    setenv("STAND_IN_DECLINES", "vectors", 1);
    check_stack(&(stack){1, 3, 2100, 1, {1, 0}}, WEFT_BF16, WEFT_F32, true);
    unsetenv("STAND_IN_DECLINES");
}

static void gelu_is_an_epilogue_that_keeps_nan(void **state) {
    (void)state;
    machine *m = open_gpu_machine((weft_gpu_options){0});
    const stack s = {1, 32, 16, 64, {0, 1}};
    weft_shape a = WEFT_SHAPE(s.m, s.k), b = WEFT_SHAPE(s.n, s.k), y = WEFT_SHAPE(s.m, s.n);
    double *x = draw(m, a, 5), *w = draw(m, b, 6), *bias = draw(m, WEFT_SHAPE(s.n), 7);
    double *z = draw(m, y, 0), *gelu = draw(m, y, 0);
    for (int64_t i = 0; i < s.m * s.k; i++)
        x[i] = i ? x[i] / 16 : NAN;
    for (int64_t i = 0; i < s.m * s.n; i++)
        z[i] = bias[i % s.n];
    multiply(&s, x, w, z);
    for (int64_t i = 0; i < s.m * s.n; i++)
        gelu[i] = z[i] / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (z[i] + 0.044715 * pow(z[i], 3))));
    weft_operand operands[] = {from_doubles(m, WEFT_BF16, a, x), from_doubles(m, WEFT_BF16, b, w),
                               from_doubles(m, WEFT_BF16, WEFT_SHAPE(s.n), bias),
                               result(WEFT_BF16, y), result(WEFT_BF16, y)};
    for (int outputs = 1; outputs <= 2; outputs++) {
        weft_executor e =
            executor_of(m, &weft_op_matmul_gelu, &s.order, operands, 3 + outputs, outputs);
        if (!weft_device_supports(&m->device, &e)) {
            close_machine(m);
            skip(); /* on a GPU other than Hopper */
        }
        assert_ok(weft_device_attach(&m->device, &e, &m->arena));
        assert_ok(try_executor(m, &e, operands, 0));
        for (int i = 0; i < outputs; i++)
            assert_close("y", to_doubles(m, &e.outputs[i]), i ? z : gelu, s.m * s.n, 0x1p-7);
    }
    close_machine(m);
}

int check_products(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cross_entropy_writes_its_gradient_over_the_logits),
        cmocka_unit_test(softmax_takes_bf16_and_keeps_nan),
        cmocka_unit_test(stacks_of_small_matrices),
        cmocka_unit_test(a_stack_that_is_too_long_for_one_call),
        cmocka_unit_test(a_product_with_a_vector_does_without_the_library),
        cmocka_unit_test(gelu_is_an_epilogue_that_keeps_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
