/* Copies of weights that are kept from run to run. A worker that only infers on the host keeps each
 * weight in every type and layout that kernels want. Any other keeps the bfloat16 copy, which the
 * weight's update writes. */
#ifndef WEFT_WORKER_BIND_PACKED_WEIGHTS_H
#define WEFT_WORKER_BIND_PACKED_WEIGHTS_H

#include "worker/state.h"

/* Called with each graph as it is bound: whether it may use copies in any layout. */
bool weft_may_prepack_weights(weft_worker *worker, const weft_graph *graph);

/* The variable's bfloat16 copy in its own layout, or NULL. */
weft_local_variable *weft_bf16_copy(const weft_local_variable *variable);

/* Whether the variable has, or may get, a bfloat16 copy in this layout that its update writes. */
bool weft_keeps_bf16_copy(const weft_local_variable *variable, const weft_layout *layout);

/* Finds the variable's copy in this type and layout, or plans one. */
WEFT_CHECKED weft_status weft_packed_copy(weft_local_variable *variable, weft_dtype dtype,
                                          const weft_layout *layout, weft_local_variable **copy);

/* Has zeros follow the copy's elements, up to `bytes` in all. False if it has less memory already.
 */
bool weft_pad_packed_copy(weft_local_variable *copy, size_t bytes);

/* Gives the planned copies their memory and their contents. */
WEFT_CHECKED weft_status weft_load_packed_copies(weft_worker *worker);

/* After the variable has been overwritten. */
WEFT_CHECKED weft_status weft_refresh_packed_copies(weft_worker *worker,
                                                    const weft_local_variable *variable);

#endif
