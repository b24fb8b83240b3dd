/* Timing a run's nodes by the device's own clock, for a trace. The timers are captured with the
 * nodes, so a replay is timed as it runs, with no host in between. Private to worker/. */
#ifndef WEFT_WORKER_RUN_TIMERS_H
#define WEFT_WORKER_RUN_TIMERS_H

#include "worker/run/profile.h"
#include "worker/run/run_ends.h"

typedef struct weft_timers weft_timers;

typedef struct weft_timed_node {
    const char *name, *origin;
    weft_stream *exchange_stream; /* on which the node starts an exchange, or NULL */
    bool communicates;            /* it starts or waits for an exchange of any kind */
} weft_timed_node;

/* It keeps `nodes`, which are in the order of their launches. */
WEFT_CHECKED weft_status weft_timers_open(weft_arena *arena, const weft_streams *streams,
                                          const weft_timed_node *nodes, int count,
                                          weft_timers **timers);

/* They surround each node's launch. `bytes` are those that it exchanges. */
WEFT_CHECKED weft_status weft_timers_start(const weft_timers *timers, int node);
WEFT_CHECKED weft_status weft_timers_stop(weft_timers *timers, int node, int64_t bytes);

/* Once the run's end has been waited for: adds its nodes and exchanges to the profile. */
WEFT_CHECKED weft_status weft_timers_read(const weft_timers *timers, const weft_run_end *end,
                                          weft_profile *profile);

#endif
