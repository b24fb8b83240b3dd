/* Running a program in stages, so that a GPU need not wait for the host:
 *
 *     await_upload -> write the inputs -> upload -> launch -> finish -> read the outputs
 *
 * A batch can be written and uploaded during the run before its own. A step can also be launched
 * before the step that it follows is finished. On the host, launching is all the work. */
#ifndef WEFT_WORKER_RUN_STAGES_H
#define WEFT_WORKER_RUN_STAGES_H

#include "worker/program.h"
#include "worker/run/streams.h"

/* A program that has been launched. */
typedef struct weft_pending_run {
    const weft_program *program;
    bool is_step;
    double ended_at;          /* by weft_now, once it is finished */
    struct weft_run_end *end; /* private to worker/ */
} weft_pending_run;

typedef struct weft_run_request {
    bool is_step; /* whose outputs are the loss, and perhaps the gradients' norm */
    /* The step before, if that is not finished. If its loss turns out not to be finite, this step
     * changes nothing. Both programs must be ones that can overlap. */
    const weft_pending_run *follows;
    int kept_outputs; /* so many of the last outputs stay in a device's memory */
    /* Called once if the launch is about to wait for the device. */
    weft_callback meanwhile;
} weft_run_request;

/* These three are not collective. */

/* Waits until the latest upload has left the program's inputs. */
WEFT_CHECKED weft_status weft_program_await_upload(const weft_program *program);

/* Starts copying the inputs to the device. Input i comes from the device's own memory at
 * on_device[i], and not from its port, unless that or `on_device` is NULL. */
WEFT_CHECKED weft_status weft_program_upload(const weft_program *program,
                                             const void *const *on_device);

/* Whether it is launched without any wait for the device. All ranks get the same answer. */
bool weft_program_can_overlap(const weft_program *program);

/* Whether a program that can overlap has been launched before. Its first launch may wait for the
 * other ranks, as NCCL connects them. */
bool weft_program_has_run(const weft_program *program);

/* Collective. Runs on what was last uploaded. After a failure there is nothing to finish. */
WEFT_CHECKED weft_status weft_program_launch(const weft_program *program,
                                             const weft_run_request *request,
                                             weft_pending_run *run);

/* Waits for a run, the older of two first, and gives its first fault. A step's loss is in its port
 * even after a fault. It may wait for the other ranks to launch the run too. */
WEFT_CHECKED weft_status weft_program_finish(weft_pending_run *run);

#endif
