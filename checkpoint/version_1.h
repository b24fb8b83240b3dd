/* Checkpoints of version 1, whose settings were texts under the names of their flags. */
#ifndef WEFT_CHECKPOINT_VERSION_1_H
#define WEFT_CHECKPOINT_VERSION_1_H

#include "checkpoint/settings.h"

/* Gives the manifest's settings in their typed form, which borrows from the manifest and is in the
 * arena. Refuses a text that no weft wrote. */
WEFT_CHECKED weft_status weft_migrate_version_1(weft_arena *arena,
                                                const Weft__Pb__Checkpoint__Manifest *manifest,
                                                const weft_settings **settings);

#endif
