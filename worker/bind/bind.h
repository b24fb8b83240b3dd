/* Binding a plan to executors and memory. */
#ifndef WEFT_WORKER_BIND_BIND_H
#define WEFT_WORKER_BIND_BIND_H

#include "worker/program.h"

/* Chooses and prepares kernels and plans memory, but allocates no tensor. With `plain_exchanges`,
 * all that is summed over ranks is row-major. The plan must outlive the worker. Not collective. */
WEFT_CHECKED weft_status weft_worker_bind(weft_worker *worker, const weft_plan *plan,
                                          bool plain_exchanges, weft_program **program);

#endif
