/* Where a rank's time goes as it runs batches. Every call takes a NULL profile, and is then free.
 */
#ifndef WEFT_WORKER_RUN_PROFILE_H
#define WEFT_WORKER_RUN_PROFILE_H

#include "comm/comm.h"

typedef enum weft_phase {
    WEFT_FEEDING,
    WEFT_RUNNING,
    WEFT_PHASE_COUNT
} weft_phase;

typedef struct weft_profile {
    weft_comm *comm;
    double seconds[WEFT_PHASE_COUNT]; /* without those spent in exchanges */
    weft_timeline timeline;
    weft_timeline device_exchanges; /* those that ran on a GPU's own stream for them */
    double began, exchanged_before; /* of the phase under way */
    double marked;                  /* when the latest node ended */
    int64_t bytes_before;
} weft_profile;

static inline bool weft_profile_traces(const weft_profile *profile) {
    return profile && profile->timeline.capacity;
}

void weft_profile_begin(weft_profile *profile);
/* Ends a phase, and begins the next. */
void weft_profile_end(weft_profile *profile, weft_phase phase);

/* Counts so many of the seconds of running as feeding: a GPU had ended its run, and the host was
 * still reading the next batch. */
void weft_profile_starved(weft_profile *profile, double seconds);

/* After each node, or each wait for one. The strings must outlive the profile. */
void weft_profile_node(weft_profile *profile, const char *name, const char *origin);

#endif
