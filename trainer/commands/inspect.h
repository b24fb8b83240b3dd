/* `weft inspect`: what a model has, what weft takes it to mean, and whether it runs and trains. */
#ifndef WEFT_TRAINER_COMMANDS_INSPECT_H
#define WEFT_TRAINER_COMMANDS_INSPECT_H

#include "core/arena.h"
#include "weft/weft.h"

/* The caller frees *json. */
WEFT_CHECKED weft_status weft_command_inspect(weft_arena *arena,
                                              const weft_inspect_options *options, char **json);

#endif
