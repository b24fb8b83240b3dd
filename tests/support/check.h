/* cmocka, and assertions on a weft_status. */
#ifndef WEFT_TESTS_SUPPORT_CHECK_H
#define WEFT_TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "core/status.h"

/* cmocka leaves a failed test by longjmp; the abort only tells the static analyser so. */
#define give_up(...)                                                                               \
    do {                                                                                           \
        fail_msg(__VA_ARGS__);                                                                     \
        abort();                                                                                   \
    } while (0)

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        weft_status status_ = (call);                                                              \
        if (status_)                                                                               \
            give_up("%s", weft_status_message(status_));                                           \
    } while (0)

/* The call fails with this code, and its message holds `words`. */
#define assert_error(call, code, words)                                                            \
    do {                                                                                           \
        weft_status status_ = (call);                                                              \
        if (weft_status_code(status_) != (code) || !strstr(weft_status_message(status_), words))   \
            give_up("expected code %d with \"%s\", got code %d: %s", code, words,                  \
                    weft_status_code(status_), weft_status_message(status_));                      \
        weft_status_free(status_);                                                                 \
    } while (0)

#define assert_refused(call, words) assert_error(call, WEFT_REFUSED, words)

#endif
