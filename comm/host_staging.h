/* The transport for a device that has no other, as when ranks share a GPU. */
#ifndef WEFT_COMM_HOST_STAGING_H
#define WEFT_COMM_HOST_STAGING_H

#include "comm/types.h"

/* Not collective. The arena owns its pinned memory, which grows to what the exchanges need. */
WEFT_CHECKED weft_status weft_host_staging_open(weft_arena *arena,
                                                weft_device_transport **transport);

#endif
