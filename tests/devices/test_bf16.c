/* The CPU's kernels on bfloat16 operands: every row in the mixes of mixes.h, and what is particular
 * to oneDNN and to the update. */
#include <math.h>

#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "ops/fused/chain.h"
#include "ops/fused/joined_norm.h"
#include "ops/fused/views.h"
#include "tests/devices/blocked.h"
#include "tests/devices/mixes.h"
#include "tests/devices/notation.h"

#ifdef WEFT_WITH_ONEDNN
#include "devices/onednn/layout.h"
#endif

/* Whether its activations should need no widened copies, which cost passes over memory. */
static bool has_bf16_kernel(const machine *m, const row *r, const weft_executor *executor) {
    const weft_op_def *op = executor->op;
    const weft_shape *y = &executor->outputs[0].tensor.shape;
    for (int i = 0; i < executor->input_count; i++)
        if (executor->inputs[i].kind == WEFT_ROWS)
            return false;
    if (op == &weft_op_softmax || op == &weft_op_softmax_grad)
        return ((const weft_softmax_attributes *)executor->attributes)->axis == y->rank - 1;
    if (op == &weft_op_matmul || op == &weft_op_conv || op == &weft_op_conv_grad_input ||
        op == &weft_op_conv_grad_weights || op == &weft_op_max_pool ||
        op == &weft_op_max_pool_grad || op == &weft_op_average_pool)
        return r->tuned && weft_passes(weft_cpu_check_bf16(&m->device));
    /* An average's gradient is widened where windows overlap, as they do in the rows. */
    return op != &weft_op_average_pool_grad && op != &weft_op_attention_grad_scores &&
           executor->outputs[0].tensor.dtype != WEFT_BOOL;
}

static void check_row(machine *m, const row *r, const trial *t) {
    check_mixes(m, r, t, has_bf16_kernel);
    close_machine(m);
}

static void portable(void **state) {
    machine *m = open_machine(((const row *)*state)->large ? 2 : 1, true);
    check_row(m, *state, start_trial(m, *state, WEFT_F32));
}

static void portable_with_channels_last(void **state) {
    machine *m = open_machine(1, true);
    add_blocked_backend(m);
    const trial *t = start_trial(m, *state, WEFT_F32);
    for (weft_operand *x = t->values; x < t->values + t->graph.value_count; x++)
        if (x->tensor.shape.rank > 2 && count_of(x) > 1 && x->tensor.shape.dims[1] > 1)
            *x = in_layout(m, x, blocked_layout(m, &x->tensor, x->tensor.shape.dims[1]));
    check_row(m, *state, t);
}

#ifdef WEFT_WITH_ONEDNN
static void onednn(void **state) {
    machine *m = open_machine(1, false);
    check_row(m, *state, start_trial(m, *state, WEFT_F32));
}

// clang-format off
#define CUBE(size, stride, pad) {{size, size, size}, {stride, stride, stride}, {1, 1, 1}, {pad, pad, pad}, {pad, pad, pad}}

