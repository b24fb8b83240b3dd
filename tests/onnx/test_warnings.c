/* Warnings about exports, and objections to training them. The sketches follow what PyTorch's
 * exporters write. */
#include "onnx/intent/intent.h"
#include "onnx/intent/training/freezing.h"
#include "onnx/intent/training/objections.h"
#include "onnx/intent/training/warnings.h"
#include "tests/onnx/sketch.h"
#include "tests/support/check.h"

typedef struct sample {
    const char *producer, *signature, *model;
    const char *warning; /* a part of the only one, or NULL for none */
    const char *refusal; /* of training, likewise */
} sample;

#define DEFAULT(signature) "pytorch 2.9", signature
#define TORCHSCRIPT "pytorch 2.9", NULL
#define OTHER "tests", NULL

#define P(name) "p: PARAMETER target='" name "'\n"
#define BUFFER(name) "b: BUFFER target='" name "' persistent=True\n"

#define X "x = input f32[-1,2]; "
#define TWO_NORMS                                                                                  \
    X "a.weight = f32[2] 1 1; n = LayerNormalization x a.weight; y = LayerNormalization n "        \
      "a.weight"
#define LINEAR X "a.weight = f32[2,2] 1 2 3 4; y = Gemm x a.weight"
#define NORM                                                                                       \
    X "s = f32[2] 1 1; b = f32[2]; m = f32[2]; v = f32[2] 1 1; y = BatchNormalization x s b m v"
#define CONV(weight, bias)                                                                         \
    X weight " = f32[1,1,1] 2; " bias " = f32[1] 3; y = Conv x " weight " " bias

#define REFUSED(part) NULL, part
#define FINE NULL, NULL
#define RENAMED "PyTorch cannot load them back by name"

static const sample exports[] = {
    {DEFAULT(P("a.weight") P("b.weight")), TWO_NORMS,
     REFUSED("train as one; use weft.export, or export with optimize=False")},
    /* One norm that is applied twice. */
    {DEFAULT(P("a.weight")), TWO_NORMS, FINE},
    /* The user's own tie. */
    {DEFAULT(P("a.weight") P("b.weight")), LINEAR "; z = Gemm y a.weight", FINE},
    {TORCHSCRIPT, X "a.bias = f32[2]; b.bias = Identity a.bias; y = Add x b.bias",
     REFUSED("merged \"b.bias\" into the equal \"a.bias\"")},
    {OTHER, X "a = f32[2]; b = Identity a; y = Add x b", FINE},
    {TORCHSCRIPT, TWO_NORMS, FINE},

    {DEFAULT(P("a.weight") P("a.bias")), LINEAR, FINE}, /* the zero bias is restored */
    {DEFAULT(P("a.weight") P("a.bias")), LINEAR "; z = Gemm y a.weight",
     REFUSED("removed the parameter \"a.bias\"")},
    {DEFAULT(P("a.weight") P("unused.weight") P("unused.bias")), LINEAR, FINE},

    {TORCHSCRIPT, X "onnx::MatMul_3 = f32[2,2]; y = MatMul x onnx::MatMul_3", RENAMED, NULL},

    {DEFAULT(P("w") P("b") BUFFER("1.running_mean")), CONV("w", "b"),
     REFUSED("folded a BatchNorm")},
    {DEFAULT(P("s") P("b") BUFFER("1.running_mean")), NORM " training_mode=1", FINE},
    {TORCHSCRIPT, CONV("onnx::Conv_1", "onnx::Conv_2"), RENAMED, "folded a BatchNorm"},
    {TORCHSCRIPT, CONV("weight", "bias"), FINE},

    {OTHER, NORM, "BatchNorm is in eval mode, first at node y", NULL},
    {OTHER, NORM " training_mode=0", "choose with --batch-norm", NULL},
    {OTHER, X "y = Dropout x", "Dropout is in eval mode, first at node y", NULL},
    {OTHER, X "t = bool[] 0; y = Dropout x _ t", "drops nothing", NULL},
    {OTHER, X "t = bool[] 1; y = Dropout x _ t", FINE},
};

static void assert_warns(sketch *s, weft_batch_norm_mode mode, const char *part, const char *text) {
    weft_strings found;
    assert_ok(weft_onnx_list_warnings(&s->arena, &s->model, mode, &found));
    if (found.count != (part != NULL) || (part && !strstr(found.items[0], part)))
        give_up("%s: %d warnings: %s", text, found.count, found.count ? found.items[0] : "");
}

static void sketch_export(sketch *s, int64_t opset, const sample *e) {
    sketch_model(s, opset, e->model);
    s->model.producer = e->producer;
    s->model.signature = e->signature;
    assert_ok(weft_intent_decide(&s->arena, &s->model));
}

static void traps_are_told_from_their_look_alikes(void **state) {
    (void)state;
    for (const sample *e = exports; e < exports + WEFT_COUNT_OF(exports); e++) {
        sketch s;
        sketch_export(&s, 17, e);
        assert_warns(&s, WEFT_BATCH_NORM_AS_EXPORTED, e->warning, e->model);
        weft_status status = weft_intent_check_training(&s.model, WEFT_BATCH_NORM_AS_EXPORTED);
        if (e->refusal)
            assert_refused(status, e->refusal);
        else
            assert_ok(status);
        weft_arena_release(&s.arena);
    }
}

static void a_renamed_weight_matters_only_if_it_trains(void **state) {
    (void)state;
    sketch s;
    sketch_export(
        &s, 17, &(sample){DEFAULT(P("a.weight")), X "val_1 = f32[2,2]; y = MatMul x val_1", FINE});
    s.model.initializers[0].folded_from = "['a.weight']";
    assert_ok(weft_intent_decide(&s.arena, &s.model));
    assert_warns(&s, WEFT_BATCH_NORM_AS_EXPORTED, "\"val_1\", so PyTorch cannot", "trained");
    weft_strings all = {(const char *[]){"*"}, 1};
    assert_ok(weft_intent_choose_parameters(&s.model, all, (weft_strings){0}));
    assert_warns(&s, WEFT_BATCH_NORM_AS_EXPORTED, NULL, "frozen");
    weft_arena_release(&s.arena);
}

/* In opset 11 Dropout is always on, and BatchNorm's outputs tell its mode. */
static void old_opsets_and_the_flag_decide_the_mode(void **state) {
    (void)state;
    sketch s;
    sketch_export(&s, 11, &(sample){OTHER, NORM "; z = Dropout y", FINE});
    assert_warns(&s, WEFT_BATCH_NORM_AS_EXPORTED, "BatchNorm is in eval mode", "as exported");
    assert_warns(&s, WEFT_BATCH_NORM_TRAIN, NULL, "train");
    assert_warns(&s, WEFT_BATCH_NORM_FROZEN, NULL, "frozen");
    weft_arena_release(&s.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(traps_are_told_from_their_look_alikes),
        cmocka_unit_test(a_renamed_weight_matters_only_if_it_trains),
        cmocka_unit_test(old_opsets_and_the_flag_decide_the_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
