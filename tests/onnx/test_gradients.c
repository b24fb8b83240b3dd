/* Training through every ONNX operator: its gradient against central differences, PyTorch's choice
 * where there is no slope, and whether the samples can stay split over ranks on the way. */
#include <math.h>
#include <stdio.h>

#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "graph/passes.h"
#include "graph/placement_rule.h"
#include "onnx/lower/rule.h"
#include "tests/onnx/examples.h"
#include "tests/onnx/sketch.h"
#include "tests/support/check.h"

#define NUDGE 1e-6
/* A tensor that has more elements is probed at about this many. */
#define PROBES 12

#define X "x = f64[2,3]; "
#define PAIR X "w = f64[3]; "

// clang-format off
/* Their results are integers or bool, or depend on no float of their inputs in a smooth way. */
static const char without_gradient[] =
    " And ArgMax ArgMin Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow"
    " Constant ConstantOfShape Equal EyeLike Greater GreaterOrEqual HammingWindow HannWindow Hardmax IsInf IsNaN"
    " Less LessOrEqual MelWeightMatrix Multinomial Not OptionalHasElement Or Pack RandomNormal"
    " RandomNormalLike RandomUniform RandomUniformLike Range SequenceEmpty SequenceLength Shape Size Unpack Xor ";

/* The gradient of the result's sum with respect to x, as PyTorch gives it. */
static const struct {
    const char *model, *gradient;
} kinks[] = {
    {"x = f64[3] -2 0 3; y = Abs x", "f64[3] -1 0 1"},
    {"x = f64[2] 0 2; y = Atan x", "f64[2] 1 0.2"},
    {"x = f64[2] 0 2; y = Relu x", "f64[2] 0 1"},
    {"x = f64[4] 1 5 1 2; y = ReduceMin x", "f64[4] 0.5 0 0.5 0"},
    {"x = f64[3] 1 2 3; w = f64[] 2; y = Max x w", "f64[3] 0 0.5 1"},
    {"x = f64[3] 1 2 3; w = f64[] 2; y = Min w x", "f64[3] 1 0.5 0"},
    {"x = f64[3] 1 2 3; w = f64[] 2; y = Clip x w", "f64[3] 0 1 1"},
    {"x = f64[2] 0 1; z = Sub x x; y = ReduceL2 z", "f64[2] 0 0"},
    {"x = f64[2] 3 3; w = f64[1] 3; i = i64[2]; y = ScatterElements w i x reduction=max", "f64[2] 0.3333333333 0.3333333333"},
    {"x = f64[1,2] 1 2; l = i64[1] -100; y = SoftmaxCrossEntropyLoss x l ignore_index=-100", "f64[1,2] 0 0"},
};
// clang-format on

typedef struct trial {
    sketch s;
    const char *model;
    weft_value *result, *seed, *wanted[8], *gradients[8];
    int count, forward_nodes;
} trial;

static double *numbers_for(trial *t, weft_value *x) {
    double *numbers = weft_arena_alloc(&t->s.arena, weft_shape_count(&x->shape), sizeof *numbers);
    if (!numbers)
        give_up("out of memory");
    x->data = numbers;
    return numbers;
}

static void draw_if_zero(double *numbers, int64_t count, uint64_t stream) {
    for (int64_t i = 0; i < count; i++)
        if (numbers[i] != 0)
            return;
    for (int64_t i = 0; i < count; i++)
        numbers[i] =
            (i % 2 ? 0.9 : -0.9) * weft_random_uniform(weft_random_key(7, stream), (uint64_t)i);
}

static bool holds_samples(const weft_onnx_initializer *tensor) {
    return tensor->name[0] == 'x';
}

