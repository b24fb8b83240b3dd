/* The layers of convolutional networks as a GPU's worker rewrites them, against the CPU's portable
 * kernels on the nodes one by one. On a GPU, or on the stand-in that WEFT_CUDA_MODULE names. */
#include <limits.h>
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/step/autocast.h"
#include "coordinator/step/gradient_sum.h"
#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "ops/fused/joined_norm.h"
#include "ops/fused/space_to_depth.h"
#include "tests/devices/interpreter.h"
#include "tests/devices/notation.h"
#include "tests/support/building.h"
#include "tests/support/unfused.h"
#include "worker/worker.h"

/* The tolerance is of the distance between two tensors, relative to the expected one's length. */
typedef struct precision {
    bool rounds;
    double tolerance;
} precision;

/* In bfloat16 the two sides round at different places. That puts a few elements in a thousand on
 * the other side of an activation's kink, and their gradients are then wholly different. */
static const precision float32 = {false, 1e-4}, smooth_bf16 = {true, 1e-2},
                       kinked_bf16 = {true, 0.1};
static precision chosen;

static weft_program *run(weft_arena *arena, const weft_plan *plan, bool on_gpu) {
    weft_device device;
    weft_worker *worker;
    weft_program *program;
    assert_ok(on_gpu ? weft_gpu_device_open(arena, &(weft_gpu_options){0}, &device)
                     : weft_cpu_device_open(arena, 1, true, &device));
    assert_ok(weft_worker_open(arena, &device, NULL, &worker));
    if (!on_gpu)
        keep_nodes_apart(arena, &worker->device);
    assert_ok(weft_worker_bind(worker, plan, false, &program));
    assert_ok(weft_worker_load(worker));
    /* Multiples of 1/64, which bfloat16 holds exactly. */
    for (int n = 0; n < program->input_count; n++) {
        const weft_tensor *x = &program->inputs[n].tensor;
        for (int64_t i = 0; i < weft_shape_count(&x->shape); i++)
            ((float *)x->data)[i] =
                roundf(128 * weft_random_uniform((uint64_t)n, (uint64_t)i) - 64) / 64;
    }
    assert_ok(weft_program_run(program));
    return program;
}

static void assert_near(int output, const weft_tensor *found, const weft_tensor *expected,
                        double tolerance) {
    double distance = 0, length = 0;
    for (int64_t i = 0; i < weft_shape_count(&expected->shape); i++) {
        double wanted = ((const float *)expected->data)[i];
        distance = hypot(distance, ((const float *)found->data)[i] - wanted);
        length = hypot(length, wanted);
    }
    if (!(distance <= tolerance * length) || length == 0)
        give_up("output %d is off by %g, and has the length %g", output, distance, length);
}

#define WINDOW(...) ((weft_window)__VA_ARGS__)
#define POINTWISE WINDOW({{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}, {0}})

/* An input, which the autocast pass takes for a weight. */
static weft_value *weight(weft_builder *b, weft_shape shape) {
    const char *name = weft_arena_printf(b->graph->arena, "w%d", b->graph->value_count);
    weft_value *w = float_input(b, name, shape);
    w->from_weight = true;
    return w;
}

static weft_value *convolve(weft_builder *b, weft_value *x, int64_t filters, weft_window window) {
    weft_shape shape = {
        x->shape.rank, {filters, x->shape.dims[1], window.size[0], window.size[1], window.size[2]}};
    for (int axis = shape.rank; axis < 2 + WEFT_MAX_SPATIAL; axis++)
        shape.dims[axis] = 0;
    return weft_conv(b, x, weight(b, shape), NULL, &(weft_conv_attributes){window, 1});
}

static weft_value *normalize(weft_builder *b, weft_value *x) {
    weft_statistics batch = weft_batch_statistics(b, x);
    weft_shape channels = WEFT_SHAPE(x->shape.dims[1]);
    weft_value *scale = weight(b, channels);
    return weft_batch_norm(b, x, scale, weight(b, channels), batch.mean, batch.variance, 1e-5);
}

static weft_value *layer(weft_builder *b, weft_value *x, int64_t filters) {
    return normalize(b, convolve(b, x, filters, POINTWISE));
}

static weft_value *relu(weft_builder *b, weft_value *x) {
    return weft_unary(b, WEFT_RELU, x);
}

static int runs_of(const weft_program *program, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < program->instruction_count; i++)
        count += program->instructions[i].bound->executor.op == op;
    return count;
}

/* Compares y and its gradients by the inputs among the graph's first `trained` values, and returns
 * the GPU's program. */
