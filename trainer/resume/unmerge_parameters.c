/* Only the coordinator has the model, so it broadcasts which parameter was merged into which. */
#include "trainer/resume/unmerge_parameters.h"

#include "trainer/job.h"

/* Lists the name of each parameter that was merged into an original, and after it the original's.
 */
static weft_status list_pairs(weft_arena *arena, const weft_onnx_model *model,
                              weft_strings *pairs) {
    const char **names = NULL;
    for (int i = 0; i < model->initializer_count; i++) {
        if (!model->initializers[i].merged_into)
            continue;
        WEFT_TRY_APPEND(arena, names, pairs->count, model->initializers[i].name);
        WEFT_TRY_APPEND(arena, names, pairs->count, model->initializers[i].merged_into);
    }
    pairs->items = names;
    return NULL;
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
    weft_strings pairs = {0};
    if (model)
        WEFT_TRY(list_pairs(arena, model, &pairs));
    if (comm)
        WEFT_TRY(weft_share_strings(comm, arena, &pairs));
    for (int i = 0; i < pairs.count; i += 2)
        WEFT_TRY(inherit(arena, manifest, pairs.items[i], pairs.items[i + 1]));
    return NULL;
}
