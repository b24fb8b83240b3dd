/* Keeping curves to a bounded length, and reading earlier jobs' from the metrics. */
#include "trainer/report/history.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* Leaves room to take the difference of any two values, and to round it up. */
#define LARGEST_VALUE 1e300

static weft_curve_point joined(weft_curve_point a, weft_curve_point b) {
    double weight = a.weight + b.weight, mean = a.mean + (b.mean - a.mean) * (b.weight / weight);
    return (weft_curve_point){.first_step = a.first_step,
                              .last_step = b.last_step,
                              .mean = mean,
                              .weight = weight,
                              .low = fmin(a.low, b.low),
                              .high = fmax(a.high, b.high)};
}

static void extend(weft_curve *curve, int64_t step, double value, double weight) {
    curve->last = value;
    if (!isfinite(value) || !(weight > 0))
        return;
    value = fmax(fmin(value, LARGEST_VALUE), -LARGEST_VALUE);
    weft_curve_point point = {step, step, value, weight, value, value}, *points = curve->points;
    if (curve->values++ % (INT64_C(1) << curve->merges)) {
        points[curve->count - 1] = joined(points[curve->count - 1], point);
        return;
    }
    if (curve->count == WEFT_CURVE_POINTS) {
        curve->count /= 2;
        curve->merges++;
        for (int i = 0; i < curve->count; i++)
            points[i] = joined(points[2 * i], points[2 * i + 1]);
    }
    points[curve->count++] = point;
}

void weft_history_add_step(weft_history *history, const weft_step_report *step) {
    double samples = (double)step->samples, seconds = fmax(step->seconds - history->seconds, 0);
    extend(&history->loss, step->step, step->loss, 1);
    extend(&history->learning_rate, step->step, step->learning_rate, 1);
    extend(&history->gradient_norm, step->step, step->gradient_norm, 1);
    /* Weighted by their time, rates average to all the samples over all the time. */
    extend(&history->throughput, step->step, samples / seconds, seconds);
    history->step = step->step;
    history->epoch = step->epoch;
    history->samples += samples;
    history->seconds += seconds;
}

void weft_history_add_validation(weft_history *history, const weft_validation_report *validation) {
    double loss = validation->loss;
    extend(&history->validation_loss, validation->step, loss, 1);
    for (int i = 0; i < WEFT_METRIC_COUNT; i++)
        extend(&history->metrics[i], validation->step,
               weft_metric_get(validation, &weft_metrics[i]), 1);
    if (isfinite(loss) && (!history->best_step || loss < history->best_loss)) {
        history->best_step = validation->step;
        history->best_loss = loss;
    }
}

void weft_history_add_job(weft_history *history, const double *seconds, const char *strategy) {
    weft_past_job *jobs = history->jobs;
    if (history->job_count == WEFT_LISTED_JOBS) {
        jobs[1].jobs += jobs[0].jobs;
        for (int use = 0; use < WEFT_USE_COUNT; use++)
            jobs[1].seconds[use] += jobs[0].seconds[use];
        memmove(jobs, jobs + 1, (size_t)--history->job_count * sizeof *jobs);
    }
    weft_past_job *job = &jobs[history->job_count++];
    *job = (weft_past_job){.jobs = 1, .last_step = history->step};
    memcpy(job->seconds, seconds, sizeof job->seconds);
    (void)snprintf(job->strategy, sizeof job->strategy, "%s", strategy);
}

/* NAN if there is none. */
static double real(const json_t *record, const char *key) {
    const json_t *value = json_object_get(record, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static int64_t whole(const json_t *record, const char *key) {
    return json_integer_value(json_object_get(record, key));
}

static void add_record(weft_history *history, const json_t *record) {
    int64_t step = whole(record, "step");
    const json_t *time = json_object_get(record, "time");
    if (time) {
        const char *strategy = json_string_value(json_object_get(record, "layout"));
        double seconds[WEFT_USE_COUNT];
        for (int use = 0; use < WEFT_USE_COUNT; use++)
            seconds[use] = fmax(real(time, weft_use_names[use]), 0);
        weft_history_add_job(history, seconds, strategy ? strategy : "");
    } else if (json_object_get(record, "loss") && step > history->step) {
        weft_step_report report = {.step = step,
                                   .epoch = whole(record, "epoch"),
                                   .samples = whole(record, "samples"),
                                   .loss = real(record, "loss"),
                                   .learning_rate = real(record, "lr"),
                                   .seconds = real(record, "seconds"),
                                   .gradient_norm = real(record, "grad_norm")};
        weft_history_add_step(history, &report);
    } else if (json_object_get(record, "val_loss") && step > 0) {
        weft_validation_report report = {.step = step, .loss = real(record, "val_loss")};
        for (int i = 0; i < WEFT_METRIC_COUNT; i++)
            weft_metric_set(&report, &weft_metrics[i], real(record, weft_metrics[i].key));
        weft_history_add_validation(history, &report);
    }
}

weft_status weft_history_read(weft_history *history, const char *path) {
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t room = 0;
    while (file && getline(&line, &room, file) > 0) {
        json_t *record = json_loads(line, 0, NULL);
        add_record(history, record);
        json_decref(record);
    }
    weft_status status =
        file && !ferror(file) ? NULL : weft_fail("cannot read %s: %s", path, strerror(errno));
    free(line);
    if (file)
        (void)fclose(file);
    return status;
}
