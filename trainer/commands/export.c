/* The checkpoint says what trained, and how the run fed and evaluated the model. */
#include "trainer/commands/export.h"

#include <string.h>

#include "checkpoint/directory.h"
#include "checkpoint/read.h"
#include "onnx/intent/evaluation/evaluation.h"
#include "onnx/intent/intent.h"
#include "ops/training/update.h"
#include "trainer/resume/settings.h"
#include "trainer/resume/unmerge_parameters.h"
#include "trainer/session/saving.h"

/* `path` is a run's folder, for its newest checkpoint, or one checkpoint. */
static weft_status read_checkpoint(weft_arena *arena, const char *path, weft_manifest *manifest) {
    const char *directory = weft_checkpoint_dir_of(arena, path);
    int64_t step;
    WEFT_TRY_POINTER(directory);
    WEFT_TRY(weft_checkpoint_dir_newest(directory, INT64_MAX, &step));
    const char *folder =
        step ? weft_checkpoint_path(arena, directory, step, WEFT_CHECKPOINT_WHOLE) : path;
    WEFT_TRY_POINTER(folder);
    WEFT_TRY(weft_within(weft_manifest_read(arena, folder, manifest), "no whole checkpoint in %s",
                         path));
    return weft_manifest_check_version(manifest);
}

/* Refuses another model than the run's, and marks the checkpoint's tensors as the parameters. */
static weft_status match_model(weft_arena *arena, weft_onnx_file *file,
                               const weft_manifest *manifest) {
    weft_onnx_model *model = weft_onnx_file_model(file);
    weft_settings own = WEFT_NO_SETTINGS, stored = WEFT_NO_SETTINGS;
    stored.model = manifest->state.settings->model; /* an export repeats none of the run's flags */
    weft_changes changes;
    WEFT_TRY(weft_settings_of_model(arena, file, &own.model));
    WEFT_TRY(weft_settings_compare(arena, &stored, &own, false, &changes));
    if (*changes.forbidden)
        return weft_refuse("cannot export %s: %s; give the model that the run started from",
                           manifest->folder, changes.forbidden);
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *one = &model->initializers[i];
        const weft_piece *piece = weft_table_find(&manifest->tensors, one->name);
        if (piece && (piece->dtype != one->dtype || !weft_shape_equal(&piece->shape, &one->shape)))
            return weft_refuse("%s has \"%s\" in another type or shape than %s", manifest->folder,
                               one->name, model->path);
        one->use = piece ? WEFT_ONNX_PARAMETER : WEFT_ONNX_CONSTANT;
    }
    return NULL;
}

/* The saved model records how the run fed its inputs. */
static weft_status recall_normalization(weft_arena *arena, weft_onnx_model *model,
                                        const weft_run_state *run) {
    weft_strings flags, chosen;
    WEFT_TRY(weft_settings_normalize_flags(arena, run->settings->normalize, &flags));
    return weft_intent_choose_normalization(arena, model, flags, NULL, &chosen);
}

/* The saved model evaluates as the run did, unless `given` says otherwise. */
static weft_status recall_evaluation(weft_arena *arena, weft_onnx_model *model,
                                     const weft_run_state *run, weft_strings given) {
    const weft_strings_setting *rules = run->settings->eval_random;
    weft_strings flags = {0};
    if (rules)
        flags = (weft_strings){(const char *const *)rules->items, (int)rules->n_items};
    WEFT_TRY(weft_intent_choose_evaluation(arena, model, flags));
    WEFT_TRY(weft_intent_choose_evaluation(arena, model, given));
    const weft_onnx_node *node = weft_intent_doubtful_draw(model);
    return node
               ? weft_refuse("%s: %s node %s: %s", model->path, node->type, node->name, node->doubt)
               : NULL;
}

typedef struct weight_sources {
    const weft_manifest *manifest;
    const weft_onnx_file *file;
    bool averaged;
    weft_arena *arena;
} weight_sources;

static weft_status fetch_weight(void *context, const weft_onnx_initializer *initializer,
                                const weft_chunk *chunk) {
    const weight_sources *from = context;
    const weft_manifest *manifest = from->manifest;
    const char *name = weft_arena_printf(from->arena, "%s" WEFT_AVERAGE_SUFFIX, initializer->name);
    WEFT_TRY_POINTER(name);
    const weft_piece *pieces = from->averaged ? weft_table_find(&manifest->tensors, name) : NULL;
    if (!pieces)
        pieces = weft_table_find(&manifest->tensors, initializer->name);
    if (pieces)
        return weft_checkpoint_read_chunk(manifest, pieces, chunk);
    memcpy(chunk->data, weft_onnx_chunk(initializer, chunk->first).data, weft_chunk_bytes(chunk));
    return weft_onnx_check_intact(from->file, initializer);
}

weft_status weft_command_export(weft_arena *arena, const weft_export_options *options,
                                int64_t *step) {
    weft_manifest manifest;
    weft_onnx_file *file;
    WEFT_TRY(read_checkpoint(arena, options->checkpoint, &manifest));
    if (options->average && !manifest.state.settings->has_ema_decay)
        return weft_refuse("%s has no moving average, since its run was not given --ema",
                           manifest.folder);
    WEFT_TRY(weft_onnx_read(arena, options->model, &file));
    WEFT_TRY(weft_intent_decide(arena, weft_onnx_file_model(file)));
    WEFT_TRY(weft_unmerge_parameters(arena, NULL, weft_onnx_file_model(file), &manifest));
    WEFT_TRY(match_model(arena, file, &manifest));
    WEFT_TRY(recall_normalization(arena, weft_onnx_file_model(file), &manifest.state));
    WEFT_TRY(recall_evaluation(arena, weft_onnx_file_model(file), &manifest.state,
                               options->eval_random));
    *step = manifest.state.step;
    return weft_onnx_save(file, options->out, WEFT_INLINE_WEIGHT_BYTES, fetch_weight,
                          &(weight_sources){&manifest, file, options->average != 0, arena});
}
