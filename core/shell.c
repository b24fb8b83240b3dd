/* Quoting for a POSIX shell. */
#include "core/shell.h"

#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@%"

const char *weft_shell_word(weft_arena *arena, const char *text) {
    if (*text && !text[strspn(text, PLAIN)])
        return text;
    char *word = weft_arena_alloc(arena, 4 * (int64_t)strlen(text) + 3, 1), *end = word;
    if (!word)
        return NULL;
    *end++ = '\'';
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}