/* Imports for training, and appends the backward pass. Returns the errors of that. */
static weft_status start(trial *t, int opset, const char *model) {
    sketch *s = &t->s;
    *t = (trial){.model = model};
    sketch_model(s, opset, model);
    weft_onnx_initializer *tensors = s->model.initializers;
    for (int i = 0; i < s->model.initializer_count; i++)
        if (tensors[i].use != WEFT_ONNX_STATISTIC)
            tensors[i].use = tensors[i].dtype == WEFT_F64 || holds_samples(&tensors[i])
                                 ? WEFT_ONNX_PARAMETER
                                 : WEFT_ONNX_CONSTANT;
    s->import.training = true;
    assert_ok(weft_within(sketch_lower(s, 1), "%s", model));
    for (int i = 0; i < s->model.initializer_count; i++) {
        weft_value *x = s->import.initializers[i];
        if (!x)
            continue;
        x->data = tensors[i].data;
        if (x->dtype != WEFT_F64 || tensors[i].use != WEFT_ONNX_PARAMETER)
            continue;
        draw_if_zero((double *)x->data, weft_shape_count(&x->shape), (uint64_t)i);
        x->role = WEFT_INPUT; /* so that its gradient is dense */
        t->wanted[t->count++] = x;
    }
    weft_builder b;
    weft_builder_start(&b, &s->graph, weft_cpu_evaluate);
    t->result = s->import.outputs[0];
    t->forward_nodes = s->graph.node_count;
    t->seed = weft_input(&b, "seed", WEFT_F64, t->result->shape);
    weft_differentiate(&b, t->result, t->seed, t->wanted, t->count, weft_sum, t->gradients);
    WEFT_TRY(weft_builder_finish(&b));
    return weft_check_unreachable_parameters(&s->graph, t->result, t->wanted, t->count,
                                             t->gradients);
}

static void run(trial *t, int node_count) {
    for (int n = 0; n < node_count; n++) {
        const weft_node *node = t->s.graph.nodes[n];
        void *outputs[WEFT_MAX_OUTPUTS];
        for (int i = 0; i < node->output_count; i++)
            outputs[i] = node->outputs[i]->data ? (void *)node->outputs[i]->data
                                                : numbers_for(t, node->outputs[i]);
        assert_ok(weft_within(weft_cpu_evaluate(node, outputs), "%s", t->model));
    }
}

/* The sum of seed times result, with one number moved. */
static double loss_at(trial *t, double *number, double nudge) {
    double original = *number, loss = 0;
    *number += nudge;
    run(t, t->forward_nodes);
    for (int64_t i = 0; i < weft_shape_count(&t->result->shape); i++)
        loss += ((const double *)t->seed->data)[i] * ((const double *)t->result->data)[i];
    *number = original;
    return loss;
}

static void check_gradient(trial *t, const weft_value *x, const weft_value *gradient) {
    int64_t count = weft_shape_count(&x->shape);
    bool moves = false;
    for (int64_t i = 0; gradient && i < count; i += count / PROBES | 1) {
        double *number = (double *)x->data + i, found = ((const double *)gradient->data)[i];
        double slope = (loss_at(t, number, NUDGE) - loss_at(t, number, -NUDGE)) / (2 * NUDGE);
        if (!(fabs(found - slope) <= 1e-6 * (1 + fabs(slope))))
            give_up("%s: element %d of %s has the gradient %.10g, and the difference %.10g",
                    t->model, (int)i, x->name, found, slope);
        moves = moves || found != 0;
    }
    if (!moves)
        give_up("%s: the result does not depend on %s", t->model, x->name);
}

static void gradients_match_differences(void **state) {
    (void)state;
    for (const gradient_example *e = onnx_gradients; e->model; e++) {
        trial t;
        assert_ok(weft_within(start(&t, e->opset, e->model), "%s", e->model));
        draw_if_zero(numbers_for(&t, t.seed), weft_shape_count(&t.seed->shape), 99);
        run(&t, t.s.graph.node_count);
        assert_true(t.count > 0);
        for (int i = 0; i < t.count; i++)
            check_gradient(&t, t.wanted[i], t.gradients[i]);
        weft_arena_release(&t.s.arena);
    }
}

/* A bag cannot be sketched. Its gradient is checked by the rows of tests/devices/rows.c. */
static bool is_checked(const weft_onnx_rule *rule) {
    char word[64];
    (void)snprintf(word, sizeof word, " %s ", rule->op_type);
    bool checked = strstr(without_gradient, word) || !strcmp(rule->op_type, "EmbeddingBag");
    (void)snprintf(word, sizeof word, "= %s ", rule->op_type);
    for (const gradient_example *e = onnx_gradients; e->model; e++)
        checked |= strstr(e->model, word) && weft_onnx_find_rule(rule->op_type, e->opset) == rule;
    return checked;
}

