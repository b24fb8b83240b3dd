/* The portable kernels against numbers that PyTorch computed in float64. The other checks compare
 * kernels with each other, and rest on these. */
#include <math.h>

#include "tests/devices/interpreter.h"

/* Input k of each case is ((7 arange(count) + 3 k) % 11 - 5) / 4. */
static weft_operand ramp(machine *m, weft_dtype dtype, int k, weft_shape shape) {
    double *numbers = machine_alloc(m, weft_shape_count(&shape), sizeof *numbers);
    for (int i = 0; i < weft_shape_count(&shape); i++)
        numbers[i] = ((7 * i + 3 * k) % 11 - 5) / 4.0;
    return from_doubles(m, dtype, shape, numbers);
}

typedef struct anchor {
    const char *name;
    const weft_op_def *op;
    const void *attributes;
    weft_shape inputs[6]; /* ends with one of no axes */
    const double *expected;
    int count;
} anchor;

static const anchor anchors[] = {
    {"conv1d",
     &weft_op_conv,
     &(const weft_conv_attributes){{{3}, {2}, {2}, {2}, {1}}, 1},
     {DIMS(1, 2, 6), DIMS(2, 2, 3), DIMS(2)},
     NUMBERS(-0.4375, -1.4375, 1.3125, -0.5625, -1.5625, 1.0625)},
    {"conv2d",
     &weft_op_conv,
     &(const weft_conv_attributes){{{2, 3}, {2, 1}, {1, 2}, {1, 0}, {0, 2}}, 2},
     {DIMS(2, 4, 3, 4), DIMS(2, 2, 2, 3)},
     NUMBERS(0.4375, 1.625, 0.8125, -2.625, 0.5, 0.875, 0.1875, -2.125, 1.75, -1.1875, 0.125,
             -2.625, 0.625, -0.375, -0.125, -1.75)},
    {"conv3d",
     &weft_op_conv,
     &(const weft_conv_attributes){{{2, 3, 2}, {1, 2, 2}, {2, 1, 1}, {1, 1, 0}, {0, 0, 1}}, 1},
     {DIMS(1, 2, 3, 4, 3), DIMS(1, 2, 2, 3, 2)},
     NUMBERS(-0.9375, -1.4375, 2.6875, -1.125, 0.4375, -0.25, 2.125, -0.8125)},
    {"max_pool2d, ceil_mode",
     &weft_op_max_pool,
     &(const weft_pool_attributes){{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, 1, 0},
     {DIMS(1, 1, 4, 5)},
     NUMBERS(1, 1.25, 1.25, 1, 1, 1.25, 0.25, 1, 0)},
    {"max_pool3d, dilated",
     &weft_op_max_pool,
     &(const weft_pool_attributes){{{2, 2, 2}, {1, 2, 1}, {2, 1, 2}, {0, 1, 0}, {0, 1, 0}}, 0, 0},
     {DIMS(1, 1, 4, 3, 4)},
     NUMBERS(0.25, 1.25, 1, 0.75, 1.25, 1, 0.75, 1.25)},
    {"avg_pool2d, ceil_mode",
     &weft_op_average_pool,
     &(const weft_pool_attributes){{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, 1, 0},
     {DIMS(1, 1, 4, 5)},
     NUMBERS(-0.125, 0.208333333, 0.3125, -0.291666667, -0.111111111, -0.0833333333, -0.25,
             0.0833333333, -0.5)},
    {"avg_pool2d, ceil_mode, count_include_pad",
     &weft_op_average_pool,
     &(const weft_pool_attributes){{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, 1, 1},
     {DIMS(1, 1, 4, 5)},
     NUMBERS(-0.0555555556, 0.138888889, 0.138888889, -0.194444444, -0.111111111, -0.0555555556,
             -0.0833333333, 0.0416666667, -0.166666667)},
    {"batch_norm",
     &weft_op_batch_norm,
     &(const weft_norm_attributes){2},
     {DIMS(2, 2, 2), DIMS(2), DIMS(2), DIMS(2), DIMS(2)},
     NUMBERS(1.375, 0.5, -1.12688918, 0.192222952, 0.625, 1.125, 0.00377836144, -0.75)},
    {"layer_norm",
     &weft_op_layer_norm,
     &(const weft_norm_attributes){0.1},
     {DIMS(2, 3), DIMS(3), DIMS(3)},
     NUMBERS(0.781794537, 0.712434977, 0.973410273, -0.321040241, -0.75, 0.71447988)},
    {"softmax",
     &weft_op_softmax,
     &(const weft_softmax_attributes){1, 0},
     {DIMS(2, 2, 2)},
     NUMBERS(0.320821301, 0.320821301, 0.679178699, 0.679178699, 0.320821301, 0.320821301,
             0.679178699, 0.679178699)},
    {"log_softmax",
     &weft_op_softmax,
     &(const weft_softmax_attributes){1, 1},
     {DIMS(2, 3)},
     NUMBERS(-2.18285547, -0.432855467, -1.43285547, -0.407605964, -1.40760596, -2.40760596)},
    {"matmul",
     &weft_op_matmul,
     &(const weft_matmul_attributes){1, 1},
     {DIMS(2, 1, 3, 2), DIMS(1, 2, 1, 3), DIMS(1)},
     NUMBERS(0.3125, 1.375, 0.6875, 1.125, -1.5625, 0.875, -1.5, 1)},
    {"permute",
     &weft_op_transpose,
     &(const weft_transpose_attributes){{2, 0, 1}},
     {DIMS(2, 2, 3)},
     NUMBERS(-1.25, 1.25, 1, 0.75, 0.5, 0.25, 0, -0.25, -0.5, -0.75, -1, -1.25)},
    {"cat",
     &weft_op_concat,
     &(const weft_axis_attributes){1},
     {DIMS(2, 1), DIMS(2, 3)},
     NUMBERS(-1.25, -0.5, 1.25, 0.25, 0.5, -0.75, 1, 0)},
    {"sum",
     &weft_op_reduce,
     &(const weft_reduce_attributes){WEFT_REDUCE_SUM, 1 | 4},
     {DIMS(2, 2, 3, 2)},
     NUMBERS(-0.5, 1.75, -0.75, -1.25)},
    {"square().sum",
     &weft_op_reduce,
     &(const weft_reduce_attributes){WEFT_REDUCE_SQUARES, 2},
     {DIMS(2, 7)},
     NUMBERS(5.25, 3.6875)},
    {"amin",
     &weft_op_reduce,
     &(const weft_reduce_attributes){WEFT_REDUCE_MIN, 1},
     {DIMS(5, 3)},
     NUMBERS(-1.25, -0.5, -1.25)},
    {"add",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_ADD},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(-1.75, 0, -1, -2, 0, 1.75, 0.75, -0.25)},
    {"sub",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_SUB},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(-0.75, -2.5, -1.5, -0.5, 1, -0.75, 0.25, 1.25)},
    {"mul",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_MUL},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(0.625, -1.5625, -0.3125, 0.9375, -0.25, 0.625, 0.125, -0.375)},
    {"div",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_DIV},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(2.5, -1, -5, 1.66666667, -1, 0.4, 2, -0.666666667)},
    {"maximum",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_MAX},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(-0.5, 1.25, 0.25, -0.75, 0.5, 1.25, 0.5, 0.5)},
    {"minimum",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_MIN},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(-1.25, -1.25, -1.25, -1.25, -0.5, 0.5, 0.25, -0.75)},
    {"remainder",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_MOD},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(-0.25, 0, 0, -0.5, 0, 0.5, 0, -0.25)},
    {"fmod",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_FMOD},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(-0.25, 0, 0, -0.5, 0, 0.5, 0, 0.5)},
    {"eq",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_EQUAL},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(0, 0, 0, 0, 0, 0, 0, 0)},
    {"lt",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_LESS},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(1, 1, 1, 1, 0, 1, 0, 0)},
    {"le",
     &weft_op_binary,
     &(const weft_binary_attributes){WEFT_LESS_EQUAL},
     {DIMS(2, 1), DIMS(1, 4)},
     NUMBERS(1, 1, 1, 1, 0, 1, 0, 0)},
};

