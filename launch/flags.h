/* The commands and their flags. The parser, the help, the man page and the completion all read
 * these tables, and so cannot disagree. */
#ifndef WEFT_LAUNCH_FLAGS_H
#define WEFT_LAUNCH_FLAGS_H

#include "launch/values.h"

#define WEFT_MOST_FLAGS 128

/* A test runs every example. */
typedef struct weft_example {
    const char *purpose, *lines;
} weft_example;

typedef struct weft_command_def {
    weft_command command;
    bool takes_model;
    const char *name; /* as messages and the help write it */
    const char *usage, *summary;
    const char *required[4];  /* flags, up to the first NULL */
    weft_example examples[5]; /* up to the first without a purpose */
} weft_command_def;

/* Each ends with an entry that has no name. The first command is `weft` alone. */
extern const weft_command_def weft_commands[];
extern const weft_flag weft_flags[];

/* What the user types after `weft`. */
const char *weft_command_word(const weft_command_def *command);

#endif
