/* Settings as JSON: the file of --config, and the one that a run keeps. Its keys are the names of
 * the flags, and its values go through the flags' readers. */
#ifndef WEFT_LAUNCH_CONFIG_H
#define WEFT_LAUNCH_CONFIG_H

#include "launch/flags.h"

/* Sets the flag's field, and adds it to the flags that the request was given. */
void weft_give_flag(weft_request *request, const weft_flag *flag, const char *text);

bool weft_flag_was_given(const weft_request *request, const char *name);

/* Takes from the file of --config what the command line has not given, or records a problem. */
void weft_config_read(weft_request *request);

/* The text of a file that repeats the request, for the caller to free. NULL if memory ran out, or
 * if a value is not UTF-8. */
char *weft_config_text(const weft_request *request);

#endif
