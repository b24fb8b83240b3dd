/* Copies of weights in the layouts that kernels want, kept from run to run by a worker that only
 * infers. */
#ifndef WEFT_WORKER_BIND_PACKED_WEIGHTS_H
#define WEFT_WORKER_BIND_PACKED_WEIGHTS_H

#include "worker/state.h"

/* Called with each graph as it is bound: whether that graph may use such copies. */
bool weft_may_prepack_weights(weft_worker *worker, const weft_graph *graph);

/* Finds the variable's copy in this type and layout, or plans one. */
WEFT_CHECKED weft_status weft_packed_copy(weft_local_variable *variable, weft_dtype dtype,
                                          const weft_layout *layout, weft_local_variable **copy);

/* Gives the planned copies their memory and their contents. */
WEFT_CHECKED weft_status weft_load_packed_copies(weft_worker *worker);

/* After the variable has been overwritten. */
WEFT_CHECKED weft_status weft_refresh_packed_copies(weft_worker *worker,
                                                    const weft_local_variable *variable);

#endif
