/* Drawing curves over a run's steps, as a figure that stretches to any width. */
#ifndef WEFT_TRAINER_REPORT_CHART_H
#define WEFT_TRAINER_REPORT_CHART_H

#include "trainer/report/history.h"

typedef enum weft_scale {
    WEFT_SCALE_FITTED, /* logarithmic where the values are positive and far apart */
    WEFT_SCALE_FROM_ZERO,
    WEFT_SCALE_PERCENT,
} weft_scale;

typedef struct weft_chart {
    const char *title;
    const weft_curve *training, *validation; /* either may be NULL */
    weft_scale scale;
    bool shows_extremes; /* of the steps that each point of `training` stands for */
} weft_chart;

/* Draws nothing if the curves are empty. */
void weft_chart_draw(FILE *page, const weft_history *history, const weft_chart *chart);

#endif
