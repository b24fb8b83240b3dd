/* What the files of a worker share. Private to worker/. */
#ifndef WEFT_WORKER_INTERNAL_H
#define WEFT_WORKER_INTERNAL_H

#include "comm/tables.h"
#include "core/table.h"
#include "graph/offsets.h"
#include "worker/run/streams.h"
#include "worker/worker.h"

/* A variable, in the layout that its first reader chose. */
typedef struct weft_stored {
    weft_held held; /* first, so that a pointer to it is one to this */
    weft_operand operand;
    bool layout_chosen;
    bool is_sliced;    /* optimizer state, of which only this rank's slice is up to date */
    weft_arena *arena; /* its worker's */
    struct weft_stored *next_copy; /* see bind/packed_weights.c */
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
    const weft_worker *worker;
    weft_instruction *instructions;
    int instruction_count;
    weft_buffer **ports; /* the program's inputs', then its outputs' */
    size_t arena_bytes;
    struct weft_streamed *streamed; /* once loaded on a device with streams */
} weft_listing;

/* The arena of activations. A branch that needs a larger one replaces it. */
typedef struct weft_activations {
    weft_arena owner;
    void *memory;
    size_t bytes;
} weft_activations;

struct weft_worker {
    weft_arena *arena;
    weft_device device;
    weft_comm *comm;
    weft_mesh mesh;
    weft_position position;
    weft_comm *groups[WEFT_MESH_AXES]; /* the ranks that differ from this one on that axis only */
    bool divides_updates;
    bool trains;           /* some plan of it does */
    weft_streams *streams; /* NULL on the host */
    struct weft_carrier *carrier;
    weft_table preparations; /* see attach.c */
    const weft_table *operators;
    weft_table variables_by_name;
    weft_stored **variables;
    int variable_count;
    weft_program **programs;
    int program_count;
    weft_worker *parent; /* of a branch */
    bool borrows_inputs;
    weft_activations *activations; /* a branch on the host has its parent's */
};

/* The kernels of the collectives. Their context is the worker's groups. */
extern const weft_backend weft_exchange_backend;

/* See divided.c. The back end's context is the worker. The call is collective, and settles what a
 * program will update undivided. */
extern const weft_backend weft_divided_backend;
WEFT_CHECKED weft_status weft_settle_for(const weft_listing *listing);

/* Of a fetch_rows, or of a reduce_scatter of selected rows. */
weft_table_exchange weft_table_exchange_of(const weft_executor *executor, weft_comm *group);

/* As weft_device_attach, but prepares only once for executors that are alike. */
WEFT_CHECKED weft_status weft_worker_attach(weft_worker *worker, weft_bound *bound,
                                            const weft_bound *forward);

/* Its part for an operator that the user has registered, whose kernel runs on the host. */
WEFT_CHECKED weft_status weft_attach_custom(weft_worker *worker, weft_bound *bound);
extern const weft_kernel_def weft_custom_kernel;

/* Finds the variable of that name, or makes it. `local` is the shape of this rank's share. */
WEFT_CHECKED weft_status weft_worker_variable(weft_worker *worker, const weft_held *held,
                                              const weft_shape *local, weft_stored **variable);

/* Allocates all variables, as zeros. */
WEFT_CHECKED weft_status weft_worker_allocate_variables(weft_worker *worker);

/* Runs a copy between two layouts of one tensor. */
WEFT_CHECKED weft_status weft_copy_operand(weft_worker *worker, weft_arena *scratch,
                                           const weft_operand *from, const weft_operand *to);

/* See bind/packed_weights.c. Given each rank's graph as it is bound, the first says whether it may
 * use such copies. The next finds or plans one, to which loading gives its memory and its contents.
 */
bool weft_may_prepack_weights(weft_worker *worker, const weft_graph *graph);
WEFT_CHECKED weft_status weft_packed_copy(weft_stored *variable, const weft_layout *layout,
                                          weft_stored **copy);
WEFT_CHECKED weft_status weft_load_packed_copies(weft_worker *worker);
WEFT_CHECKED weft_status weft_refresh_packed_copies(weft_worker *worker,
                                                    const weft_stored *variable);

/* Fills the variables that come from files. */
WEFT_CHECKED weft_status weft_worker_read_weights(weft_worker *worker);

#endif
