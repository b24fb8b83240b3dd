/* The variables that all of a worker's programs share. */
#ifndef WEFT_WORKER_VARIABLES_H
#define WEFT_WORKER_VARIABLES_H

#include "worker/state.h"

/* Finds the variable that has the name of `wanted`, or adds a copy of `wanted`. `local` is the
 * shape of this rank's share. */
WEFT_CHECKED weft_status weft_worker_variable(weft_worker *worker,
                                              const weft_local_variable *wanted,
                                              const weft_shape *local,
                                              weft_local_variable **variable);

/* Where the flat shard of the rank at `coordinate` of the data axis starts in a weight's memory,
 * in elements. The padding of a layout is sharded too. */
int64_t weft_flat_shard_start(const weft_worker *worker, const weft_operand *weight,
                              int coordinate);

/* Allocates all variables, as zeros. */
WEFT_CHECKED weft_status weft_worker_allocate_variables(weft_worker *worker);

int weft_worker_variable_count(const weft_worker *worker);
const weft_local_variable *weft_worker_variable_at(const weft_worker *worker, int index);
const weft_local_variable *weft_worker_find_variable(const weft_worker *worker,
                                                     const char *name); /* or NULL */

typedef struct weft_element_range {
    int64_t first, end;
} weft_element_range;

/* The part of its share, in row-major order, that this rank needs to rebuild what it stores. That
 * is all of the share, except for a flat shard of a weight that is itself row-major. */
weft_element_range weft_variable_range(const weft_worker *worker,
                                       const weft_local_variable *variable);

/* Gives that range of a variable in host memory, row-major. That is the variable's own memory if it
 * is stored so. Otherwise it is a copy in `scratch`, which is filled only if `read`. After
 * overwriting all of it, pass it to weft_variable_store. Neither is collective, with one exception:
 * to `read` a flat shard of a weight that has a layout is collective over the data axis. */
WEFT_CHECKED weft_status weft_variable_view(weft_worker *worker, weft_arena *scratch,
                                            const weft_local_variable *variable, bool read,
                                            void **contents);
WEFT_CHECKED weft_status weft_variable_store(weft_worker *worker, weft_arena *scratch,
                                             const weft_local_variable *variable, void *contents);

/* Reads all of the share, as weft_variable_view does. For any flat shard that is collective over
 * the data axis. */
WEFT_CHECKED weft_status weft_variable_view_share(weft_worker *worker, weft_arena *scratch,
                                                  const weft_local_variable *variable,
                                                  void **contents);

/* On a device with streams: gives the share row-major in the device's memory, which is the
 * variable's own or else a copy in `scratch`, and waits until it is there. */
WEFT_CHECKED weft_status weft_variable_view_on_device(weft_worker *worker, weft_arena *scratch,
                                                      const weft_local_variable *variable,
                                                      void **contents);

#endif
