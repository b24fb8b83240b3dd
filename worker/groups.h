/* A worker's place in the mesh, and the groups of ranks that it exchanges with. */
#ifndef WEFT_WORKER_GROUPS_H
#define WEFT_WORKER_GROUPS_H

#include "worker/program.h"

/* Collective, before the first bind. Without it, all ranks are on the data axis. */
WEFT_CHECKED weft_status weft_worker_join(weft_worker *worker, const weft_mesh *mesh);

/* On a device with streams, before any bind: exchanges take this transport, in place of staging
 * through the host. All ranks choose the same. Not collective. */
WEFT_CHECKED weft_status weft_worker_use_transport(weft_worker *worker,
                                                   weft_device_transport *transport);

/* Collective. Has that transport connect the groups. */
WEFT_CHECKED weft_status weft_worker_connect_groups(weft_worker *worker);

/* The group in which an exchange runs. It takes the memory of the worker's device. */
weft_comm *weft_worker_exchange_group(const weft_worker *worker, const weft_executor *exchange);

/* Collective. Ranks may run a program together only if its layouts agree within each group. */
WEFT_CHECKED weft_status weft_worker_compare_layouts(const weft_worker *worker,
                                                     const weft_program *program, bool *agree);

#endif
