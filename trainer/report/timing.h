/* Where a session's time went, on all ranks: a summary, and with --trace a timeline. */
#ifndef WEFT_TRAINER_REPORT_TIMING_H
#define WEFT_TRAINER_REPORT_TIMING_H

#include "trainer/folder.h"
#include "trainer/session/session.h"
#include "worker/run/profile.h"

/* What a rank spends time on. These add up to the whole. */
typedef enum weft_use {
    WEFT_USE_COMPUTE,
    WEFT_USE_EXCHANGE,
    WEFT_USE_WAITING,
    WEFT_USE_DATA,
    WEFT_USE_OTHER, /* checkpoints and metrics, mostly */
    WEFT_USE_COUNT
} weft_use;

/* As the metrics have them. */
extern const char *const weft_use_names[WEFT_USE_COUNT];

typedef struct weft_timing {
    weft_session *session;
    const char *trace; /* or NULL */
    weft_profile profile;
    weft_timeline background;
    double start, seconds;
    weft_comm_times before, during;
    bool summed_up;              /* on the coordinator, once these are known: */
    double mean[WEFT_USE_COUNT]; /* seconds, over the ranks */
} weft_timing;

/* Both that can fail are collective, and their errors have been agreed on. */

/* After the session is loaded. `timing` must stay in place until it is stopped. */
WEFT_CHECKED weft_status weft_timing_start(weft_session *session, const char *trace,
                                           weft_timing *timing);
void weft_timing_stop(weft_timing *timing);

/* Not collective. This rank's seconds by weft_use, between two steps or after the stop. */
void weft_timing_so_far(const weft_timing *timing, double *seconds);

/* Tells the user, and appends a record to the folder's metrics. */
WEFT_CHECKED weft_status weft_timing_summarize(weft_timing *timing, const weft_folder *folder);

#endif
