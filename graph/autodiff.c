/* Reverse-mode differentiation, as a pass that appends nodes. */
#include "graph/passes.h"

/* What is known of one value of the forward graph. */
typedef struct adjoint {
    bool active;        /* it depends, in floating point, on a wanted value */
    int first_reader;   /* the node after whose rule no more terms can come */
    weft_value **terms; /* of its gradient, one from each reader */
    int term_count;
} adjoint;

typedef struct differentiation {
    weft_builder *b;
    weft_sum_builder sum;
    weft_arena scratch;
    adjoint *adjoints;
} differentiation;

static void mark_active(differentiation *d, const weft_graph *graph) {
    for (int n = graph->node_count - 1; n >= 0; n--)
        for (int i = 0; i < graph->nodes[n]->input_count; i++)
            d->adjoints[graph->nodes[n]->inputs[i]->id].first_reader = n;
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        bool active = false;
        for (int i = 0; i < node->input_count; i++)
            active = active || d->adjoints[node->inputs[i]->id].active;
        for (int i = 0; active && !node->op->detaches && i < node->output_count; i++)
            d->adjoints[node->outputs[i]->id].active = weft_dtype_is_float(node->outputs[i]->dtype);
    }
}

static weft_status add_term(differentiation *d, const weft_value *value, weft_value *term) {
    adjoint *entry = &d->adjoints[value->id];
    if (!entry->active)
        return NULL;
    if (!term || term->dtype != value->dtype || !weft_shape_equal(&term->shape, &value->shape))
        return weft_fail("a gradient is missing, or has another type or shape than its value");
    WEFT_TRY_APPEND(&d->scratch, entry->terms, entry->term_count, term);
    return NULL;
}

/* Adds up the terms that a value has, once. NULL if it has none. */
static weft_value *gradient_of(differentiation *d, const weft_value *value) {
    adjoint *entry = &d->adjoints[value->id];
    if (entry->term_count == 0)
        return NULL;
    if (entry->term_count > 1)
        entry->terms[0] = d->sum(d->b, entry->terms, entry->term_count);
    entry->term_count = 1;
    weft_value *gradient = entry->terms[0];
    if (value->name && !gradient->name)
        gradient->name = weft_arena_printf(d->b->graph->arena, "%s@GRAD", value->name);
    return gradient;
}

static weft_status apply_rule(differentiation *d, const weft_node *node) {
    weft_value **dy, **dx;
    bool reached = false;
    WEFT_TRY_NEW(&d->scratch, dy, node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        dy[i] = gradient_of(d, node->outputs[i]);
        reached = reached || dy[i];
        if (dy[i] && (!node->op->gradient || i >= node->output_count - node->op->saved))
            return weft_refuse("it lies between a parameter and the loss, but %s has no gradient",
                               node->op->name);
    }
    if (!reached)
        return NULL;
    WEFT_TRY_NEW(&d->scratch, dx, node->input_count);
    node->op->gradient(d->b, node, dy, dx);
    for (int i = 0; i < node->input_count && !weft_failed(d->b); i++)
        WEFT_TRY(add_term(d, node->inputs[i], dx[i]));
    return NULL;
}

static weft_status differentiate(differentiation *d, weft_value *result, weft_value *seed,
                                 weft_value *const *wanted, int count) {
    weft_builder *b = d->b;
    WEFT_TRY_NEW(&d->scratch, d->adjoints, b->graph->value_count);
    for (int i = 0; i < count; i++)
        d->adjoints[wanted[i]->id].active = true;
    mark_active(d, b->graph);
    WEFT_TRY(add_term(d, result, seed));
    for (int n = b->graph->node_count - 1; n >= 0 && !weft_failed(b); n--) {
        weft_node *node = b->graph->nodes[n];
        b->origin = node->origin;
        b->site = node->site = n;
        WEFT_TRY(apply_rule(d, node));
        /* Sum as early as can be: it frees the terms, and lets a gradient's exchange start. */
        for (int i = 0; i < node->input_count; i++)
            if (d->adjoints[node->inputs[i]->id].first_reader == n)
                gradient_of(d, node->inputs[i]);
    }
    return NULL;
}

void weft_differentiate(weft_builder *b, weft_value *result, weft_value *seed,
                        weft_value *const *wanted, int count, weft_sum_builder sum,
                        weft_value **gradients) {
    differentiation d = {.b = b, .sum = sum};
    const char *origin = b->origin;
    b->section = WEFT_BACKWARD;
    if (!weft_failed(b))
        weft_record(b, differentiate(&d, result, seed, wanted, count));
    for (int i = 0; i < count; i++)
        gradients[i] = d.adjoints && !weft_failed(b) ? gradient_of(&d, wanted[i]) : &b->poison;
    b->origin = origin;
    weft_arena_release(&d.scratch);
}
