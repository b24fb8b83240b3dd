/* Runs each node of a trial twice: in a mix of types, and on the portable kernels in float32. */
#include "tests/devices/mixes.h"

#include <math.h>

#include "ops/fused/views.h"
#include "tests/devices/compare.h"

/* The distance from 1 to the next bfloat16. Rounding to nearest errs by half of it. */
#define BF16_EPSILON 0x1p-7

/* Which float32 operands become bfloat16. Vectors and attention's mask are no activations. */
typedef enum mix {
    ACTIVATIONS, /* as the autocast pass chooses */
    INPUT_ACTIVATIONS,
    OUTPUT_ACTIVATIONS,
    ALL_BUT_FIRST_INPUT,
    EVERY_OPERAND,
    MIX_COUNT
} mix;

static bool is_attention(const weft_op_def *op) {
    return op == &weft_op_attention || op == &weft_op_attention_grad ||
           op == &weft_op_attention_grad_scores || op == &weft_op_attention_grad_in_views;
}

static bool is_narrowed(mix which, const weft_node *node, int operand) {
    const weft_value *x = weft_node_operand(node, operand);
    bool is_input = operand < node->input_count;
    if (x->dtype != WEFT_F32 || x->kind != WEFT_DENSE)
        return false;
    if (which == EVERY_OPERAND)
        return true;
    if (x->shape.rank < 2 || (is_attention(node->op) && operand == 3))
        return false;
    if (which == ACTIVATIONS)
        return is_input || node->op != &weft_op_conv_grad_weights;
    return which == ALL_BUT_FIRST_INPUT ? operand > 0 : is_input == (which == INPUT_ACTIVATIONS);
}

weft_operand converted(machine *m, const weft_operand *x, weft_dtype dtype) {
    return from_doubles(m, dtype, x->tensor.shape, to_doubles(m, x));
}

/* The places of a max pooling's maxima, which may be a workspace that only its library can read. */
static bool is_saved_places(const weft_node *node, int input) {
    return node->op == &weft_op_max_pool_grad && input == 1;
}

/* One side of the comparison. A backward node reads the state that its forward node left here. */
typedef struct side {
    machine *m;
    weft_executor **executors; /* by node */
} side;

static weft_executor *run_node(const side *s, const weft_node *node, weft_operand *inputs,
                               mix which, bool has_backward) {
    const weft_executor *forward = node->forward ? s->executors[node->forward->id] : NULL;
    for (int i = 0; forward && i < node->input_count; i++)
        if (is_saved_places(node, i))
            inputs[i] = forward->outputs[1];
    weft_executor *executor = executor_for(s->m, node, inputs);
    executor->forward = forward;
    executor->has_backward = has_backward;
    for (int i = 0; i < node->output_count; i++) {
        if (which != MIX_COUNT && is_narrowed(which, node, node->input_count + i))
            executor->outputs[i].tensor.dtype = WEFT_BF16;
        executor->outputs[i].only_for_backward = i >= node->output_count - node->op->saved;
    }
    assert_ok(weft_device_attach(&s->m->device, executor, &s->m->arena));
    assert_ok(try_executor(s->m, executor, inputs, 0));
    return s->executors[node->id] = executor;
}

void assert_rounded(machine *m, const char *what, const weft_operand *found,
                    const double *expected) {
    double *numbers = to_doubles(m, found);
    for (int64_t i = 0; found->tensor.dtype == WEFT_BF16 && i < count_of(found); i++) {
        double error = numbers[i] - expected[i], allowed = fabs(expected[i]) * BF16_EPSILON / 2;
        if (isfinite(error))
            numbers[i] -= fmax(-allowed, fmin(error, allowed));
    }
    assert_close(what, numbers, expected, count_of(found), m->tolerance);
}

static void check_mix(machine *m, machine *reference, const row *r, const trial *t, mix which,
                      direct_rule *is_direct) {
    int count = t->graph.node_count;
    side mixed = {m, machine_alloc(m, count, sizeof(weft_executor *))};
    side plain = {reference, machine_alloc(m, count, sizeof(weft_executor *))};
    for (int n = 0; n < count; n++) {
        const weft_node *node = t->graph.nodes[n];
        if (!node->op->mixes_floats)
            continue;
        weft_operand *narrow = inputs_of(m, node, t->values), *wide = inputs_of(m, node, t->values);
        for (int i = 0; i < node->input_count; i++) {
            if (is_narrowed(which, node, i)) {
                weft_operand rounded = converted(m, &narrow[i], WEFT_BF16);
                narrow[i] = in_layout(m, &rounded, narrow[i].layout);
            }
            if (wide[i].kind == WEFT_DENSE && !is_saved_places(node, i))
                wide[i] = converted(m, &narrow[i], wide[i].tensor.dtype);
        }
        bool has_backward = false;
        for (int later = n + 1; later < count; later++)
            has_backward = has_backward || t->graph.nodes[later]->forward == node;
        const weft_executor *found = run_node(&mixed, node, narrow, which, has_backward);
        const weft_executor *expected = run_node(&plain, node, wide, MIX_COUNT, has_backward);
        const char *what = weft_arena_printf(&m->arena, "%s in mix %d", node->op->name, which);
        for (int i = 0; i < node->output_count; i++)
            if (weft_dtype_is_float(node->outputs[i]->dtype))
                assert_rounded(m, what, &found->outputs[i],
                               to_doubles(reference, &expected->outputs[i]));
        if (which == ACTIVATIONS && !found->kernel->op && is_direct(m, r, found))
            give_up("%s was widened", what);
        double tolerance = m->tolerance;
        m->tolerance = BF16_EPSILON;
        if (which <= INPUT_ACTIVATIONS)
            check_requests(m, node, found, narrow);
        m->tolerance = tolerance;
    }
}

void check_mixes(machine *m, const row *r, const trial *t, direct_rule *is_direct) {
    machine *reference = open_machine(1, true);
    run_graph(m, &t->graph, t->values);
    for (mix which = 0; which < (r->large ? OUTPUT_ACTIVATIONS : MIX_COUNT); which++)
        check_mix(m, reference, r, t, which, is_direct);
    close_machine(reference);
}
