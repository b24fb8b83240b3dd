/* Applying --freeze and --train. A refusal may ask for a flag for each of thousands of tensors, so
 * the names are sorted, and a glob is tried only on those that start as it does. */
#include "onnx/intent/training/freezing.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "onnx/intent/pytorch/lost_names.h"
#include "onnx/intent/pytorch/torchscript.h"
#include "onnx/intent/training/objections.h"
#include "onnx/intent/training/parameters.h"

/* A name that a flag can match: one of an initializer's, or one that waives an objection. */
typedef struct entry {
    const char *name;
    weft_onnx_initializer *initializer;
    weft_intent_objection *objection;
} entry;

typedef struct name_list {
    entry *entries;
    int count;
} name_list;

static int by_name(const void *left, const void *right) {
    return strcmp(((const entry *)left)->name, ((const entry *)right)->name);
}

/* The sorted names for --train, or else for --freeze. */
static weft_status list_names(weft_arena *arena, weft_onnx_model *model, bool train,
                              name_list *list) {
    int64_t most = model->objection_count;
    for (int i = 0; i < model->initializer_count; i++)
        most += 3 + model->initializers[i].aliases.count;
    WEFT_TRY_NEW(arena, list->entries, most);
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *one = &model->initializers[i];
        list->entries[list->count++] = (entry){one->name, .initializer = one};
        if (strcmp(one->original_name, one->name) != 0)
            list->entries[list->count++] = (entry){one->original_name, .initializer = one};
        if (one->recovered_name)
            list->entries[list->count++] = (entry){one->recovered_name, .initializer = one};
        for (int k = 0; k < one->aliases.count; k++)
            list->entries[list->count++] = (entry){one->aliases.items[k], .initializer = one};
    }
    for (int i = 0; i < model->objection_count; i++) {
        weft_intent_objection *objection = &model->objections[i];
        const char *name = train ? objection->train : objection->freeze;
        if (name)
            list->entries[list->count++] = (entry){name, .objection = objection};
    }
    qsort(list->entries, (size_t)list->count, sizeof *list->entries, by_name);
    return NULL;
}