static const weft_program *compare_first(weft_builder *b, weft_value *y, int trained, precision p) {
    weft_arena *arena = b->graph->arena;
    weft_value *inputs[32], *gradients[32];
    int count = 0;
    y = convolve(b, y, 8, POINTWISE); /* an output would not be rounded, but a factor is */
    for (int i = 0; i < b->graph->value_count && i < trained; i++)
        if (b->graph->values[i]->role == WEFT_INPUT)
            inputs[count++] = b->graph->values[i];
    weft_mark_output(b, "y", y);
    weft_differentiate(b, y, float_input(b, "dy", y->shape), inputs, count, weft_sum_gradients,
                       gradients);
    for (int i = 0; i < count; i++)
        weft_mark_output(b, "a gradient", gradients[i]);
    weft_plan *plan = weft_builder_alloc(b, 1, sizeof *plan);
    finish_graph(b);
    if (p.rounds)
        assert_ok(weft_autocast(b->graph));
    assert_ok(weft_partition(b->graph, 0, 1, plan));
    const weft_program *expected = run(arena, plan, false), *found = run(arena, plan, true);
    for (int n = 0; n < expected->output_count; n++)
        assert_near(n, &found->outputs[n].tensor, &expected->outputs[n].tensor, p.tolerance);
    return found;
}

static const weft_program *compare(weft_builder *b, weft_value *y, precision p) {
    return compare_first(b, y, INT_MAX, p);
}

/* Nothing is widened, and only the input and its gradient change their layout. */
static void assert_stays_in_form(const weft_program *program, weft_shape input) {
    for (int i = 0; i < program->instruction_count; i++) {
        const weft_executor *executor = &program->instructions[i].bound->executor;
        if (!executor->kernel->op)
            give_up("%s was widened", executor->op->name);
        if (executor->op == &weft_op_copy &&
            !weft_shape_equal(&executor->inputs->tensor.shape, &input))
            give_up("%s was copied", WEFT_SHAPE_TEXT(&executor->inputs->tensor.shape));
    }
}

/* There is no pass for an activation or a sum. */
static void a_residual_network_takes_few_passes(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(3, 8, 11, 10));
    x = weft_max_pool(b, relu(b, layer(b, x, 16)), &(weft_pool_attributes){.window = HALVE_3X3});
    weft_value *y = layer(b, relu(b, layer(b, x, 8)), 24);
    x = relu(b, weft_sum(b, WEFT_VALUES(y, layer(b, x, 24))));
    x = weft_unary_with(b, WEFT_RELU, weft_sum(b, WEFT_VALUES(layer(b, x, 24), x)), 0.25, 0);
    weft_pool_attributes global = {.window = {{6, 5}, {1, 1}, {1, 1}, {0}, {0}}};
    const weft_program *program = compare(b, weft_average_pool(b, x, &global), chosen);
    assert_int_equal(runs_of(program, &weft_op_joined_statistics), 5);
    assert_int_equal(runs_of(program, &weft_op_norm_grad_input), 5);
    assert_int_equal(runs_of(program, &weft_op_norm_grad_sums), 2);
    assert_int_equal(runs_of(program, &weft_op_restoring_norm_grad), 1);
    assert_int_equal(runs_of(program, &weft_op_masking_norm), chosen.rounds ? 2 : 0);
    assert_int_equal(runs_of(program, &weft_op_unary) + runs_of(program, &weft_op_unary_grad), 0);
    assert_int_equal(runs_of(program, &weft_op_sum), 0);
    assert_stays_in_form(program, WEFT_SHAPE(3, 8, 11, 10));
}

/* As in DenseNet and U-Net. One part is cropped and reversed, and one has a single channel. */
static void joining_and_cropping_keep_the_channels_last(void **state) {
    weft_builder *b = *state;
    weft_value *x = convolve(b, float_input(b, "x", WEFT_SHAPE(2, 8, 7, 5)), 16, POINTWISE);
    weft_value *parts[] = {weft_slice(b, x, 2, 5, 3, -2), NULL, NULL};
    parts[1] = convolve(b, weft_slice(b, parts[0], 1, 8, 8, 1), 24, POINTWISE);
    parts[2] = convolve(b, parts[1], 1, POINTWISE);
    x = weft_pad(b, weft_concat(b, parts, 3, 1), 2, 1, 3);
    assert_stays_in_form(compare(b, x, smooth_bf16), WEFT_SHAPE(2, 8, 7, 5));
}

