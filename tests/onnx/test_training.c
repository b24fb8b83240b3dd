/* What trains, what the training modes lower to, and models with a fixed batch size. */
#include <math.h>

#include "onnx/intent/intent.h"
#include "onnx/intent/training/freezing.h"
#include "onnx/intent/training/objections.h"
#include "ops/ops.h"
#include "tests/onnx/sketch.h"
#include "tests/support/check.h"

#define GLOBS(...)                                                                                 \
    ((weft_strings){(const char *[]){__VA_ARGS__}, WEFT_COUNT_OF(((const char *[]){__VA_ARGS__}))})
#define NONE ((weft_strings){0})

#define NORM "x = input f32[-1,2]; s = f32[2]; b = f32[2]; m = f32[2]; v = f32[2]; "

static int set_up(void **state) {
    return (*state = calloc(1, sizeof(sketch))) ? 0 : -1;
}

static int tear_down(void **state) {
    weft_arena_release(&((sketch *)*state)->arena);
    free(*state);
    return 0;
}

static void redraw(sketch *s, int64_t opset, const char *text) {
    weft_arena_release(&s->arena);
    sketch_model(s, opset, text);
    s->import.training = true;
}

/* One letter for each initializer: constant, frozen, statistic or parameter. */
static void assert_uses(const sketch *s, const char *letters) {
    char found[16] = "";
    for (int i = 0; i < s->model.initializer_count; i++)
        found[i] = "cfsp"[s->model.initializers[i].use];
    assert_string_equal(found, letters);
}

static int count_nodes(const sketch *s, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < s->graph.node_count; i++)
        count += s->graph.nodes[i]->op == op;
    return count;
}

static weft_status check_training(const sketch *s) {
    return weft_intent_check_training(&s->model, WEFT_BATCH_NORM_AS_EXPORTED);
}

static void without_a_record_the_uses_decide(void **state) {
    redraw(*state, 17,
           "x = input f32[-1,1]; table = f32[2]; ids = i64[2]; mask = f32[2] 0 -inf; "
           "huge = f32[2] -3e38; scale = f32[1]; w = f32[1,1]; bias = f32[1]; slope = f32[]; "
           "a = Mul x scale; t = Transpose w; i = Identity t; p = MatMul a i; q = Add bias p; "
           "y = PRelu q slope");
    assert_uses(*state, "pccccppp");
    redraw(*state, 17, NORM "i = Identity v; y = BatchNormalization x s b m i");
    assert_uses(*state, "ppss");
    redraw(*state, 17,
           "x = input f32[-1,2,2]; mask = f32[2,2] 0 -inf; bias = f32[2]; p = MatMul x x; "
           "a = Add p mask; b = Add p bias; y = Mul a b");
    assert_uses(*state, "cp");
}

static void the_exporters_record_decides(void **state) {
    sketch *s = *state;
    redraw(s, 17, "fc.bias = f32[2]; val_1 = f32[2]; rope = f32[2]; t = f32[]; y = Add val_1 t");
    s->model.signature = "p_w: PARAMETER target='fc.weight'\np_b: PARAMETER target='fc.bias'\n"
                         "b_rope: BUFFER target='rope' persistent=True\np_t: PARAMETER target='t'";
    s->model.initializers[1].folded_from = "['rope', 'fc.weight']";
    s->model.initializers[2].folded_from = "['fc']";
    assert_ok(weft_intent_decide(&s->arena, &s->model));
    assert_uses(s, "ppcp");
    assert_string_equal(s->model.initializers[1].original_name, "fc.weight");

    assert_ok(weft_intent_choose_parameters(&s->model, GLOBS("fc.*"), GLOBS("*bias", "rope")));
    assert_uses(s, "pfpp");
    assert_refused(weft_intent_choose_parameters(&s->model, GLOBS("head.*"), NONE),
                   "--freeze \"head.*\" matches no initializer");

    s->model.initializers[1].folded_from = "['t']";
    assert_ok(weft_intent_decide(&s->arena, &s->model));
    assert_refused(check_training(s), "copy of the tied weight \"t\"");
}

static void two_copies_of_a_weight_are_refused_and_two_pieces_are_not(void **state) {
    sketch *s = *state;
    redraw(s, 17,
           "val_1 = f32[2] 1 2; val_2 = f32[2] 1 2; val_3 = f32[2] 3 4; y = Sum val_1 val_2 val_3");
    s->model.signature = "p_w: PARAMETER target='w'";
    s->model.initializers[0].folded_from = s->model.initializers[2].folded_from = "['w']";
    assert_ok(weft_intent_decide(&s->arena, &s->model));
    assert_ok(check_training(s));
    s->model.initializers[1].folded_from = "['w']";
    assert_ok(weft_intent_decide(&s->arena, &s->model));
    assert_refused(check_training(s), "\"val_2\" is the exporter's copy of the tied weight \"w\"");
}

