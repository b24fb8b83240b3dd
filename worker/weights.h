/* Giving variables their first contents. */
#ifndef WEFT_WORKER_WEIGHTS_H
#define WEFT_WORKER_WEIGHTS_H

#include "core/chunk.h"
#include "worker/state.h"

/* Fills the variables that come from files. */
WEFT_CHECKED weft_status weft_worker_read_weights(weft_worker *worker);

/* Copies those elements of the named variable's first contents into the chunk. */
typedef void weft_weight_reader(void *context, const char *name, const weft_chunk *chunk);

/* Collective, after a load that succeeded everywhere: fills the variables that come from the
 * coordinator. Only rank 0 calls `read`. */
WEFT_CHECKED weft_status weft_worker_receive_weights(weft_worker *worker, weft_weight_reader *read,
                                                     void *context);

#endif