/* Channels that fill no vector, and enough for two tiles. A tanh is left to its own kernel. */
static void norms_take_their_activations(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(4, 8, 24));
    x = weft_unary_with(b, WEFT_SWISH, layer(b, x, 9), 1, 0);
    x = weft_unary_with(b, WEFT_HARD_SWISH, layer(b, x, 136), 1.0 / 6, 0.5);
    x = weft_unary_with(b, WEFT_CLIP, layer(b, x, 12), -0.5, 6);
    x = relu(b, weft_sum(b, WEFT_VALUES(layer(b, x, 12), x)));
    const weft_program *program = compare(b, weft_unary(b, WEFT_TANH, layer(b, x, 8)), chosen);
    assert_int_equal(runs_of(program, &weft_op_joined_norm), 4);
    assert_int_equal(runs_of(program, &weft_op_restoring_norm_grad), 2);
    assert_int_equal(runs_of(program, &weft_op_norm_grad_input), 5);
}

/* As in a pre-activation block, a third term joins x's gradient. The second norm's mean has another
 * reader, so its gradient cannot take the short way. */
static void a_norm_shares_its_input_or_its_statistics(void **state) {
    weft_builder *b = *state;
    weft_value *x = convolve(b, float_input(b, "x", WEFT_SHAPE(2, 8, 3, 4, 5)), 16, POINTWISE);
    x = weft_sum(b, WEFT_VALUES(x, convolve(b, relu(b, normalize(b, x)), 16, POINTWISE)));
    weft_statistics batch = weft_batch_statistics(b, x);
    weft_value *bias = weft_mul(b, batch.mean, batch.unbiased_variance);
    x = weft_batch_norm(b, x, weight(b, bias->shape), bias, batch.mean, batch.variance, 1e-5);
    const weft_program *program = compare(b, x, chosen);
    assert_int_equal(runs_of(program, &weft_op_norm_grad_input), 1);
    assert_int_equal(runs_of(program, &weft_op_moments_grad), 1);
}

static void a_frozen_norm_has_a_gradient_of_one_pass(void **state) {
    weft_builder *b = *state;
    weft_value *x = convolve(b, float_input(b, "x", WEFT_SHAPE(2, 8, 40, 4)), 8, POINTWISE);
    weft_value *vectors[4];
    for (int i = 0; i < 4; i++)
        vectors[i] = weight(b, WEFT_SHAPE(8));
    x = weft_batch_norm(b, x, vectors[0], vectors[1], vectors[2], vectors[3], 2);
    assert_int_equal(runs_of(compare(b, relu(b, x), chosen), &weft_op_joined_norm_grad), 1);
}

/* The ReLU joins the second norm, which does not train and is in bfloat16. Its gradient joins the
 * first norm's, which is in float32, and so cannot read a mask. */
static void a_branch_trains_beside_a_frozen_trunk(void **state) {
    weft_builder *b = *state;
    weft_value *branch = normalize(b, float_input(b, "x", WEFT_SHAPE(4, 8, 9, 8)));
    int trained = b->graph->value_count;
    weft_value *trunk = layer(b, float_input(b, "z", branch->shape), 8);
    weft_value *y = relu(b, weft_sum(b, WEFT_VALUES(trunk, branch)));
    assert_int_equal(runs_of(compare_first(b, y, trained, kinked_bf16), &weft_op_norm_grad_sums),
                     1);
}

/* ResNet's, one that leaves the last rows unread, patches, a line, a volume, and one of stride 1.
 */