static void statistics_never_train(void **state) {
    sketch *s = *state;
    redraw(s, 17, NORM "y = BatchNormalization x s b m v");
    assert_ok(weft_intent_choose_parameters(&s->model, GLOBS("*"), NONE));
    assert_uses(s, "ffss");
    assert_refused(weft_intent_choose_parameters(&s->model, NONE, GLOBS("m")), "that can train");
}

static void initializers_are_variables_if_they_change_or_are_large(void **state) {
    sketch *s = *state;
    redraw(s, 17,
           "w = f32[2]; small = i64[2]; large = i64[5000]; unread = f32[2]; i = Identity w; "
           "a = Gather large small; b = Gather i a; y = Add b w");
    assert_ok(sketch_lower(s, 1));
    assert_int_equal(s->import.initializers[0]->role, WEFT_VARIABLE);
    assert_int_equal(s->import.initializers[1]->role, WEFT_CONSTANT);
    assert_string_equal(s->import.initializers[2]->name, "large");
    assert_null(s->import.initializers[3]);
    const weft_node *add = s->import.outputs[0]->producer;
    assert_ptr_equal(add->op, &weft_op_sum);
    assert_string_equal(add->origin, "Add node y");
    assert_ptr_equal(add->inputs[0]->producer->inputs[0], add->inputs[1]);
}

static void batch_norm_follows_the_export_and_the_flag(void **state) {
    static const struct {
        int64_t opset;
        const char *model;
        bool exported_training;
    } exports[] = {
        {17, NORM "y = BatchNormalization x s b m v", false},
        {17, NORM "y = BatchNormalization x s b m v training_mode=1", true},
        {13, NORM "y = BatchNormalization x s b m v", false},
        {13, NORM "n,o,p,q,r = BatchNormalization x s b m v; y = Relu n", true},
    };
    sketch *s = *state;
    for (int i = 0; i < WEFT_COUNT_OF(exports); i++) {
        const bool updates[] = {exports[i].exported_training, true, false};
        redraw(s, exports[i].opset, exports[i].model);
        for (int mode = 0; mode < 2 * WEFT_COUNT_OF(updates); mode++) {
            s->import.batch_norm = (weft_batch_norm_mode)(mode / 2);
            s->import.training = mode % 2;
            assert_ok(sketch_lower(s, 4));
            assert_int_equal(count_nodes(s, &weft_op_running_average),
                             mode % 2 && updates[mode / 2] ? 2 : 0);
        }
    }
}

/* 1, 2, 3, 6 have the mean 3 and the unbiased variance 14 / 3. */
static void the_running_variance_is_unbiased(void **state) {
    sketch *s = *state;
    redraw(s, 17,
           "x = f32[4,1] 1 2 3 6; s = f32[1]; m = f32[1]; v = f32[1]; "
           "y = BatchNormalization x s s m v training_mode=1 momentum=0.75");
    assert_ok(weft_intent_choose_parameters(&s->model, GLOBS("x"), NONE));
    assert_ok(sketch_lower(s, 1));
    assert_int_equal(count_nodes(s, &weft_op_running_average), 2);
    for (int i = 0; i < s->graph.node_count; i++) {
        const weft_node *node = s->graph.nodes[i];
        if (node->op != &weft_op_running_average)
            continue;
        assert_true(((const weft_running_average_attributes *)node->attributes)->keep == 0.75);
        double expected = strcmp(node->inputs[0]->name, "m") ? 14.0 / 3 : 3;
        assert_true(fabs(*(const float *)node->inputs[1]->data - expected) < 1e-6);
    }
}

static void batch_norm_refuses_what_it_cannot_track(void **state) {
    sketch *s = *state;
    redraw(s, 17, NORM "y = BatchNormalization x s b m v training_mode=1");
    assert_refused(sketch_lower(s, 1), "more than one value per channel");
    redraw(s, 17,
           NORM "z = BatchNormalization x s b m v training_mode=1; y = BatchNormalization z b s m "
                "v training_mode=1");
    assert_refused(sketch_lower(s, 4), "the running statistic \"m\" is also used elsewhere");
    redraw(s, 17, NORM "i = Identity s; y = BatchNormalization x s b m i");
    assert_refused(sketch_lower(s, 4), "the running statistic \"s\" is also used elsewhere");
    s->import.training = false;
    assert_ok(sketch_lower(s, 4));
    redraw(s, 17, NORM "n = Neg m; y = BatchNormalization x s b n v training_mode=1");
    assert_refused(sketch_lower(s, 4), "\"n\" is not an initializer");
}

