/* Copies the nodes that follow the last sums over the samples out of a probe, and later evaluates
 * them on the data set's totals. */
#include "onnx/intent/loss/formula.h"

#include <math.h>
#include <stdlib.h>

#include "core/table.h"
#include "onnx/intent/loss/early_divisor.h"
#include "ops/ops.h"
#include "ops/training/loss.h"

/* The loss comes first, and every part after the first part that reads it. */
typedef struct part {
    weft_dtype dtype;
    weft_shape shape;
    const weft_op_def *op; /* NULL for a term, which validation adds up */
    const void *attributes;
    int *inputs, input_count;
    int order;            /* of its node in the graph */
    bool is_sum;          /* a term that grows with the samples. Any other is averaged over them */
    const char *division; /* of a sum that is added up times its early divisor, part `divisor` */
    int divisor;
} part;

struct weft_loss_formula {
    part *parts;
    int count;
    bool exact;
    int64_t fixed_rows; /* if the model takes only batches of that size; otherwise 0 */
    weft_evaluator evaluate;
};

typedef struct extraction {
    weft_arena *arena;
    weft_probe *probe;
    const weft_probe *doubled_probe; /* or NULL */
    bool *weighted;                  /* by value */
    weft_table indices;              /* from a value to its part's index */
    const weft_value **values;       /* by part */
    const weft_value **doubled;      /* by part: the same at twice the batch size, or NULL */
    weft_loss_formula *formula;
} extraction;

static weft_value *mean_of(weft_builder *b, weft_value *output) {
    weft_loss loss = weft_build_loss(b, WEFT_LOSS_OUTPUT, output, NULL, (weft_loss_form){0});
    return weft_loss_mean(b, &loss);
}

static weft_status add_part(extraction *e, const weft_value *x, const weft_value *doubled,
                            int *index) {
    int *known = weft_table_get(&e->indices, &x, sizeof(weft_value *));
    if (known) {
        *index = *known;
        return NULL;
    }
    int values = *index = e->formula->count, partners = values;
    WEFT_TRY_APPEND(&e->probe->arena, e->values, values, x);
    WEFT_TRY_APPEND(&e->probe->arena, e->doubled, partners, doubled);
    WEFT_TRY_APPEND(e->arena, e->formula->parts, e->formula->count,
                    (part){x->dtype, .shape = x->shape});
    WEFT_TRY_POINTER(known = weft_arena_copy(&e->probe->arena, index, 1, sizeof *index));
    return weft_table_put(&e->probe->arena, &e->indices, &x, sizeof(weft_value *), known);
}

static double first_number(const weft_value *constant) {
    double number;
    weft_convert(&number, WEFT_F64, constant->data, constant->dtype, 1);
    return number;
}

/* A constant is a setting, or else counts the batch's elements, as a mean's divisor does. */
static bool classify_constant(const weft_value *x, const weft_value *doubled, part *term) {
    if (!doubled || weft_is_same_constant(x, doubled))
        return true;
    term->is_sum = true;
    return doubled->data && weft_shape_count(&x->shape) == 1 &&
           fabs(first_number(doubled) / first_number(x) - 2) < 1e-6;
}

static bool reads_single_samples(const weft_probe *probe, const weft_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (weft_has_sample_axis(weft_mark_of(probe, node->inputs[i])))
            return true;
    return false;
}

/* Leaves `division` NULL if the sum has none. */
static weft_status add_early_divisor(extraction *e, const weft_node *sum, part *term) {
    const char *origin = weft_find_early_division(e->probe, sum);
    const weft_value *divisor = origin ? weft_divisor_at(&e->probe->graph, origin) : NULL;
    const weft_value *doubled =
        divisor && e->doubled_probe ? weft_divisor_at(&e->doubled_probe->graph, origin) : NULL;
    if (!divisor || (e->doubled_probe && !doubled))
        return NULL;
    WEFT_TRY_POINTER(term->division = weft_arena_string(e->arena, origin));
    term->order = sum->id;
    return add_part(e, divisor, doubled, &term->divisor);
}

