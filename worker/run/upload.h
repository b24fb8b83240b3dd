/* Running a program in parts, so that a batch can be read and sent to a GPU during the step before
 * its own:
 *
 *     await_upload -> write the data inputs -> upload -> write the controls -> run_uploaded
 *
 * On the host the first two do nothing, and the last is weft_program_run. */
#ifndef WEFT_WORKER_RUN_UPLOAD_H
#define WEFT_WORKER_RUN_UPLOAD_H

#include "worker/program.h"

/* Waits until the latest upload has left the program's data inputs. Not collective. */
WEFT_CHECKED weft_status weft_program_await_upload(const weft_program *program);

/* Starts copying the data inputs to the device. Not collective. */
WEFT_CHECKED weft_status weft_program_upload(const weft_program *program);

/* Collective. Runs on what was last uploaded. While a GPU computes, the host calls `meanwhile`
 * once, unless that is NULL. */
WEFT_CHECKED weft_status weft_program_run_uploaded(const weft_program *program,
                                                   weft_status (*meanwhile)(void *context),
                                                   void *context);

#endif
