/* How many cores a rank really has. */
#ifndef WEFT_DEVICES_CPU_CORES_H
#define WEFT_DEVICES_CPU_CORES_H

#include <stdint.h>

#include "core/status.h"

#define WEFT_MAX_CORES 4096

/* Plain bytes, so that ranks can exchange it. Cores are physical ones, not hardware threads. */
typedef struct weft_cores {
    char host[256];
    char model[128];                     /* the processor's name; may be empty */
    int32_t on_host;                     /* that the job may use there, bound or not */
    uint64_t bound[WEFT_MAX_CORES / 64]; /* bit i: this process may run on core i */
} weft_cores;

WEFT_CHECKED weft_status weft_cores_find(weft_cores *cores);

typedef struct weft_core_share {
    int threads;       /* its cores, each divided among the ranks bound to it; at least 1 */
    int bound;         /* the cores that it may run on */
    int ranks_on_host; /* itself included */
    int used_on_host;  /* the cores that any of those may run on */
} weft_core_share;

/* The share of all[rank], given what each of `count` ranks found. */
weft_core_share weft_cores_share(const weft_cores *all, int count, int rank);

#endif
