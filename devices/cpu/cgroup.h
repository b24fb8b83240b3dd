/* The limits that Linux control groups, of version 1 or 2, set on a process. */
#ifndef WEFT_DEVICES_CPU_CGROUP_H
#define WEFT_DEVICES_CPU_CGROUP_H

#include <stdint.h>

#define WEFT_MAX_LIMITS 16

typedef enum weft_resource {
    WEFT_MEMORY_BYTES,
    WEFT_CPU_QUOTA, /* in cores; may be a fraction */
    WEFT_RESOURCE_COUNT
} weft_resource;

/* What the processes of one group may use together. */
typedef struct weft_limit {
    uint64_t group; /* equal for the processes of a host that are in the same group */
    double amount;  /* 0 ends a list */
} weft_limit;

/* Lists the limits of a process's group, and of each visible group that contains it, in `limits`,
 * which has room for WEFT_MAX_LIMITS and starts as zeros. `process` is its folder, as /proc/self.
 * A file that is missing or cannot be read sets no limit. */
void weft_cgroup_find_limits(const char *process, weft_resource resource, weft_limit *limits);

#endif
