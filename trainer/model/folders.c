/* A caller may name any folder at any time, so the model remembers which ones hold its checkpoints,
 * and leaves those of other runs alone. */
#include "trainer/model/folders.h"

#include <inttypes.h>

#include "trainer/model/checkpoints.h"

typedef struct own_folder {
    weft_checkpoint_store store;
    int64_t writes;    /* the model's, at the newest checkpoint */
    int64_t last_seen; /* on the coordinator: the latest step that is known there, damaged or not */
} own_folder;

static weft_status remember(weft_model *model, const char *folder, own_folder own,
                            own_folder **kept) {
    weft_arena *arena = &model->session.arena;
    WEFT_TRY_POINTER(own.store.directory = weft_checkpoint_dir_of(arena, folder));
    WEFT_TRY_POINTER(*kept = weft_arena_copy(arena, &own, 1, sizeof own));
    return weft_table_name(arena, &model->folders, folder, *kept);
}

/* A checkpoint after `last_seen` is another run's, and tidying would take it for damaged. */
static weft_status make_directory(weft_arena *scratch, const char *folder, int64_t last_seen) {
    const char *directory = weft_checkpoint_dir_of(scratch, folder);
    int64_t newest;
    WEFT_TRY_POINTER(directory);
    WEFT_TRY(weft_checkpoint_dir_newest(directory, INT64_MAX, &newest));
    if (newest > last_seen)
        return weft_refuse(
            "%s has the checkpoints of another run; restore from it, remove them, or "
            "choose another folder",
            folder);
    return weft_make_folders(scratch, directory);
}

weft_status weft_checkpoint_to_folder(weft_model *model, const char *folder) {
    weft_job *job = model->session.job;
    int64_t step = model->state.step;
    if (step == 0)
        return weft_job_agree(job, weft_refuse("a checkpoint needs a step to have been taken; "
                                               "weft_model_save keeps the parameters"));
    own_folder *own = weft_table_find(&model->folders, folder);
    WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job) ? make_directory(&model->scratch, folder,
                                                                           own ? own->last_seen : 0)
                                                          : NULL));
    if (!own)
        WEFT_TRY(remember(model, folder, (own_folder){0}, &own));
    if (own->store.saved_step == step && own->writes != model->writes)
        return weft_job_agree(
            job, weft_refuse("%s has a checkpoint of step %" PRId64 ", and parameters "
                             "have been written since; take a step, or choose another folder",
                             folder, step));
    WEFT_TRY(weft_model_check_store(model, &own->store));
    WEFT_TRY(weft_model_tidy_store(model, &own->store));
    WEFT_TRY(weft_model_write_checkpoint(model, &own->store, false));
    own->writes = model->writes;
    own->last_seen = step;
    return NULL;
}

weft_status weft_restore_from_folder(weft_model *model, const char *folder, int64_t *step) {
    weft_job *job = model->session.job;
    own_folder found = {.writes = model->writes}, *own;
    const char *changed, *directory = weft_checkpoint_dir_of(&model->scratch, folder);
    WEFT_TRY_POINTER(found.store.directory = directory);
    WEFT_TRY(
        weft_job_agree(job, weft_is_coordinator(job)
                                ? weft_checkpoint_dir_newest(directory, INT64_MAX, &found.last_seen)
                                : NULL));
    WEFT_TRY(weft_model_resume(model, &found.store, INT64_MAX, true, &changed));
    *step = found.store.saved_step;
    if (*step == 0)
        return NULL;
    if (changed)
        weft_job_note(job, "since that checkpoint: %s", changed);
    /* If the checkpoint is of `weft train`, its clock and its best model stay in that folder. */
    model->state.seconds = 0;
    model->state.best_loss = INFINITY;
    model->folders = (weft_table){0}; /* the other folders' steps are no longer this model's */
    found.last_seen = found.last_seen > *step ? found.last_seen : *step;
    return remember(model, folder, found, &own);
}
