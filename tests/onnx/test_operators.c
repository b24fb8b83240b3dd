/* What operators compute, found by folding constants, and what they refuse. */
#include <math.h>
#include <stdio.h>

#include "core/file.h"
#include "graph/passes.h"
#include "onnx/intent/training/freezing.h"
#include "onnx/lower/rule.h"
#include "tests/onnx/examples.h"
#include "tests/onnx/sketch.h"
#include "tests/support/check.h"

static double element(const void *data, weft_dtype dtype, int64_t i) {
    double number;
    weft_convert(&number, WEFT_F64, (const char *)data + (size_t)i * weft_dtype_size(dtype), dtype,
                 1);
    return number;
}

static void check_value(const onnx_example *e, const weft_value *y,
                        weft_onnx_initializer expected) {
    if (y->role != WEFT_CONSTANT || y->dtype != expected.dtype ||
        !weft_shape_equal(&y->shape, &expected.shape))
        give_up("%s: gives %s %s", e->model, weft_dtype_name(y->dtype), WEFT_SHAPE_TEXT(&y->shape));
    for (int64_t i = 0; i < weft_shape_count(&y->shape); i++) {
        double found = element(y->data, y->dtype, i), wanted = element(expected.data, y->dtype, i);
        if (found != wanted && !(fabs(found - wanted) < 2e-6 * (1 + fabs(found))))
            give_up("%s: element %d is %.8g, not %.8g", e->model, (int)i, found, wanted);
    }
}

/* Frozen, so that small initializers are constants. */
static void sketch_example(sketch *s, const onnx_example *e) {
    sketch_model(s, e->opset, e->model);
    weft_strings all = {(const char *[]){"*"}, s->model.initializer_count > 0};
    assert_ok(weft_intent_choose_parameters(&s->model, all, (weft_strings){0}));
}

static void operators_compute_their_formulas(void **state) {
    (void)state;
    for (const onnx_example *e = onnx_values; e->model; e++) {
        sketch s;
        sketch_example(&s, e);
        assert_ok(weft_within(sketch_lower(&s, 1), "%s", e->model));
        check_value(e, s.import.outputs[0], sketch_tensor(&s.arena, e->expected));
        weft_arena_release(&s.arena);
    }
}

/* The mean of thousands of draws and of their squares, within four standard errors. */
static void random_tensors_have_their_moments(void **state) {
    (void)state;
    static const struct {
        const char *node;
        double mean, square;
    } laws[] = {
        {"r = RandomNormal shape=[4096] mean=1.0 scale=0.5", 1, 1.25},
        {"r = RandomUniform shape=[4096] low=-1.0 high=2.0", 0.5, 1},
        {"p = f32[4096]; r = RandomNormalLike p", 0, 1},
        {"p = f32[1,2] 0 1.0986; i = Multinomial p sample_size=2048; r = Cast i to=1", 0.75, 0.75},
    };
    for (int i = 0; i < 2 * WEFT_COUNT_OF(laws); i++) {
        char model[200];
        sketch s;
        (void)snprintf(model, sizeof model, "%s; q = Mul r r; y = ReduceMean %s", laws[i / 2].node,
                       i % 2 ? "q" : "r");
        sketch_example(&s, &(onnx_example){13, model, NULL});
        assert_ok(sketch_lower(&s, 1));
        assert_float_equal(element(s.import.outputs[0]->data, WEFT_F32, 0),
                           (i % 2 ? laws[i / 2].square : laws[i / 2].mean), 0.09);
        weft_arena_release(&s.arena);
    }
}

static void bad_nodes_are_refused(void **state) {
    (void)state;
    for (const onnx_example *e = onnx_refusals; e->model; e++) {
        sketch s;
        sketch_model(&s, e->opset, e->model);
        weft_status status = sketch_lower(&s, 1);
        if (!status)
            give_up("%s: is not refused", e->model);
        assert_refused(status, e->expected);
        weft_arena_release(&s.arena);
    }
}

static void assert_refused_or_sound(sketch *s) {
    weft_status status = sketch_lower(s, 1);
    if (status)
        assert_refused(status, " node ");
    else
        assert_ok(weft_graph_verify(&s->graph));
}

static void try_extreme_integers(sketch *s, weft_dtype dtype, weft_shape shape, const void *data) {
    static const int64_t extremes[] = {
        0, -1, 1, 13, 1 << 30, INT64_C(1) << 47, -(INT64_C(1) << 47), INT64_MAX, INT64_MIN};
    int64_t *integers = (int64_t *)data;
    for (int i = 0; dtype == WEFT_I64 && i < weft_shape_count(&shape); i++) {
        int64_t original = integers[i];
        for (int k = 0; k < WEFT_COUNT_OF(extremes); k++) {
            integers[i] = extremes[k];
            assert_refused_or_sound(s);
        }
        integers[i] = original;
    }
}

