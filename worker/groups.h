/* A worker's place in the mesh, and the groups of ranks that it exchanges with. */
#ifndef WEFT_WORKER_GROUPS_H
#define WEFT_WORKER_GROUPS_H

#include "worker/program.h"

/* Collective, before the first bind. Without it, all ranks are on the data axis. */
WEFT_CHECKED weft_status weft_worker_join(weft_worker *worker, const weft_mesh *mesh);

/* Collective. Ranks may run a program together only if its layouts agree within each group. */
WEFT_CHECKED weft_status weft_worker_compare_layouts(const weft_worker *worker,
                                                     const weft_program *program, bool *agree);

#endif
