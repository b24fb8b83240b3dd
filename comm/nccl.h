/* The transport between GPUs. MPI only introduces the ranks to each other. A rank's GPU is the
 * calling thread's current one. */
#ifndef WEFT_COMM_NCCL_H
#define WEFT_COMM_NCCL_H

#include "comm/types.h"

#define WEFT_NCCL_FILE "libnccl.so.2"

/* Not collective. `file` is as for dlopen. A refusal says why NCCL cannot be used. It adds weft's
 * defaults for NCCL to the environment. */
WEFT_CHECKED weft_status weft_nccl_open(weft_arena *arena, const char *file,
                                        weft_device_transport **transport);

/* Collective: asks NCCL to join the ranks of one of the host's groups, and parts them again. An
 * error has NCCL's reason. NCCL takes ranks that share a card only if NCCL_HOSTID tells them apart,
 * or from version 2.30 if it is told to. Only the ranks that it refuses find out, and any others in
 * the group would hang, so `ranks` should all be on one card. */
WEFT_CHECKED weft_status weft_nccl_try_ranks(weft_device_transport *transport, weft_comm *ranks);

#endif
