/* Launching a step on a device's stream: one by one where the host has a part, and otherwise as a
 * captured graph. */
#ifndef WEFT_WORKER_RUN_LAUNCHES_H
#define WEFT_WORKER_RUN_LAUNCHES_H

#include "worker/program.h"

/* What the host does in one go: an instruction, or several updates. */
typedef struct weft_launch {
    const weft_instruction *instruction; /* the first */
    weft_executor **updates;
    int update_count;
} weft_launch;

/* Consecutive launches that are replayed as one graph, or else made one by one. */
typedef struct weft_segment {
    int first, end;
    bool replayed;
    weft_recording *recording;
    int64_t exchanged_bytes; /* that a replay stands for */
} weft_segment;

/* All that a step launches. It starts as zeros, but for the worker. */
typedef struct weft_launch_list {
    weft_worker *worker;
    weft_launch *launches;
    weft_segment *segments;
    int launch_count, segment_count;
    bool captures_exchanges, has_run;
    struct weft_timers *timers; /* NULL unless it is traced: see timers.h */
} weft_launch_list;

WEFT_CHECKED weft_status weft_launches_add_program(weft_launch_list *list,
                                                   const weft_program *program);

/* Collective. NCCL wants a call captured by all who make it or by none. So exchanges are left out
 * of the graphs, until this finds that no rank's step needs the host. */
WEFT_CHECKED weft_status weft_launches_agree_on_capture(weft_launch_list *list);

/* Before the first run, for a trace. */
WEFT_CHECKED weft_status weft_launches_add_timers(weft_launch_list *list);

/* The first run launches one by one, since libraries finish setting up then. The second captures.
 */
WEFT_CHECKED weft_status weft_launches_run(weft_launch_list *list);

#endif
