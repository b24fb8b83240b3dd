/* Copies in the memory that a group exchanges, be that the host's or a device's. */
#ifndef WEFT_COMM_COPY_H
#define WEFT_COMM_COPY_H

#include "comm/types.h"

/* The host copies at once. A device copies on its compute stream, and also to and from pinned
 * memory. A copy of nothing, or onto itself, is skipped. Not collective. */
WEFT_CHECKED weft_status weft_comm_copy(const weft_comm *comm, weft_copy_runs copy);
WEFT_CHECKED weft_status weft_comm_copy_bytes(const weft_comm *comm, void *to, const void *from,
                                              size_t bytes);

#endif
