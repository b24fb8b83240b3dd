/* The distance between names: letters added, dropped, changed or swapped, whatever their case. */
#include "core/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    LONGEST = 128,
    MOST_SLIPS = 3
};

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static bool is_within(const char *a, const char *b, int slips) {
    for (; *a && same_letter(*a, *b); b++)
        a++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= (size_t)slips;
    if (slips-- == 0)
        return false;
    bool swapped = same_letter(a[0], b[1]) && same_letter(a[1], b[0]);
    return is_within(a + 1, b, slips) || is_within(a, b + 1, slips) ||
           is_within(a + 1, b + 1, slips) || (swapped && is_within(a + 2, b + 2, slips));
}

/* A third of the letters may be wrong, so "x" is never taken for "y". */
void weft_guess_consider(weft_guess *guess, const char *name) {
    size_t length = strlen(name), typed = strlen(guess->typed);
    int allowed = (int)(((length > typed ? length : typed) + 1) / 3);
    for (int slips = 0; slips <= allowed && slips <= MOST_SLIPS && length <= LONGEST; slips++)
        if ((!guess->meant || slips < guess->slips) && is_within(guess->typed, name, slips))
            *guess = (weft_guess){guess->typed, name, slips};
}

weft_guess_text weft_guess_format(const weft_guess *guess) {
    weft_guess_text result = {""};
    if (guess->meant)
        (void)snprintf(result.text, sizeof result.text, " (did you mean \"%s\"?)", guess->meant);
    return result;
}
