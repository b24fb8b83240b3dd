/* Lowering each node at both batch sizes, and refusing one that pins the exported size. */
#include "onnx/import/fixed_batch.h"

#include "onnx/import/refit.h"

#include <inttypes.h>

static void lower_and_trace(weft_builder *b, weft_onnx_scope *scope, weft_onnx_refit *refit,
                            const weft_onnx_node *node) {
    int first = b->graph->node_count;
    weft_onnx_lower_node(b, scope, node);
    for (int i = first; scope == refit->traced && i < b->graph->node_count && !weft_failed(b); i++)
        weft_record(b, weft_onnx_trace_primitive(refit, b->graph->nodes[i]));
}

static bool has_subgraph(const weft_onnx_node *node) {
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].graph)
            return true;
    return false;
}

/* Ids that name samples were written for the exported ones, unless they grew with the batch. From
 * size 1 that proves nothing, since arange(1) is a lone 0, which broadcasts. */
static bool may_name_exported_samples(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    bool indexes = !strncmp(node->type, "Gather", strlen("Gather")) ||
                   !strncmp(node->type, "Scatter", strlen("Scatter"));
    return indexes && weft_onnx_samples_in(scope, node->inputs[0]) &&
           (scope->refit->exported_batch == 1 || weft_onnx_batch_axis(scope, node->inputs[1]) < 0);
}

/* A node may mix samples, as a softmax over the batch does, if it would in the user's own model.
 * That is not known where a constant may have fitted by accident, or once an axis was a guess. */
static bool must_keep_apart(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    if (weft_node_is(node, "BatchNormalization"))
        return weft_onnx_batch_axis(scope, node->inputs[0]) != 0;
    return scope->refit->guess || has_subgraph(node) || may_name_exported_samples(scope, node) ||
           (weft_node_is(node, "Reshape") && !weft_onnx_is_dynamic(scope, node->inputs[1]));
}

/* Ids may be smaller than the data, so those for the exported samples would skip the others. */
static bool scatters_into_first_samples(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    return (weft_node_is(node, "ScatterElements") || weft_node_is(node, "Scatter")) &&
           weft_onnx_batch_axis(scope, node->inputs[0]) >= 0 &&
           weft_onnx_batch_axis(scope, node->inputs[1]) < 0;
}

static bool follows_batch(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    if (!strncmp(node->type, "Sequence", strlen("Sequence")) && !has_subgraph(node))
        return true; /* these only pass tensors on */
    if (scatters_into_first_samples(scope, node))
        return false;
    bool reads_samples = false;
    int data_inputs = weft_node_is(node, "CastLike") ? 1 : node->input_count;
    if (!weft_node_is(node, "Shape") && !weft_node_is(node, "Size"))
        for (int i = 0; i < data_inputs; i++)
            reads_samples |= weft_onnx_batch_axis(scope, node->inputs[i]) >= 0;
    for (int i = 0; i < node->output_count; i++) {
        const char *name = node->outputs[i];
        const weft_value *value = weft_onnx_value_in(scope->refit->traced, name);
        const weft_placement *split = weft_onnx_samples_in(scope, name);
        int axis = weft_onnx_batch_axis(scope, name);
        bool traced = weft_onnx_traced(scope->refit, value) != NULL;
        bool lost =
            traced ? !split || split->axis != axis
                   : axis >= 0 && weft_node_is(node, "Reshape") && value->role != WEFT_CONSTANT;
        if (axis == WEFT_OUT_OF_PROPORTION || (lost && must_keep_apart(scope, node)) ||
            (axis == WEFT_NO_BATCH_AXIS && reads_samples && value && i == 0 && !has_subgraph(node)))
            return false;
    }
    return true;
}

/* Constants within subgraphs are not refitted, so what those compute from `first` on must have
 * followed the batch by itself. */
static bool subgraphs_follow_batch(const weft_onnx_scope *scope, int first) {
    const weft_onnx_refit *refit = scope->refit;
    bool follows = scope->counts->result_count == refit->exported.counts->result_count;
    for (int i = first; follows && i < scope->counts->result_count; i++) {
        const weft_placement *split = weft_onnx_traced(refit, refit->traced->counts->results[i]);
        const weft_value *now = scope->counts->results[i];
        const weft_value *then = refit->exported.counts->results[i];
        if (!split || split->kind != WEFT_SPLIT)
            continue;
        weft_shape expected = then->shape;
        expected.dims[split->axis] =
            expected.dims[split->axis] / refit->exported_batch * refit->batch;
        follows = weft_shape_equal(&expected, &now->shape);
    }
    return follows;
}

/* A node that joins samples with, say, a weight expanded to the exported size is not to blame. */
static const weft_onnx_node *culprit(const weft_onnx_scope *scope, const weft_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_onnx_binding *input = weft_onnx_binding_of(scope, node->inputs[i]);
        if (input && input->producer && input->value && input->value->shape.rank > 1 &&
            input->value->shape.dims[0] == scope->refit->exported_batch &&
            weft_onnx_batch_axis(scope, node->inputs[i]) == WEFT_NO_BATCH_AXIS)
            return input->producer;
    }
    return node;
}