static void try_odd_tensors(sketch *s, weft_onnx_initializer *tensor) {
    static const char *const odd[] = {"f32[]",
                                      "f32[0]",
                                      "f32[1,0]",
                                      "f32[0,1,2]",
                                      "f32[1,0,2]",
                                      "f32[1,1,0]",
                                      "f32[1,1,1,1,1,1,1,1,1,1,1,1]",
                                      "i64[]",
                                      "i64[0]",
                                      "i64[13]",
                                      "bool[1,1]"};
    weft_onnx_initializer original = *tensor;
    for (int k = 0; k < WEFT_COUNT_OF(odd); k++) {
        *tensor = sketch_tensor(&s->arena, odd[k]);
        tensor->name = original.name;
        assert_refused_or_sound(s);
    }
    *tensor = original;
}

/* Most of this test's force comes from the sanitizers. */
static void extreme_operands_and_attributes_do_no_harm(void **state) {
    (void)state;
    for (const onnx_example *e = onnx_values; e->model; e++) {
        sketch s;
        sketch_example(&s, e);
        for (int i = 0; i < s.model.initializer_count; i++) {
            weft_onnx_initializer *tensor = &s.model.initializers[i];
            try_extreme_integers(&s, tensor->dtype, tensor->shape, tensor->data);
            try_odd_tensors(&s, tensor);
        }
        for (int i = 0; i < s.model.node_count; i++)
            for (int k = 0; k < s.model.nodes[i].attribute_count; k++) {
                const weft_onnx_attribute *attribute = &s.model.nodes[i].attributes[k];
                try_extreme_integers(&s, attribute->dtype, attribute->shape, attribute->data);
            }
        weft_arena_release(&s.arena);
    }
}

static void unsupported_operators_and_opsets_are_named(void **state) {
    (void)state;
    sketch s;
    sketch_model(&s, 13, "v = f32[3]; a = Unique v; b = Unique a; c = Relu b; d = NonZero c");
    assert_refused(weft_onnx_check_support(&s.model),
                   "model.onnx: unsupported operators: NonZero (node d), Unique (2 nodes)");
    s.model.node_count = 0;
    assert_ok(weft_onnx_check_support(&s.model));
    s.model.outputs->unsupported_type = "string";
    assert_refused(weft_onnx_check_support(&s.model), "output \"d\" has type string");
    s.model.opset = WEFT_ONNX_NEWEST_OPSET + 1;
    assert_refused(weft_onnx_check_support(&s.model), "knows opsets 7 to");
    weft_arena_release(&s.arena);
}

/* The manual's table. An operator that is newer than the oldest opset has its first beside it. */
static const char *operator_table(weft_arena *arena) {
    const char *table = "| family | operators |\n|---|---|\n";
    for (const weft_onnx_family *family = weft_onnx_families; family->name; family++) {
        table = weft_arena_printf(arena, "%s| %s |", table, family->name);
        for (const weft_onnx_rule *rule = family->rules; rule->op_type; rule++) {
            if (rule > family->rules && !strcmp(rule[-1].op_type, rule->op_type))
                continue;
            table = weft_arena_printf(arena, "%s%s `%s`", table, rule > family->rules ? "," : "",
                                      rule->op_type);
            if (rule->since_opset > WEFT_ONNX_OLDEST_OPSET)
                table = weft_arena_printf(arena, "%s (%d)", table, rule->since_opset);
        }
        table = weft_arena_printf(arena, "%s |\n", table);
    }
    return weft_arena_printf(arena, "%s\n", table);
}

static void the_documentation_lists_the_operators(void **state) {
    (void)state;
    weft_arena arena = {0};
    weft_bytes page;
    int folder = (int)(strlen(__FILE__) - strlen("tests/onnx/test_operators.c"));
    assert_ok(weft_file_map(&arena, weft_arena_printf(&arena, "%.*sdocs/onnx.md", folder, __FILE__),
                            &page));
    const char *table = operator_table(&arena);
    if (!strstr(weft_arena_printf(&arena, "%.*s", (int)page.size, page.data), table)) {
        (void)fputs(table, stdout);
        give_up("the table of operators in docs/onnx.md is stale; replace it with the one above");
    }
    weft_arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operators_compute_their_formulas),
        cmocka_unit_test(random_tensors_have_their_moments),
        cmocka_unit_test(bad_nodes_are_refused),
        cmocka_unit_test(extreme_operands_and_attributes_do_no_harm),
        cmocka_unit_test(unsupported_operators_and_opsets_are_named),
        cmocka_unit_test(the_documentation_lists_the_operators),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
