/* Joining layer and RMS norms with the residual stream around them, on a rank's own graph.
 *
 * A norm takes in the sum before it and the cast after it. Its gradient takes in the sum that makes
 * dy, the addition of the stream's gradient, and the cast and the column sums of the result. If
 * the norm's result is rounded, the gradient reads the normalized rows in bfloat16, so that the
 * float32 stream need not be kept for it.
 *
 * A joined node stands where its first part stood. All ranks must wait for exchanges in one order,
 * so no read of an exchange's result is moved. */
#include "ops/elementwise.h"
#include "ops/fused/residual_norm.h"
#include "ops/match.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"

enum {
    MOST_INPUTS = WEFT_NORM_GRAD_INPUTS + WEFT_NORM_MOST_TERMS,
    MOST_PARTS = 5,
};

/* A joined node in the making, and the nodes that it replaces. */
typedef struct draft {
    weft_edit *edit;
    weft_node node;
    weft_residual_norm_attributes attributes;
    weft_value *inputs[MOST_INPUTS], *outputs[WEFT_NORM_OUTPUTS];
    weft_node *parts[MOST_PARTS], *first;
    int part_count;
} draft;

static void start_draft(draft *d, weft_edit *edit, weft_node *norm, const weft_op_def *op) {
    *d = (draft){edit, *norm, .parts = {norm}, .first = norm, .part_count = 1};
    d->attributes.norm = *(const weft_norm_attributes *)norm->attributes;
    d->attributes.centers = norm->op == &weft_op_layer_norm || norm->op == &weft_op_layer_norm_grad;
    d->node.op = op;
    d->node.attributes = &d->attributes;
    d->node.inputs = d->inputs;
    d->node.outputs = d->outputs;
    d->node.forward = NULL;
    for (int i = 0; i < norm->input_count; i++)
        d->inputs[i] = norm->inputs[i];
    for (int i = 0; i < norm->output_count; i++)
        d->outputs[i] = norm->outputs[i];
}

/* Whether `node` can read x in place of a later node. */
static bool is_at_hand(const weft_value *x, const weft_node *node) {
    return !x->producer || (x->producer->id < node->id && !x->producer->op->exchanges);
}

static bool is_dense_sum(const weft_node *node, int most_terms) {
    bool fits = node && node->op == &weft_op_sum && node->input_count <= most_terms;
    for (int i = 0; fits && i < node->input_count; i++)
        fits = node->inputs[i]->kind == WEFT_DENSE &&
               weft_shape_equal(&node->inputs[i]->shape, &node->outputs[0]->shape);
    return fits && node->input_count > 1;
}

static bool adds_two(const weft_node *node) {
    return is_dense_sum(node, 2);
}

/* The sum that makes input 0, if the joined node can stand in its place. */
static weft_node *leading_sum(const draft *d, int most_terms) {
    weft_node *sum = weft_without_views(d->inputs[0])->producer;
    bool fits = is_dense_sum(sum, most_terms) && sum->section == d->node.section;
    for (int i = 1; fits && i < d->node.input_count; i++)
        fits = is_at_hand(d->inputs[i], sum);
    return fits ? sum : NULL;
}

static void take_terms(draft *d, weft_node *sum) {
    d->first = d->parts[d->part_count++] = sum;
    d->inputs[0] = sum->inputs[0];
    for (int i = 1; i < sum->input_count; i++)
        d->inputs[d->node.input_count++] = sum->inputs[i];
}

/* Makes a reader of x a part, if its result has as many elements as `like`. Returns that result. */
static weft_value *take_reader(draft *d, const weft_value *x, weft_reader_test *test,
                               const weft_value *like) {
    weft_node *reader = weft_find_reader(d->edit, x, test);
    if (!reader || reader->section != d->node.section ||
        weft_shape_count(&reader->outputs[0]->shape) != weft_shape_count(&like->shape))
        return NULL;
    d->parts[d->part_count++] = reader;
    return reader->outputs[0];
}

/* Gives an output that no part has a value, which nothing reads yet. */
static weft_status fill_output(draft *d, int output, weft_dtype dtype, const weft_value *like) {
    weft_value value = {.dtype = dtype, .shape = like->shape, .micro_batch = like->micro_batch};
    return d->outputs[output] ? NULL
                              : weft_graph_add_value(d->edit->graph, &value, &d->outputs[output]);
}

