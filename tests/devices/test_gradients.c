/* Every row's gradients against central differences, in float64. */
#include <math.h>

#include "tests/devices/rows.h"

#define NUDGE 1e-6
/* An input that has more elements is probed at about this many. */
#define PROBES 64

/* The sum of seed times result, with one element of one input moved. */
static double loss_at(const trial *t, const weft_value *input, int64_t element, double nudge) {
    machine *m = open_machine(1, true);
    weft_graph forward = t->graph;
    forward.node_count = t->result->producer->id + 1;
    weft_operand *values = machine_alloc(m, forward.value_count, sizeof *values);
    memcpy(values, t->values, (size_t)forward.value_count * sizeof *values);
    double *numbers = to_doubles(m, &values[input->id]);
    numbers[element] += nudge;
    values[input->id] = from_doubles(m, WEFT_F64, input->shape, numbers);
    run_graph(m, &forward, values);
    const double *result = to_doubles(m, &values[t->result->id]);
    const double *seed = to_doubles(m, &values[t->seed->id]);
    double loss = 0;
    for (int64_t i = 0; i < weft_shape_count(&t->result->shape); i++)
        loss += seed[i] * result[i];
    close_machine(m);
    return loss;
}

static void check_input(machine *m, const trial *t, int input) {
    const weft_value *x = t->inputs[input];
    int64_t count = weft_shape_count(&x->shape);
    if (count == 0)
        return;
    assert_non_null(t->gradients[input]);
    const double *gradient = to_doubles(m, &t->values[t->gradients[input]->id]);
    for (int64_t i = 0; i < count; i += count / PROBES | 1) {
        double slope = (loss_at(t, x, i, NUDGE) - loss_at(t, x, i, -NUDGE)) / (2 * NUDGE);
        if (!(fabs(gradient[i] - slope) <= 1e-6 * (1 + fabs(slope))))
            give_up("input %d, element %lld: the gradient is %.10g, the difference %.10g", input,
                    (long long)i, gradient[i], slope);
    }
}

static void gradients_match_differences(void **state) {
    const row *r = *state;
    machine *m = open_machine(1, true);
    const trial *t = start_trial(m, r, WEFT_F64);
    run_graph(m, &t->graph, t->values);
    for (int i = 0; t->seed && i < MAX_ROW_INPUTS; i++)
        if (r->inputs[i].kind == REAL)
            check_input(m, t, i);
    close_machine(m);
}

static bool has_gradient(const row *r) {
    machine *m = open_machine(1, true);
    bool has = start_trial(m, r, WEFT_F64)->graph.output_count > 1 && !(r->op && r->op->mutates);
    close_machine(m);
    return has && !r->large;
}

int main(void) {
    return check_rows("gradients", gradients_match_differences, has_gradient) != 0;
}
