/* What the files of a worker share. Private to worker/. */
#ifndef WEFT_WORKER_INTERNAL_H
#define WEFT_WORKER_INTERNAL_H

#include "core/table.h"
#include "graph/offsets.h"
#include "worker/worker.h"

/* A variable, in the layout that its first reader chose. */
typedef struct weft_stored {
    const weft_value *value; /* in the first plan that has it */
    weft_operand operand;
    bool layout_chosen;
} weft_stored;

/* Memory that holds one value, or several that are views of each other or overwrite each other. */
typedef struct weft_buffer {
    weft_lifetime lifetime; /* in instructions; unless it is a variable or a constant */
    const weft_layout *layout;
    weft_stored *variable;
    const void *constant;
    int pending_reads; /* while binding: by nodes that are not bound yet, and graph outputs */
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

typedef struct weft_listing {
    weft_instruction *instructions;
    int instruction_count;
    weft_buffer **ports; /* the program's inputs', then its outputs' */
    size_t arena_bytes;
} weft_listing;

struct weft_worker {
    weft_arena *arena;
    weft_device device;
    weft_comm *comm;
    weft_table preparations; /* see attach.c */
    weft_table variables_by_name;
    weft_stored **variables; /* in the same order on every rank */
    int variable_count;
    weft_program **programs;
    int program_count;
};

/* The kernels of the collectives. Their context is the weft_comm. */
extern const weft_backend weft_exchange_backend;

/* As weft_device_attach, but prepares only once for executors that are alike. */
WEFT_CHECKED weft_status weft_worker_attach(weft_worker *worker, weft_bound *bound,
                                            const weft_bound *forward);

/* Finds the variable that a plan's value names, or makes it. */
WEFT_CHECKED weft_status weft_worker_variable(weft_worker *worker, const weft_value *value,
                                              weft_stored **variable);

/* Allocates all variables, and reads those that are in files. */
WEFT_CHECKED weft_status weft_worker_load_variables(weft_worker *worker);

#endif
