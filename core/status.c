/* Errors: a code and a message in one allocation. */
#include "core/status.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

struct weft_error {
    weft_code code;
    const char *message;
};

/* Stands in for an error that there was no memory to describe. Never written and never freed. */
static const struct weft_error exhausted = {WEFT_FAILED, "out of memory"};

/* Each loaded module has its own copy of `exhausted`, so comparing addresses would not find it. */
static bool is_allocated(weft_status status) {
    return status && status->message == (const char *)(status + 1);
}

weft_status weft_error_from_list(weft_code code, const char *format, va_list list) {
    va_list again;
    va_copy(again, list);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    struct weft_error *error = length < 0 ? NULL : malloc(sizeof *error + (size_t)length + 1);
    if (!error)
        return (weft_status)&exhausted;
    char *message = (char *)(error + 1);
    (void)vsnprintf(message, (size_t)length + 1, format, list);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            *c = '?';
    *error = (struct weft_error){code, message};
    return error;
}

weft_status weft_error_new(weft_code code, const char *format, ...) {
    va_list list;
    va_start(list, format);
    weft_status status = weft_error_from_list(code, format, list);
    va_end(list);
    return status;
}

weft_status weft_within(weft_status status, const char *format, ...) {
    if (!status)
        return NULL;
    va_list list;
    va_start(list, format);
    weft_status context = weft_error_from_list(status->code, format, list);
    va_end(list);
    weft_status joined = weft_error_new(status->code, "%s: %s", context->message, status->message);
    weft_status_free(context);
    weft_status_free(status);
    return joined;
}

weft_status weft_recode(weft_status status, weft_code code) {
    if (is_allocated(status))
        status->code = code;
    return status;
}

weft_status weft_first_error(weft_status first, weft_status second) {
    if (!first)
        return second;
    weft_status_free(second);
    return first;
}

weft_code weft_status_code(weft_status status) {
    return status ? status->code : WEFT_OK;
}

const char *weft_status_message(weft_status status) {
    return status ? status->message : "success";
}

void weft_status_free(weft_status status) {
    if (is_allocated(status))
        free(status);
}
