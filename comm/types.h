/* The types that the calls of comm.h and the transports behind them share. */
#ifndef WEFT_COMM_TYPES_H
#define WEFT_COMM_TYPES_H

#include "core/tensor.h"
#include "devices/driver.h"
#include "weft/weft.h"

typedef struct weft_comm weft_comm; /* a job, or a group of its ranks */

enum {
    WEFT_DEFAULT_TIMEOUT = 600,
    WEFT_BUSY_TIMEOUTS = 10, /* how many of them a rank that is alive may keep the others waiting */
    WEFT_HOST_BYTES = 72
};

typedef struct weft_comm_options {
    bool allow_shared; /* ranks on one node may sum through shared memory */
    double timeout;    /* seconds of silence from a rank, after which every wait fails */
    weft_ranks ranks;
    int communicator; /* as Fortran has it */
} weft_comm_options;

/* Where this rank's time has gone so far, in seconds, over all groups of the job. */
typedef struct weft_comm_times {
    double exchange; /* in the calls of comm.h, while data moved */
    double waiting;  /* in the calls of comm.h, until the other ranks came */
    double hidden;   /* while data moved behind the caller's work */
} weft_comm_times;

typedef struct weft_span {
    void *data;
    int64_t count; /* elements */
} weft_span;

typedef struct weft_message {
    int peer; /* another rank */
    void *data;
    size_t bytes; /* may be 0; both sides give the same */
} weft_message;

/* What weft_comm_sum_and_gather calls for each piece, which starts at element `first`. The piece
 * lies in memory that the ranks share, and is only valid during the call. */
typedef struct weft_piece_calls {
    /* On the piece's owner: overwrites the sums with what the other ranks are to receive. */
    weft_status (*transform)(void *context, int64_t first, weft_span piece);
    void (*receive)(void *context, int64_t first, weft_span piece); /* on the other ranks */
    void *context;
} weft_piece_calls;

/* What a group needs of the device whose memory it exchanges. */
typedef struct weft_comm_device {
    const weft_driver *driver;
    weft_stream *compute; /* where the operands are written, and the results are read */
    weft_status (*drain)(void *context); /* the host waits for all that `compute` has been given */
    void *context;
} weft_comm_device;

/* A transport for one device's memory, which all of a rank's groups share. */
typedef struct weft_device_transport weft_device_transport;

#endif
