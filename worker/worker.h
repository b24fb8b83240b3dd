/* A worker: one rank's device, variables and programs.
 *
 *     open -> bind each plan -> load -> fill a program's inputs, run it, read its outputs -> ...
 *
 * All programs share the variables, and one arena of activations: a program's inputs and outputs
 * hold their contents only until another program is fed.
 *
 * passes/ rewrites a rank's own graph, bind/ makes a program of that graph, and run/ runs the
 * program. Code outside worker/ includes this header for all of them. */
#ifndef WEFT_WORKER_WORKER_H
#define WEFT_WORKER_WORKER_H

#include "worker/bind/bind.h"
#include "worker/bind/custom.h"
#include "worker/groups.h"
#include "worker/run/run.h"
#include "worker/variables.h"
#include "worker/weights.h"

/* The arena owns the worker and all that it makes. `comm` may be NULL for a worker that is only to
 * find out whether plans for one rank can be bound. */
WEFT_CHECKED weft_status weft_worker_open(weft_arena *arena, const weft_device *device,
                                          weft_comm *comm, weft_worker **worker);

/* For plans that come after `parent` is loaded: a worker that shares its device, its groups and its
 * variables, and is bound, loaded and connected in the same way. It changes no variable of its own,
 * so releasing its arena, before the parent's, loses nothing. Not collective. */
WEFT_CHECKED weft_status weft_worker_branch(weft_arena *arena, weft_worker *parent,
                                            weft_worker **branch);

/* Before any bind: its programs leave their inputs as they are, for weft_program_borrow. */
void weft_worker_borrow_inputs(weft_worker *worker);

#endif
