/* The default exporter's optimizer folds constants, merges equal initializers, and removes what
 * does not change the output. The recorded calls still name what each node read before that. */
#include "onnx/intent/pytorch/optimized.h"

#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/pytorch/torchscript.h"
#include "onnx/intent/training/dependence.h"
#include "onnx/intent/training/objections.h"

#define UNOPTIMIZED "use weft.export, or export with optimize=False"

typedef struct review {
    weft_inquiry *q;
    weft_table
        holders; /* from a recorded name to an initializer that is it, or is folded from it */
    weft_table defined;   /* the names of the inputs, and of the calls that still have a node */
    weft_table named;     /* the names that calls read */
    bool lost_arithmetic; /* a call reads, or the module returns, a result that is gone */
    bool kept_detach;     /* a detach has its node, so none was removed */
    bool lost_parameter;  /* a recorded parameter is neither held nor named */
} review;

/* What one call reads, by its record. */
typedef struct operands {
    weft_table listed;    /* the names */
    weft_table counts;    /* from each to how many of its reads no node has accounted for yet */
    bool missing;         /* a parameter or buffer that the file lacks */
    bool removed, detach; /* the result of a call that is gone; that of a detach */
} operands;

static const char *kept(const review *r, const char *name) {
    return weft_arena_string(r->q->arena, name);
}

static bool is_held(const review *r, const weft_recorded *tensor) {
    return weft_table_find(&r->holders, tensor->target);
}

/* The optimizer removes a sum with 0 and a product with 1. A clone, as which a dropout of 0 is
 * recorded too, is always removed, and with it the name of what it read. */
static void note_use(review *r, weft_word name) {
    r->lost_arithmetic |=
        !weft_table_word(&r->defined, name) && weft_is_named_after(name, "add clone div mul sub");
}

static weft_status index_call(void *context, const weft_onnx_node *node) {
    review *r = context;
    weft_word name = weft_call_name(node);
    r->kept_detach |= weft_call_is(node, "detach");
    if (weft_table_word(&r->defined, name))
        return NULL;
    WEFT_TRY(weft_table_put(r->q->scratch, &r->defined, name.start, name.length, r));
    for (const char *cursor = NULL; weft_call_next_value(node, &cursor, &name);) {
        note_use(r, name);
        WEFT_TRY(weft_table_put(r->q->scratch, &r->named, name.start, name.length, r));
    }
    return NULL;
}

/* Those that differ are pieces of the parameter, and train as well apart. */
static weft_status check_copies(review *r, const weft_onnx_initializer *folded,
                                const weft_onnx_initializer *other, bool detached) {
    if (!other || other == folded || (!other->folded_from && !other->other_reads) ||
        (other->folded_from && !detached && !weft_onnx_equal(other, folded)))
        return NULL;
    weft_intent_objection objection = {.needed = folded->name,
                                       .learned = detached ? other->name : folded->name};
    return weft_object(r->q, objection,
                       "\"%s\" is the exporter's copy of the tied weight \"%s\", and the two would "
                       "drift apart in training; " UNOPTIMIZED,
                       folded->name, folded->original_name);
}

static weft_status review_folded(review *r, weft_onnx_initializer *folded) {
    weft_inquiry *q = r->q;
    weft_folding folding = weft_folding_of(&q->record, folded);
    if (folding.parameter && weft_dtype_is_float(folded->dtype)) {
        const weft_onnx_initializer *other =
            weft_table_find(&r->holders, folding.parameter->target);
        bool other_is_detached = other && weft_folding_of(&q->record, other).detached;
        WEFT_TRY(other_is_detached ? check_copies(r, other, folded, true)
                                   : check_copies(r, folded, other, folding.detached));
        if (folding.computed)
            WEFT_TRY(weft_object(q,
                                 (weft_intent_objection){.reached = folded->name,
                                                         .learned = folded->name,
                                                         .train = folded->name},
                                 "the exporter computed \"%s\" from the parameter \"%s\", and kept "
                                 "only the result, which would train in its place; " UNOPTIMIZED,
                                 folded->name, folded->original_name));
    }
    weft_word name;
    for (const char *cursor = folded->folded_from; weft_next_quoted(&cursor, &name);)
        if (weft_table_word(&q->record.by_name, name) && !weft_table_word(&q->initializers, name))
            WEFT_TRY(weft_table_put(q->scratch, &r->holders, name.start, name.length, folded));
    return NULL;
}

