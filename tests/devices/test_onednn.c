/* What is particular to the oneDNN back end: layouts that pass between kernels, shared workspaces,
 * and what it declines. Inputs are small integers, so results must equal the portable ones exactly.
 */
#include <math.h>
#include <stdio.h>

#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "ops/ops.h"
#include "tests/support/check.h"

#ifdef WEFT_WITH_ONEDNN
#include "devices/onednn/kernels.h"

typedef struct bench {
    weft_arena arena;
    weft_device tuned, portable;
    uint64_t draws;
} bench;

#define OPERANDS(field, ...)                                                                       \
    .field##s = (weft_operand[]){__VA_ARGS__},                                                     \
    .field##_count = WEFT_COUNT_OF(((weft_operand[]){__VA_ARGS__}))
#define INPUTS(...) OPERANDS(input, __VA_ARGS__)
#define OUTPUTS(...) OPERANDS(output, __VA_ARGS__)
#define NODE(name, its_attributes, ...)                                                            \
    ((weft_executor){.op = &weft_op_##name, .attributes = (its_attributes), __VA_ARGS__})

static int open_bench(void **state) {
    bench *b = *state = calloc(1, sizeof(bench));
    assert_ok(weft_cpu_device_open(&b->arena, 2, true, &b->portable));
    assert_ok(weft_cpu_device_open(&b->arena, 2, false, &b->tuned));
    return 0;
}

static int close_bench(void **state) {
    weft_arena_release(&((bench *)*state)->arena);
    free(*state);
    return 0;
}

/* Full of NaN, so that what a kernel leaves unwritten shows. */
static void *poisoned(bench *b, size_t bytes) {
    void *memory = NULL;
    assert_ok(b->tuned.allocate(&b->arena, bytes + 1, &memory));
    memset(memory, 0xff, bytes);
    return memory;
}

static weft_operand result(weft_shape shape) {
    return (weft_operand){.tensor = {.dtype = WEFT_F32, .shape = shape}};
}

static weft_operand drawn(bench *b, weft_shape shape) {
    weft_operand operand = result(shape);
    float *data = operand.tensor.data = poisoned(b, weft_operand_bytes(&operand));
    for (int64_t i = 0; i < weft_shape_count(&shape); i++)
        data[i] = (float)(weft_random_bits(0, b->draws++) % 9) - 4;
    return operand;
}

static weft_executor *attach(bench *b, const weft_device *device, weft_executor node) {
    node.inputs = weft_arena_copy(&b->arena, node.inputs, node.input_count, sizeof(weft_operand));
    node.outputs =
        weft_arena_copy(&b->arena, node.outputs, node.output_count, sizeof(weft_operand));
    weft_executor *executor = weft_arena_copy(&b->arena, &node, 1, sizeof node);
    assert_ok(weft_device_attach(device, executor, &b->arena));
    return executor;
}

static bool is_onednn(const bench *b, const weft_executor *executor) {
    return executor->context == b->tuned.backends[0].context;
}

static void run(bench *b, weft_executor *executor) {
    for (int i = 0; i < executor->output_count; i++) {
        weft_operand *output = &executor->outputs[i];
        if (output->request == WEFT_WRITE)
            output->tensor.data = poisoned(b, weft_operand_bytes(output));
    }
    executor->scratch = poisoned(b, executor->scratch_bytes);
    assert_ok(executor->kernel->run(executor));
}

static weft_operand in_layout(bench *b, weft_operand operand, const weft_layout *layout) {
    if (operand.layout == layout)
        return operand;
    weft_operand copy = result(operand.tensor.shape);
    copy.layout = layout;
    weft_executor *executor =
        attach(b, &b->tuned, NODE(copy, NULL, INPUTS(operand), OUTPUTS(copy)));
    run(b, executor);
    return executor->outputs[0];
}

/* As a worker does it: attach, convert the inputs, run. */
static weft_executor *perform(bench *b, const weft_device *device, weft_executor node) {
    weft_executor *executor = attach(b, device, node);
    for (int i = 0; i < node.input_count; i++)
        executor->inputs[i] = in_layout(b, node.inputs[i], executor->inputs[i].layout);
    run(b, executor);
    return executor;
}

static double magnitude(const weft_operand *operand) {
    double sum = 0;
    for (size_t i = 0; i < weft_operand_bytes(operand) / sizeof(float); i++)
        sum += fabsf(((const float *)operand->tensor.data)[i]);
    return sum;
}

static void assert_same(bench *b, weft_operand found, weft_operand expected) {
    const float *x = in_layout(b, found, NULL).tensor.data, *y = expected.tensor.data;
    for (int64_t i = 0; i < weft_shape_count(&expected.tensor.shape); i++)
        if (x[i] != y[i])
            give_up("element %d of %s is %g, not %g", (int)i,
                    WEFT_SHAPE_TEXT(&expected.tensor.shape), x[i], y[i]);
    assert_true(magnitude(&found) == magnitude(&expected)); /* so any padding is zero */
}

/* Runs the node on oneDNN, and compares its outputs with the portable kernel's. */
static weft_executor *checked(bench *b, weft_executor node) {
    weft_executor *found = perform(b, &b->tuned, node);
    assert_true(is_onednn(b, found));
    node.forward = NULL;
    for (int i = 0; i < node.input_count; i++)
        node.inputs[i] = in_layout(b, node.inputs[i], NULL);
    const weft_executor *expected = perform(b, &b->portable, node);
    for (int i = 0; i < node.output_count; i++)
        if (node.outputs[i].request != WEFT_SKIP)
            assert_same(b, found->outputs[i], expected->outputs[i]);
    return found;
}

static weft_window cube(int64_t size, int64_t stride, int64_t pad) {
    return (weft_window){
        {size, size, size}, {stride, stride, stride}, {1, 1, 1}, {pad, pad, pad}, {pad, pad, pad}};
}

/* A 3 x 3 convolution that keeps its input's shape. */
static weft_executor *convolve(bench *b, weft_operand x, int64_t groups) {
    static const weft_conv_attributes same = {{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1};
    weft_conv_attributes *attributes = weft_arena_copy(&b->arena, &same, 1, sizeof same);
    attributes->groups = groups;
    int64_t channels = x.tensor.shape.dims[1];
    weft_operand w = drawn(b, WEFT_SHAPE(channels, channels / groups, 3, 3));
    return checked(b, NODE(conv, attributes, INPUTS(x, w), OUTPUTS(result(x.tensor.shape)),
                           .has_backward = true));
}

/* All three passes. Returns whether they take the weights in one layout. */
static bool check_conv(bench *b, weft_shape images, int64_t filters, weft_conv_attributes conv) {
    weft_shape y, w = images;
    assert_ok(weft_window_output(&conv.window, false, &images, &y));
    w.dims[0] = y.dims[1] = filters;
    w.dims[1] /= conv.groups;
    memcpy(w.dims + 2, conv.window.size, sizeof conv.window.size);
    weft_operand x = drawn(b, images), weights = drawn(b, w), dy = drawn(b, y);
    weft_operand bias = drawn(b, WEFT_SHAPE(filters));

    bool one_layout = true;
    for (int training = 0; training < 2; training++) {
        const weft_executor *forward =
            checked(b, NODE(conv, &conv, INPUTS(x, weights, bias), OUTPUTS(result(y)),
                            .has_backward = training));
        const weft_executor *backward =
            checked(b, NODE(conv_grad_input, &conv, INPUTS(dy, forward->inputs[1]),
                            OUTPUTS(result(images)), .forward = training ? forward : NULL));
        one_layout &= backward->inputs[1].layout == forward->inputs[1].layout;
        for (int skipped = 0; skipped < 3 && training; skipped++) {
            weft_operand outputs[3] = {result(w), result(bias.tensor.shape)};
            outputs[skipped].request = WEFT_SKIP;
            backward = checked(b, NODE(conv_grad_weights, &conv, INPUTS(forward->inputs[0], dy),
                                       OUTPUTS(outputs[0], outputs[1]), .forward = forward));
        }
        one_layout &= !training || backward->outputs[0].layout == forward->inputs[1].layout;
    }
    return one_layout;
}

static void direct_convolutions_are_right_in_their_layouts(void **state) {
    check_conv(*state, WEFT_SHAPE(2, 3, 9, 8), 32, (weft_conv_attributes){cube(3, 2, 1), 1});
    check_conv(*state, WEFT_SHAPE(2, 20, 7, 6), 35, (weft_conv_attributes){cube(3, 1, 1), 1});
    check_conv(*state, WEFT_SHAPE(2, 32, 7, 6), 64, (weft_conv_attributes){cube(3, 1, 0), 2});
    check_conv(*state, WEFT_SHAPE(2, 20, 7, 6), 20, (weft_conv_attributes){cube(3, 1, 1), 20});
    check_conv(*state, WEFT_SHAPE(3, 32, 11), 32, (weft_conv_attributes){cube(1, 2, 0), 1});
    check_conv(*state, WEFT_SHAPE(1, 16, 4, 5, 6), 16, (weft_conv_attributes){cube(2, 1, 0), 1});
}

static void small_images_never_have_their_weights_reordered(void **state) {
    weft_conv_attributes uneven = {{{2, 3}, {2, 1}, {1, 2}, {1, 0}, {0, 3}}, 1};
    weft_conv_attributes padded = {cube(3, 2, 1), 1}, pointwise = {cube(1, 2, 0), 1};
    assert_true(check_conv(*state, WEFT_SHAPE(3, 75, 5, 4), 81, uneven));
    assert_true(check_conv(*state, WEFT_SHAPE(2, 64, 1, 1), 64, padded));
    assert_true(check_conv(*state, WEFT_SHAPE(37, 96, 4, 4), 64, padded));
    assert_true(check_conv(*state, WEFT_SHAPE(2, 64, 7), 80, pointwise));
    assert_true(check_conv(*state, WEFT_SHAPE(1, 64, 2, 3, 4), 64, padded));
}

/* Wide enough for it, with tiles that hang over each edge, and in the last with filters that are
 * mapped block by block. */
static void winograd_is_right_whatever_the_padding(void **state) {
    weft_conv_attributes same = {cube(3, 1, 1), 1}, valid = {cube(3, 1, 0), 1};
    weft_conv_attributes uneven = {{{3, 3}, {1, 1}, {1, 1}, {3, 0}, {0, 2}}, 1};
    assert_true(check_conv(*state, WEFT_SHAPE(3, 32, 9, 11), 64, same));
    assert_true(check_conv(*state, WEFT_SHAPE(2, 96, 10, 14), 32, valid));
    assert_true(check_conv(*state, WEFT_SHAPE(2, 64, 9, 10), 96, uneven));
    assert_true(check_conv(*state, WEFT_SHAPE(12, 288, 4, 4), 256, same));
}

static void winograd_keeps_the_layout_that_it_is_given(void **state) {
    bench *b = *state;
    weft_shape shape = WEFT_SHAPE(2, 64, 9, 11);
    weft_conv_attributes same = {cube(3, 1, 1), 1};
    static const dnnl_format_tag_t tags[] = {dnnl_nChw8c, dnnl_nChw16c, dnnl_nhwc};
    for (int i = 0; i < WEFT_COUNT_OF(tags); i++) {
        weft_operand like = result(shape);
        assert_ok(weft_onednn_set_layout(b->tuned.backends[0].context, &like,
                                         weft_onednn_tagged(&b->arena, &shape, tags[i])));
        weft_operand x = in_layout(b, drawn(b, shape), like.layout);
        const weft_executor *conv = convolve(b, x, 1);
        weft_operand y = conv->outputs[0], w = conv->inputs[1];
        const weft_executor *input =
            checked(b, NODE(conv_grad_input, &same, INPUTS(y, w), OUTPUTS(result(shape))));
        const weft_executor *weights =
            checked(b, NODE(conv_grad_weights, &same, INPUTS(x, x),
                            OUTPUTS(result(w.tensor.shape), result(WEFT_SHAPE(64)))));
        assert_ptr_equal(conv->kernel, &weft_onednn_winograd);
        assert_ptr_equal(input->kernel, &weft_onednn_winograd_grad_input);
        assert_ptr_equal(weights->kernel, &weft_onednn_winograd_grad_weights);
        assert_ptr_equal(y.layout, x.layout);
        assert_ptr_equal(input->outputs[0].layout, x.layout);
        assert_ptr_equal(weights->inputs[1].layout, x.layout);
    }
}

/* The direct primitive, Winograd's algorithm, and small images. */
static void a_convolution_adds_to_a_term_in_its_own_layout(void **state) {
    bench *b = *state;
    const weft_shape shapes[] = {WEFT_SHAPE(2, 20, 6, 5), WEFT_SHAPE(2, 64, 9, 11),
                                 WEFT_SHAPE(2, 64, 2, 2)};
    for (int i = 0; i < WEFT_COUNT_OF(shapes); i++) {
        const weft_executor *conv = convolve(b, drawn(b, shapes[i]), 1);
        weft_operand y = conv->outputs[0], term = drawn(b, shapes[i]),
                     sum = in_layout(b, term, y.layout);
        sum.request = WEFT_ADD_TO;
        const weft_executor *adding =
            perform(b, &b->tuned,
                    NODE(conv, conv->attributes, INPUTS(conv->inputs[0], conv->inputs[1]),
                         OUTPUTS(sum), .has_backward = true));
        assert_int_equal(adding->outputs[0].request, WEFT_ADD_TO);
        assert_same(b, adding->outputs[0],
                    perform(b, &b->portable,
                            NODE(sum, NULL, INPUTS(in_layout(b, y, NULL), term),
                                 OUTPUTS(result(shapes[i]))))
                        ->outputs[0]);
    }
}

static void layouts_pass_from_kernel_to_kernel(void **state) {
    bench *b = *state;
    weft_shape shape = WEFT_SHAPE(2, 32, 6, 6);
    weft_operand y = convolve(b, drawn(b, shape), 1)->outputs[0];
    assert_non_null(y.layout);
    const weft_executor *conv = convolve(b, y, 1);
    weft_unary_attributes gelu = {.function = WEFT_GELU};
    const weft_executor nodes[] = {
        NODE(conv_grad_input, conv->attributes, INPUTS(y, conv->inputs[1]), OUTPUTS(result(shape)),
             .forward = conv),
        NODE(unary, &gelu, INPUTS(y), OUTPUTS(result(shape))),
        NODE(unary_grad, &gelu, INPUTS(y, y), OUTPUTS(result(shape))),
    };
    for (int i = 0; i <= WEFT_COUNT_OF(nodes); i++) {
        const weft_executor *executor = i ? attach(b, &b->tuned, nodes[i - 1]) : conv;
        assert_true(is_onednn(b, executor));
        assert_ptr_equal(executor->inputs[0].layout, y.layout);
        assert_ptr_equal(executor->outputs[0].layout, y.layout);
    }
}

static void batch_norms_keep_any_layout_and_go_to_onednn_if_it_pads(void **state) {
    bench *b = *state;
    weft_norm_attributes norm = {1}, bare = {0};
    for (int64_t count = 16; count <= 20; count += 4) {
        weft_shape shape = WEFT_SHAPE(2, count, 3, 3), channels = WEFT_SHAPE(count);
        weft_operand x = result(shape), c = drawn(b, channels), variance = drawn(b, channels);
        bool narrow =
            (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core) != dnnl_cpu_isa_avx512_core;
        assert_ok(weft_onednn_set_layout(
            b->tuned.backends[0].context, &x,
            weft_onednn_tagged(&b->arena, &shape, narrow ? dnnl_nChw8c : dnnl_nChw16c)));
        x = in_layout(b, drawn(b, shape), x.layout);
        for (int64_t i = 0; i < count; i++)
            ((float *)variance.tensor.data)[i] = 3;
        const weft_executor nodes[] = {
            NODE(batch_norm, &norm, INPUTS(x, c, c, c, variance), OUTPUTS(result(shape))),
            NODE(batch_norm_grad, &norm, INPUTS(x, x, c, c, variance),
                 OUTPUTS(result(shape), result(channels), result(channels))),
        };
        for (int i = 0; i < WEFT_COUNT_OF(nodes); i++) {
            const weft_executor *found = perform(b, &b->tuned, nodes[i]);
            assert_int_equal(is_onednn(b, found), count == 20);
            assert_ptr_equal(found->inputs[0].layout, x.layout);
            assert_ptr_equal(found->outputs[0].layout, x.layout);
            if (count == 20)
                checked(b, nodes[i]);
            weft_executor without_epsilon = nodes[i];
            without_epsilon.attributes = &bare;
            assert_false(is_onednn(b, attach(b, &b->tuned, without_epsilon)));
        }
    }
}

static void a_layout_tells_where_the_channels_are(void **state) {
    bench *b = *state;
    for (int64_t side = 2; side <= 10; side += 8) {
        weft_operand y = convolve(b, drawn(b, WEFT_SHAPE(2, 64, side, side)), 1)->outputs[0];
        const float *stored = y.tensor.data, *plain = in_layout(b, y, NULL).tensor.data;
        int64_t block = y.layout->channel_block, area = side * side;
        assert_true(block > 1);
        for (int64_t i = 0; i < 2 * 64 * area; i++) {
            int64_t plane = i / area;
            assert_true(plain[i] ==
                        stored[(plane / block * area + i % area) * block + plane % block]);
        }
    }
    assert_null(convolve(b, drawn(b, WEFT_SHAPE(2, 32, 1, 1)), 1)->outputs[0].layout);
}

static void fingerprints_tell_layouts_apart_on_any_device(void **state) {
    bench *b = *state;
    weft_shape shape = WEFT_SHAPE(32, 32, 3, 3);
    const weft_executor *first = convolve(b, drawn(b, shape), 1);
    assert_ok(weft_cpu_device_open(&b->arena, 2, false, &b->tuned));
    const weft_executor *second = convolve(b, drawn(b, shape), 1);
    const weft_layout *weights = first->inputs[1].layout;
    assert_ptr_not_equal(weights, second->inputs[1].layout);
    assert_true(weights->fingerprint == second->inputs[1].layout->fingerprint);
    assert_true(weights->fingerprint != second->outputs[0].layout->fingerprint);
}

static void copies_cross_between_groupings(void **state) {
    bench *b = *state;
    const weft_layout *grouped =
        convolve(b, drawn(b, WEFT_SHAPE(1, 64, 5, 5)), 2)->inputs[1].layout;
    weft_operand w = drawn(b, WEFT_SHAPE(64, 32, 3, 3));
    const weft_layout *blocked = convolve(b, w, 1)->outputs[0].layout;
    assert_true(grouped && blocked);
    assert_same(b, in_layout(b, in_layout(b, w, grouped), blocked), w);
    assert_same(b, in_layout(b, in_layout(b, w, blocked), grouped), w);
    checked(b,
            NODE(sum, NULL, INPUTS(in_layout(b, w, grouped), w), OUTPUTS(result(w.tensor.shape))));
}

static void a_sum_mixes_layouts_skips_empty_terms_and_works_in_place(void **state) {
    bench *b = *state;
    weft_shape shape = WEFT_SHAPE(2, 20, 5, 5);
    weft_operand none = drawn(b, WEFT_SHAPE(0)), plain = drawn(b, shape);
    weft_operand blocked = convolve(b, plain, 1)->outputs[0];
    weft_executor *sum =
        checked(b, NODE(sum, NULL, INPUTS(plain, blocked), OUTPUTS(result(shape))));
    assert_ptr_equal(sum->outputs[0].layout, blocked.layout);

    for (int mixed = 0; mixed < 2; mixed++) {
        weft_operand first = in_layout(b, drawn(b, shape), blocked.layout);
        sum =
            checked(b, NODE(sum, NULL, INPUTS(none, first, none, mixed ? plain : blocked, blocked),
                            OUTPUTS(result(shape))));
        assert_int_equal(sum->outputs[0].overwrites, 1 << 1);
        weft_operand expected = in_layout(b, sum->outputs[0], NULL);
        sum->outputs[0].request = WEFT_IN_PLACE;
        sum->outputs[0].tensor.data = first.tensor.data;
        run(b, sum);
        assert_same(b, first, expected);
    }
    assert_false(is_onednn(
        b, attach(b, &b->tuned, NODE(sum, NULL, INPUTS(none, none), OUTPUTS(result(shape))))));
}

static void max_pooling_shares_its_workspace_only_with_its_backward(void **state) {
    bench *b = *state;
    weft_shape large = WEFT_SHAPE(2, 20, 8, 8), small = WEFT_SHAPE(2, 20, 5, 5);
    weft_pool_attributes pool = {cube(3, 2, 1), .ceil_mode = true};
    weft_operand x = convolve(b, drawn(b, large), 1)->outputs[0], dy = drawn(b, small);
    weft_operand dx[2];
    for (int unshared = 0; unshared < 2; unshared++) {
        weft_operand places = {.tensor = {.dtype = WEFT_I32, .shape = small},
                               .only_for_backward = unshared};
        const weft_executor *forward = perform(
            b, &b->tuned,
            NODE(max_pool, &pool, INPUTS(x), OUTPUTS(result(small), places), .has_backward = true));
        const weft_executor *backward =
            perform(b, &b->tuned,
                    NODE(max_pool_grad, &pool, INPUTS(dy, forward->outputs[1]),
                         OUTPUTS(result(large)), .forward = forward));
        assert_int_equal(is_onednn(b, forward), unshared);
        assert_int_equal(is_onednn(b, backward), unshared);
        assert_ptr_equal(backward->inputs[1].tensor.data, forward->outputs[1].tensor.data);
        dx[unshared] = backward->outputs[0];
    }
    assert_ptr_equal(dx[1].layout, x.layout);
    assert_same(b, dx[1], in_layout(b, dx[0], NULL));

    weft_operand unread = {.tensor = {.dtype = WEFT_I32, .shape = small}, .request = WEFT_SKIP};
    const weft_executor *inference =
        checked(b, NODE(max_pool, &pool, INPUTS(x), OUTPUTS(result(small), unread)));
    assert_null(inference->outputs[1].layout);
}

static void max_pooling_does_not_hide_a_channel_that_diverged(void **state) {
    bench *b = *state;
    weft_shape large = WEFT_SHAPE(1, 16, 2, 4), small = WEFT_SHAPE(1, 16, 1, 2);
    weft_pool_attributes pool = {.window = cube(2, 2, 0)};
    weft_operand unread = {.tensor = {.dtype = WEFT_I32, .shape = small}, .request = WEFT_SKIP};
    for (int infinite = 0; infinite < 2; infinite++) {
        weft_operand x = drawn(b, large);
        for (int i = 0; i < 8; i++)
            ((float *)x.tensor.data)[i] = infinite ? -INFINITY : NAN;
        const weft_executor *max =
            perform(b, &b->tuned, NODE(max_pool, &pool, INPUTS(x), OUTPUTS(result(small), unread)));
        const float *y = in_layout(b, max->outputs[0], NULL).tensor.data;
        assert_true(is_onednn(b, max) && isfinite(y[2]));
        assert_true(infinite ? y[1] == -INFINITY : isnan(y[1]));
    }
}

/* In a layout with padding and in row-major, with places in bytes and in words. The gradient shows
 * the places. */
static void max_pooling_picks_a_nan_beside_numbers(void **state) {
    bench *b = *state;
    for (int kind = 0; kind < 4; kind++) {
        int64_t size = kind / 2 ? 17 : 3, side = kind / 2 ? 2 : 9;
        weft_shape large = WEFT_SHAPE(2, 20, 18, 18), small = WEFT_SHAPE(2, 20, side, side);
        weft_pool_attributes pool = {.window = cube(size, 2, 1)};
        const weft_layout *layout = convolve(b, drawn(b, large), 1)->outputs[0].layout;
        weft_operand x = drawn(b, large), dy = drawn(b, small), y[2], dx[2];
        weft_operand places = {.tensor = {.dtype = WEFT_I32, .shape = small},
                               .only_for_backward = true};
        for (int64_t i = 0; i < weft_shape_count(&large); i += 211)
            ((float *)x.tensor.data)[i] = NAN;
        for (int tuned = 0; tuned < 2; tuned++) {
            const weft_device *device = tuned ? &b->tuned : &b->portable;
            weft_operand given = in_layout(b, x, tuned && kind % 2 ? layout : NULL);
            const weft_executor *forward =
                perform(b, device,
                        NODE(max_pool, &pool, INPUTS(given), OUTPUTS(result(small), places),
                             .has_backward = true));
            assert_int_equal(is_onednn(b, forward), tuned);
            y[tuned] = in_layout(b, forward->outputs[0], NULL);
            dx[tuned] = perform(b, device,
                                NODE(max_pool_grad, &pool, INPUTS(dy, forward->outputs[1]),
                                     OUTPUTS(result(large)), .forward = forward))
                            ->outputs[0];
        }
        assert_true(isnan(*(const float *)y[1].tensor.data));
        assert_memory_equal(y[1].tensor.data, y[0].tensor.data, weft_operand_bytes(y));
        assert_same(b, dx[1], dx[0]);
    }
}

static void what_onednn_would_get_wrong_is_left_to_others(void **state) {
    bench *b = *state;
    weft_operand x = drawn(b, WEFT_SHAPE(2, 16, 8, 8)), none = drawn(b, WEFT_SHAPE(0, 64, 2, 2));
    weft_pool_attributes overhanging = {cube(3, 2, 1), .ceil_mode = true, .count_padding = true};
    weft_conv_attributes conv = {cube(3, 1, 1), 1};
    weft_unary_attributes relu = {.function = WEFT_RELU}, exponential = {.function = WEFT_EXP};
    const weft_executor nodes[] = {
        NODE(average_pool, &overhanging, INPUTS(x), OUTPUTS(result(WEFT_SHAPE(2, 16, 5, 5)))),
        NODE(conv_grad_weights, &conv, INPUTS(none, none),
             OUTPUTS(result(WEFT_SHAPE(64, 64, 3, 3)), result(WEFT_SHAPE(64)))),
        NODE(unary, &relu, INPUTS(x), OUTPUTS(result(x.tensor.shape))),
        NODE(unary, &exponential, INPUTS(x), OUTPUTS(result(x.tensor.shape))),
    };
    for (int i = 0; i < WEFT_COUNT_OF(nodes); i++)
        assert_false(is_onednn(b, attach(b, &b->tuned, nodes[i])));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_bench, close_bench)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(direct_convolutions_are_right_in_their_layouts),
        TEST(small_images_never_have_their_weights_reordered),
        TEST(winograd_is_right_whatever_the_padding),
        TEST(winograd_keeps_the_layout_that_it_is_given),
        TEST(a_convolution_adds_to_a_term_in_its_own_layout),
        TEST(layouts_pass_from_kernel_to_kernel),
        TEST(batch_norms_keep_any_layout_and_go_to_onednn_if_it_pads),
        TEST(a_layout_tells_where_the_channels_are),
        TEST(fingerprints_tell_layouts_apart_on_any_device),
        TEST(copies_cross_between_groupings),
        TEST(a_sum_mixes_layouts_skips_empty_terms_and_works_in_place),
        TEST(max_pooling_shares_its_workspace_only_with_its_backward),
        TEST(max_pooling_does_not_hide_a_channel_that_diverged),
        TEST(max_pooling_picks_a_nan_beside_numbers),
        TEST(what_onednn_would_get_wrong_is_left_to_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void) {
    puts("skipped: built without oneDNN");
    return 0;
}

#endif
