/* `weft devices`: the back ends that were built, and the hardware that was found. */
#ifndef WEFT_TRAINER_COMMANDS_LIST_DEVICES_H
#define WEFT_TRAINER_COMMANDS_LIST_DEVICES_H

#include "core/arena.h"

/* The caller frees *json. */
WEFT_CHECKED weft_status weft_command_list_devices(weft_arena *arena, char **json);

#endif