static weft_status count_read(weft_arena *arena, weft_table *counts, weft_word name, int change,
                              int *total) {
    int *count = weft_table_word(counts, name);
    if (!count) {
        WEFT_TRY_NEW(arena, count, 1);
        WEFT_TRY(weft_table_put(arena, counts, name.start, name.length, count));
    }
    *total = *count += change;
    return NULL;
}

/* In `h.detach().clone()` the optimizer removes both calls, and the reader names only the clone.
 * The reader's stack still quotes the line of source. */
static bool source_detaches(const weft_onnx_node *node) {
    return node->traced_stack && strstr(node->traced_stack, ".detach(");
}

static weft_status read_operands(const review *r, const weft_onnx_node *node, operands *found) {
    weft_word name;
    int total;
    for (const char *cursor = NULL; weft_call_next_value(node, &cursor, &name);) {
        const weft_recorded *tensor = weft_table_word(&r->q->record.by_placeholder, name);
        WEFT_TRY(count_read(r->q->scratch, &found->counts, name, 1, &total));
        WEFT_TRY(weft_table_put(r->q->scratch, &found->listed, name.start, name.length, found));
        found->missing |= tensor && !is_held(r, tensor);
        if (tensor || weft_table_word(&r->defined, name))
            continue;
        found->removed = true;
        found->detach |= weft_is_named_after(name, "detach detach_");
    }
    found->detach |= found->removed && !r->kept_detach && source_detaches(node);
    return NULL;
}

/* The name by which calls know a value. */
static weft_word traced_name(const review *r, const operands *call, const char *value) {
    const weft_inquiry *q = r->q;
    const weft_onnx_initializer *stored = weft_table_find(&q->initializers, value);
    if (!stored)
        return weft_call_name(weft_table_find(&q->producers, value));
    const weft_recorded *tensor = weft_table_find(&q->record.by_name, stored->original_name);
    const char *name =
        tensor && !weft_table_find(&call->listed, value) ? tensor->placeholder : value;
    return (weft_word){name, strlen(name)};
}

/* The node reads a parameter that its call does not name. That is no merger if a view of the
 * parameter was removed, but it can be one if the view was folded. */
static bool is_merged(const review *r, const operands *call, const weft_onnx_initializer *stored) {
    return stored->use == WEFT_ONNX_PARAMETER && stored->other_reads > 1 &&
           (call->missing || !call->removed || (r->lost_parameter && weft_is_uniform(stored)));
}

static weft_status object_to_merger(const review *r, const weft_onnx_node *node,
                                    const weft_onnx_initializer *stored) {
    weft_intent_objection objection = {
        .reached = weft_node_result(node), .learned = stored->name, .train = stored->name};
    return weft_object(r->q, objection,
                       "the exporter merged \"%s\" with an equal tensor of node %s, so they would "
                       "train as one; " UNOPTIMIZED,
                       stored->original_name, node->name);
}

/* A node that the optimizer rewrote has lost its call, so anything may have been removed. */
static weft_status review_rewritten(const review *r, const weft_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_onnx_initializer *stored = weft_table_find(&r->q->initializers, node->inputs[i]);
        if (stored && is_merged(r, &(operands){.removed = true}, stored))
            WEFT_TRY(object_to_merger(r, node, stored));
    }
    return NULL;
}

