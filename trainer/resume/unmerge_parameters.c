/* Only the coordinator has the model, so it broadcasts which parameter was merged into which. */
#include "trainer/resume/unmerge_parameters.h"

#include <string.h>

/* Writes "NAME\0ORIGINAL\0" for each parameter that was merged into an original, unless `names` is
 * NULL. Returns the size of that list. */
static size_t list_pairs(const weft_onnx_model *model, char *names) {
    size_t size = 0;
    for (int i = 0; i < model->initializer_count; i++) {
        const char *pair[] = {model->initializers[i].name, model->initializers[i].merged_into};
        for (int k = 0; pair[1] && k < WEFT_COUNT_OF(pair); k++) {
            if (names)
                stpcpy(names + size, pair[k]);
            size += strlen(pair[k]) + 1;
        }
    }
    return size;
}

/* The suffixes name the optimizer's state: see ops/training/update.h. */
static weft_status inherit(weft_arena *arena, weft_manifest *manifest, const char *name,
                           const char *original) {
    static const char *const suffixes[] = {"", "@STATE0", "@STATE1"};
    for (int i = 0; i < WEFT_COUNT_OF(suffixes); i++) {
        const char *from = weft_arena_printf(arena, "%s%s", original, suffixes[i]);
        const char *to = weft_arena_printf(arena, "%s%s", name, suffixes[i]);
        WEFT_TRY_POINTER(from && to);
        void *pieces = weft_table_find(&manifest->tensors, from);
        if (pieces)
            WEFT_TRY(weft_table_name(arena, &manifest->tensors, to, pieces));
    }
    return NULL;
}

weft_status weft_unmerge_parameters(weft_arena *arena, weft_comm *comm,
                                    const weft_onnx_model *model, weft_manifest *manifest) {
    if (manifest->state.settings->parameters)
        return NULL;
    bool lists = !comm || weft_comm_rank(comm) == 0;
    size_t size = lists ? list_pairs(model, NULL) : 0;
    char *names;
    WEFT_TRY(comm ? weft_comm_broadcast(comm, &size, sizeof size) : NULL);
    WEFT_TRY_NEW(arena, names, (int64_t)size + 1);
    if (lists)
        list_pairs(model, names);
    WEFT_TRY(comm && size ? weft_comm_broadcast(comm, names, size) : NULL);
    for (const char *name = names; name < names + size;) {
        const char *original = name + strlen(name) + 1;
        WEFT_TRY(inherit(arena, manifest, name, original));
        name = original + strlen(original) + 1;
    }
    return NULL;
}
