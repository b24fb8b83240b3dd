/* Where a session's time went, on all ranks: a summary, and with --trace a timeline. */
#ifndef WEFT_API_TIMING_H
#define WEFT_API_TIMING_H

#include "api/folder.h"
#include "api/session.h"
#include "worker/profile.h"

typedef struct weft_timing {
    weft_session *session;
    const char *trace; /* or NULL */
    weft_profile profile;
    weft_timeline background;
    double start, seconds;
    weft_comm_times before, during;
} weft_timing;

/* Both that can fail are collective, and their errors have been agreed on. */

/* After the session is loaded. `timing` must stay in place until the session ends. */
WEFT_CHECKED weft_status weft_timing_start(weft_session *session, const char *trace,
                                           weft_timing *timing);
void weft_timing_stop(weft_timing *timing);

/* Tells the user, and appends a record to the folder's metrics. */
WEFT_CHECKED weft_status weft_timing_summarize(const weft_timing *timing,
                                               const weft_folder *folder);

#endif
