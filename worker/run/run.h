/* Giving programs their memory, and running them. */
#ifndef WEFT_WORKER_RUN_RUN_H
#define WEFT_WORKER_RUN_RUN_H

#include "worker/program.h"

/* Allocates the variables and the arena, and reads the variables that are in files. Call it once,
 * after the last bind. Not collective. */
WEFT_CHECKED weft_status weft_worker_load(weft_worker *worker);

/* Collective, after a load that succeeded everywhere: on a device with streams, connects the
 * transport and settles what is captured. */
WEFT_CHECKED weft_status weft_worker_connect(weft_worker *worker);

/* Has all its programs account for their time there. Not collective. */
void weft_worker_profile(weft_worker *worker, weft_profile *profile);

/* Collective. A failure names the node. */
WEFT_CHECKED weft_status weft_program_run(const weft_program *program);

/* On the host, for a worker that borrows its inputs, before each run: the program will read input i
 * at inputs[i], so an output may point there too. For NULL the port has its own memory. */
void weft_program_borrow(weft_program *program, const void *const *inputs);

#endif