static void check_ops(machine *m, weft_dtype real) {
    for (const anchor *a = anchors; a < anchors + WEFT_COUNT_OF(anchors); a++) {
        weft_operand inputs[WEFT_COUNT_OF(a->inputs)];
        int count = 0;
        for (; a->inputs[count].rank; count++)
            inputs[count] = ramp(m, real, count, a->inputs[count]);
        const weft_executor *ran = run_op(m, a->op, a->attributes, inputs, count);
        assert_numbers(m, a->name, ran->outputs, a->expected, a->count);
    }
}

/* These include every function's kinks. The hard sigmoid's slope is given as 1 / 6, which PyTorch
 * rounds to float32. */
static const double points[] = {-3, -0.5, 0, 2.5, 3};

typedef struct unary_anchor {
    weft_unary_attributes attributes;
    double values[WEFT_COUNT_OF(points)], slopes[WEFT_COUNT_OF(points)];
} unary_anchor;

static const unary_anchor unary_anchors[] = {
    {{WEFT_NEG, 0, 0}, {3, 0.5, 0, -2.5, -3}, {-1, -1, -1, -1, -1}},
    {{WEFT_ABS, 0, 0}, {3, 0.5, 0, 2.5, 3}, {-1, -1, 0, 1, 1}},
    {{WEFT_SIGN, 0, 0}, {-1, -1, 0, 1, 1}, {0, 0, 0, 0, 0}},
    {{WEFT_FLOOR, 0, 0}, {-3, -1, 0, 2, 3}, {0, 0, 0, 0, 0}},
    {{WEFT_CEIL, 0, 0}, {-3, 0, 0, 3, 3}, {0, 0, 0, 0, 0}},
    {{WEFT_ROUND, 0, 0}, {-3, 0, 0, 2, 3}, {0, 0, 0, 0, 0}},
    {{WEFT_RECIPROCAL, 0, 0},
     {-0.333333333, -2, INFINITY, 0.4, 0.333333333},
     {-0.111111111, -4, -INFINITY, -0.16, -0.111111111}},
    {{WEFT_SQRT, 0, 0},
     {NAN, NAN, 0, 1.58113883, 1.73205081},
     {NAN, NAN, INFINITY, 0.316227766, 0.288675135}},
    {{WEFT_EXP, 0, 0},
     {0.0497870684, 0.60653066, 1, 12.182494, 20.0855369},
     {0.0497870684, 0.60653066, 1, 12.182494, 20.0855369}},
    {{WEFT_LOG, 0, 0},
     {NAN, NAN, -INFINITY, 0.916290732, 1.09861229},
     {-0.333333333, -2, INFINITY, 0.4, 0.333333333}},
    {{WEFT_SIN, 0, 0},
     {-0.141120008, -0.479425539, 0, 0.598472144, 0.141120008},
     {-0.989992497, 0.877582562, 1, -0.801143616, -0.989992497}},
    {{WEFT_COS, 0, 0},
     {-0.989992497, 0.877582562, 1, -0.801143616, -0.989992497},
     {0.141120008, 0.479425539, 0, -0.598472144, -0.141120008}},
    {{WEFT_ATAN, 0, 0},
     {-1.24904577, -0.463647609, 0, 1.19028995, 1.24904577},
     {0.1, 0.8, 1, 0.137931034, 0.1}},
    {{WEFT_ERF, 0, 0},
     {-0.99997791, -0.520499878, 0, 0.999593048, 0.99997791},
     {0.000139253052, 0.878782579, 1.12837917, 0.00217828423, 0.000139253052}},
    {{WEFT_TANH, 0, 0},
     {-0.995054754, -0.462117157, 0, 0.986614298, 0.995054754},
     {0.00986603717, 0.786447733, 1, 0.0265922267, 0.00986603717}},
    {{WEFT_SIGMOID, 0, 0},
     {0.0474258732, 0.377540669, 0.5, 0.92414182, 0.952574127},
     {0.0451766597, 0.235003712, 0.25, 0.0701037165, 0.0451766597}},
    {{WEFT_SOFTPLUS, 0, 0},
     {0.0485873516, 0.474076984, 0.693147181, 2.57888973, 3.04858735},
     {0.0474258732, 0.377540669, 0.5, 0.92414182, 0.952574127}},
    {{WEFT_RELU, 0, 0}, {0, 0, 0, 2.5, 3}, {0, 0, 0, 1, 1}},
    {{WEFT_RELU, 0.1, 0}, {-0.3, -0.05, 0, 2.5, 3}, {0.1, 0.1, 0.1, 1, 1}},
    {{WEFT_ELU, 1.5, 0},
     {-1.4253194, -0.59020401, 0, 2.5, 3},
     {0.0746806026, 0.90979599, 1.5, 1, 1}},
    {{WEFT_CLIP, -0.5, 2.5}, {-0.5, -0.5, 0, 2.5, 2.5}, {0, 1, 1, 1, 0}},
    {{WEFT_HARD_SIGMOID, 1.0 / 6, 0.5},
     {0, 0.416666667, 0.5, 0.916666667, 1},
     {0, 0.166666667, 0.166666667, 0.166666667, 0}},
    {{WEFT_HARD_SWISH, 1.0 / 6, 0.5},
     {0, -0.208333333, 0, 2.29166667, 3},
     {0, 0.333333333, 0.5, 1.33333333, 1}},
    {{WEFT_SWISH, 1, 0},
     {-0.14227762, -0.188770334, 0, 2.31035455, 2.85772238},
     {-0.088104106, 0.260038813, 0.5, 1.09940111, 1.08810411}},
    {{WEFT_MISH, 0, 0},
     {-0.145647461, -0.220743775, 0, 2.4713923, 2.986535},
     {-0.0933931145, 0.289510678, 0.6, 1.04112953, 1.02110691}},
    {{WEFT_GELU, 0, 0},
     {-0.00404969409, -0.154268769, 0, 2.48447584, 2.99595031},
     {-0.0119456472, 0.132504875, 0.5, 1.03761109, 1.01194565}},
    {{WEFT_GELU_TANH, 0, 0},
     {-0.00363739208, -0.15428599, 0, 2.48491573, 2.99636261},
     {-0.0115841666, 0.132630096, 0.5, 1.03795158, 1.01158417}},
};

