/* Updates that the ranks of one node divide among them. */
#ifndef WEFT_WORKER_BIND_DIVIDED_H
#define WEFT_WORKER_BIND_DIVIDED_H

#include "worker/program.h"

/* Its context is the worker. */
extern const weft_backend weft_divided_backend;

/* Collective. Settles the optimizer state that the program will update undivided. */
WEFT_CHECKED weft_status weft_settle_for(const weft_program *program);

/* Collective. Ranks of one node may each keep a slice of the optimizer state up to date. This gives
 * all of them the whole, which they need before it can be read. */
WEFT_CHECKED weft_status weft_worker_settle(weft_worker *worker);

#endif