static void replace_parts(draft *d) {
    weft_value *read[MOST_PARTS * MOST_INPUTS];
    int read_count = 0;
    for (int p = 0; p < d->part_count; p++) {
        for (int i = 0; i < d->parts[p]->input_count; i++)
            read[read_count++] = d->parts[p]->inputs[i];
        if (d->parts[p] != d->first)
            weft_edit_drop(d->edit, d->parts[p]);
    }
    d->node.output_count = d->node.op->outputs;
    weft_edit_rewrite(d->edit, d->first, &d->node);
    for (int i = 0; i < read_count; i++)
        weft_drop_unread(d->edit, read[i]);
}

static weft_status join_forward(draft *d) {
    const weft_value *y = d->outputs[WEFT_NORM_Y];
    weft_node *sum = leading_sum(d, 2);
    if (sum) {
        take_terms(d, sum);
        d->outputs[WEFT_NORM_SUM] = sum->outputs[0];
    }
    d->outputs[WEFT_NORM_ROUNDED_Y] = take_reader(d, y, weft_is_rounding, y);
    WEFT_TRY(fill_output(d, WEFT_NORM_ROUNDED_Y, WEFT_BF16, y));
    WEFT_TRY(fill_output(d, WEFT_NORM_SUM, d->inputs[0]->dtype, y));
    WEFT_TRY(fill_output(d, WEFT_NORM_NORMALIZED, WEFT_BF16, y));
    replace_parts(d);
    return NULL;
}

static void read_normalized(draft *d) {
    const weft_node *forward = d->inputs[4]->producer; /* of the variance */
    if (!forward || forward->op != &weft_op_residual_norm || d->inputs[1]->dtype != WEFT_F32)
        return;
    d->attributes.is_normalized = forward->outputs[WEFT_NORM_Y]->dtype == WEFT_BF16 ||
                                  weft_edit_reads(d->edit, forward->outputs[WEFT_NORM_ROUNDED_Y]);
    if (d->attributes.is_normalized)
        d->inputs[1] = forward->outputs[WEFT_NORM_NORMALIZED];
}

static void take_residual(draft *d, const weft_node *first) {
    const weft_value *dx = d->outputs[WEFT_NORM_DX];
    weft_node *sum = weft_find_reader(d->edit, dx, adds_two);
    if (!sum || weft_reads_through_reshapes(d->edit, dx) != 1)
        return;
    weft_value *residual = sum->inputs[weft_without_views(sum->inputs[0]) == dx];
    if (!is_at_hand(residual, first) || sum->section != d->node.section)
        return;
    d->attributes.has_residual = true;
    d->inputs[d->node.input_count++] = residual;
    d->parts[d->part_count++] = sum;
    d->outputs[WEFT_NORM_DX] = sum->outputs[0];
}

static weft_status join_backward(draft *d) {
    read_normalized(d);
    weft_node *sum = leading_sum(d, WEFT_NORM_MOST_TERMS);
    if (sum && weft_reads_through_reshapes(d->edit, sum->outputs[0]) != 1)
        sum = NULL;
    take_residual(d, sum ? sum : d->first);
    if (sum)
        take_terms(d, sum);
    const weft_value *dx = d->outputs[WEFT_NORM_DX], *row = d->outputs[WEFT_NORM_DBIAS];
    d->outputs[WEFT_NORM_ROUNDED_DX] = take_reader(d, dx, weft_is_rounding, dx);
    d->outputs[WEFT_NORM_SUMMED_DX] = take_reader(d, dx, weft_sums_columns, row);
    WEFT_TRY(fill_output(d, WEFT_NORM_ROUNDED_DX, WEFT_BF16, dx));
    WEFT_TRY(fill_output(d, WEFT_NORM_SUMMED_DX, WEFT_F32, row));
    replace_parts(d);
    return NULL;
}

static weft_status join(const weft_device *device, weft_arena *scratch, weft_graph *graph) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        bool is_forward = node->op == &weft_op_layer_norm || node->op == &weft_op_rms_norm;
        draft d;
        if (!is_forward && node->op != &weft_op_layer_norm_grad &&
            node->op != &weft_op_rms_norm_grad)
            continue;
        start_draft(&d, &edit, node,
                    is_forward ? &weft_op_residual_norm : &weft_op_residual_norm_grad);
        if (weft_has_kernel_for(device, &d.node))
            WEFT_TRY(is_forward ? join_forward(&d) : join_backward(&d));
    }
    return weft_edit_finish(&edit);
}

weft_status weft_join_residuals(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = weft_device_has_kernel(device, &weft_op_residual_norm)
                             ? join(device, &scratch, graph)
                             : NULL;
    weft_arena_release(&scratch);
    return status;
}