static void check_unary_functions(machine *m, weft_dtype real) {
    int count = WEFT_COUNT_OF(points);
    weft_operand x = from_doubles(m, real, WEFT_SHAPE(count), points);
    weft_operand ones = from_doubles(m, real, WEFT_SHAPE(count), (double[]){1, 1, 1, 1, 1});
    for (const unary_anchor *a = unary_anchors; a < unary_anchors + WEFT_COUNT_OF(unary_anchors);
         a++) {
        const char *name = weft_arena_printf(&m->arena, "function %d", (int)a->attributes.function);
        const weft_operand *y = run_op(m, &weft_op_unary, &a->attributes, &x, 1)->outputs;
        assert_numbers(m, name, y, a->values, count);
        const weft_operand *kept = weft_unary_grad_reads_output(&a->attributes) ? y : &x;
        const weft_executor *backward =
            run_op(m, &weft_op_unary_grad, &a->attributes, OPERANDS(ones, *kept));
        assert_numbers(m, name, backward->outputs, a->slopes, count);
    }
}

/* The parameter, which starts as ramp 0, after four steps at a rate of 0.1. Step t's gradient is
 * ramp t, clipped to a half. */
typedef struct optimizer_anchor {
    weft_update_attributes attributes;
    double parameter[4];
} optimizer_anchor;

