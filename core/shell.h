/* Writing users' text into a command that a message offers to be pasted. */
#ifndef WEFT_CORE_SHELL_H
#define WEFT_CORE_SHELL_H

#include "core/arena.h"

/* The text as one word of a POSIX shell: itself, or quoted if it must be. NULL on exhaustion. */
const char *weft_shell_word(weft_arena *arena, const char *text);

#endif
