/* Which initializers train. ONNX does not say, so this reads the exporter's record of them or,
 * failing that, judges by each one's name and by the nodes that use it. */
#include "onnx/intent/training/parameters.h"

#include <fnmatch.h>

#include "onnx/intent/pytorch/names.h"
#include "onnx/intent/training/dependence.h"
#include "onnx/intent/training/layers.h"
#include "onnx/intent/training/objections.h"

/* Like PyTorch, these write a framework's fixed tensors just as they write its parameters. */
#define CONVERTERS "jax2onnx keras2onnx onnxruntime skl2onnx tf2onnx"

typedef struct verdict {
    bool trains;
    weft_onnx_basis basis;
} verdict;

static bool can_train(const weft_onnx_initializer *initializer) {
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
        if (can_train(initializer) && q->record.present)
            WEFT_TRY(consult_record(q, initializer, &found));
        else if (can_train(initializer))
            found = judge(q, initializer, &roles[i], weft_table_find(&reached, initializer->name));
        weft_onnx_use otherwise =
            initializer->statistic_reads ? WEFT_ONNX_STATISTIC : WEFT_ONNX_CONSTANT;
        initializer->use = initializer->default_use =
            found.trains ? WEFT_ONNX_PARAMETER : otherwise;
        initializer->basis = initializer->default_basis = found.basis;
    }
    return NULL;
}

/* A name with brackets in it matches itself, too. */
static bool matches(const char *glob, const char *name) {
    return !strcmp(glob, name) || fnmatch(glob, name, 0) == 0;
}

/* Whether a later --train takes back what this --freeze glob says of `name`, as in
 * `--freeze '*' --train 'head.*'`. A --freeze of the exact name always stands. */
static bool is_unfrozen(const char *glob, const char *name, weft_strings train) {
    for (int i = 0; i < train.count && strcmp(glob, name) != 0; i++)
        if (matches(train.items[i], name))
            return true;
    return false;
}

/* Only an exact name waives by --train: a glob may be meant to choose among the layers. */
static bool waive(weft_onnx_model *model, const char *glob, bool train, weft_strings trained) {
    bool matched = false;
    for (int i = 0; i < model->objection_count; i++) {
        weft_intent_objection *objection = &model->objections[i];
        const char *name = train ? objection->train : objection->freeze;
        if (!name || !(train ? !strcmp(glob, name) : matches(glob, name)))
            continue;
        matched = true;
        objection->waived |= train || !is_unfrozen(glob, name, trained);
    }
    return matched;
}

static bool is_matched(const char *glob, const weft_onnx_initializer *initializer) {
    return matches(glob, initializer->name) || matches(glob, initializer->original_name);
}

/* Whether a record or a name such as "running_var" shows that it is no parameter. */
static bool is_known_to_be_fixed(const weft_onnx_initializer *initializer) {
    return initializer->default_use != WEFT_ONNX_PARAMETER &&
           (initializer->default_basis == WEFT_ONNX_BY_RECORD ||
            initializer->default_basis == WEFT_ONNX_BY_NAME);
}

/* `--train 'head.*'` chooses a module's parameters, and is not meant for its buffers. */
static bool matches_a_parameter(const weft_onnx_model *model, const char *glob) {
    for (int i = 0; i < model->initializer_count; i++)
        if (model->initializers[i].default_use == WEFT_ONNX_PARAMETER &&
            is_matched(glob, &model->initializers[i]))
            return true;
    return false;
}

static weft_status apply_glob(weft_onnx_model *model, const char *glob, bool train,
                              weft_strings trained) {
    bool matched = waive(model, glob, train, trained);
    bool spares_buffers = train && matches_a_parameter(model, glob);
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *initializer = &model->initializers[i];
        if ((train && !can_train(initializer)) ||
            (spares_buffers && is_known_to_be_fixed(initializer)) || !is_matched(glob, initializer))
            continue;
        matched = true;
        if (train || initializer->use == WEFT_ONNX_PARAMETER ||
            initializer->basis == WEFT_ONNX_UNDECIDED)
            initializer->basis = WEFT_ONNX_BY_FLAG;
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
    for (int i = 0; i < model->initializer_count; i++) {
        model->initializers[i].use = model->initializers[i].default_use;
        model->initializers[i].basis = model->initializers[i].default_basis;
    }
    for (int i = 0; i < model->objection_count; i++)
        model->objections[i].waived = false;
    for (int i = 0; i < freeze.count; i++)
        WEFT_TRY(apply_glob(model, freeze.items[i], false, train));
    for (int i = 0; i < train.count; i++)
        WEFT_TRY(apply_glob(model, train.items[i], true, train));
    return NULL;
}
