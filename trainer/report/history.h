/* What has happened in a run, in a memory that does not grow with it. */
#ifndef WEFT_TRAINER_REPORT_HISTORY_H
#define WEFT_TRAINER_REPORT_HISTORY_H

#include "trainer/metrics.h"
#include "trainer/report/timing.h"

enum {
    WEFT_CURVE_POINTS = 512,
    WEFT_LISTED_JOBS = 12
};

/* Stands for neighbouring values: their mean, with the sum of its weights, and their extremes. */
typedef struct weft_curve_point {
    int64_t first_step, last_step;
    double mean, weight, low, high;
} weft_curve_point;

/* Starts as {0}. When it is full its points merge in pairs. */
typedef struct weft_curve {
    weft_curve_point points[WEFT_CURVE_POINTS];
    int count, merges; /* a point stands for 2 ^ merges values; the last may have fewer */
    int64_t values;
    double last;
} weft_curve;

typedef struct weft_past_job {
    int64_t jobs; /* more than 1 in the oldest entry, once the list has been full */
    int64_t last_step;
    double seconds[WEFT_USE_COUNT];
    char strategy[128];
} weft_past_job;

/* Starts as {0}. */
typedef struct weft_history {
    weft_curve loss, learning_rate, gradient_norm, throughput, validation_loss;
    weft_curve metrics[WEFT_METRIC_COUNT]; /* in the order of weft_metrics */
    int64_t step, epoch, best_step;
    double samples, seconds, best_loss;
    weft_past_job jobs[WEFT_LISTED_JOBS]; /* that ended in order */
    int job_count;
} weft_history;

/* Each in the order of the steps. */
void weft_history_add_step(weft_history *history, const weft_step_report *step);
void weft_history_add_validation(weft_history *history, const weft_validation_report *validation);
void weft_history_add_job(weft_history *history, const double *seconds, const char *strategy);

/* Adds the records of a metrics.jsonl. Damaged ones are passed over. */
WEFT_CHECKED weft_status weft_history_read(weft_history *history, const char *path);

#endif
