/* Giving an executor its kernel. */
#ifndef WEFT_WORKER_BIND_ATTACH_H
#define WEFT_WORKER_BIND_ATTACH_H

#include "worker/program.h"

/* As weft_device_attach, but executors that `prepare` cannot tell apart are prepared once. */
WEFT_CHECKED weft_status weft_worker_attach(weft_worker *worker, weft_bound *bound,
                                            const weft_bound *forward);

/* Runs a copy between two layouts of one tensor. */
WEFT_CHECKED weft_status weft_copy_operand(weft_worker *worker, weft_arena *scratch,
                                           const weft_operand *from, const weft_operand *to);

#endif
