/* Which initializers train. ONNX does not say, so this reads the exporter's record of them or,
 * failing that, judges by each one's name and by the nodes that use it. */
#include "onnx/intent/training/parameters.h"

#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/training/dependence.h"
#include "onnx/intent/training/layers.h"

/* Like PyTorch, these write a framework's fixed tensors just as they write its parameters. */
#define CONVERTERS "jax2onnx keras2onnx onnxruntime skl2onnx tf2onnx"

typedef struct verdict {
    bool trains;
    weft_onnx_basis basis;
} verdict;

bool weft_can_train(const weft_onnx_initializer *initializer) {
    /* Under weft's record, the two graphs need not share a constant. */
    if (initializer->default_basis == WEFT_ONNX_BY_WEFTS_RECORD &&
        (!initializer->role || initializer->default_use == WEFT_ONNX_STATISTIC))
        return false;
    return weft_dtype_is_float(initializer->dtype) && !initializer->statistic_reads &&
           weft_shape_count(&initializer->shape) > 0;
}

static bool is_converted(const weft_onnx_model *model) {
    return model->producer &&
           weft_is_among(model->producer, strcspn(model->producer, " ."), CONVERTERS);
}

static weft_status consult_record(weft_inquiry *q, weft_onnx_initializer *initializer,
                                  verdict *found) {
    weft_folding folding = weft_folding_of(&q->record, initializer);
    bool is_detached_copy = folding.detached && !folding.computed;
    *found = (verdict){folding.parameter && !is_detached_copy, WEFT_ONNX_BY_RECORD};
    if (folding.parameter)
        WEFT_TRY_POINTER(initializer->original_name =
                             weft_arena_string(q->arena, folding.parameter->target));
    return NULL;
}

/* The initializer of the same module whose name ends in `leaf`, or NULL. */
static const weft_onnx_initializer *sibling(const weft_inquiry *q, const char *name,
                                            const char *leaf) {
    const char *other = weft_sibling_name(q->scratch, name, leaf);
    return other ? weft_table_find(&q->initializers, other) : NULL;
}

/* Spectral norm has a buffer "weight_v" beside "weight_u". A BatchNorm that is spelled out in
 * arithmetic, as torchvision's FrozenBatchNorm2d is, may have buffers for its weight and bias. */
static bool name_may_mislead(const weft_inquiry *q, const char *name) {
    const weft_onnx_initializer *mean = sibling(q, name, "running_mean");
    return (mean && mean->other_reads && !mean->statistic_reads) ||
           (!strcmp(weft_leaf_of(name), "weight_v") && sibling(q, name, "weight_u"));
}

/* An undecided initializer gets the use that is likelier, which matters only outside training. */
static verdict judge_pytorch(const weft_inquiry *q, const weft_onnx_initializer *initializer,
                             const weft_tensor_roles *roles) {
    const char *name = initializer->name;
    bool in_layer = weft_is_in_layer(roles);
    if (weft_is_statistics_name(name))
        return (verdict){false, WEFT_ONNX_BY_NAME};
    if (weft_is_layers_name(name) && !name_may_mislead(q, name))
        return (verdict){true, WEFT_ONNX_BY_NAME};
    if (initializer->in_constant_node)
        return (verdict){true, roles->in_norm ? WEFT_ONNX_UNDECIDED : WEFT_ONNX_BY_STRUCTURE};
    if (weft_is_constants_name(name))
        return (verdict){false, WEFT_ONNX_BY_NAME};
    if (weft_is_made_up_name(name) && (roles->operand || roles->affine))
        return (verdict){true, WEFT_ONNX_BY_STRUCTURE};
    return (verdict){in_layer || weft_shape_count(&initializer->shape) > 1, WEFT_ONNX_UNDECIDED};
}

static verdict judge(const weft_inquiry *q, const weft_onnx_initializer *initializer,
                     const weft_tensor_roles *roles, bool has_gradient) {
    static const verdict fixed = {false, WEFT_ONNX_BY_STRUCTURE};
    bool several = weft_shape_count(&initializer->shape) > 1, in_layer = weft_is_in_layer(roles);
    bool is_exported = weft_is_from_pytorch(q->model) || is_converted(q->model);
    /* Layers come first, which spares reading most of a large model. */
    if (!roles->operand && ((is_exported && !has_gradient) || (roles->setting && !in_layer) ||
                            weft_is_mask(initializer)))
        return fixed;
    if (weft_is_from_pytorch(q->model))
        return judge_pytorch(q, initializer, roles);
    if (in_layer ||
        !is_exported) /* whoever writes a graph by hand has Constant nodes to fix with */
        return (verdict){in_layer || several, WEFT_ONNX_BY_STRUCTURE};
    /* Converters store each literal number too. TensorFlow's names tell a variable from those. */
    if (several || strstr(initializer->name, "ReadVariableOp"))
        return (verdict){several, WEFT_ONNX_UNDECIDED};
    return fixed;
}

weft_status weft_intent_find_parameters(weft_inquiry *q) {
    weft_onnx_model *model = q->model;
    weft_tensor_roles *roles;
    weft_table reached = {0};
    WEFT_TRY(
        weft_find_roles(q->scratch, model, model->initializers, model->initializer_count, &roles));
    WEFT_TRY(weft_trace_outputs(q->scratch, model, WEFT_DEPENDS_BY_GRADIENT, &reached));
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *initializer = &model->initializers[i];
        verdict found = {false, WEFT_ONNX_BY_STRUCTURE};
        initializer->original_name = initializer->name;
        if (weft_can_train(initializer) && q->record.present)
            WEFT_TRY(consult_record(q, initializer, &found));
        else if (weft_can_train(initializer))
            found = judge(q, initializer, &roles[i], weft_table_find(&reached, initializer->name));
        weft_onnx_use otherwise =
            initializer->statistic_reads ? WEFT_ONNX_STATISTIC : WEFT_ONNX_CONSTANT;
        initializer->use = initializer->default_use =
            found.trains ? WEFT_ONNX_PARAMETER : otherwise;
        initializer->basis = initializer->default_basis = found.basis;
    }
    return NULL;
}
