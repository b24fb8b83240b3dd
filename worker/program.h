/* A program: a plan that has been bound to executors and memory. bind/ makes it, and run/ runs it.
 */
#ifndef WEFT_WORKER_PROGRAM_H
#define WEFT_WORKER_PROGRAM_H

#include "graph/offsets.h"
#include "worker/run/profile.h"
#include "worker/state.h"

/* An input or output of a program. The tensor is this rank's share, row-major; it has its memory,
 * which is the host's, once the worker is loaded. */
typedef struct weft_port {
    const char *name;
    weft_tensor tensor;
    int64_t first_row; /* of the share within the batch */
} weft_port;

/* Memory that holds one value, or several that are views of each other or overwrite each other. */
typedef struct weft_buffer {
    weft_lifetime lifetime; /* in instructions; unless it is a variable or a constant */
    const weft_layout *layout;
    weft_local_variable *variable;
    struct weft_buffer *whole; /* of a weight's flat shard: the weight's buffer */
    size_t offset;             /* of that shard within the variable, in bytes */
    const void *constant;
    int pending_reads; /* while binding: by nodes that are not bound yet, and graph outputs */
    bool
        has_stale_copies; /* while binding: the variable has changed, and some copy of it has not */
} weft_buffer;

/* An executor, with the buffers that its operands will point into. */
typedef struct weft_bound {
    weft_executor executor;
    const weft_node *node;
    weft_buffer **buffers; /* inputs, then outputs; NULL for an output that is skipped */
    weft_buffer *scratch;
    const void *preparation; /* identifies what it shares with executors that are like it */
    bool in_flight;          /* while binding: started, and not yet waited for */
} weft_bound;

typedef struct weft_instruction {
    weft_status (*call)(weft_executor *executor); /* its kernel's run or wait */
    weft_bound *bound;
} weft_instruction;

typedef struct weft_program {
    weft_port *inputs, *outputs;
    int input_count, output_count;
    uint64_t exchange_fingerprints[WEFT_MESH_AXES]; /* of the layouts of what it exchanges */
    weft_profile *profile;                          /* or NULL */

    /* The rest is private to worker/. */
    const weft_worker *worker;
    weft_instruction *instructions;
    int instruction_count;
    weft_buffer **port_buffers; /* the inputs', then the outputs' */
    size_t arena_bytes;
    struct weft_streamed *streamed; /* once loaded on a device with streams */
} weft_program;

#endif
