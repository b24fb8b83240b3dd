/* Printing text that came from a user's files or arguments. */
#include "launch/text.h"

#include <stdarg.h>
#include <stdlib.h>

static void replace_controls(unsigned char *text) {
    for (; *text; text++) {
        if (*text < 0x20 || *text == 0x7f)
            *text = '?';
        else if (text[0] == 0xc2 && text[1] >= 0x80 && text[1] < 0xa0) /* U+0080 to U+009F */
            text[0] = text[1] = '?';
    }
}

void weft_print_line(FILE *file, const char *format, ...) {
    char *line = NULL;
    va_list list;
    va_start(list, format);
    int length = vasprintf(&line, format, list);
    va_end(list);
    if (length < 0) {
        fputs("weft: out of memory\n", stderr);
        return;
    }
    replace_controls((unsigned char *)line);
    fprintf(file, "%s\n", line);
    free(line);
}