static weft_status review_input(const review *r, const weft_onnx_node *node, const char *value,
                                operands *call, const char **merged) {
    weft_inquiry *q = r->q;
    weft_word name = traced_name(r, call, value), own = weft_call_name(node);
    if (name.length == own.length && !strncmp(name.start, own.start, own.length))
        return NULL;
    int left = 0;
    WEFT_TRY(count_read(q->scratch, &call->counts, name, -1, &left));
    if (left >= 0)
        return NULL;
    weft_intent_objection objection = {.reached = weft_node_result(node), .learned = value};
    if (call->detach)
        return weft_object(q, objection,
                           "the exporter removed a detach before node %s, so the gradient would "
                           "not stop there; " UNOPTIMIZED,
                           node->name);
    const weft_onnx_initializer *stored = weft_table_find(&q->initializers, value);
    if (!stored || weft_table_word(&call->listed, name) || !is_merged(r, call, stored))
        return NULL;
    *merged = stored->name;
    return object_to_merger(r, node, stored);
}

static weft_status object_to_loss(const review *r, const weft_recorded *tensor, const char *value,
                                  const char *merged) {
    weft_intent_objection objection = {.reached = value, .train = merged};
    WEFT_TRY_POINTER(objection.freeze = kept(r, tensor->target));
    return weft_object(
        r->q, objection,
        "the exporter removed the parameter \"%s\", as it does one that adds 0, "
        "multiplies by 1, equals another or is unused, so it cannot train; " UNOPTIMIZED,
        tensor->target);
}

/* In evaluation PyTorch normalizes by these, and the node by each sample's own. */
static weft_status object_to_lost_statistic(const review *r, const weft_recorded *tensor,
                                            const weft_onnx_node *node) {
    weft_intent_objection objection = {.needed = weft_node_result(node)};
    WEFT_TRY_POINTER(objection.freeze = kept(r, tensor->target));
    return weft_object(r->q, objection,
                       "the exporter dropped \"%s\", which node %s would keep for evaluation; "
                       "export with track_running_stats=False",
                       tensor->target, node->name);
}

/* `nodes` are all that one call became. */
static weft_status review_call(const review *r, const weft_onnx_node *nodes, int count) {
    const weft_onnx_node *last = &nodes[count - 1];
    operands call = {0};
    const char *merged = NULL;
    WEFT_TRY(read_operands(r, last, &call));
    for (int n = 0; n < count; n++)
        for (int i = 0; i < nodes[n].input_count; i++)
            if (*nodes[n].inputs[i] && weft_depends(&nodes[n], i, WEFT_DEPENDS_BY_GRADIENT))
                WEFT_TRY(review_input(r, &nodes[n], nodes[n].inputs[i], &call, &merged));
    weft_word name;
    for (const char *cursor = NULL; call.missing && weft_call_next_value(last, &cursor, &name);) {
        const weft_recorded *tensor = weft_table_word(&r->q->record.by_placeholder, name);
        if (!tensor || is_held(r, tensor))
            continue;
        if (tensor->is_parameter)
            WEFT_TRY(object_to_loss(r, tensor, weft_node_result(last), merged));
        else if (weft_node_is(last, "InstanceNormalization"))
            WEFT_TRY(object_to_lost_statistic(r, tensor, last));
    }
    return NULL;
}

static weft_status review_calls(const review *r, const weft_onnx_node *nodes, int count) {
    for (int n = 0, first = 0; n < count; n++) {
        const char *call = nodes[n].traced_call,
                   *next = n + 1 < count ? nodes[n + 1].traced_call : NULL;
        for (int i = 0; i < nodes[n].attribute_count; i++) {
            const weft_onnx_subgraph *graph = nodes[n].attributes[i].graph;
            if (graph)
                WEFT_TRY(review_calls(r, graph->nodes, graph->node_count));
        }
        if (call && next && (call == next || !strcmp(call, next)))
            continue;
        WEFT_TRY(weft_call_name(&nodes[n]).length ? review_call(r, &nodes[first], n + 1 - first)
                                                  : review_rewritten(r, &nodes[n]));
        first = n + 1;
    }
    return NULL;
}

/* A node that the optimizer rewrote has no call. One that absorbed a BatchNorm has its result. */
static const weft_onnx_node *find_absorbed_norm(const weft_onnx_model *model, int *from) {
    while (*from < model->node_count) {
        const weft_onnx_node *node = &model->nodes[(*from)++];
        const char *result = weft_node_result(node);
        if (weft_node_is_among(node, "Conv ConvTranspose Gemm") &&
            (weft_is_named_after((weft_word){result, strlen(result)}, "getitem") ||
             (!node->traced_call && *from == model->node_count)))
            return node;
    }
    return NULL;
}