/* The entries that start with the glob's text before its first wildcard. */
static name_list candidates(name_list all, const char *glob) {
    size_t length = strcspn(glob, "*?[\\");
    int first = 0, count = 0;
    for (int end = all.count; first < end;) {
        int middle = first + (end - first) / 2;
        if (strncmp(all.entries[middle].name, glob, length) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    while (first + count < all.count && !strncmp(all.entries[first + count].name, glob, length))
        count++;
    return (name_list){all.entries + first, count};
}

/* A name with brackets in it matches itself, too. */
static bool matches(const char *glob, const char *name) {
    return !strcmp(glob, name) || fnmatch(glob, name, 0) == 0;
}

bool weft_glob_names(const char *glob, const weft_onnx_initializer *initializer) {
    for (int i = 0; i < initializer->aliases.count; i++)
        if (matches(glob, initializer->aliases.items[i]))
            return true;
    return matches(glob, initializer->name) || matches(glob, initializer->original_name) ||
           (initializer->recovered_name && matches(glob, initializer->recovered_name));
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
static bool waive(name_list names, const char *glob, bool train, weft_strings trained) {
    bool matched = false;
    for (const entry *e = names.entries; e < names.entries + names.count; e++) {
        if (!e->objection || !(train ? !strcmp(glob, e->name) : matches(glob, e->name)))
            continue;
        matched = true;
        e->objection->waived |= train || !is_unfrozen(glob, e->name, trained);
    }
    return matched;
}

/* weft's record may have frozen it. */
static bool is_parameter(const weft_onnx_initializer *initializer) {
    return initializer->default_use == WEFT_ONNX_PARAMETER ||
           initializer->default_use == WEFT_ONNX_FROZEN;
}

/* Whether a record or a name such as "running_var" shows that it is no parameter. */
static bool is_known_to_be_fixed(const weft_onnx_initializer *initializer) {
    return !is_parameter(initializer) && (initializer->default_basis == WEFT_ONNX_BY_WEFTS_RECORD ||
                                          initializer->default_basis == WEFT_ONNX_BY_RECORD ||
                                          initializer->default_basis == WEFT_ONNX_BY_NAME);
}

/* `--train 'head.*'` chooses a module's parameters, and is not meant for its buffers. */
static bool matches_a_parameter(name_list names, const char *glob) {
    for (const entry *e = names.entries; e < names.entries + names.count; e++)
        if (e->initializer && is_parameter(e->initializer) && matches(glob, e->name))
            return true;
    return false;
}

static weft_status apply_glob(const weft_onnx_model *model, name_list all, const char *glob,
                              bool train, weft_strings trained) {
    name_list names = candidates(all, glob);
    bool matched = waive(names, glob, train, trained);
    bool spares_buffers = train && matches_a_parameter(names, glob);
    for (const entry *e = names.entries; e < names.entries + names.count; e++) {
        weft_onnx_initializer *initializer = e->initializer;
        if (!initializer || (train && !weft_can_train(initializer)) ||
            (spares_buffers && is_known_to_be_fixed(initializer)) || !matches(glob, e->name))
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

static weft_status apply_flags(weft_onnx_model *model, weft_strings globs, bool train,
                               weft_strings trained) {
    weft_arena scratch = {0};
    name_list names = {0};
    weft_status status = globs.count ? list_names(&scratch, model, train, &names) : NULL;
    for (int i = 0; i < globs.count && !status; i++)
        status = apply_glob(model, names, globs.items[i], train, trained);
    weft_arena_release(&scratch);
    return status;
}

static bool has_flag_of_its_own(const weft_onnx_initializer *one, weft_strings globs) {
    for (int i = 0; i < globs.count; i++)
        if (weft_glob_is_for_made_up(globs.items[i]) && weft_glob_names(globs.items[i], one))
            return true;
    return false;
}

/* Refuses a glob that would have changed the parameter's use, had it matched the lost name. */
static weft_status check_lost_name(const weft_onnx_model *model, const weft_onnx_initializer *one,
                                   weft_strings freeze, weft_strings train) {
    bool trains = one->use == WEFT_ONNX_PARAMETER;
    weft_strings opposing = trains ? freeze : train;
    int i = 0;
    while (i < opposing.count && !weft_glob_may_mean(model, opposing.items[i], one))
        i++;
    if (i == opposing.count || has_flag_of_its_own(one, freeze) || has_flag_of_its_own(one, train))
        return NULL;
    return weft_refuse("%s: cannot tell whether --%s \"%s\" means \"%s\", whose name the exporter "
                       "made up; " WEFT_EXPORT_FOR_TRAINING "; or --freeze or --train such tensors "
                       "by their names in the file, such as '%s'",
                       model->path, trains ? "freeze" : "train", opposing.items[i], one->name,
                       weft_glob_for_made_up(model, one->name));
}

weft_status weft_intent_choose_parameters(weft_onnx_model *model, weft_strings freeze,
                                          weft_strings train) {
    for (int i = 0; i < model->initializer_count; i++) {
        model->initializers[i].use = model->initializers[i].default_use;
        model->initializers[i].basis = model->initializers[i].default_basis;
    }
    for (int i = 0; i < model->objection_count; i++)
        model->objections[i].waived = false;
    WEFT_TRY(apply_flags(model, freeze, false, train));
    WEFT_TRY(apply_flags(model, train, true, train));
    for (int i = 0; i < model->initializer_count; i++)
        if (is_parameter(&model->initializers[i]) && model->initializers[i].has_lost_name)
            WEFT_TRY(check_lost_name(model, &model->initializers[i], freeze, train));
    return NULL;
}