/* Shapes for which bfloat16 takes other paths than those of the common rows. */
static const row layers[] = {
    {"linear", MATMUL(0, 1), {X(37, 71), X(83, 71), X(83)}, .tuned = true},
    {"both transposed", MATMUL(1, 1), {X(33, 18), X(9, 33), X(9)}, .tuned = true},
    {"vectors", MATMUL(0, 0), {X(1, 35), X(35, 1), X(1)}, .tuned = true},
    {"stacks", MATMUL(0, 1), {X(3, 2, 9, 32), X(3, 2, 9, 32), X(9)}, .tuned = true},
    {"broadcast stacks", MATMUL(1, 0), {X(3, 1, 7, 5), X(1, 2, 7, 6), X(6)}, .tuned = true},
    {"a stack of tiny matrices", MATMUL(1, 1), {X(9, 1, 7, 5), X(1, 2, 6, 7), X(6)}, .tuned = true},
    {"long sums", MATMUL(0, 0), {X(20, 5000), X(5000, 19), X(19)}, .tuned = true, .large = true},
    {"many channels", CONV(CUBE(3, 1, 1), 1), {X(1, 600, 70), X(17, 600, 3), X(17)}, .tuned = true, .large = true},
    {"odd channels", CONV(CUBE(3, 1, 1), 1), {X(2, 21, 7, 6), X(35, 21, 3, 3), X(35)}, .tuned = true},
    {"colour stem", CONV(CUBE(7, 2, 3), 1), {X(2, 3, 12, 11), X(16, 3, 7, 7), X(16)}, .tuned = true},
    {"grey stem", CONV(CUBE(3, 1, 1), 1), {X(2, 1, 9, 9), X(16, 1, 3, 3), X(16)}, .tuned = true},
    {"groups", CONV(CUBE(3, 1, 0), 2), {X(2, 32, 5, 6), X(32, 16, 3, 3), X(32)}, .tuned = true},
    {"depthwise", CONV(CUBE(3, 1, 1), 16), {X(2, 16, 6, 6), X(16, 1, 3, 3), X(16)}, .tuned = true},
    {"pointwise", CONV(CUBE(1, 2, 0), 1), {X(3, 64, 23), X(24, 64, 1), X(24)}, .tuned = true},
    {"pointwise, of few channels", CONV(CUBE(1, 2, 0), 1), {X(3, 5, 9, 9), X(24, 5, 1, 1), X(24)}},
    {"narrower than the stride", CONV(CUBE(3, 3, 1), 1), {X(3, 35, 3, 2), X(30, 35, 3, 3), X(30)}},
    {"shallower than the window", CONV(CUBE(3, 1, 1), 1), {X(2, 8, 2, 3, 3), X(16, 8, 3, 3, 3), X(16)}},
    {"a volume one row high", CONV(CUBE(3, 2, 1), 1), {X(2, 8, 5, 1, 5), X(16, 8, 3, 3, 3), X(16)}},
    {"volumes", CONV(CUBE(2, 1, 0), 1), {X(1, 16, 3, 4, 5), X(16, 16, 2, 2, 2), X(16)}, .tuned = true},
    {"small images", CONV(CUBE(3, 1, 1), 1), {X(3, 75, 3, 3), X(81, 75, 3, 3), X(81)}, .tuned = true},
    {"small, strided", CONV(CUBE(3, 2, 1), 1), {X(2, 64, 5, 4), X(66, 64, 3, 3), X(66)}, .tuned = true},
    {"small, pointwise", CONV(CUBE(1, 2, 0), 1), {X(2, 64, 7), X(80, 64, 1), X(80)}, .tuned = true},
    {"one pixel", CONV(CUBE(3, 1, 1), 1), {X(1, 64, 1, 1), X(64, 64, 3, 3), X(64)}, .tuned = true},
};
// clang-format on

static void check_prepacked_weights(void **state) {
    machine *m = open_machine(1, false);
    const trial *t = start_trial(m, *state, WEFT_F32);
    const weft_node *node = t->graph.nodes[0];
    weft_operand *inputs = inputs_of(m, node, t->values);
    for (int i = 0; i < 2; i++)
        inputs[i] = converted(m, &inputs[i], WEFT_BF16);
    weft_executor *packed = executor_for(m, node, inputs);
    packed->inputs[1].may_prepack = true;
    assert_ok(weft_device_attach(&m->device, packed, &m->arena));
    assert_ok(try_executor(m, packed, inputs, 0));
    assert_rounded(m, "with prepacked weights", packed->outputs,
                   to_doubles(m, run_alone(m, node, inputs)->outputs));

    /* A float32 master can live in that layout, and one copy rounds and packs it. */
    weft_operand master = in_layout(m, &t->values[t->inputs[1]->id], packed->inputs[1].layout);
    for (int from_packed = 0; from_packed < 2; from_packed++) {
        weft_operand from = from_packed ? master : t->values[t->inputs[1]->id],
                     to = packed->inputs[1];
        weft_executor copy = {&weft_op_copy, NULL, &from, &to, 1, .output_count = 1};
        to.tensor.data = NULL;
        assert_ok(weft_device_attach(&m->device, &copy, &m->arena));
        assert_ok(try_executor(m, &copy, (weft_operand[]){from}, 0));
        assert_memory_equal(to.tensor.data, packed->inputs[1].tensor.data, weft_operand_bytes(&to));
    }
    close_machine(m);
}

