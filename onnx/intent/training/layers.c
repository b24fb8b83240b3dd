/* Follows stored tensors through views to the nodes that use them. */
#include "onnx/intent/training/layers.h"

#include <math.h>

#include "onnx/intent/inquiry.h"
#include "onnx/intent/training/dependence.h"

#define MASK_MAGNITUDE 1e30

/* A weight often reaches its layer through these. */
#define VIEWS "Cast CastLike Identity Reshape Squeeze Transpose Unsqueeze"

#define NORMS                                                                                      \
    "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization "              \
    "RMSNormalization"

typedef struct search {
    weft_arena *scratch;
    weft_onnx_initializer *tensors;
    weft_tensor_roles *roles;
    const weft_onnx_node **first_norm; /* for each: the first node that keeps a statistic in it */
    weft_table sources;                /* from a name to the tensor that it is a view of */
    weft_table from_data;              /* the names that depend on the model's inputs */
    weft_table unbiased; /* from a layer's result that a bias may follow to its node */
    weft_table unscaled; /* likewise, what a scale may follow */
    weft_table settings; /* the names that operators read as settings */
} search;

static bool is_operand(const weft_onnx_node *node, int input) {
    if (weft_node_is_among(node, "GRU LSTM RNN")) /* the last is an LSTM's peepholes */
        return (input >= 1 && input <= 3) || input == 7;
    if (weft_node_is(node, "CausalConvWithState"))
        return input == 1 || input == 2;
    if (weft_node_is_among(node, "DeformConv GroupedMatMul"))
        return input == 1 || input == 3;
    return input > 0 && weft_node_is_among(node, "Conv ConvTranspose Gemm MatMul PRelu " NORMS);
}

/* Whether at most one axis is longer than 1, unlike in a mask or a table of positions. */
static bool is_vector(const weft_shape *shape) {
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] > 1;
    return shape->rank > 0 && long_axes <= 1;
}

/* Whether this input is the bias or the scale of the layer before the node. */
static bool is_affine(const search *s, const weft_onnx_node *node, int input,
                      const weft_onnx_initializer *tensor) {
    if (node->input_count != 2 || !is_vector(&tensor->shape))
        return false;
    const char *other = node->inputs[1 - input];
    return (weft_node_is(node, "Add") && weft_table_find(&s->unbiased, other)) ||
           (weft_node_is(node, "Mul") &&
            weft_node_is(weft_table_find(&s->unscaled, other), "Reshape"));
}

/* Whether two BatchNorm nodes are one module, called twice as in a siamese network, and not two
 * whose equal statistics an exporter has merged. Without weights a module has constants instead. */
static bool is_same_norm(const search *s, const weft_onnx_node *first, const weft_onnx_node *node) {
    bool same = first && first != node && first->input_count == node->input_count;
    for (int i = 1; same && i < node->input_count; i++)
        same = !strcmp(first->inputs[i], node->inputs[i]) ||
               (i < 3 && !weft_table_find(&s->sources, node->inputs[i]));
    return same;
}

static void note_read(search *s, const weft_onnx_node *node, int input,
                      weft_onnx_initializer *tensor) {
    weft_tensor_roles *roles = &s->roles[tensor - s->tensors];
    if (input >= 3 && weft_node_is(node, "BatchNormalization")) {
        const weft_onnx_node **first = &s->first_norm[tensor - s->tensors];
        tensor->statistic_reads += !is_same_norm(s, *first, node);
        *first = *first ? *first : node;
        return;
    }
    bool on_data = weft_table_find(&s->from_data, weft_node_result(node));
    bool operand = is_operand(node, input), affine = is_affine(s, node, input, tensor);
    bool table = input == 0 && on_data && tensor->shape.rank == 2 && weft_node_is(node, "Gather");
    tensor->other_reads++;
    roles->operand |= operand;
    roles->table |= table;
    roles->affine |= affine;
    roles->on_data |= on_data && (operand || table || affine);
    roles->in_norm |= operand && weft_node_is_among(node, NORMS);
    roles->setting |= weft_is_setting(node, input);
}

/* Exporters write a linear layer on more than two axes as MatMul and Add, and a GroupNorm as
 * InstanceNormalization, Reshape, Mul and Add. */
static weft_table *what_may_follow(search *s, const weft_onnx_node *node) {
    const weft_onnx_node *norm = weft_table_find(&s->unscaled, weft_node_input(node, 0));
    if (weft_node_is(node, "InstanceNormalization") || (norm && weft_node_is(node, "Reshape")))
        return &s->unscaled;
    bool weighted = weft_table_find(&s->sources, weft_node_input(node, 1));
    if (weighted && weft_node_is(norm, "Reshape") && weft_node_is(node, "Mul"))
        return &s->unbiased;
    return weighted && !*weft_node_input(node, 2) &&
                   weft_node_is_among(node, "CausalConvWithState Conv ConvTranspose Gemm MatMul")
               ? &s->unbiased
               : NULL;
}

static weft_status follow_node(void *context, const weft_onnx_node *node) {
    search *s = context;
    const char *result = weft_node_result(node);
    for (int i = 0; i < node->input_count; i++) {
        weft_onnx_initializer *tensor = weft_table_find(&s->sources, node->inputs[i]);
        if (weft_is_setting(node, i) && !weft_node_is_among(node, "Dropout Pad"))
            WEFT_TRY(weft_table_name(s->scratch, &s->settings, node->inputs[i], s));
        if (tensor && !weft_node_is_among(node, VIEWS))
            note_read(s, node, i, tensor);
        else if (tensor && i == 0 && *result)
            WEFT_TRY(weft_table_name(s->scratch, &s->sources, result, tensor));
    }
    weft_table *table = *result ? what_may_follow(s, node) : NULL;
    return table ? weft_table_name(s->scratch, table, result, (void *)node) : NULL;
}

weft_status weft_find_roles(weft_arena *scratch, weft_onnx_model *model,
                            weft_onnx_initializer *tensors, int count, weft_tensor_roles **roles) {
    search s = {.scratch = scratch, .tensors = tensors};
    WEFT_TRY_NEW(scratch, s.roles, count);
    WEFT_TRY_NEW(scratch, s.first_norm, count);
    WEFT_TRY(weft_follow_inputs(scratch, model, &s.from_data));
    for (int i = 0; i < count; i++) {
        tensors[i].statistic_reads = tensors[i].other_reads = 0;
        WEFT_TRY(weft_table_name(scratch, &s.sources, tensors[i].name, &tensors[i]));
    }
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, follow_node, &s));
    for (int i = 0; i < model->input_count; i++)
        model->inputs[i].is_setting = weft_table_find(&s.settings, model->inputs[i].name);
    *roles = s.roles;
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

bool weft_is_mask(const weft_onnx_initializer *tensor) {
    bool found = false;
    for (int64_t first = 0; !found && first < weft_shape_count(&tensor->shape);) {
        weft_chunk chunk = weft_onnx_chunk(tensor, first);
        found = has_mask_value(&chunk, tensor->dtype);
        weft_onnx_forget(tensor, &chunk);
        first += chunk.count;
    }
    return found;
}
