/* Which initializers train. ONNX does not say, so this reads the exporter's record of them or,
 * failing that, judges by how nodes use each. */
#include "onnx/intent/parameters.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "core/table.h"

#define MASK_MAGNITUDE 1e30

typedef struct analysis {
    weft_arena *scratch;
    weft_onnx_model *model;
    weft_table sources;  /* from a name to the initializer that it is a view of */
    weft_table products; /* the results of MatMul nodes */
    weft_table recorded; /* the parameters that the signature names */
    weft_table folded;   /* from such a name to the last initializer folded from it */
    weft_table settings; /* the names that operators read as settings */
    bool *in_layer;      /* for each initializer: whether it is a layer's weight or bias */
    const weft_onnx_node **first_norm; /* for each: the first node that keeps a statistic in it */
} analysis;

/* A weight often reaches its layer through these. */
static const char *const views[] = {"Identity",  "Cast",    "CastLike", "Transpose",
                                    "Unsqueeze", "Squeeze", "Reshape",  NULL};

/* The second and third inputs of these are a weight and a bias. */
static const char *const layers[] = {"Conv",
                                     "ConvTranspose",
                                     "Gemm",
                                     "MatMul",
                                     "PRelu",
                                     "BatchNormalization",
                                     "GroupNormalization",
                                     "InstanceNormalization",
                                     "LayerNormalization",
                                     "RMSNormalization",
                                     NULL};

/* From this input on, these read floats that set them up. Those never train by default. */
static const struct {
    const char *type;
    int first;
} settings[] = {
    {"MelWeightMatrix", 0}, {"NegativeLogLikelihoodLoss", 2}, {"OneHot", 1},   {"Range", 0},
    {"Resize", 1},          {"SoftmaxCrossEntropyLoss", 2},   {"Upsample", 1},
};

static weft_status note_settings(analysis *a, const weft_onnx_node *node) {
    for (int k = 0; k < WEFT_COUNT_OF(settings); k++)
        for (int i = settings[k].first;
             i < node->input_count && !strcmp(node->type, settings[k].type); i++) {
            const weft_onnx_initializer *source = weft_table_find(&a->sources, node->inputs[i]);
            WEFT_TRY(weft_table_name(a->scratch, &a->settings,
                                     source ? source->name : node->inputs[i], a));
        }
    return NULL;
}

static bool is_one_of(const weft_onnx_node *node, const char *const *types) {
    while (*types && strcmp(*types, node->type) != 0)
        types++;
    return *types != NULL;
}

/* A linear layer on more than two axes is exported as MatMul and Add. So are attention's scores and
 * mask, which is why anything longer than one number is judged by its values. */
static bool is_added_bias(const analysis *a, const weft_onnx_node *node, int input,
                          const weft_onnx_initializer *initializer) {
    return !strcmp(node->type, "Add") && node->input_count == 2 && initializer->shape.rank > 0 &&
           weft_shape_count(&initializer->shape) == 1 &&
           weft_table_find(&a->products, node->inputs[1 - input]);
}

/* Whether two BatchNorm nodes are one module, called twice as in a siamese network, and not two
 * whose equal statistics an exporter has merged. Without weights a module has constants instead. */
static bool is_same_norm(const analysis *a, const weft_onnx_node *first,
                         const weft_onnx_node *node) {
    bool same = first && first != node && first->input_count == node->input_count;
    for (int i = 1; same && i < node->input_count; i++)
        same = !strcmp(first->inputs[i], node->inputs[i]) ||
               (i < 3 && !weft_table_find(&a->sources, node->inputs[i]));
    return same;
}

static weft_status follow_node(void *context, const weft_onnx_node *node) {
    analysis *a = context;
    const char *result = node->output_count ? node->outputs[0] : "";
    for (int i = 0; i < node->input_count; i++) {
        weft_onnx_initializer *initializer = weft_table_find(&a->sources, node->inputs[i]);
        if (!initializer)
            continue;
        if (is_one_of(node, views)) {
            if (i == 0 && *result)
                WEFT_TRY(weft_table_name(a->scratch, &a->sources, result, initializer));
        } else if (i >= 3 && !strcmp(node->type, "BatchNormalization")) {
            const weft_onnx_node **first = &a->first_norm[initializer - a->model->initializers];
            initializer->statistic_reads += !is_same_norm(a, *first, node);
            *first = *first ? *first : node;
        } else {
            initializer->other_reads++;
            a->in_layer[initializer - a->model->initializers] |=
                (i > 0 && is_one_of(node, layers)) || is_added_bias(a, node, i, initializer);
        }
    }
    if (!strcmp(node->type, "MatMul"))
        return weft_table_name(a->scratch, &a->products, result, a);
    return note_settings(a, node);
}

/* Finds the next 'name' in Python's syntax, and moves the cursor past it. */
static const char *next_quoted(const char **cursor, size_t *length) {
    const char *open = strpbrk(*cursor, "'\"");
    const char *close = open ? strchr(open + 1, *open) : NULL;
    if (!close)
        return NULL;
    *cursor = close + 1;
    *length = (size_t)(close - open - 1);
    return open + 1;
}

/* The signature has lines like `p_fc_weight: PARAMETER target='fc.weight'`. */
static weft_status read_signature(analysis *a, const char *cursor) {
    size_t length;
    const char *name;
    while ((cursor = strstr(cursor, ": PARAMETER target=")) &&
           (name = next_quoted(&cursor, &length)))
        WEFT_TRY(weft_table_put(a->scratch, &a->recorded, name, length, a));
    return NULL;
}