static const optimizer_anchor optimizer_anchors[] = {
    {{WEFT_OPTIMIZER_SGD, .weight_decay = 0.1},
     {-1.18823879, 0.418908068, -0.479431742, 1.26250622}},
    {{WEFT_OPTIMIZER_SGD, .momentum = 0.9, .weight_decay = 0.1},
     {-1.13277741, 0.308817592, -0.523914017, 1.25583047}},
    {{WEFT_OPTIMIZER_ADAM, 0, 0.1, 0.8, 0.9, .epsilon = 0.01},
     {-1.07459451, 0.315112649, -0.627713622, 1.32166139}},
    {{WEFT_OPTIMIZER_ADAMW, 0, 3, 0.9, 0.999, .epsilon = 1e-8},
     {-0.274771383, 0.0286103228, -0.19458341, 0.401028107}},
    {{WEFT_OPTIMIZER_ADAGRAD, .weight_decay = 0.1, .epsilon = 0.01},
     {-1.15059361, 0.39152119, -0.582627403, 1.27942141}},
};

static void check_optimizer(machine *m, weft_dtype real, const optimizer_anchor *a) {
    weft_shape shape = WEFT_SHAPE(4), scalar = {0};
    weft_operand zeros = from_doubles(m, real, shape, (double[4]){0});
    weft_operand inputs[] = {
        [WEFT_UPDATE_PARAMETER] = ramp(m, real, 0, shape),
        [WEFT_UPDATE_LEARNING_RATE] = from_doubles(m, WEFT_F64, scalar, &(double){0.1}),
        [WEFT_UPDATE_GRADIENT_SCALE] = from_doubles(m, WEFT_F64, scalar, &(double){0.5}),
        [WEFT_UPDATE_STATE] = zeros,
        [WEFT_UPDATE_STATE + 1] = zeros,
    };
    int count = WEFT_UPDATE_STATE + weft_update_state_count(&a->attributes);
    for (int step = 1; step <= 4; step++) {
        inputs[WEFT_UPDATE_GRADIENT] = ramp(m, real, step, shape);
        inputs[WEFT_UPDATE_STEP] = from_doubles(m, WEFT_I64, scalar, &(double){step});
        const weft_executor *ran = run_op(m, &weft_op_update, &a->attributes, inputs, count);
        memcpy(inputs, ran->inputs, (size_t)count * sizeof *inputs);
    }
    assert_numbers(m, "parameter", &inputs[WEFT_UPDATE_PARAMETER], a->parameter, 4);
}