static int64_t between(uint64_t *draws, int64_t low, int64_t high) {
    return low + (int64_t)(weft_random_bits(13, (*draws)++) % (uint64_t)(high - low + 1));
}

/* oneDNN picks among many implementations by shape, and has had faults in rare ones. */
static void random_convolutions(void **state) {
    (void)state;
    uint64_t draws = 0;
    for (int turn = 0; turn < 20; turn++) {
        weft_conv_attributes conv = {.groups = between(&draws, 0, 2) ? 1 : between(&draws, 2, 20)};
        int64_t most = between(&draws, 0, 1) ? 2 : 40 / conv.groups;
        int64_t channels = between(&draws, 1, most),
                filters = conv.groups * between(&draws, 1, conv.groups > 1 ? most : 40);
        row r = {.op = &weft_op_conv,
                 .attributes = &conv,
                 .large = true,
                 .inputs = {X(between(&draws, 1, 3), conv.groups * channels), X(filters, channels),
                            X(filters)}};
        for (int i = 0, axes = (int)between(&draws, 1, 2); i < axes; i++) {
            weft_window *w = &conv.window;
            w->size[i] = between(&draws, 1, 5);
            w->stride[i] = between(&draws, 1, 3);
            w->dilation[i] = between(&draws, 0, 3) ? 1 : 2;
            w->pad_before[i] = between(&draws, 0, w->size[i] - 1);
            w->pad_after[i] = between(&draws, 0, w->size[i] - 1);
            int64_t least =
                (w->size[i] - 1) * w->dilation[i] + 1 - w->pad_before[i] - w->pad_after[i];
            r.inputs[0].shape.dims[r.inputs[0].shape.rank++] =
                (least > 1 ? least : 1) + between(&draws, 0, 12);
            r.inputs[1].shape.dims[r.inputs[1].shape.rank++] = w->size[i];
        }
        machine *m = open_machine(1 + turn % 2, false);
        check_row(m, &r, start_trial(m, &r, WEFT_F32));
        check_prepacked_weights((void *[]){&r});
    }
}

static void random_poolings(void **state) {
    (void)state;
    uint64_t draws = 0;
    for (int turn = 0; turn < 20; turn++) {
        weft_pool_attributes pool = {.ceil_mode = between(&draws, 0, 1),
                                     .count_padding = turn % 4 == 0};
        row r = {.op = turn % 2 ? &weft_op_max_pool : &weft_op_average_pool,
                 .attributes = &pool,
                 .large = true,
                 .inputs = {X(2, between(&draws, 2, 40))}};
        weft_shape *x = &r.inputs[0].shape;
        for (int i = 0, axes = (int)between(&draws, 1, 3); i < axes; i++) {
            weft_window *w = &pool.window;
            w->size[i] = between(&draws, 1, 4);
            w->stride[i] = between(&draws, 1, 3);
            w->dilation[i] = 1;
            w->pad_before[i] = w->pad_after[i] = between(&draws, 0, w->size[i] / 2);
            x->dims[x->rank++] = w->size[i] + between(&draws, 0, 6);
        }
        machine *m = open_machine(1, false);
        const trial *t = start_trial(m, &r, WEFT_F32);
        weft_operand *images = &t->values[t->inputs[0]->id], last = *images;
        assert_ok(weft_onednn_set_layout(m->device.backends[0].context, &last,
                                         weft_onednn_channels_last(&m->arena, images)));
        *images = in_layout(m, images, turn % 3 ? last.layout : NULL);
        check_row(m, &r, t);
    }
}

