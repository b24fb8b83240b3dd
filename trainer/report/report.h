/* A training run's report.html: written when a job begins, every minute, and when it ends.
 *
 * No call is collective, and none can fail: a report that cannot be written is worth a note, and
 * never the run. On any rank but the coordinator they do nothing. */
#ifndef WEFT_TRAINER_REPORT_REPORT_H
#define WEFT_TRAINER_REPORT_REPORT_H

#include "trainer/model/model.h"
#include "trainer/report/timing.h"

/* Starts as {0}, and is given the first fields once the run's checkpoints are open. */
typedef struct weft_report {
    weft_model *model;
    const weft_folder *folder;
    const weft_timing *timing;
    int64_t samples;

    struct weft_history *history; /* NULL where there is no report to write */
    int64_t first_step;           /* that this job takes */
    double due;                   /* a value of weft_now */
    const char *path;             /* written last; it changes when a run takes its folder over */
    bool complained;
} weft_report;

/* Reads what earlier jobs did from the metrics. */
void weft_report_begin(weft_report *report);
void weft_report_step(weft_report *report, const weft_step_report *step);
void weft_report_validation(weft_report *report, const weft_validation_report *validation);

/* Borrows the status that the run ends with. */
void weft_report_end(weft_report *report, weft_status status);

#endif