static void check_cross_entropy(machine *m, weft_dtype real) {
    weft_operand logits = ramp(m, real, 0, WEFT_SHAPE(3, 3)),
                 seed = ramp(m, real, 1, WEFT_SHAPE(3));
    weft_operand labels =
        from_doubles(m, WEFT_I64, WEFT_SHAPE(3), (double[]){2, WEFT_IGNORED_LABEL, 0});
    const weft_operand *forward =
        run_op(m, &weft_op_cross_entropy, &(weft_cross_entropy_attributes){0},
               OPERANDS(logits, labels))
            ->outputs;
    assert_numbers(m, "losses", forward, NUMBERS(1.43285547, 0, 0.407605964));
    const weft_executor *backward =
        run_op(m, &weft_op_cross_entropy_grad, &(weft_cross_entropy_attributes){0},
               OPERANDS(seed, logits, labels, forward[1]));
    assert_numbers(m, "gradient", backward->outputs,
                   NUMBERS(-0.0563596024, -0.324327119, 0.380686721, 0, 0, 0, -0.0836897611,
                           0.0611821178, 0.0225076433));
}

static void check_all(weft_dtype real) {
    machine *m = open_machine(1, true);
    check_ops(m, real);
    check_unary_functions(m, real);
    for (int i = 0; i < WEFT_COUNT_OF(optimizer_anchors); i++)
        check_optimizer(m, real, &optimizer_anchors[i]);
    check_cross_entropy(m, real);
    close_machine(m);
}

static void float32_matches_pytorch(void **state) {
    (void)state;
    check_all(WEFT_F32);
}

static void float64_matches_pytorch(void **state) {
    (void)state;
    check_all(WEFT_F64);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_matches_pytorch),
        cmocka_unit_test(float64_matches_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
