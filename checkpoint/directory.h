/* The folder of a run's checkpoints, which only the coordinator changes. A checkpoint is written
 * and removed under another name, so one that has its own name is whole. */
#ifndef WEFT_CHECKPOINT_DIRECTORY_H
#define WEFT_CHECKPOINT_DIRECTORY_H

#include "core/arena.h"

typedef enum weft_shelf_name {
    WEFT_SHELF_WHOLE,   /* step-N */
    WEFT_SHELF_PARTIAL, /* step-N.partial: being written or removed, or its job was killed */
    WEFT_SHELF_DAMAGED, /* step-N.damaged: left for the user to look at */
    WEFT_SHELF_NEW,     /* step-N.new: whole, and the first of a run that overwrites another */
} weft_shelf_name;

/* Both are NULL if memory ran out. `shelf` comes from the first, which takes the run's folder. */
const char *weft_shelf_of(weft_arena *arena, const char *run);
const char *weft_shelf_path(weft_arena *arena, const char *shelf, int64_t step,
                            weft_shelf_name name);

/* The step of the newest checkpoint before step `before`, or 0 if there is none, or no shelf. */
WEFT_CHECKED weft_status weft_shelf_newest(const char *shelf, int64_t before, int64_t *step);

/* The same among those of another name. */
WEFT_CHECKED weft_status weft_shelf_find(const char *shelf, weft_shelf_name name, int64_t before,
                                         int64_t *step);

/* Renames a checkpoint, and syncs the shelf. */
WEFT_CHECKED weft_status weft_shelf_rename(const char *shelf, int64_t step, weft_shelf_name from,
                                           weft_shelf_name to);

/* Renames all whole checkpoints but the `keep` newest to partial ones. */
WEFT_CHECKED weft_status weft_shelf_retire(const char *shelf, int keep);

/* Does that, and removes the partial ones. */
WEFT_CHECKED weft_status weft_shelf_prune(const char *shelf, int keep);

#endif
