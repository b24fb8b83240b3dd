/* The man page weft(1), from the tables of commands and flags. */
#ifndef WEFT_LAUNCH_MANUAL_H
#define WEFT_LAUNCH_MANUAL_H

/* To stdout, in roff. */
void weft_print_manual(void);

#endif
