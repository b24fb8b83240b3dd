/* Every row's nodes with operands in bfloat16, on each of the CPU's back ends. A node must give
 * what the portable kernels give in float32 on the same rounded inputs, rounded once if its output
 * is bfloat16. */
#include <math.h>

#include "tests/devices/blocked.h"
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
           op == &weft_op_attention_grad_scores;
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

static weft_operand converted(machine *m, const weft_operand *x, weft_dtype dtype) {
    return from_doubles(m, dtype, x->tensor.shape, to_doubles(m, x));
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
        if (node->inputs[i]->producer == node->forward &&
            !weft_dtype_is_float(node->inputs[i]->dtype))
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

static void compare(machine *m, const char *what, const weft_operand *found,
                    const double *expected) {
    double *numbers = to_doubles(m, found);
    for (int64_t i = 0; found->tensor.dtype == WEFT_BF16 && i < count_of(found); i++) {
        double error = numbers[i] - expected[i], allowed = fabs(expected[i]) * BF16_EPSILON / 2;
        if (isfinite(error))
            numbers[i] -= fmax(-allowed, fmin(error, allowed));
    }
    assert_close(what, numbers, expected, count_of(found), tolerance_of(WEFT_F32));
}

/* Whether its activations should need no widened copies, which cost passes over memory. */
static bool has_bf16_kernel(const row *r, const weft_executor *executor, bool portable) {
    const weft_op_def *op = executor->op;
    const weft_shape *y = &executor->outputs[0].tensor.shape;
    if (op == &weft_op_softmax || op == &weft_op_softmax_grad)
        return ((const weft_softmax_attributes *)executor->attributes)->axis == y->rank - 1;
    if (op == &weft_op_matmul || op == &weft_op_conv || op == &weft_op_conv_grad_input ||
        op == &weft_op_conv_grad_weights || op == &weft_op_max_pool ||
        op == &weft_op_max_pool_grad || op == &weft_op_average_pool ||
        op == &weft_op_average_pool_grad)
        return !portable && r->tuned;
    return op != &weft_op_attention_grad_scores && executor->outputs[0].tensor.dtype != WEFT_BOOL;
}

static void check_mix(machine *m, machine *reference, const row *r, const trial *t, mix which) {
    int count = t->graph.node_count;
    side mixed = {m, machine_alloc(m, count, sizeof(weft_executor *))};
    side plain = {reference, machine_alloc(m, count, sizeof(weft_executor *))};
    bool has_bf16 = weft_passes(weft_cpu_device_use_bf16(&m->device));
    for (int n = 0; n < count; n++) {
        const weft_node *node = t->graph.nodes[n];
        if (!node->op->mixes_floats)
            continue;
        weft_operand *narrow = inputs_of(m, node, t->values), *wide = inputs_of(m, node, t->values);
        for (int i = 0; i < node->input_count; i++) {
            if (is_narrowed(which, node, i)) {
                weft_operand rounded = converted(m, &narrow[i], WEFT_BF16);
                narrow[i] = in_layout(m, &rounded, NULL);
            }
            if (weft_dtype_is_float(wide[i].tensor.dtype) && wide[i].kind == WEFT_DENSE)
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
                compare(m, what, &found->outputs[i], to_doubles(reference, &expected->outputs[i]));
        if (which == ACTIVATIONS && has_bf16_kernel(r, found, !has_bf16) && !found->kernel->op)
            give_up("%s was widened", what);
        if (which <= INPUT_ACTIVATIONS)
            check_requests(m, node, found, narrow);
    }
}

static void check_row(machine *m, const row *r, const trial *t) {
    machine *reference = open_machine(1, true);
    run_graph(m, &t->graph, t->values);
    m->tolerance = BF16_EPSILON;
    for (mix which = 0; which < (r->large ? OUTPUT_ACTIVATIONS : MIX_COUNT); which++)
        check_mix(m, reference, r, t, which);
    close_machine(reference);
    close_machine(m);
}

static void portable(void **state) {
    machine *m = open_machine(2, true);
    check_row(m, *state, start_trial(m, *state, WEFT_F32));
}

#ifdef WEFT_WITH_ONEDNN
static void onednn(void **state) {
    machine *m = open_machine(1, false);
    check_row(m, *state, start_trial(m, *state, WEFT_F32));
}
#endif

int main(void) {
    int failed = check_rows("portable", portable, NULL);
#ifdef WEFT_WITH_ONEDNN
    failed += check_rows("oneDNN", onednn, NULL);
#endif
    return failed != 0;
}
