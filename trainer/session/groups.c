/* Parsing the groups, and matching them with a model's parameters. */
#include "trainer/session/groups.h"

#include <math.h>
#include <string.h>

#include "core/c_locale.h"
#include "onnx/intent/pytorch/lost_names.h"
#include "onnx/intent/pytorch/torchscript.h"
#include "onnx/intent/training/freezing.h"

#define FORM "GLOB:lr=X,weight-decay=Y"

static weft_status read_number(const char *key, const char *text, bool *is_given, double *number) {
    if (*is_given)
        return weft_refuse("%s is given twice", key);
    *is_given = true;
    *number = weft_number_in(text);
    if (!isfinite(*number) || *number < 0)
        return weft_refuse("%s is \"%s\", but must be a finite number, at least 0", key, text);
    return NULL;
}

static weft_status read_optimizer(const char *text, const weft_optimizer *optimizer,
                                  weft_overrides *overrides) {
    bool is_muon = !strcmp(text, "muon");
    if (optimizer->update.optimizer != WEFT_OPTIMIZER_MUON ||
        (!is_muon && strcmp(text, "adamw") != 0))
        return weft_refuse(
            "a group can only choose adamw or muon, and only under --optimizer muon");
    if (overrides->matrix)
        return weft_refuse("optimizer is given twice");
    overrides->matrix = is_muon ? WEFT_MATRIX_TO_MUON : WEFT_MATRIX_TO_ADAMW;
    return NULL;
}

/* Cuts `setting` at its equals sign. */
static weft_status read_setting(char *setting, const weft_optimizer *optimizer,
                                weft_overrides *overrides) {
    const char *key = strsep(&setting, "=");
    if (!setting)
        return weft_refuse("\"%s\" is not NAME=VALUE; write " FORM, key);
    if (!strcmp(key, "lr"))
        return read_number(key, setting, &overrides->has_learning_rate, &overrides->learning_rate);
    if (!strcmp(key, "weight-decay"))
        return read_number(key, setting, &overrides->has_weight_decay, &overrides->weight_decay);
    if (!strcmp(key, "optimizer"))
        return read_optimizer(setting, optimizer, overrides);
    return weft_refuse("a group has no \"%s\"; it can set lr, weight-decay and optimizer", key);
}

/* The glob ends at the last colon, since names such as onnx::MatMul_12 have some too. */
static weft_status read_group(weft_arena *arena, const char *flag, const weft_optimizer *optimizer,
                              weft_parameter_group *group) {
    char *glob = weft_arena_string(arena, flag);
    WEFT_TRY_POINTER(glob);
    char *rest = strrchr(glob, ':');
    if (!rest || rest == glob || !rest[1])
        return weft_refuse("it needs a glob and a setting; write " FORM);
    *rest++ = 0;
    *group = (weft_parameter_group){.glob = glob};
    while (rest)
        WEFT_TRY(read_setting(strsep(&rest, ","), optimizer, &group->overrides));
    return NULL;
}

weft_status weft_groups_parse(weft_arena *arena, weft_strings flags, weft_optimizer *optimizer) {
    weft_parameter_group *groups;
    WEFT_TRY_NEW(arena, groups, flags.count);
    for (int i = 0; i < flags.count; i++)
        WEFT_TRY(weft_within(read_group(arena, flags.items[i], optimizer, &groups[i]),
                             "--group \"%s\"", flags.items[i]));
    optimizer->groups = groups;
    optimizer->group_count = flags.count;
    return NULL;
}

/* NULL if memory runs out. */
static const char *spell_group(weft_arena *arena, const weft_parameter_group *group) {
    static const char *const optimizers[] = {[WEFT_MATRIX_AS_IT_IS] = "",
                                             [WEFT_MATRIX_TO_MUON] = ",optimizer=muon",
                                             [WEFT_MATRIX_TO_ADAMW] = ",optimizer=adamw"};
    const weft_overrides *own = &group->overrides;
    const char *rate =
        own->has_learning_rate ? weft_arena_printf(arena, ",lr=%.15g", own->learning_rate) : "";
    const char *decay = own->has_weight_decay
                            ? weft_arena_printf(arena, ",weight-decay=%.15g", own->weight_decay)
                            : "";
    const char *all = rate && decay
                          ? weft_arena_printf(arena, "%s%s%s", rate, decay, optimizers[own->matrix])
                          : NULL;
    return all ? weft_arena_printf(arena, "%s:%s", group->glob, all + strlen(",")) : NULL;
}

weft_status weft_groups_spell(weft_arena *arena, const weft_optimizer *optimizer,
                              weft_strings *flags) {
    const char **items;
    WEFT_TRY_NEW(arena, items, optimizer->group_count);
    for (int i = 0; i < optimizer->group_count; i++)
        WEFT_TRY_POINTER(items[i] = spell_group(arena, &optimizer->groups[i]));
    *flags = (weft_strings){items, optimizer->group_count};
    return NULL;
}

static weft_status check_group(const char *glob, const weft_onnx_model *model) {
    const char *fixed = NULL;
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        if (!weft_glob_names(glob, one))
            continue;
        if (one->use == WEFT_ONNX_PARAMETER)
            return NULL;
        fixed = one->original_name;
    }
    if (fixed)
        return weft_refuse("%s: --group \"%s\" matches only tensors that do not train, such as "
                           "\"%s\"; leave it out, or see --train",
                           model->path, glob, fixed);
    return weft_refuse("%s: --group \"%s\" matches no parameter; `weft inspect` lists them",
                       model->path, glob);
}

/* A group that has the tensor's made-up name settles the doubt. */
static weft_status check_nameless(const weft_optimizer *optimizer, const weft_onnx_model *model,
                                  const weft_onnx_initializer *one) {
    const char *doubtful = NULL;
    for (int i = 0; i < optimizer->group_count; i++) {
        const char *glob = optimizer->groups[i].glob;
        if (weft_glob_is_for_made_up(glob) && weft_glob_names(glob, one))
            return NULL;
        if (!doubtful && weft_glob_may_mean(model, glob, one))
            doubtful = glob;
    }
    return doubtful ? weft_refuse("%s: cannot tell whether --group \"%s\" means \"%s\", whose name "
                                  "the exporter made up; " WEFT_EXPORT_FOR_TRAINING "; or give "
                                  "such tensors a --group by their names in the file, such as "
                                  "'%s:lr=X'",
                                  model->path, doubtful, one->name,
                                  weft_glob_for_made_up(model, one->name))
                    : NULL;
}

weft_status weft_groups_check(const weft_optimizer *optimizer, const weft_onnx_model *model) {
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        if (one->use == WEFT_ONNX_PARAMETER)
            WEFT_TRY(check_nameless(optimizer, model, one));
    }
    for (int i = 0; i < optimizer->group_count; i++)
        WEFT_TRY(check_group(optimizer->groups[i].glob, model));
    return NULL;
}

weft_overrides weft_groups_apply(const weft_optimizer *optimizer,
                                 const weft_onnx_initializer *parameter) {
    weft_overrides all = {0};
    for (int i = 0; i < optimizer->group_count; i++) {
        const weft_overrides *own = &optimizer->groups[i].overrides;
        if (!weft_glob_names(optimizer->groups[i].glob, parameter))
            continue;
        all.has_learning_rate |= own->has_learning_rate;
        all.has_weight_decay |= own->has_weight_decay;
        all.learning_rate = own->has_learning_rate ? own->learning_rate : all.learning_rate;
        all.weight_decay = own->has_weight_decay ? own->weight_decay : all.weight_decay;
        all.matrix = own->matrix ? own->matrix : all.matrix;
    }
    return all;
}
