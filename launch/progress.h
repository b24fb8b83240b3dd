/* Telling the user how a job is going, on stderr. */
#ifndef WEFT_LAUNCH_PROGRESS_H
#define WEFT_LAUNCH_PROGRESS_H

#include "weft/weft.h"

typedef struct weft_progress {
    bool terminal;    /* a step's line replaces the one before; a log gets plain lines */
    bool replaceable; /* the last line printed is a step's, on a terminal */
    double began_at;
    double shown_at;                   /* seconds */
    int64_t samples;                   /* so far */
    weft_step_report step;             /* the latest */
    weft_validation_report validation; /* the latest; its step is 0 if there was none */
} weft_progress;

weft_progress weft_progress_new(void);

/* Seconds since it was made. */
double weft_progress_age(const weft_progress *progress);

/* The library's callbacks; the context is a weft_progress. */
void weft_progress_on_note(void *context, const char *note);
void weft_progress_on_step(void *context, const weft_step_report *report);
void weft_progress_on_validation(void *context, const weft_validation_report *report);

/* To stdout, when training has succeeded. */
void weft_progress_print_result(const weft_progress *progress, const char *folder);

#endif
