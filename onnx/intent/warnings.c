/* The traces that PyTorch's two exporters leave when they simplify a model. The default one records
 * the original's parameters and buffers, to compare the graph with. The TorchScript one gives
 * itself away by the names that it makes up. */
#include "onnx/intent/warnings.h"

#include <string.h>

#include "core/table.h"

#define UNOPTIMIZED "optimize=False"
#define FOR_TRAINING                                                                               \
    "dynamo=False, training=torch.onnx.TrainingMode.TRAINING and do_constant_folding=False"

typedef struct survey {
    weft_arena *arena;
    const weft_onnx_model *model;
    weft_batch_norm_mode batch_norm;
    weft_table initializers, originals; /* by name, and by original name */
    weft_table constants;               /* from a name to its Constant node's attribute */
    bool optimized, traced;             /* by the default exporter, and by TorchScript */
    const char *remedy;
    const char *norm, *dropout; /* the first nodes that are in eval mode */
    const char **lines;
    int count;
} survey;

#define WARN(s, ...) add_line(s, weft_arena_printf((s)->arena, __VA_ARGS__))

static weft_status add_line(survey *s, const char *line) {
    WEFT_TRY_POINTER(line);
    WEFT_TRY_APPEND(s->arena, s->lines, s->count, line);
    return NULL;
}

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static bool is(const weft_onnx_node *node, const char *type) {
    return !strcmp(node->type, type);
}

static const char *input_of(const weft_onnx_node *node, int input) {
    return input < node->input_count ? node->inputs[input] : "";
}

static bool trains(const weft_onnx_initializer *initializer) {
    return initializer && initializer->use == WEFT_ONNX_PARAMETER;
}

/* TorchScript's name for a result of constant folding. */
static bool is_made_up(const char *name) {
    return starts_with(name, "onnx::");
}

/* As a fresh norm's weight or a zero bias is, and a weight that a user ties is not. */
static bool is_uniform(const weft_onnx_initializer *initializer) {
    size_t size = weft_dtype_size(initializer->dtype);
    return !memcmp(initializer->data, (const char *)initializer->data + size,
                   weft_bytes_of(initializer->dtype, &initializer->shape) - size);
}

/* The optimizer would have merged that one too. */
static bool has_twin(const weft_onnx_model *model, const weft_onnx_initializer *one) {
    for (int i = 0; i < model->initializer_count; i++)
        if (&model->initializers[i] != one && weft_onnx_equal(&model->initializers[i], one))
            return true;
    return false;
}

/* The next recorded parameter that the graph lacks, or NULL. Tied and unused ones are among them.
 */
static const char *next_missing(const survey *s, const char **cursor, size_t *length) {
    static const char mark[] = ": PARAMETER target='";
    for (const char *name; (name = strstr(*cursor, mark));) {
        name += strlen(mark);
        *length = strcspn(name, "'");
        *cursor = name + *length;
        if (!weft_table_get(&s->originals, name, *length))
            return name;
    }
    return NULL;
}

/* The optimizer points every reader at one of the equal initializers. TorchScript does so through
 * an Identity, which otherwise joins only its own copies of a weight that is used twice. */
static const weft_onnx_initializer *find_merged(const survey *s) {
    const weft_onnx_model *model = s->model;
    const char *cursor = model->signature;
    size_t length;
    if (s->optimized && next_missing(s, &cursor, &length))
        for (int i = 0; i < model->initializer_count; i++) {
            const weft_onnx_initializer *shared = &model->initializers[i];
            if (trains(shared) && shared->other_reads > 1 && is_uniform(shared))
                return has_twin(model, shared) ? NULL : shared;
        }
    for (int i = 0; s->traced && i < model->node_count; i++) {
        const weft_onnx_node *node = &model->nodes[i];
        const weft_onnx_initializer *shared = weft_table_find(&s->initializers, input_of(node, 0));
        if (is(node, "Identity") && trains(shared) && !is_made_up(shared->name))
            return shared;
    }
    return NULL;
}

/* A layer that is tied or unused lacks its weight too. */
static weft_status warn_of_lost_bias(survey *s) {
    const char *name, *cursor = s->model->signature;
    size_t length, suffix = strlen("bias");
    while (s->optimized && (name = next_missing(s, &cursor, &length))) {
        if (length < suffix || !starts_with(name + length - suffix, "bias"))
            continue;
        const char *weight =
            weft_arena_printf(s->arena, "%.*sweight", (int)(length - suffix), name);
        WEFT_TRY_POINTER(weight);
        if (trains(weft_table_find(&s->originals, weight)))
            return WARN(s,
                        "the exporter removed \"%.*s\", as it does a bias of zeros, so it cannot "
                        "train; export with " UNOPTIMIZED,
                        (int)length, name);
    }
    return NULL;
}

/* A merged bias is missing too, and has the same remedy. */
static weft_status warn_of_lost_parameters(survey *s) {
    const weft_onnx_initializer *merged = find_merged(s);
    if (!merged)
        return warn_of_lost_bias(s);
    return WARN(s,
                "the exporter merged parameters that start equal, so they train as one, such as "
                "\"%s\"; export with %s",
                merged->original_name, s->remedy);
}

