/* Saving a checkpoint's weights in the model that the run started from. It needs no job. */
#ifndef WEFT_TRAINER_COMMANDS_EXPORT_H
#define WEFT_TRAINER_COMMANDS_EXPORT_H

#include "core/arena.h"
#include "weft/weft.h"

/* The options are complete and name all three paths. *step is the checkpoint's. */
WEFT_CHECKED weft_status weft_command_export(weft_arena *arena, const weft_export_options *options,
                                             int64_t *step);

#endif
