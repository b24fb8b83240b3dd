/* The tables of commands and flags, for people and for their shell. Each prints to stdout. */
#ifndef WEFT_LAUNCH_HELP_H
#define WEFT_LAUNCH_HELP_H

#include "launch/request.h"

void weft_print_help(weft_command command);
void weft_print_manual(void);     /* weft(1), in roff */
void weft_print_completion(void); /* for bash */

#endif
