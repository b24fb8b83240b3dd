/* What one thread did when, in bounded memory. */
#ifndef WEFT_CORE_TIMELINE_H
#define WEFT_CORE_TIMELINE_H

#include <stdint.h>

typedef struct weft_interval {
    double start, end;         /* by weft_now */
    const char *name, *origin; /* borrowed; the origin may be NULL */
    int64_t bytes;             /* that it exchanged, or 0 */
} weft_interval;

/* Keeps the first `capacity` intervals and drops the rest. A zeroed timeline records nothing. */
typedef struct weft_timeline {
    weft_interval *intervals;
    int64_t count, capacity;
} weft_timeline;

static inline void weft_timeline_add(weft_timeline *timeline, weft_interval interval) {
    if (timeline->count < timeline->capacity)
        timeline->intervals[timeline->count++] = interval;
}

#endif
