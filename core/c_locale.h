/* Reading and writing numbers with a decimal point, whatever locale the calling program has set. */
#ifndef WEFT_CORE_C_LOCALE_H
#define WEFT_CORE_C_LOCALE_H

#include <locale.h>
#include <math.h>
#include <stdlib.h>

/* Puts this thread in the "C" locale, and returns what weft_leave_c_locale needs to undo that. The
 * C library has this locale ready, so making it allocates nothing and cannot fail. */
static inline locale_t weft_enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void weft_leave_c_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

/* strtod in the "C" locale. */
static inline double weft_strtod(const char *text, char **end) {
    locale_t callers = weft_enter_c_locale();
    double number = strtod(text, end);
    weft_leave_c_locale(callers);
    return number;
}

/* NAN unless all of `text`, which may be NULL, is a number. */
static inline double weft_number_in(const char *text) {
    char *end = NULL;
    double number = text ? weft_strtod(text, &end) : NAN;
    return text && end > text && !*end ? number : NAN;
}

#endif