static void refuse(weft_builder *b, const weft_onnx_refit *refit, const weft_onnx_node *pin) {
    weft_status cause = weft_builder_finish(b);
    weft_status refusal = weft_refuse(
        "%s node %s pins the batch size to the exported %" PRId64 ", but a batch has %" PRId64
        " samples%s%s%s; export the model with a dynamic batch axis (dynamic_shapes or "
        "dynamic_axes in torch.onnx.export), or feed it only batches of %" PRId64,
        pin->type, pin->name, refit->exported_batch, refit->batch, cause ? " (" : "",
        cause ? weft_status_message(cause) : "", cause ? ")" : "", refit->exported_batch);
    weft_status_free(cause);
    b->origin = "";
    weft_record(b, refusal);
}

/* A GatherND that was recognised as a reshape at the exported size is refitted as one. */
static const weft_onnx_node *as_recognised(weft_builder *b, const weft_onnx_scope *exported,
                                           const weft_onnx_node *node) {
    if (!weft_node_is(node, "GatherND"))
        return node;
    weft_value *x = weft_onnx_value_in(exported, node->inputs[0]);
    const weft_value *y = weft_onnx_value_in(exported, node->outputs[0]);
    const weft_node *producer = y ? y->producer : NULL;
    if (!producer || producer->op != &weft_op_reshape || producer->inputs[0] != x)
        return node;
    weft_onnx_node *reshape = weft_builder_alloc(b, 1, sizeof *reshape);
    if (!reshape)
        return node;
    *reshape = *node;
    reshape->type = "Reshape";
    reshape->attribute_count = 0;
    return reshape;
}

void weft_onnx_refit_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node) {
    weft_onnx_refit *refit = scope->refit;
    int first_result = scope->counts->result_count;
    lower_and_trace(&refit->builder, &refit->exported, refit, node);
    b->origin = "";
    if (!weft_record(b, weft_builder_finish(&refit->builder)) || node->unused)
        return;
    if (node->input_count > 1 && !weft_onnx_is_dynamic(scope, node->inputs[1]))
        node = as_recognised(b, &refit->exported, node);
    lower_and_trace(b, scope, refit, node);
    /* BatchNorm has refusals of its own, which the import at the exported size does not meet. */
    if (weft_failed(b)
            ? !weft_node_is(node, "BatchNormalization")
            : !follows_batch(scope, node) || !subgraphs_follow_batch(scope, first_result))
        refuse(b, refit, culprit(scope, node));
    for (int i = 0; i < node->output_count && !weft_failed(b); i++)
        weft_record(b, weft_onnx_trace_plain_axis(scope, node->outputs[i]));
}

/* A guess was right if the samples stayed apart, and come out one after the other. */
void weft_onnx_check_refitted_output(weft_builder *b, const weft_onnx_scope *scope,
                                     const char *name) {
    const weft_placement *split = weft_onnx_samples_in(scope, name);
    if (scope->refit->guess && split && (split->axis != 0 || split->outer != 1))
        refuse(b, scope->refit, scope->refit->guess);
}

static bool has_other_batch(const weft_onnx_import *import, int input) {
    const weft_shape *fixed = &import->model->inputs[input].shape;
    const weft_shape *fed = &import->inputs[input]->shape;
    return fixed->rank && fed->rank && fixed->dims[0] > 0 && fixed->dims[0] != fed->dims[0];
}

weft_status weft_onnx_start_refit(weft_builder *b, weft_onnx_scope *scope) {
    const weft_onnx_model *model = scope->import->model;
    weft_onnx_refit *refit;
    weft_value **inputs;
    WEFT_TRY_NEW(scope->scratch, refit, 1);
    WEFT_TRY_NEW(scope->scratch, inputs, model->input_count);
    for (int i = 0; i < model->input_count; i++) {
        if (!has_other_batch(scope->import, i))
            continue;
        refit->batch = scope->import->inputs[i]->shape.dims[0];
        refit->exported_batch = model->inputs[i].shape.dims[0];
        scope->refit = refit;
        scope->adjust_inputs = weft_onnx_refit_inputs;
    }
    if (!scope->refit)
        return NULL;
    refit->graph.arena = scope->scratch;
    weft_builder_start(&refit->builder, &refit->graph, b->evaluate);
    refit->builder.values_left = b->values_left;
    refit->builder.bytes_left = b->bytes_left;
    for (int i = 0; i < model->input_count; i++) {
        weft_value *fed = inputs[i] = scope->import->inputs[i];
        weft_shape shape = fed->shape;
        shape.dims[0] = model->inputs[i].shape.dims[0];
        if (has_other_batch(scope->import, i))
            inputs[i] = weft_input(&refit->builder, model->inputs[i].name, fed->dtype, shape);
    }
    WEFT_TRY(weft_builder_finish(&refit->builder));
    refit->import = *scope->import;
    refit->import.inputs = inputs;
    refit->import.batch_norm = WEFT_BATCH_NORM_FROZEN; /* which takes a single sample too */
    refit->exported = (weft_onnx_scope){.scratch = scope->scratch, .import = &refit->import};
    WEFT_TRY(weft_onnx_open_scope(scope->scratch, &refit->exported));
    refit->traced = refit->exported_batch > 1 ? &refit->exported : scope;
    refit->bounds[1] = refit->exported_batch > 1 ? refit->exported_batch : refit->batch;
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(weft_onnx_trace_plain_axis(scope, model->inputs[i].name));
    return NULL;
}
