/* Walks back from the loss, as the gradients do, and notes for each value the condition under which
 * a gradient arrives there. */
#include "coordinator/step/branches.h"

#include "core/table.h"
#include "ops/match.h"

/* `outer` holds, and `test` has one of its two values. Equal conditions are one object. */
typedef struct condition {
    const struct condition *outer; /* NULL for the condition that always holds */
    const weft_value *test;
    weft_value *holds; /* a bool scalar; NULL for the condition that always holds */
} condition;

typedef struct walk {
    weft_builder *b;
    weft_arena scratch;
    weft_table conditions;
    condition always;
    const condition **arrives; /* by value; NULL for never */
} walk;

static weft_status narrow(walk *w, const condition *outer, weft_value *test, bool negated,
                          const condition **result) {
    const uintptr_t key[] = {(uintptr_t)outer, (uintptr_t)test, negated};
    *result = weft_table_get(&w->conditions, key, sizeof key);
    if (*result)
        return NULL;
    weft_value *holds = weft_reshape(w->b, negated ? weft_not(w->b, test) : test, (weft_shape){0});
    if (outer->holds)
        holds = weft_binary(w->b, WEFT_MIN, outer->holds, holds);
    condition *made;
    WEFT_TRY_NEW(&w->scratch, made, 1);
    *made = (condition){outer, test, holds};
    *result = made;
    return weft_table_put(&w->scratch, &w->conditions, key, sizeof key, made);
}

/* The gradient also arrives at x under `added`. The cases that simplify keep the layers before a
 * branch, which both sides read, free of conditions. */
static weft_status widen(walk *w, const weft_value *x, const condition *added) {
    const condition **known = &w->arrives[x->id], *had = *known;
    if (had == added || had == &w->always || (had && added->outer == had))
        return NULL;
    if (!had || added == &w->always || had->outer == added)
        *known = added;
    else if (had->outer == added->outer && had->test == added->test)
        *known = had->outer;
    else
        return narrow(w, &w->always, weft_binary(w->b, WEFT_MAX, had->holds, added->holds), false,
                      known);
    return NULL;
}

static weft_status pass_back(walk *w, const weft_node *node, const weft_value *output) {
    const condition *arriving = w->arrives[output->id];
    for (int i = 0; arriving && i < node->input_count; i++) {
        const condition *passed = arriving;
        if (!weft_dtype_is_float(node->inputs[i]->dtype))
            continue;
        if (output->is_choice)
            WEFT_TRY(narrow(w, arriving, weft_without_reshape(node->inputs[0]), i == 2, &passed));
        WEFT_TRY(widen(w, node->inputs[i], passed));
    }
    return NULL;
}

static weft_status walk_back(walk *w, const weft_value *loss) {
    const weft_graph *graph = w->b->graph;
    WEFT_TRY_NEW(&w->scratch, w->arrives, graph->value_count);
    w->arrives[loss->id] = &w->always;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; !node->op->detaches && i < node->output_count; i++)
            WEFT_TRY(pass_back(w, node, node->outputs[i]));
    }
    return NULL;
}

void weft_find_reached(weft_builder *b, const weft_value *loss, weft_value *const *wanted,
                       int count, weft_value **reached) {
    walk w = {.b = b};
    bool found = !weft_failed(b) && weft_record(b, walk_back(&w, loss));
    for (int i = 0; i < count; i++) {
        const condition *arrives = found ? w.arrives[wanted[i]->id] : NULL;
        reached[i] = arrives ? arrives->holds : NULL;
    }
    weft_arena_release(&w.scratch);
}