static void stems_move_their_strides_into_the_channels(void **state) {
    const struct {
        weft_shape x;
        weft_window window;
    } stems[] = {
        {DIMS(2, 3, 12, 11), {{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}},
        {DIMS(2, 2, 10, 9), {{3, 4}, {3, 2}, {1, 1}, {1, 0}, {0, 2}}},
        {DIMS(3, 3, 4, 4), {{4, 4}, {4, 4}, {1, 1}, {0}, {0}}},
        {DIMS(2, 1, 37), {{10}, {5}, {1}, {0}, {0}}},
        {DIMS(1, 1, 5, 6, 7), {{3, 2, 3}, {2, 1, 2}, {1, 1, 1}, {1, 0, 1}, {1, 1, 0}}},
        {DIMS(2, 3, 5, 5), SAME_3X3},
    };
    for (int i = 0; i < WEFT_COUNT_OF(stems); i++) {
        weft_builder *b = new_builder(((weft_builder *)*state)->graph->arena, NULL);
        weft_value *y = convolve(b, float_input(b, "x", stems[i].x), 8, stems[i].window);
        const weft_program *program = compare(b, y, smooth_bf16);
        assert_int_equal(runs_of(program, &weft_op_space_to_depth), 2);
        assert_int_equal(runs_of(program, &weft_op_depth_to_space), 1);
    }
}

/* Alternately 254 and 256 in 8 channels, in more rows than a block takes at once. In float32 the
 * sum of the squares would have lost the variance. */
static void a_bf16_variance_survives_a_large_mean(void **state) {
    (void)state;
    enum {
        ROWS = 5002,
        CHANNELS = 8
    };
    machine *m = open_gpu_machine((weft_gpu_options){.portable = true});
    double *numbers = machine_alloc(m, ROWS * CHANNELS, sizeof *numbers);
    for (int i = 0; i < ROWS * CHANNELS; i++)
        numbers[i] = (i / CHANNELS + i) % 2 ? 254 : 256;
    weft_operand x = from_doubles(m, WEFT_BF16, WEFT_SHAPE(ROWS, CHANNELS), numbers);
    const double *sums = to_doubles(m, run_op(m, &weft_op_moments, NULL, &x, 1)->outputs);
    for (int c = 0; c < CHANNELS; c++)
        assert_true(sums[c] == 255 * ROWS && sums[CHANNELS + c] == (255 * 255 + 1) * ROWS);
    close_machine(m);
}

/* It spreads over the channels of its position, and into one window. */
static void no_layer_hides_a_nan(void **state) {
    weft_builder *b = *state;
    weft_value *x = convolve(b, float_input(b, "x", WEFT_SHAPE(1, 8, 4, 4)), 8, POINTWISE);
    weft_value *c = weight(b, WEFT_SHAPE(8));
    x = relu(b, weft_batch_norm(b, x, c, c, c, c, 2));
    x = weft_max_pool(b, x, &(weft_pool_attributes){.window = HALVE_2X2});
    const weft_program *program = compare(b, x, kinked_bf16);
    ((float *)program->inputs[0].tensor.data)[1] = NAN;
    assert_ok(weft_program_run(program));
    const float *y = program->outputs[0].tensor.data;
    for (int i = 0; i < 8 * 4; i++)
        assert_int_equal(isnan(y[i]) != 0, i % 4 == 0);
}

/* 1 + 2^-12 is a float32, which TF32 rounds to 1. */
static void tf32_convolves_with_the_channels_last(void **state) {
    (void)state;
    enum {
        SIDE = 64
    };
    machine *m = open_gpu_machine((weft_gpu_options){0});
    double *numbers = machine_alloc(m, 9 * SIDE * SIDE, sizeof *numbers);
    for (int i = 0; i < 9 * SIDE * SIDE; i++)
        numbers[i] = 1 + 0x1p-12;
    weft_operand inputs[] = {from_doubles(m, WEFT_F32, WEFT_SHAPE(1, SIDE, 8, 8), numbers),
                             from_doubles(m, WEFT_F32, WEFT_SHAPE(SIDE, SIDE, 3, 3), numbers)};
    weft_conv_attributes unpadded = {{{3, 3}, {1, 1}, {1, 1}, {0}, {0}}, 1};
    const weft_node *node = node_for(m, &weft_op_conv, &unpadded, NULL, inputs, 2);
    weft_executor *conv = executor_for(m, node, inputs);
    conv->allows_tf32 = true;
    assert_ok(weft_device_attach(&m->device, conv, &m->arena));
    assert_ok(try_executor(m, conv, inputs, 0));
    assert_non_null(conv->outputs->layout);
    assert_true(to_doubles(m, conv->outputs)[0] == 9 * SIDE);
    close_machine(m);
}

int main(void) {
    const struct CMUnitTest in_both_types[] = {
        builder_test(a_residual_network_takes_few_passes),
        builder_test(norms_take_their_activations),
        builder_test(a_norm_shares_its_input_or_its_statistics),
        builder_test(a_frozen_norm_has_a_gradient_of_one_pass),
    };
    const struct CMUnitTest others[] = {
        builder_test(a_branch_trains_beside_a_frozen_trunk),
        builder_test(joining_and_cropping_keep_the_channels_last),
        builder_test(stems_move_their_strides_into_the_channels),
        cmocka_unit_test(a_bf16_variance_survives_a_large_mean),
        builder_test(no_layer_hides_a_nan),
        cmocka_unit_test(tf32_convolves_with_the_channels_last),
    };
    chosen = float32;
    int failed = cmocka_run_group_tests(in_both_types, NULL, NULL);
    chosen = kinked_bf16;
    failed += cmocka_run_group_tests(in_both_types, NULL, NULL);
    return failed + cmocka_run_group_tests(others, NULL, NULL) != 0;
}
