/* Printing text that came from a user's files or arguments. */
#ifndef WEFT_LAUNCH_TEXT_H
#define WEFT_LAUNCH_TEXT_H

#include <stdio.h>

/* Prints a line and its newline in one write, with '?' for each control character, so that no name
 * can break the line or drive a terminal. */
__attribute__((format(printf, 2, 3))) void weft_print_line(FILE *file, const char *format, ...);

#endif