/* Makes a part a term, or a node whose inputs become parts. Clears `exact` if it can be neither. */
static weft_status classify(extraction *e, int index) {
    const weft_value *x = e->values[index], *doubled = e->doubled[index];
    const weft_sample_mark *mark = weft_mark_of(e->probe, x);
    const weft_node *node = x->producer, *partner = doubled ? doubled->producer : node;
    part made = e->formula->parts[index];
    bool fits = weft_shape_count(&x->shape) <= WEFT_MAX_FOLDED_ELEMENTS &&
                (!doubled || weft_shape_equal(&x->shape, &doubled->shape));
    if (mark->kind == WEFT_NO_SAMPLES) {
        fits =
            fits && (x->data ? classify_constant(x, doubled, &made) : !node || e->weighted[x->id]);
    } else if (weft_has_sample_axis(mark)) {
        fits = false;
    } else if (reads_single_samples(e->probe, node)) {
        made.is_sum = true;
        if (!mark->summed)
            WEFT_TRY(add_early_divisor(e, node, &made));
        fits = fits && (mark->summed || made.division);
    } else if ((fits = fits && node->outputs[0] == x && partner && partner->op == node->op &&
                       partner->input_count == node->input_count)) {
        made.op = node->op;
        made.order = node->id;
        made.input_count = node->input_count;
        WEFT_TRY_POINTER(made.attributes = weft_arena_copy(e->arena, node->attributes, 1,
                                                           node->op->attributes_size));
        WEFT_TRY_NEW(e->arena, made.inputs, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            WEFT_TRY(
                add_part(e, node->inputs[i], doubled ? partner->inputs[i] : NULL, &made.inputs[i]));
    }
    e->formula->parts[index] = made;
    e->formula->exact = fits;
    return NULL;
}

/* Appends the output's mean to a probe, and traces that too. */
static weft_status add_mean(weft_probe *probe, int output, const weft_value **mean) {
    *mean = mean_of(&probe->builder, probe->import.outputs[output]);
    WEFT_TRY(weft_builder_finish(&probe->builder));
    return weft_trace_batch(probe);
}

weft_status weft_find_loss_formula(weft_arena *arena, weft_probes *probes, int output,
                                   const weft_loss_formula **found) {
    extraction e = {arena, .probe = &probes->first};
    const weft_value *mean, *doubled = NULL;
    int root;
    WEFT_TRY_NEW(arena, e.formula, 1);
    *e.formula = (weft_loss_formula){.exact = true, .evaluate = probes->feed->evaluate};
    *found = e.formula;
    WEFT_TRY(add_mean(e.probe, output, &mean));
    e.doubled_probe = weft_probes_doubled(probes);
    if (e.doubled_probe)
        WEFT_TRY(add_mean(&probes->doubled, output, &doubled));
    else
        e.formula->fixed_rows = e.probe->rows;
    WEFT_TRY(
        weft_graph_find_dependents(&e.probe->arena, &e.probe->graph, WEFT_VARIABLE, &e.weighted));
    WEFT_TRY(add_part(&e, mean, doubled, &root));
    for (int i = 0; i < e.formula->count && e.formula->exact; i++)
        WEFT_TRY(classify(&e, i));
    if (!e.formula->exact) {
        e.formula->parts[root] = (part){mean->dtype, .shape = mean->shape};
        e.formula->count = 1;
    }
    return NULL;
}

weft_value *weft_loss_formula_terms(weft_builder *b, const weft_loss_formula *formula,
                                    weft_value *output, int64_t rows) {
    weft_value **values = weft_builder_alloc(b, formula->count, sizeof(weft_value *));
    weft_value **terms = weft_builder_alloc(b, formula->count, sizeof(weft_value *));
    int count = 0;
    if (!values || !terms)
        return &b->poison;
    values[0] = mean_of(b, output);
    for (int p = 0; p < formula->count && !weft_failed(b); p++) {
        const part *own = &formula->parts[p];
        const weft_node *node = values[p]->producer;
        weft_value *divisor = own->division ? weft_divisor_at(b->graph, own->division) : NULL;
        if (!weft_shape_equal(&own->shape, &values[p]->shape) || (own->division && !divisor) ||
            (own->op && !(node && node->op == own->op && node->input_count == own->input_count)))
            return weft_reject(b, "the loss is computed in another way for a batch of this size; "
                                  "choose a --batch that divides the validation data");
        for (int i = 0; i < own->input_count; i++)
            values[own->inputs[i]] = node->inputs[i];
        if (own->op)
            continue;
        weft_value *term =
            weft_reshape(b, weft_cast(b, values[p], WEFT_F64), weft_shape_flat_1d(&own->shape));
        if (divisor) {
            values[own->divisor] = divisor;
            term =
                weft_mul(b, term, weft_reshape(b, weft_cast(b, divisor, WEFT_F64), WEFT_SHAPE(1)));
        }
        terms[count++] = own->is_sum ? term : weft_scale(b, term, (double)rows);
    }
    return weft_concat(b, terms, count, 0);
}

static int by_order(const void *a, const void *b) {
    return (*(const part *const *)a)->order - (*(const part *const *)b)->order;
}

/* A part's value from the totals of the sums, and from their means over the batches.
 *
 * A model with a fixed batch size has written that size into its divisors, so the loss comes from
 * the means. But a ratio of sums with no such divisor below it, such as a Dice score, comes from
 * the totals, as do counts. For any other model both values are the same. */
typedef struct folded {
    weft_value *total, *mean;
    bool has_sum, has_divisor;
} folded;

static weft_value *divide_by(weft_builder *b, weft_value *x, double divisor) {
    return weft_div(b, x, weft_scalar_like(b, x, divisor));
}

static bool is_count(const weft_value *x) {
    return !weft_dtype_is_float(x->dtype) && x->dtype != WEFT_BOOL;
}

static folded fold_term(weft_builder *b, const part *term, const double *totals, double samples,
                        double batches) {
    weft_value *total =
        divide_by(b, weft_constant(b, WEFT_F64, term->shape, totals), term->is_sum ? 1 : samples);
    weft_value *mean = term->is_sum ? divide_by(b, total, batches) : total;
    if (!weft_dtype_is_float(term->dtype))
        mean = total = weft_unary(b, WEFT_ROUND, total);
    return (folded){weft_cast(b, total, term->dtype), weft_cast(b, mean, term->dtype),
                    .has_sum = term->is_sum};
}

static weft_status fold_node(weft_builder *b, const part *node, const folded *parts, double batches,
                             folded *result) {
    weft_value **totals, **means;
    WEFT_TRY_NEW(b->graph->arena, totals, node->input_count);
    WEFT_TRY_NEW(b->graph->arena, means, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        const folded *input = &parts[node->inputs[i]];
        totals[i] = input->total;
        means[i] = input->mean;
        result->has_sum |= input->has_sum;
        result->has_divisor |= input->has_divisor;
    }
    bool divides = node->op == &weft_op_binary &&
                   ((const weft_binary_attributes *)node->attributes)->function == WEFT_DIV;
    bool is_ratio = divides && parts[node->inputs[0]].has_sum && parts[node->inputs[1]].has_sum;
    result->has_divisor |= divides && !is_ratio;
    result->total =
        weft_apply(b, node->op, node->attributes, &node->shape, totals, node->input_count);
    if (is_ratio && !result->has_divisor)
        result->mean = result->total;
    else if (node->op == &weft_op_cast && weft_dtype_is_float(node->dtype) &&
             is_count(parts[node->inputs[0]].total))
        result->mean = divide_by(b, result->total, batches);
    else
        result->mean =
            weft_apply(b, node->op, node->attributes, &node->shape, means, node->input_count);
    return NULL;
}

static void divide_late(weft_builder *b, folded *sum, const folded *divisor) {
    sum->total = weft_div(b, sum->total, weft_reshape(b, divisor->total, (weft_shape){0}));
    sum->has_divisor = divisor->has_divisor;
    sum->mean = sum->has_divisor
                    ? weft_div(b, sum->mean, weft_reshape(b, divisor->mean, (weft_shape){0}))
                    : sum->total;
}

/* Builds the formula on constants, which the builder folds. */
static weft_status fold(weft_builder *b, const weft_loss_formula *formula, const double *totals,
                        double samples, double *loss) {
    double batches = formula->fixed_rows ? samples / (double)formula->fixed_rows : 1;
    folded *parts;
    const part **nodes;
    int count = 0;
    WEFT_TRY_NEW(b->graph->arena, parts, formula->count);
    WEFT_TRY_NEW(b->graph->arena, nodes, formula->count);
    for (int p = 0; p < formula->count; p++) {
        const part *own = &formula->parts[p];
        if (own->op || own->division)
            nodes[count++] = own;
        if (!own->op) {
            parts[p] = fold_term(b, own, totals, samples, batches);
            totals += weft_shape_count(&own->shape);
        }
    }
    qsort((void *)nodes, (size_t)count, sizeof(part *), by_order);
    for (int n = 0; n < count; n++) {
        folded *result = &parts[nodes[n] - formula->parts];
        if (nodes[n]->division)
            divide_late(b, result, &parts[nodes[n]->divisor]);
        else
            WEFT_TRY(fold_node(b, nodes[n], parts, batches, result));
    }
    *loss = !weft_failed(b) && parts[0].mean->data ? first_number(parts[0].mean) : NAN;
    return NULL;
}

weft_status weft_loss_formula_value(const weft_loss_formula *formula, const double *totals,
                                    double samples, double *loss) {
    weft_arena scratch = {0};
    weft_builder b;
    weft_graph graph = {.arena = &scratch};
    weft_builder_start(&b, &graph, formula->evaluate);
    weft_status status = fold(&b, formula, totals, samples, loss);
    status = weft_first_error(status, weft_builder_finish(&b));
    weft_arena_release(&scratch);
    return status;
}
