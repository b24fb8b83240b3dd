/* Bringing whole variables to rank 0, a chunk at a time, from the ranks that hold their shares. */
#ifndef WEFT_WORKER_COLLECT_H
#define WEFT_WORKER_COLLECT_H

#include "core/chunk.h"
#include "worker/worker.h"

typedef struct weft_collector weft_collector;

/* Collective. Rank 0 calls `use` and returns its status, while the others serve it. */
WEFT_CHECKED weft_status weft_worker_collect(weft_worker *worker,
                                             weft_status (*use)(void *context, weft_collector *),
                                             void *context);

/* Within `use`: fills a chunk of at most WEFT_CHUNK_BYTES. *found is false, and the chunk
 * untouched, if no rank has the variable. Finishing one variable before the next is quickest. */
WEFT_CHECKED weft_status weft_collect(weft_collector *collector, const char *name,
                                      const weft_chunk *chunk, bool *found);

#endif
