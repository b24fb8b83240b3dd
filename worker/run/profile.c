/* Adding up a rank's phases, and noting its nodes. */
#include "worker/run/profile.h"

#include <math.h>

#include "core/clock.h"

static void begin_at(weft_profile *profile, double now) {
    profile->began = profile->marked = now;
    profile->exchanged_before = weft_comm_seconds(profile->comm);
    profile->bytes_before = weft_comm_exchanged_bytes(profile->comm);
}

void weft_profile_begin(weft_profile *profile) {
    if (profile)
        begin_at(profile, weft_now());
}

void weft_profile_end(weft_profile *profile, weft_phase phase) {
    if (!profile)
        return;
    double now = weft_now();
    double exchanging = weft_comm_seconds(profile->comm) - profile->exchanged_before;
    profile->seconds[phase] += now - profile->began - exchanging;
    weft_timeline_add(
        &profile->timeline,
        (weft_interval){profile->began, now, .name = phase == WEFT_FEEDING ? "data" : "batch"});
    begin_at(profile, now);
}

void weft_profile_starved(weft_profile *profile, double seconds) {
    if (!profile || seconds <= 0)
        return;
    seconds = fmin(seconds, profile->seconds[WEFT_RUNNING]);
    profile->seconds[WEFT_RUNNING] -= seconds;
    profile->seconds[WEFT_FEEDING] += seconds;
}

void weft_profile_node(weft_profile *profile, const char *name, const char *origin) {
    if (!profile || profile->timeline.count == profile->timeline.capacity)
        return;
    double now = weft_now();
    int64_t bytes = weft_comm_exchanged_bytes(profile->comm);
    weft_timeline_add(&profile->timeline, (weft_interval){profile->marked, now, name, origin,
                                                          bytes - profile->bytes_before});
    profile->marked = now;
    profile->bytes_before = bytes;
}
