/* What a word that the command line does not know was meant to be. */
#ifndef WEFT_LAUNCH_HINTS_H
#define WEFT_LAUNCH_HINTS_H

#include "launch/flags.h"

/* Such as " (did you mean --batch?)", or empty. */
typedef struct weft_hint {
    char text[96];
} weft_hint;

weft_hint weft_hint_for_command(const char *word);
weft_hint weft_hint_for_flag(const weft_command_def *command, const char *word);
weft_hint weft_hint_for_choice(const weft_flag *flag, const char *word);

#endif