static void no_rule_is_left_out(void **state) {
    (void)state;
    for (const weft_onnx_family *family = weft_onnx_families; family->name; family++)
        for (const weft_onnx_rule *rule = family->rules; rule->op_type; rule++)
            if (!is_checked(rule))
                give_up("%s of opset %d is neither in an example nor listed as without a gradient",
                        rule->op_type, rule->since_opset);
}

static void kinks_and_ties_have_pytorchs_gradient(void **state) {
    (void)state;
    for (int k = 0; k < WEFT_COUNT_OF(kinks); k++) {
        trial t;
        assert_ok(start(&t, WEFT_ONNX_NEWEST_OPSET, kinks[k].model));
        double *ones = numbers_for(&t, t.seed);
        for (int64_t i = 0; i < weft_shape_count(&t.seed->shape); i++)
            ones[i] = 1;
        run(&t, t.s.graph.node_count);
        const double *found = t.gradients[0]->data;
        const double *expected = sketch_tensor(&t.s.arena, kinks[k].gradient).data;
        for (int i = 0; i < weft_shape_count(&t.wanted[0]->shape); i++)
            if (!(fabs(found[i] - expected[i]) < 1e-9))
                give_up("%s: element %d has the gradient %g", t.model, i, found[i]);
        weft_arena_release(&t.s.arena);
    }
}

static void an_operator_without_a_gradient_is_refused_by_name(void **state) {
    (void)state;
    trial t;
    assert_refused(start(&t, 26, PAIR "e = Exp w; h = Hardmax e; y = Add h x"),
                   "Hardmax node h: it lies between the parameter \"w\" and the loss");
    weft_arena_release(&t.s.arena);
    assert_refused(start(&t, 26, PAIR "i = Cast w to=7; f = Cast i to=11; y = Mul f x"),
                   "Cast node i: ");
    weft_arena_release(&t.s.arena);
    assert_ok(start(&t, 26, PAIR "e = Exp w; c = Less x x; y = Where c x x"));
    weft_arena_release(&t.s.arena);
}

/* Whether the node has an option under which its split inputs stay as they are. Ranks can cut the
 * others by themselves, and a partial result is summed, which is no activation's traffic. */
static bool keeps_splits(const weft_node *node) {
    weft_placement option[32];
    bool placed = false;
    for (int i = 0; i < node->input_count; i++) {
        const weft_placement *own = node->inputs[i]->placements;
        if (own->kind != WEFT_SPLIT)
            continue;
        placed = placed || weft_place_node(node, i, own, option);
        if (!placed || !weft_placement_equal(own, &option[i]))
            return false;
    }
    for (int i = 0; placed && i < node->output_count; i++)
        node->outputs[i]->placements[0] = option[node->input_count + i];
    return true;
}

/* The first node that needs all the samples on one rank, or NULL. */
static const weft_node *first_to_gather(trial *t) {
    sketch *s = &t->s;
    for (int i = 0; i < s->model.initializer_count; i++)
        if (holds_samples(&s->model.initializers[i]))
            assert_ok(weft_split_evenly(&s->arena, 0, 2, 2, s->import.initializers[i]->placements));
    for (int n = 0; n < s->graph.node_count; n++) {
        if (n == t->forward_nodes && t->result->placements->kind == WEFT_SPLIT)
            t->seed->placements[0] = t->result->placements[0];
        if (!keeps_splits(s->graph.nodes[n]))
            return s->graph.nodes[n];
    }
    return NULL;
}

static void samples_stay_split_in_both_passes(void **state) {
    (void)state;
    trial t;
    for (const gradient_example *e = onnx_gradients; e->model; e++) {
        assert_ok(start(&t, e->opset, e->model));
        const weft_node *node = first_to_gather(&t);
        if (node)
            give_up("%s: %s, in %s, needs all the samples", t.model, node->op->name, node->origin);
        weft_arena_release(&t.s.arena);
    }
    assert_ok(start(&t, 26, X "a = i64[] 0; y = CumSum x a"));
    assert_non_null(first_to_gather(&t));
    weft_arena_release(&t.s.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_differences),
        cmocka_unit_test(no_rule_is_left_out),
        cmocka_unit_test(kinks_and_ties_have_pytorchs_gradient),
        cmocka_unit_test(an_operator_without_a_gradient_is_refused_by_name),
        cmocka_unit_test(samples_stay_split_in_both_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
