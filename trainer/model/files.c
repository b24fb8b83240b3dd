/* A model's checkpoints, which are those of weft_train, and its ONNX file. */
#include "trainer/model/files.h"

#include <inttypes.h>

#include "checkpoint/directory.h"

/* A folder whose checkpoints are this model's. */
typedef struct claim {
    weft_checkpoints checkpoints;
    int64_t writes;    /* the model's, at the newest */
    int64_t last_seen; /* on the coordinator: the latest step that is known there, damaged or not */
} claim;

static weft_status add_claim(weft_model *model, const char *folder, int64_t saved_step,
                             claim **made) {
    weft_arena *arena = &model->session.arena;
    WEFT_TRY_NEW(arena, *made, 1);
    **made = (claim){model->checkpoints, .writes = model->writes};
    (*made)->checkpoints.saved_step = saved_step;
    WEFT_TRY_POINTER((*made)->checkpoints.directory = weft_checkpoint_dir_of(arena, folder));
    return weft_table_name(arena, &model->folders, folder, *made);
}

/* What has come there since is another's, and tidying would take it for damaged. */
static weft_status make_checkpoint_dir(weft_arena *scratch, const char *folder, int64_t last_seen) {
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
    weft_arena *scratch = &model->scratch;
    weft_job *job = model->session.job;
    if (model->steps == 0)
        return weft_job_agree(job, weft_refuse("a checkpoint needs a step to have been taken; "
                                               "weft_model_save keeps the parameters"));
    claim *own = weft_table_find(&model->folders, folder);
    WEFT_TRY(
        weft_job_agree(job, weft_is_coordinator(job)
                                ? make_checkpoint_dir(scratch, folder, own ? own->last_seen : 0)
                                : NULL));
    if (!own)
        WEFT_TRY(add_claim(model, folder, 0, &own));
    weft_checkpoints *c = &own->checkpoints;
    if (c->saved_step == model->steps && own->writes != model->writes)
        return weft_job_agree(
            job, weft_refuse("%s has a checkpoint of step %" PRId64 ", and parameters "
                             "have been written since; take a step, or choose another folder",
                             folder, model->steps));
    c->state.step = model->steps;
    WEFT_TRY(weft_checkpoints_tidy(c));
    WEFT_TRY(weft_checkpoints_save(c));
    own->writes = model->writes;
    own->last_seen = model->steps;
    return NULL;
}

weft_status weft_restore_from_folder(weft_model *model, const char *folder, int64_t *step) {
    weft_arena *scratch = &model->scratch;
    weft_checkpoints found = model->checkpoints;
    weft_job *job = model->session.job;
    int64_t newest = 0;
    claim *own;
    WEFT_TRY_POINTER(found.directory = weft_checkpoint_dir_of(scratch, folder));
    WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job) ? weft_checkpoint_dir_newest(
                                                                found.directory, INT64_MAX, &newest)
                                                          : NULL));
    found.verifies_first = true;
    WEFT_TRY(weft_checkpoints_resume(&found, INT64_MAX));
    if (!found.saved_step)
        return NULL;
    if (found.changed)
        weft_job_note(job, "since that checkpoint: %s", found.changed);
    *step = model->steps = found.saved_step;
    model->folders = (weft_table){0}; /* the others' steps are no longer this model's */
    WEFT_TRY(add_claim(model, folder, found.saved_step, &own));
    own->last_seen = newest > found.saved_step ? newest : found.saved_step;
    return NULL;
}
