/* Exchange kernels for a device with streams. Private to worker/.
 *
 * With NCCL, all groups share one stream, so that every rank's device meets the exchanges in the
 * program's order. Without it, only ops that must not go through the host whole have a kernel. */
#ifndef WEFT_WORKER_BIND_CARRIER_H
#define WEFT_WORKER_BIND_CARRIER_H

#include "comm/nccl.h"
#include "graph/mesh.h"
#include "worker/program.h"
#include "worker/run/streams.h"

/* With more in flight, a wait may be for a later exchange than it need be. */
#define WEFT_CARRIER_EVENTS 128

/* The context of these kernels. */
typedef struct weft_carrier {
    weft_worker *worker;
    const weft_nccl_library *library; /* or NULL */
    weft_stream *stream;
    weft_nccl *groups[WEFT_MESH_AXES];
    weft_event *forked, *ended[WEFT_CARRIER_EVENTS];
    uint64_t started;
} weft_carrier;

/* The executor's group, as the host knows it. */
weft_comm *weft_host_group(const weft_executor *executor);

/* Starts summing one span for each output, beside the compute stream. */
WEFT_CHECKED weft_status weft_carrier_sum(weft_executor *executor, const weft_span *spans);

/* Has the compute stream wait for that. */
WEFT_CHECKED weft_status weft_carrier_wait(weft_executor *executor);

/* The compute stream waits for it at once. */
WEFT_CHECKED weft_status weft_carrier_transfer(weft_executor *executor, const weft_message *sends,
                                               int send_count, const weft_message *receives,
                                               int receive_count);

/* carry_rows.c */
extern const weft_kernel_def weft_carried_merge, weft_carried_fetch, weft_carried_delivery;

#endif