static weft_status warn_of_renamed_weights(survey *s) {
    for (int i = 0; i < s->model->initializer_count; i++) {
        const weft_onnx_initializer *weight = &s->model->initializers[i];
        bool renamed = s->traced
                           ? is_made_up(weight->name) && !starts_with(weight->name, "onnx::Conv")
                           : strcmp(weight->name, weight->original_name) != 0;
        if (renamed && trains(weight))
            return WARN(s,
                        "the exporter renamed and may have transposed weights, such as \"%s\", so "
                        "PyTorch cannot load them back by name%s; export with %s",
                        weight->name, s->traced ? ", and tied ones train apart" : "", s->remedy);
    }
    return NULL;
}

static int count_folded_norms(const survey *s) {
    int count = 0;
    if (s->optimized)
        for (const char *at = s->model->signature; (at = strstr(at, "running_mean'")); at++)
            count++;
    for (int i = 0; i < s->model->node_count; i++) {
        const weft_onnx_node *node = &s->model->nodes[i];
        if (s->traced)
            count +=
                is(node, "Conv") && is_made_up(input_of(node, 1)) && is_made_up(input_of(node, 2));
        else
            count -= is(node, "BatchNormalization");
    }
    return count;
}

static bool norm_is_in_eval_mode(const survey *s, const weft_onnx_node *node) {
    if (weft_onnx_opset_of(s->model, node) < 14)
        return node->output_count == 1;
    for (int i = 0; i < node->attribute_count; i++) {
        const weft_onnx_attribute *attribute = &node->attributes[i];
        if (!strcmp(attribute->name, "training_mode") && attribute->kind == WEFT_ONNX_INT)
            return *(const int64_t *)attribute->data == 0;
    }
    return true;
}

static bool is_false(weft_dtype dtype, const weft_shape *shape, const void *data) {
    return data && dtype == WEFT_BOOL && weft_shape_count(shape) == 1 && !*(const char *)data;
}

static bool dropout_is_off(const survey *s, const weft_onnx_node *node) {
    const char *mode = input_of(node, 2);
    const weft_onnx_initializer *stored = weft_table_find(&s->initializers, mode);
    const weft_onnx_attribute *value = weft_table_find(&s->constants, mode);
    if (stored)
        return is_false(stored->dtype, &stored->shape, stored->data);
    if (value)
        return is_false(value->dtype, &value->shape, value->data);
    return !*mode && weft_onnx_opset_of(s->model, node) >= 12;
}

static weft_status note_mode(void *context, const weft_onnx_node *node) {
    survey *s = context;
    if (is(node, "Constant") && node->output_count && node->attribute_count)
        return weft_table_name(s->arena, &s->constants, node->outputs[0], (void *)node->attributes);
    if (!s->norm && !node->unused && is(node, "BatchNormalization") &&
        norm_is_in_eval_mode(s, node))
        s->norm = node->name;
    if (!s->dropout && !node->unused && is(node, "Dropout") && dropout_is_off(s, node))
        s->dropout = node->name;
    return NULL;
}

static weft_status warn_of_eval_mode(survey *s) {
    int folded = count_folded_norms(s);
    WEFT_TRY(weft_onnx_visit(s->model->nodes, s->model->node_count, note_mode, s));
    const char *norm = s->norm, *dropout = s->dropout;
    if (folded > 0 && s->batch_norm != WEFT_BATCH_NORM_FROZEN)
        WEFT_TRY(WARN(s,
                      "the exporter folded %d BatchNorm%s into the layer before, which now trains "
                      "without one; export with " FOR_TRAINING,
                      folded, folded == 1 ? "" : "s"));
    if (norm && s->batch_norm == WEFT_BATCH_NORM_AS_EXPORTED)
        WEFT_TRY(WARN(s,
                      "BatchNorm is in eval mode, first at node %s, so its statistics stay fixed; "
                      "choose with --batch-norm, or export with " FOR_TRAINING,
                      norm));
    if (dropout)
        WEFT_TRY(WARN(s,
                      "Dropout is in eval mode, first at node %s, so it drops nothing; export the "
                      "model in training mode, and without scaled_dot_product_attention",
                      dropout));
    return NULL;
}

static weft_status index_model(survey *s) {
    const weft_onnx_model *model = s->model;
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *entry = &model->initializers[i];
        WEFT_TRY(weft_table_name(s->arena, &s->initializers, entry->name, entry));
        WEFT_TRY(weft_table_name(s->arena, &s->originals, entry->original_name, entry));
    }
    /* The optimizer turns each of the graph's own Constant nodes into an initializer. */
    s->optimized = model->signature != NULL;
    for (int i = 0; i < model->node_count; i++)
        s->optimized &= !is(&model->nodes[i], "Constant");
    s->traced = !model->signature && starts_with(model->producer, "pytorch");
    s->remedy = s->traced ? FOR_TRAINING : UNOPTIMIZED;
    return NULL;
}

weft_status weft_onnx_list_warnings(weft_arena *arena, const weft_onnx_model *model,
                                    weft_batch_norm_mode batch_norm, weft_strings *warnings) {
    survey s = {.arena = arena, .model = model, .batch_norm = batch_norm};
    WEFT_TRY(index_model(&s));
    WEFT_TRY(warn_of_lost_parameters(&s));
    WEFT_TRY(warn_of_renamed_weights(&s));
    WEFT_TRY(warn_of_eval_mode(&s));
    *warnings = (weft_strings){s.lines, s.count};
    return NULL;
}
