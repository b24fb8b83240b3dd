/* Making errors and passing them up. */
#ifndef WEFT_CORE_STATUS_H
#define WEFT_CORE_STATUS_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "weft/status.h"

#define WEFT_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

#define WEFT_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define WEFT_TRY(call)                                                                             \
    do {                                                                                           \
        weft_status tried_ = (call);                                                               \
        if (tried_)                                                                                \
            return tried_;                                                                         \
    } while (0)

/* Neither returns NULL. Control characters in the message are replaced, so that a name from a
 * user's file cannot break the line or drive a terminal. */
WEFT_CHECKED WEFT_PRINTF(2) weft_status weft_error_new(weft_code code, const char *format, ...);
WEFT_CHECKED weft_status weft_error_from_list(weft_code code, const char *format, va_list list);

/* Tells the compiler and the static analyser that a new error is not success. */
static inline WEFT_CHECKED weft_status weft_surely_error(weft_status status) {
    if (!status)
        __builtin_unreachable();
    return status;
}

#define weft_refuse(...) weft_surely_error(weft_error_new(WEFT_REFUSED, __VA_ARGS__))
#define weft_fail(...) weft_surely_error(weft_error_new(WEFT_FAILED, __VA_ARGS__))
#define weft_out_of_memory() weft_fail("out of memory")

/* Puts "CONTEXT: " before the message. Consumes `status`; success passes through. */
WEFT_CHECKED WEFT_PRINTF(2) weft_status weft_within(weft_status status, const char *format, ...);

/* Gives an error another code. Consumes `status`; success passes through. */
WEFT_CHECKED weft_status weft_recode(weft_status status, weft_code code);

/* Returns the first error of the two, and frees the other. */
WEFT_CHECKED weft_status weft_first_error(weft_status first, weft_status second);

/* Whether a call succeeded, where the reason for a failure is of no use. Frees the status. */
static inline bool weft_passes(weft_status status) {
    bool passed = !status;
    weft_status_free(status);
    return passed;
}

#endif
