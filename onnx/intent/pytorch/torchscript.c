/* The TorchScript exporter keeps no record of the module. What it lost shows only in the names that
 * it makes up, and in the Identity nodes that it leaves where it merged initializers. */
#include "onnx/intent/pytorch/torchscript.h"

#include <math.h>

#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/training/dependence.h"
#include "onnx/intent/training/layers.h"
#include "onnx/intent/training/objections.h"

enum {
    SAMPLED_ELEMENTS = 64
};

weft_status weft_object_to_folded_norm(weft_inquiry *q, const weft_onnx_node *layer) {
    weft_intent_objection objection = {.reached = weft_node_result(layer),
                                       .learned = weft_node_input(layer, 1),
                                       .norms = WEFT_UNLESS_NORMS_FROZEN};
    return weft_object(q, objection,
                       "the exporter folded a BatchNorm into node %s, which would train without "
                       "one; " WEFT_EXPORT_FOR_TRAINING,
                       layer->name);
}

/* The length of a name such as "fc_1" without the number that a second call adds. */
static size_t without_count(const char *name, size_t length) {
    size_t stem = length;
    while (stem && name[stem - 1] >= '0' && name[stem - 1] <= '9')
        stem--;
    return stem && stem < length && name[stem - 1] == '_' ? stem - 1 : length;
}

/* Whether two nodes come from one module, as "/fc/MatMul" and "/fc_1/MatMul" do. */
static bool is_same_module(const weft_onnx_node *first, const weft_onnx_node *second) {
    if (!first || !second)
        return false;
    for (const char *a = first->name, *b = second->name;; a++, b++) {
        size_t a_length = strcspn(a, "/"), b_length = strcspn(b, "/");
        size_t stem = without_count(a, a_length);
        if (stem != without_count(b, b_length) || strncmp(a, b, stem) != 0)
            return false;
        a += a_length;
        b += b_length;
        if (!*a || !*b)
            return *a == *b;
    }
}

/* A layer that is applied twice has its weight folded twice, and merging those copies is right. */
static weft_status review_identity(weft_inquiry *q, const weft_onnx_node *node) {
    const weft_onnx_initializer *kept = weft_table_find(&q->initializers, weft_node_input(node, 0));
    const char *lost = weft_node_result(node);
    if (!kept || !weft_dtype_is_float(kept->dtype) || *lost == '/' ||
        !weft_table_find(&q->readers, lost))
        return NULL;
    if (weft_is_made_up_name(kept->name) && weft_is_made_up_name(lost) && !weft_is_uniform(kept) &&
        is_same_module(weft_table_find(&q->readers, kept->name),
                       weft_table_find(&q->readers, lost)))
        return NULL;
    weft_intent_objection objections[] = {
        {.needed = lost, .reached = kept->name, .learned = kept->name, .train = kept->name},
        {.reached = lost, .train = kept->statistic_reads ? NULL : kept->name, .freeze = lost},
    };
    for (int i = 0; i < (weft_is_statistics_name(lost) ? 1 : 2); i++)
        WEFT_TRY(weft_object(q, objections[i],
                             "the exporter merged \"%s\" into the equal \"%s\", so they cannot "
                             "train apart; " WEFT_EXPORT_FOR_TRAINING,
                             lost, kept->name));
    return NULL;
}

/* PyTorch's momentum=None averages all batches alike, but the exporter writes the weight of the one
 * batch that it traced, 1 / n. A momentum that someone chose has few digits, and is not 1. */
static bool is_one_over_a_count(float written) {
    double weight = 1 - (double)written;
    if (!(weight > 0 && weight < 1))
        return weight == 1;
    double unit = pow(10, floor(log10(weight)) - 2);
    return (float)(1 - round(weight / unit) * unit) != written &&
           (float)(1 - 1 / round(1 / weight)) == written;
}

/* In eval mode such a module has a momentum of 0, which ONNX writes as 1. */
static weft_status review_momentum(weft_inquiry *q, const weft_onnx_node *node) {
    const weft_onnx_attribute *momentum = weft_onnx_find_attribute(node, "momentum");
    if (!momentum || momentum->kind != WEFT_ONNX_FLOAT)
        return NULL;
    bool trains = weft_norm_trains(q->model, node);
    float written = *(const float *)momentum->data;
    weft_intent_objection objection = {.needed = weft_node_result(node),
                                       .norms = trains ? WEFT_UNLESS_NORMS_FROZEN
                                                       : WEFT_IF_NORMS_MADE_TO_TRAIN};
    if (is_one_over_a_count(written) || (!trains && written == 1))
        return weft_object(q, objection,
                           "BatchNorm node %s has the momentum that the exporter writes for "
                           "momentum=None, whose cumulative average the file cannot keep; "
                           "export with a momentum such as 0.1",
                           node->name);
    return NULL;
}

/* Enough of a matrix, or of its transpose, to tell it from any other that was drawn or trained. */
typedef struct matrix_key {
    int64_t dtype, rows, columns;
    uint64_t elements[SAMPLED_ELEMENTS];
} matrix_key;

