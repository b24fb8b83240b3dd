/* How many cores and how much memory a rank really has. */
#ifndef WEFT_DEVICES_CPU_CORES_H
#define WEFT_DEVICES_CPU_CORES_H

#include <stdint.h>

#include "core/status.h"
#include "devices/cpu/cgroup.h"

#define WEFT_MAX_CORES 4096

/* Plain bytes, so that ranks can exchange it. Cores are physical ones, not hardware threads. */
typedef struct weft_cores {
    char host[256];
    char model[128];                     /* the processor's name; may be empty */
    int32_t on_host;                     /* the host's cores that the job may use, bound or not */
    uint64_t bound[WEFT_MAX_CORES / 64]; /* bit i: this process may run on core i */
    double memory;                       /* the host's, in bytes */
    weft_limit limits[WEFT_RESOURCE_COUNT][WEFT_MAX_LIMITS]; /* of this process's cgroups */
} weft_cores;

WEFT_CHECKED weft_status weft_cores_find(weft_cores *cores);

typedef struct weft_core_share {
    int threads;       /* its share of its cores, or of a CPU quota; at least 1 */
    int bound;         /* the cores that this rank may run on */
    int ranks_on_host; /* this rank included */
    int used_on_host;  /* the cores that any rank on the host may run on */
} weft_core_share;

/* The share of all[rank], given what each of `count` ranks found. */
weft_core_share weft_cores_share(const weft_cores *all, int count, int rank);

/* What all[rank] may use: the tightest of its limits, each divided among the ranks that it covers.
 * The host's memory is one such limit. Infinite if there is none. */
double weft_cores_allowance(const weft_cores *all, int count, int rank, weft_resource resource);

#endif
