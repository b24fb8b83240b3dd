/* The transport between GPUs. MPI only introduces the ranks to each other. Each rank must have a
 * GPU of its own, which is the calling thread's current one. */
#ifndef WEFT_COMM_NCCL_H
#define WEFT_COMM_NCCL_H

#include "comm/types.h"

#define WEFT_NCCL_FILE "libnccl.so.2"

/* Not collective. `file` is as for dlopen. A refusal says why NCCL cannot be used. */
WEFT_CHECKED weft_status weft_nccl_open(weft_arena *arena, const char *file,
                                        weft_device_transport **transport);

#endif
