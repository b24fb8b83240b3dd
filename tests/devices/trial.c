/* From a row to a graph with its gradients and its data. */
#include <math.h>

#include "core/random.h"
#include "graph/passes.h"
#include "tests/devices/rows.h"

static weft_operand draw(machine *m, const weft_value *value, const row_input *input, int stream) {
    int64_t count = weft_shape_count(&value->shape);
    double *numbers = machine_alloc(m, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++) {
        double uniform = weft_random_uniform(weft_random_key(1, (uint64_t)stream), (uint64_t)i);
        numbers[i] = (float)(input->low + (input->high - input->low) * uniform);
        numbers[i] = weft_dtype_is_float(value->dtype) ? numbers[i] : floor(numbers[i]);
    }
    return from_doubles(m, value->dtype, value->shape, numbers);
}

static void add_gradients(weft_builder *b, const row *r, trial *t, int input_count) {
    weft_value *wanted[MAX_ROW_INPUTS], *gradients[MAX_ROW_INPUTS];
    int count = 0;
    for (int i = 0; i < input_count; i++)
        if (r->inputs[i].kind == REAL)
            wanted[count++] = t->inputs[i];
    t->seed = weft_input(b, "seed", t->result->dtype, t->result->shape);
    weft_differentiate(b, t->result, t->seed, wanted, count, weft_sum, gradients);
    for (int i = 0, next = 0; i < input_count; i++) {
        t->gradients[i] = r->inputs[i].kind == REAL ? gradients[next++] : NULL;
        if (t->gradients[i])
            weft_mark_output(b, "a gradient", t->gradients[i]);
    }
}

static void build(weft_builder *b, const row *r, trial *t, int input_count) {
    if (r->build) {
        t->result = r->build(b, t->inputs);
    } else {
        const weft_node *node =
            weft_emit(b, r->op, r->attributes, &r->shape, t->inputs, input_count);
        t->result = node->output_count ? node->outputs[0] : NULL;
    }
    for (int i = 0; i < input_count; i++)
        if (t->inputs[i]->role == WEFT_VARIABLE)
            weft_mark_output(b, "a variable", t->inputs[i]);
    if (!t->result)
        return;
    weft_mark_output(b, "the result", t->result);
    if (weft_dtype_is_float(t->result->dtype))
        add_gradients(b, r, t, input_count);
}

trial *start_trial(machine *m, const row *r, weft_dtype real) {
    trial *t = machine_alloc(m, 1, sizeof *t);
    t->graph.arena = &m->arena;
    weft_builder b;
    weft_builder_start(&b, &t->graph, NULL);
    int count = 0;
    for (; count < MAX_ROW_INPUTS && r->inputs[count].kind != ABSENT; count++) {
        const row_input *input = &r->inputs[count];
        weft_dtype dtype = input->kind == REAL ? real : input->dtype;
        t->inputs[count] =
            r->op && weft_op_mutates(r->op, count)
                ? weft_variable(&b, "variable", dtype, input->shape, (weft_source){0})
                : weft_input(&b, "input", dtype, input->shape);
    }
    build(&b, r, t, count);
    assert_ok(weft_builder_finish(&b));

    t->values = machine_alloc(m, t->graph.value_count, sizeof *t->values);
    for (int i = 0; i < count; i++)
        t->values[t->inputs[i]->id] = draw(m, t->inputs[i], &r->inputs[i], i);
    if (t->seed)
        t->values[t->seed->id] = draw(m, t->seed, &(row_input){.low = -1, .high = 2}, count);
    return t;
}

int check_rows(const char *group, CMUnitTestFunction check, bool (*applies)(const row *r)) {
    return check_table(rows, row_count, group, check, applies);
}

int check_table(const row *table, int length, const char *group, CMUnitTestFunction check,
                bool (*applies)(const row *r)) {
    struct CMUnitTest *tests = calloc((size_t)length, sizeof *tests);
    size_t count = 0;
    for (const row *r = table; tests && r < table + length; r++)
        if (!applies || applies(r))
            tests[count++] = (struct CMUnitTest){
                .name = r->name, .test_func = check, .initial_state = (void *)r};
    int failed = tests ? _cmocka_run_group_tests(group, tests, count, NULL, NULL) : 1;
    free(tests);
    return failed;
}