static void onednn_passes_nan_on(void **state) {
    (void)state;
    machine *m = open_machine(1, false);
    const double numbers[] = {1, NAN, 3, 2, -INFINITY, -INFINITY, 4, -1};
    weft_operand x = from_doubles(m, WEFT_BF16, WEFT_SHAPE(1, 1, 8), numbers);
    weft_pool_attributes pairs = {.window = {{2}, {2}, {1}, {0}, {0}}};
    weft_executor *pool = executor_for(m, node_for(m, &weft_op_max_pool, &pairs, NULL, &x, 1), &x);
    pool->outputs[1].request = WEFT_SKIP;
    assert_ok(weft_device_attach(&m->device, pool, &m->arena));
    assert_ok(try_executor(m, pool, &x, 0));
    assert_numbers(m, "maxima", pool->outputs, NUMBERS(NAN, 3, -INFINITY, 4));

    x.tensor.shape = WEFT_SHAPE(1, 4);
    weft_executor *softmax =
        run_op(m, &weft_op_softmax, &(weft_softmax_attributes){.axis = 1}, &x, 1);
    assert_numbers(m, "softmax", softmax->outputs, NUMBERS(NAN, NAN, NAN, NAN));
    close_machine(m);
}
#endif

/* The ops that a worker's passes make have no rules for the builder, so these rows add their node
 * directly. Every output has the first input's shape, but for `vectors` more of the channels. */
static weft_value *add_fused(weft_builder *b, weft_value *const *in, weft_node like, int vectors) {
    weft_value *outputs[WEFT_MAX_OUTPUTS];
    weft_node *node;
    for (int i = 0; i < like.output_count; i++) {
        weft_value y = {.dtype = WEFT_F32, .shape = in[0]->shape};
        if (i >= like.output_count - vectors)
            y.shape = WEFT_SHAPE(in[0]->shape.dims[1]);
        assert_ok(weft_graph_add_value(b->graph, &y, &outputs[i]));
    }
    while (like.input_count < MAX_ROW_INPUTS && in[like.input_count])
        like.input_count++;
    like.inputs = (weft_value **)in;
    like.outputs = outputs;
    assert_ok(weft_graph_add_node(b->graph, &like, &node));
    return NULL;
}

/* With x, a row, a column and a number: tanh(x row + column), that times the number, and x. */
static weft_value *chain(weft_builder *b, weft_value *const *in) {
    weft_chain_attributes links = {WEFT_F32,
                                   4,
                                   {{WEFT_LINK_BINARY, WEFT_MUL, .operands = {0, 1}},
                                    {WEFT_LINK_BINARY, WEFT_ADD, .operands = {4, 2}},
                                    {WEFT_LINK_UNARY, WEFT_TANH, .operands = {5}},
                                    {WEFT_LINK_BINARY, WEFT_MUL, .operands = {6, 3}}},
                                   .results = {6, 7, 0}};
    return add_fused(b, in,
                     (weft_node){.op = &weft_op_chain, .attributes = &links, .output_count = 3}, 0);
}

static const weft_joined_norm_attributes norm_and_relu = {
    {1e-5}, true, {.function = WEFT_RELU}, false};

static weft_value *joined_norm(weft_builder *b, weft_value *const *in) {
    return add_fused(
        b, in,
        (weft_node){.op = &weft_op_joined_norm, .attributes = &norm_and_relu, .output_count = 1},
        0);
}

static weft_value *joined_norm_grad(weft_builder *b, weft_value *const *in) {
    weft_joined_norm_attributes joined = norm_and_relu;
    joined.recomputes = in[5]->shape.rank == 1;
    return add_fused(
        b, in,
        (weft_node){.op = &weft_op_joined_norm_grad, .attributes = &joined, .output_count = 3}, 2);
}

/* The first three inputs and the output are [tokens, (q, k, v), heads, width]. dy lacks the axis
 * of three. */
