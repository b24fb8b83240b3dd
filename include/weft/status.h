/* How every weft function reports failure. */
#ifndef WEFT_STATUS_H
#define WEFT_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_API __attribute__((visibility("default")))
#define WEFT_CHECKED __attribute__((warn_unused_result))

/* NULL is success. Anything else is an error that the receiver owns: pass it on or free it. */
typedef struct weft_error *weft_status;

/* The values are the exit statuses of the `weft` command. */
typedef enum weft_code {
    WEFT_OK = 0,
    WEFT_FAILED = 1,   /* something went wrong while running */
    WEFT_REFUSED = 2,  /* bad usage or input, found before any work was done */
    WEFT_STOPPED = 75, /* training stopped as asked, after a checkpoint, and can be resumed */
} weft_code;

WEFT_API weft_code weft_status_code(weft_status status);

/* One line without a newline, valid until the status is freed. */
WEFT_API const char *weft_status_message(weft_status status);

WEFT_API void weft_status_free(weft_status status);

#ifdef __cplusplus
}
#endif

#endif