static void dropout_scales_what_it_keeps_and_nodes_differ(void **state) {
    sketch *s = *state;
    redraw(s, 17,
           "n = i64[1] 4000; one = f32[] 1; x = Expand one n; r = f32[] 0.75; t = bool[] 1; "
           "a = Dropout x r t; b = Dropout x r t; y = Add a b");
    assert_ok(sketch_lower(s, 1));
    int counts[3] = {0};
    const float *y = s->import.outputs[0]->data;
    for (int i = 0; i < 4000; i++) {
        assert_true(y[i] == 0 || y[i] == 4 || y[i] == 8);
        counts[(int)y[i] / 4]++;
    }
    /* Of 4000, 9/16 are dropped twice and 1/16 kept twice, within five standard deviations. */
    assert_true(abs(counts[0] - 2250) < 157 && abs(counts[2] - 250) < 77);

    redraw(s, 17, "x = input f32[-1]; r = f32[] 0.5; y = Dropout x r");
    assert_ok(sketch_lower(s, 4));
    assert_int_equal(s->graph.node_count, 0);
}

static void a_fixed_batch_size_is_followed_or_refused(void **state) {
    static const struct {
        const char *model, *refusal;
    } cases[] = {
        {"x = input f32[8,2,3]; w = f32[6,4]; f = Flatten x; y = Gemm f w", NULL},
        {"x = input f32[1,2,3]; s = i64[2] -1 6; y = Reshape x s", NULL},
        {"x = input f32[8,6]; s = Shape x; z = ConstantOfShape s; y = Add x z", NULL},
        {"x = input f32[8,2,3]; s = i64[2] 8 -1; r = Reshape x s; y = Softmax r", NULL},
        {"x = input f32[1,6]; s = i64[2] 1 -1; y = Reshape x s", NULL},
        {"x = input f32[8,6]; s = i64[3] 8 2 3; y = Reshape x s", NULL},
        {"x = input f32[8,6]; s = i64[2] 4 -1; r = Reshape x s; y = Softmax r",
         "Reshape node r pins the batch size to the exported 8, but a batch has 16"},
        {"x = input f32[8,6]; s = i64[2] 6 8; y = Reshape x s", "dynamic batch axis"},
        {"x = input f32[1,6]; y = Squeeze x", "Squeeze node y pins"},
        {"x = input f32[8,6]; a = i64[1]; b = i64[1] 8; y = Slice x a b", "Slice node y pins"},
        {"x = input f32[8,6]; t = f32[1,1]; s = i64[2] 8 1; e = Expand t s; y = Concat e x axis=1",
         NULL},
        {"x = input f32[8,6]; t = f32[8,1]; e = Neg t; y = Concat e x axis=1", "Neg node e pins"},
        {"x = input f32[1,6]; t = f32[1,6]; y = Concat t x axis=0", "Concat node y pins"},
        {"x = input f32[8,6]; c = f32[6]; s = SequenceConstruct c x; n = SequenceLength s; "
         "p = i64[] 1; y = SequenceAt s p",
         NULL},
        {"x = input f32[8,6]; s = SplitToSequence x axis=1; y = ConcatFromSequence s axis=1", NULL},
        {"x = input f32[8,6]; s = SplitToSequence x; p = i64[]; y = SequenceAt s p",
         "SplitToSequence node s pins"},
        {"x = input f32[1,3,2]; i = input i64[1]; first = i64[1]; f = Flatten x axis=2; "
         "j = Add i first; y = Gather f j",
         "Gather node y pins"},
        {"x = input f32[1,3]; i = input i64[1,1]; first = i64[1,1]; j = Concat first i axis=1; "
         "y = GatherND x j",
         "GatherND node y pins"},
        {"x = input f32[2,3]; i = i64[2,2] 0 0 1 0; u = f32[2]; y = ScatterND x i u",
         "ScatterND node y pins"},
        {"x = input f32[2,3]; i = i64[2,1]; u = f32[2,1]; y = ScatterElements x i u axis=1",
         "ScatterElements node y pins"},
        {"x = input f32[1,3]; i = input i64[1,1]; y = GatherElements x i axis=1", NULL},
        {"x = input f32[1,3]; i = i64[]; y = Gather x i axis=1", NULL},
        {"x = input f32[8,1]; s = f32[1]; m = f32[1]; v = f32[1]; y = BatchNormalization x s s m v",
         NULL},
    };
    sketch *s = *state;
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        redraw(s, 17, cases[i].model);
        assert_ok(sketch_lower(s, s->model.inputs->shape.dims[0]));
        if (cases[i].refusal) {
            assert_refused(sketch_lower(s, 16), cases[i].refusal);
        } else {
            assert_ok(sketch_lower(s, 16));
            assert_int_equal(s->import.outputs[0]->shape.dims[0], 16);
        }
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(without_a_record_the_uses_decide),
        TEST(the_exporters_record_decides),
        TEST(two_copies_of_a_weight_are_refused_and_two_pieces_are_not),
        TEST(statistics_never_train),
        TEST(initializers_are_variables_if_they_change_or_are_large),
        TEST(batch_norm_follows_the_export_and_the_flag),
        TEST(the_running_variance_is_unbiased),
        TEST(batch_norm_refuses_what_it_cannot_track),
        TEST(dropout_scales_what_it_keeps_and_nodes_differ),
        TEST(a_fixed_batch_size_is_followed_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