static weft_value *attention_grad_in_views(weft_builder *b, weft_value *const *in) {
    int64_t tokens = in[0]->shape.dims[0], heads = in[0]->shape.dims[2],
            width = in[0]->shape.dims[3];
    weft_attention_views views = {.attention.scale = 0.4};
    for (int i = 0; i < 3; i++) {
        views.inputs[i] = views.outputs[i] = (weft_view){
            0, 3, {heads, tokens, width}, i * heads * width, {width, 3 * heads * width, 1}};
        views.inputs[i].operand = i;
    }
    views.inputs[3] = weft_whole_view(3, &in[3]->shape);
    views.inputs[4] = (weft_view){4, 3, {heads, tokens, width}, 0, {width, heads * width, 1}};
    return add_fused(b, in,
                     (weft_node){.op = &weft_op_attention_grad_in_views,
                                 .attributes = &views,
                                 .output_count = 1},
                     0);
}

// clang-format off
static const row fused[] = {
    {"chain", .build = chain, .inputs = {X(7, 45, 137), X(1, 1, 137), X(1, 45, 1), X(1, 1, 1)}},
    {"joined norm", .build = joined_norm, .inputs = {X(3, 16, 50), X(16), X(16), X(16), POSITIVE(16), X(3, 16, 50)}},
    {"joined norm's gradient", .build = joined_norm_grad,
     .inputs = {X(3, 16, 50), X(3, 16, 50), X(16), X(16), POSITIVE(16), X(3, 16, 50)}},
    {"joined norm's gradient that recomputes", .build = joined_norm_grad,
     .inputs = {X(3, 16, 50), X(3, 16, 50), X(16), X(16), POSITIVE(16), X(16)}},
    {"attention's gradient in views", .build = attention_grad_in_views,
     .inputs = {X(140, 3, 2, 5), X(140, 3, 2, 5), X(140, 3, 2, 5), X(1, 140, 140), X(140, 2, 5)}},
};
// clang-format on

static bool is_update(const row *r) {
    return r->op == &weft_op_update;
}

static void check_update_with_copy(void **state) {
    machine *m = open_machine(2, true);
    const trial *t = start_trial(m, *state, WEFT_F32);
    weft_node node = *t->graph.nodes[0];
    weft_operand inputs[MAX_ROW_INPUTS + 1];
    weft_value *values[MAX_ROW_INPUTS + 1];
    memcpy(inputs, inputs_of(m, &node, t->values), (size_t)node.input_count * sizeof *inputs);
    memcpy(values, node.inputs, (size_t)node.input_count * sizeof(weft_value *));
    const weft_operand *expected = run_alone(m, &node, inputs)->inputs;

    int copy = node.input_count++;
    inputs[copy] = converted(m, inputs, WEFT_BF16);
    values[copy] = values[0];
    node.inputs = values;
    const weft_operand *found = run_alone(m, &node, inputs)->inputs;
    weft_operand rounded = converted(m, expected, WEFT_BF16);
    assert_memory_equal(found->tensor.data, expected->tensor.data, weft_operand_bytes(found));
    assert_memory_equal(found[copy].tensor.data, rounded.tensor.data, weft_operand_bytes(&rounded));
    close_machine(m);
}

int main(void) {
    int failed = check_rows("portable", portable, NULL);
    failed += check_rows("portable with channels last", portable_with_channels_last, NULL);
    failed += check_table(fused, WEFT_COUNT_OF(fused), "fused", portable, NULL);
    failed += check_rows("updates with a copy", check_update_with_copy, is_update);
#ifdef WEFT_WITH_ONEDNN
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_convolutions),
                                       cmocka_unit_test(random_poolings),
                                       cmocka_unit_test(onednn_passes_nan_on)};
    failed += check_rows("oneDNN", onednn, NULL);
    failed += check_table(layers, WEFT_COUNT_OF(layers), "layers", onednn, NULL);
    failed +=
        check_table(layers, WEFT_COUNT_OF(layers), "prepacked", check_prepacked_weights, NULL);
    failed += cmocka_run_group_tests(tests, NULL, NULL);
#endif
    return failed != 0;
}
