/* A program on a device with streams. Private to worker/.
 *
 * Its ports are pinned memory. The data inputs go from there to a landing place on the device, on
 * the upload stream, so that they can travel during the step before theirs. */
#ifndef WEFT_WORKER_RUN_STREAMED_H
#define WEFT_WORKER_RUN_STREAMED_H

#include "worker/program.h"
#include "worker/run/streams.h"

/* What the host does in one go: a copy, an instruction, or several updates. */
typedef struct weft_launch {
    const weft_instruction *instruction; /* the first, or NULL */
    weft_copy_runs copy;
    weft_executor **updates;
    int update_count;
    weft_executor *twin; /* of an exchange that goes through the host: see staged.c */
} weft_launch;

/* Launches that are replayed as one, or else made one by one. */
typedef struct weft_stretch {
    int first, end;
    bool replayed;
    weft_recording *recording;
    int64_t exchanged_bytes; /* that a replay stands for */
} weft_stretch;

typedef struct weft_streamed {
    weft_worker *worker;
    weft_launch *launches;
    weft_stretch *stretches;
    int launch_count, stretch_count;
    bool has_run;

    weft_copy_runs upload, *landings; /* from the ports, and on into the arena */
    int landing_count;
    weft_event *uploaded, *landed;
} weft_streamed;

/* Moves the constants to the device. Before addresses are resolved. */
WEFT_CHECKED weft_status weft_upload_constants(weft_worker *worker);

/* After they are: gives each program its `streamed`. */
WEFT_CHECKED weft_status weft_stream_programs(weft_worker *worker);

/* Starts copying the data inputs. The host may write them again once `uploaded` is reached. */
WEFT_CHECKED weft_status weft_streamed_upload(weft_streamed *streamed);

/* Runs a step on what was last uploaded, and waits for its outputs. */
WEFT_CHECKED weft_status weft_streamed_run(weft_streamed *streamed, weft_callback meanwhile);

/* launches.c */

/* Appends the program's instructions. */
WEFT_CHECKED weft_status weft_add_launches(weft_streamed *streamed, const weft_program *program);

/* Whether some launch cannot be captured. */
bool weft_launches_need_host(const weft_streamed *streamed);

/* Divides the launches into stretches. NCCL wants a call captured by all who make it or by none,
 * so with it exchanges are left out unless no rank's program needs the host. */
WEFT_CHECKED weft_status weft_plan_stretches(weft_streamed *streamed, bool with_exchanges);

/* The first time one by one, since libraries finish setting up then. The second time captures. */
WEFT_CHECKED weft_status weft_make_launches(weft_streamed *streamed);

/* staged.c */

/* Gives a twin to each launch whose kernel is one of the host's exchanges. */
WEFT_CHECKED weft_status weft_stage_exchanges(weft_worker *worker);

WEFT_CHECKED weft_status weft_launch_staged(weft_streams *streams, const weft_launch *launch);

#endif
