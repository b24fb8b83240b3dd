/* The folder of a run's checkpoints, which only the coordinator changes. A checkpoint is written
 * and removed under the name step-N.partial, so a folder named step-N is always whole. */
#ifndef WEFT_CHECKPOINT_DIRECTORY_H
#define WEFT_CHECKPOINT_DIRECTORY_H

#include "core/arena.h"

typedef enum weft_checkpoint_stage {
    WEFT_CHECKPOINT_WHOLE,   /* step-N */
    WEFT_CHECKPOINT_PARTIAL, /* step-N.partial: being written or removed, or its job was killed */
    WEFT_CHECKPOINT_DAMAGED, /* step-N.damaged: left for the user to look at */
    WEFT_CHECKPOINT_NEW,     /* step-N.new: whole, and the first of a run that overwrites another */
} weft_checkpoint_stage;

/* The directory of checkpoints in a run's folder, and one checkpoint in it. NULL if out of memory.
 */
const char *weft_checkpoint_dir_of(weft_arena *arena, const char *run);
const char *weft_checkpoint_path(weft_arena *arena, const char *directory, int64_t step,
                                 weft_checkpoint_stage stage);

/* The step of the newest checkpoint before step `before`, or 0 if there is none, or no directory.
 */
WEFT_CHECKED weft_status weft_checkpoint_dir_newest(const char *directory, int64_t before,
                                                    int64_t *step);

/* The same among the checkpoints at another stage. */
WEFT_CHECKED weft_status weft_checkpoint_dir_find(const char *directory,
                                                  weft_checkpoint_stage stage, int64_t before,
                                                  int64_t *step);

/* Renames a checkpoint, and syncs the directory. */
WEFT_CHECKED weft_status weft_checkpoint_dir_rename(const char *directory, int64_t step,
                                                    weft_checkpoint_stage from,
                                                    weft_checkpoint_stage to);

/* Renames the whole checkpoints after `step` to damaged ones: a resume has passed them over. */
WEFT_CHECKED weft_status weft_checkpoint_dir_set_aside_after(const char *directory, int64_t step);

/* Renames all whole checkpoints but the `keep` newest to partial ones. */
WEFT_CHECKED weft_status weft_checkpoint_dir_retire(const char *directory, int keep);

/* Retires all but the `keep` newest, and removes every partial checkpoint. */
WEFT_CHECKED weft_status weft_checkpoint_dir_prune(const char *directory, int keep);

#endif