static weft_status object_to_folded_norms(const review *r) {
    const weft_onnx_node *layer;
    for (int from = 0; (layer = find_absorbed_norm(r->q->model, &from));)
        WEFT_TRY(weft_object_to_folded_norm(r->q, layer));
    return NULL;
}

/* A zero bias that zero_biases.c could not restore. A tied or unused layer lacks its weight too. */
static weft_status review_lost_bias(const review *r, const weft_recorded *bias) {
    const weft_inquiry *q = r->q;
    const char *name = weft_sibling_name(q->scratch, bias->target, "weight");
    WEFT_TRY_POINTER(name);
    const weft_onnx_initializer *weight = weft_table_find(&r->holders, name);
    const weft_onnx_node *layer = weight ? weft_table_find(&q->readers, weight->name) : NULL;
    if (!weft_node_is_among(layer, "Conv ConvTranspose Gemm") || *weft_node_input(layer, 2) ||
        layer->traced_call)
        return NULL;
    return object_to_loss(r, bias, weft_node_result(layer), NULL);
}

/* A parameter that no call names may be unused, tied to another, or gone with its call. */
static weft_status review_recorded(const review *r, const weft_recorded *tensor) {
    const weft_onnx_initializer *holder = weft_table_find(&r->holders, tensor->target);
    if (holder && tensor->is_mutated && holder->use != WEFT_ONNX_STATISTIC) {
        weft_intent_objection objection = {.needed = holder->name};
        WEFT_TRY_POINTER(objection.freeze = kept(r, tensor->target));
        return weft_object(r->q, objection,
                           "in PyTorch each forward pass changes \"%s\", but the file does not, so "
                           "it would stay fixed; export a module that leaves it alone",
                           tensor->target);
    }
    if (holder || !tensor->is_parameter || weft_table_find(&r->named, tensor->placeholder))
        return NULL;
    if (!strcmp(weft_leaf_of(tensor->target), "bias"))
        return review_lost_bias(r, tensor);
    return r->lost_arithmetic && !weft_is_layers_name(tensor->target)
               ? object_to_loss(r, tensor, NULL, NULL)
               : NULL;
}

static weft_status index_model(review *r) {
    weft_inquiry *q = r->q;
    weft_onnx_model *model = q->model;
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(weft_table_name(q->scratch, &r->defined, model->inputs[i].name, r));
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *one = &model->initializers[i];
        WEFT_TRY(weft_table_name(q->scratch, &r->holders, one->name, one));
        WEFT_TRY(weft_table_name(q->scratch, &r->defined, one->name, r));
    }
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, index_call, r));
    for (int i = 0; i < q->record.output_count; i++)
        note_use(r, q->record.outputs[i]);
    return NULL;
}

weft_status weft_intent_review_optimized(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    review r = {.q = q};
    bool lost_norm = false;
    if (!q->record.present)
        return NULL;
    WEFT_TRY(index_model(&r));
    for (int i = 0; i < model->initializer_count; i++)
        if (model->initializers[i].folded_from)
            WEFT_TRY(review_folded(&r, &model->initializers[i]));
    for (int i = 0; i < q->record.count; i++) {
        const weft_recorded *tensor = q->record.tensors[i];
        bool lost = !is_held(&r, tensor) && !weft_table_find(&r.named, tensor->placeholder);
        r.lost_parameter |= lost && tensor->is_parameter;
        lost_norm |= lost && weft_is_statistics_name(tensor->target);
    }
    if (lost_norm)
        WEFT_TRY(object_to_folded_norms(&r));
    WEFT_TRY(review_calls(&r, model->nodes, model->node_count));
    for (int i = 0; i < q->record.count; i++)
        WEFT_TRY(review_recorded(&r, q->record.tensors[i]));
    return NULL;
}
