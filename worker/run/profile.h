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
    double began, exchanged_before; /* of the phase under way */
    double marked;                  /* when the latest node ended */
    int64_t bytes_before;
} weft_profile;

void weft_profile_begin(weft_profile *profile);
/* Ends a phase, and begins the next. */
void weft_profile_end(weft_profile *profile, weft_phase phase);

/* After each node, or each wait for one. The strings must outlive the profile. */
void weft_profile_node(weft_profile *profile, const char *name, const char *origin);

#endif
