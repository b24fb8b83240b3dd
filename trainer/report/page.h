/* The report's page: HTML that has no script and fetches nothing. */
#ifndef WEFT_TRAINER_REPORT_PAGE_H
#define WEFT_TRAINER_REPORT_PAGE_H

#include "checkpoint/settings.h"
#include "trainer/report/history.h"

/* Tells a report from any other file of its name. */
#define WEFT_PAGE_START "<!DOCTYPE html>\n<!-- The report of a weft run. -->\n"

typedef enum weft_run_outcome {
    WEFT_RUN_UNDER_WAY,
    WEFT_RUN_FINISHED,
    WEFT_RUN_STOPPED,
    WEFT_RUN_FAILED,
} weft_run_outcome;

/* All but the history is of the present job. */
typedef struct weft_page {
    const weft_history *history;
    const char *folder;
    weft_run_outcome outcome;
    const char *reason; /* why it stopped or failed; else NULL */
    int64_t steps, weights, samples;
    const double *own_seconds; /* rank 0's, by weft_use, if the history lacks this job; or NULL */
    weft_candidate chosen;
    const char *kernels, *host, *processor;
    int threads;
    const weft_setting_text *settings;
    int setting_count;
} weft_page;

/* The caller checks the stream for errors. */
void weft_page_write(FILE *out, const weft_page *page);

extern const char weft_page_style[];

#endif
