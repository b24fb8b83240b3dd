/* The completion for bash, from the tables of commands and flags. */
#ifndef WEFT_LAUNCH_COMPLETION_H
#define WEFT_LAUNCH_COMPLETION_H

/* To stdout. */
void weft_print_completion(void);

#endif