/* Returns false if all the sampled elements are equal, which proves nothing. */
static bool sample(const weft_onnx_initializer *matrix, bool transposed, matrix_key *key) {
    const int64_t *dims = matrix->shape.dims;
    size_t size = weft_dtype_size(matrix->dtype);
    bool varies = false;
    *key = (matrix_key){matrix->dtype, dims[transposed], dims[!transposed], {0}};
    for (int64_t k = 0; k < SAMPLED_ELEMENTS; k++) {
        int64_t row = k % 8 % key->rows, column = k / 8 % key->columns;
        int64_t at = transposed ? column * key->rows + row : row * key->columns + column;
        memcpy(&key->elements[k], (const char *)matrix->data + (size_t)at * size, size);
        varies |= key->elements[k] != key->elements[0];
    }
    return varies;
}

static bool is_weight_matrix(const weft_onnx_initializer *one, bool folded) {
    return one->shape.rank == 2 && one->use == WEFT_ONNX_PARAMETER &&
           weft_is_made_up_name(one->name) == folded;
}

/* Folding the transpose of a tied weight, as in a language model's last layer, copies it. */
static weft_status review_transposes(weft_inquiry *q) {
    weft_onnx_initializer *all = q->model->initializers;
    weft_table folded = {0};
    matrix_key key;
    for (int i = 0; i < q->model->initializer_count; i++)
        if (is_weight_matrix(&all[i], true) && sample(&all[i], true, &key))
            WEFT_TRY(weft_table_put(q->scratch, &folded, &key, sizeof key, &all[i]));
    for (int i = 0; folded.count && i < q->model->initializer_count; i++) {
        const weft_onnx_initializer *copy =
            is_weight_matrix(&all[i], false) && sample(&all[i], false, &key)
                ? weft_table_get(&folded, &key, sizeof key)
                : NULL;
        for (int side = 0; copy && side < 2; side++) {
            const char *moves = side ? all[i].name : copy->name,
                       *stays = side ? copy->name : all[i].name;
            weft_intent_objection objection = {
                .needed = stays, .reached = moves, .learned = moves, .train = moves};
            WEFT_TRY(weft_object(q, objection,
                                 "\"%s\" is the exporter's copy of the tied weight \"%s\", and the "
                                 "two would drift apart in training; " WEFT_EXPORT_FOR_TRAINING,
                                 copy->name, all[i].name));
        }
    }
    return NULL;
}

/* Folding makes an initializer only of what it computed from a parameter or a buffer. Such a result
 * that gets no gradient, as a codebook's norms get none, would not follow its parameter. */
static weft_status review_fixed_folds(weft_inquiry *q) {
    weft_table reached = {0};
    WEFT_TRY(weft_trace_outputs(q->scratch, q->model, WEFT_DEPENDS_BY_GRADIENT, &reached));
    for (int i = 0; i < q->model->initializer_count; i++) {
        const weft_onnx_initializer *folded = &q->model->initializers[i];
        const weft_onnx_node *reader = weft_table_find(&q->readers, folded->name);
        if (!weft_starts_with(folded->name, "onnx::") || !weft_dtype_is_float(folded->dtype) ||
            !reader || weft_table_find(&reached, folded->name))
            continue;
        bool by_value = false;
        for (int k = 0; k < reader->input_count; k++)
            by_value |= !strcmp(reader->inputs[k], folded->name) && !weft_is_setting(reader, k) &&
                        weft_depends(reader, k, WEFT_DEPENDS_ON_VALUES);
        if (by_value && !weft_is_mask(folded))
            WEFT_TRY(weft_object(
                q, (weft_intent_objection){.needed = folded->name, .freeze = folded->name},
                "the exporter computed \"%s\" from a parameter or a buffer, and it would not "
                "follow a parameter in training; " WEFT_EXPORT_FOR_TRAINING,
                folded->name));
    }
    return NULL;
}

static weft_status review_node(void *context, const weft_onnx_node *node) {
    weft_inquiry *q = context;
    if (node->traced_call)
        return NULL;
    if (weft_node_is(node, "BatchNormalization"))
        return review_momentum(q, node);
    const char *weight = weft_node_input(node, 1), *bias = weft_node_input(node, 2);
    const weft_onnx_node *computed = weft_table_find(&q->producers, weight);
    if (weft_node_is(node, "Conv") && weft_is_made_up_name(weight) && weft_is_made_up_name(bias) &&
        (!computed || weft_node_is(computed, "Identity")))
        return weft_object_to_folded_norm(q, node);
    return NULL;
}

weft_status weft_intent_review_torchscript(weft_inquiry *q) {
    const weft_onnx_model *model = q->model;
    if (!weft_is_from_pytorch(model))
        return NULL;
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, review_node, q));
    for (int n = 0; n < model->node_count; n++)
        if (weft_node_is(&model->nodes[n], "Identity") && !q->record.present)
            WEFT_TRY(review_identity(q, &model->nodes[n]));
    WEFT_TRY(review_fixed_folds(q));
    return review_transposes(q);
}
