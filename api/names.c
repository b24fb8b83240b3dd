/* weft_nearest_name. */
#include "weft/names.h"

#include "core/spelling.h"

const char *weft_nearest_name(const char *typed, weft_strings names) {
    weft_guess guess = {.typed = typed};
    for (int i = 0; i < names.count; i++)
        weft_guess_consider(&guess, names.items[i]);
    return guess.meant;
}
