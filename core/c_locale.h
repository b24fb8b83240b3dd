/* Reading and writing numbers with a decimal point, whatever locale the calling program has set. */
#ifndef WEFT_CORE_C_LOCALE_H
#define WEFT_CORE_C_LOCALE_H

#include <locale.h>

/* Puts this thread in the "C" locale, and returns what weft_leave_c_locale needs to undo that. The
 * C library has this locale ready, so making it allocates nothing and cannot fail. */
static inline locale_t weft_enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static inline void weft_leave_c_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

#endif
