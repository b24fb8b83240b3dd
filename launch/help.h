/* --help, from the tables of commands and flags. */
#ifndef WEFT_LAUNCH_HELP_H
#define WEFT_LAUNCH_HELP_H

#include "launch/request.h"

/* To stdout. */
void weft_print_help(weft_command command);

#endif