static weft_status consult_record(weft_arena *arena, analysis *a,
                                  weft_onnx_initializer *initializer, bool *trains) {
    *trains = weft_table_find(&a->recorded, initializer->name) != NULL;
    const char *name, *cursor = initializer->folded_from ? initializer->folded_from : "";
    size_t length;
    while (!*trains && (name = next_quoted(&cursor, &length))) {
        if (!weft_table_get(&a->recorded, name, length))
            continue;
        const weft_onnx_initializer *twin = weft_table_get(&a->sources, name, length);
        /* Those that differ are pieces of the parameter, and train as well apart. */
        const weft_onnx_initializer *copy = weft_table_get(&a->folded, name, length);
        initializer->detached = (twin && twin != initializer && twin->other_reads) ||
                                (copy && weft_onnx_equal(copy, initializer));
        WEFT_TRY(weft_table_put(a->scratch, &a->folded, name, length, initializer));
        initializer->original_name = weft_arena_printf(arena, "%.*s", (int)length, name);
        WEFT_TRY_POINTER(initializer->original_name);
        *trains = true;
    }
    return NULL;
}

static bool has_mask_value(const weft_chunk *chunk, weft_dtype dtype) {
    double block[512];
    for (int64_t first = 0; first < chunk->count; first += WEFT_COUNT_OF(block)) {
        int64_t left = chunk->count - first;
        int64_t length = left < WEFT_COUNT_OF(block) ? left : WEFT_COUNT_OF(block);
        weft_convert(block, WEFT_F64,
                     (const char *)chunk->data + (size_t)first * chunk->element_size, dtype,
                     length);
        for (int64_t i = 0; i < length; i++)
            if (!(fabs(block[i]) <= MASK_MAGNITUDE))
                return true;
    }
    return false;
}

static bool is_mask(const weft_onnx_initializer *initializer) {
    bool found = false;
    for (int64_t first = 0; !found && first < weft_shape_count(&initializer->shape);) {
        weft_chunk chunk = weft_onnx_chunk(initializer, first);
        found = has_mask_value(&chunk, initializer->dtype);
        weft_onnx_forget(initializer, &chunk);
        first += chunk.count;
    }
    return found;
}

static bool can_train(const weft_onnx_initializer *initializer) {
    return weft_dtype_is_float(initializer->dtype) && !initializer->statistic_reads &&
           weft_shape_count(&initializer->shape) > 0;
}

static weft_status analyse(weft_arena *arena, analysis *a) {
    weft_onnx_model *model = a->model;
    WEFT_TRY_NEW(a->scratch, a->in_layer, model->initializer_count);
    WEFT_TRY_NEW(a->scratch, a->first_norm, model->initializer_count);
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(weft_table_name(a->scratch, &a->sources, model->initializers[i].name,
                                 &model->initializers[i]));
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, follow_node, a));
    if (model->signature)
        WEFT_TRY(read_signature(a, model->signature));
    for (int i = 0; i < model->input_count; i++)
        model->inputs[i].is_setting = weft_table_find(&a->settings, model->inputs[i].name);

    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *initializer = &model->initializers[i];
        initializer->original_name = initializer->name;
        bool trains = can_train(initializer);
        if (trains && model->signature)
            WEFT_TRY(consult_record(arena, a, initializer, &trains));
        else if (trains && !a->in_layer[i]) /* which spares reading most of a large model */
            trains = weft_shape_count(&initializer->shape) > 1 && !is_mask(initializer) &&
                     !weft_table_find(&a->settings, initializer->name);
        weft_onnx_use otherwise =
            initializer->statistic_reads ? WEFT_ONNX_STATISTIC : WEFT_ONNX_CONSTANT;
        initializer->use = initializer->default_use = trains ? WEFT_ONNX_PARAMETER : otherwise;
    }
    return NULL;
}

weft_status weft_intent_find_parameters(weft_arena *arena, weft_onnx_model *model) {
    weft_arena scratch = {0};
    weft_status status = analyse(arena, &(analysis){.scratch = &scratch, .model = model});
    weft_arena_release(&scratch);
    return status;
}

/* A name with brackets in it matches itself, too. */
static bool matches(const char *glob, const char *name) {
    return !strcmp(glob, name) || fnmatch(glob, name, 0) == 0;
}

static weft_status apply_glob(weft_onnx_model *model, const char *glob, bool train) {
    bool matched = false;
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *initializer = &model->initializers[i];
        if ((train && !can_train(initializer)) ||
            !(matches(glob, initializer->name) || matches(glob, initializer->original_name)))
            continue;
        matched = true;
        if (train)
            initializer->use = WEFT_ONNX_PARAMETER;
        else if (initializer->use == WEFT_ONNX_PARAMETER)
            initializer->use = WEFT_ONNX_FROZEN;
    }
    if (matched)
        return NULL;
    return weft_refuse("%s: --%s \"%s\" matches no initializer%s; `weft inspect` lists them",
                       model->path, train ? "train" : "freeze", glob,
                       train ? " that can train" : "");
}

weft_status weft_intent_choose_parameters(weft_onnx_model *model, weft_strings freeze,
                                          weft_strings train) {
    for (int i = 0; i < model->initializer_count; i++)
        model->initializers[i].use = model->initializers[i].default_use;
    for (int i = 0; i < freeze.count; i++)
        WEFT_TRY(apply_glob(model, freeze.items[i], false));
    for (int i = 0; i < train.count; i++)
        WEFT_TRY(apply_glob(model, train.items[i], true));
    return NULL;
}
