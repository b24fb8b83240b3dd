/* A worker: one rank's device, variables and programs.
 *
 *     open -> bind each plan -> load -> fill a program's inputs, run it, read its outputs -> ...
 *
 * All programs share the variables, and one arena of activations: a program's inputs and outputs
 * hold their contents only until another program is fed. */
#ifndef WEFT_WORKER_WORKER_H
#define WEFT_WORKER_WORKER_H

#include "comm/nccl.h"
#include "core/table.h"
#include "devices/device.h"
#include "proto/plan.h"
#include "worker/run/profile.h"

typedef struct weft_worker weft_worker;

/* An input or output of a program. The tensor is this rank's share, row-major; it has its memory,
 * which is the host's, once the worker is loaded. */
typedef struct weft_port {
    const char *name;
    weft_tensor tensor;
    int64_t first_row; /* of the share within the batch */
} weft_port;

/* A plan, bound to executors and memory. */
typedef struct weft_program {
    weft_port *inputs, *outputs;
    int input_count, output_count;
    uint64_t exchange_fingerprints[WEFT_MESH_AXES]; /* of its exchanges' order and layouts */
    struct weft_listing *listing;
    weft_profile *profile; /* or NULL */
} weft_program;

/* The arena owns the worker and all that it makes. `comm` may be NULL for a worker that is only to
 * find out whether plans for one rank can be bound. */
WEFT_CHECKED weft_status weft_worker_open(weft_arena *arena, const weft_device *device,
                                          weft_comm *comm, weft_worker **worker);

/* For plans that come after `parent` is loaded: a worker that shares its device, its groups and its
 * variables, and is bound, loaded and connected in the same way. It changes no variable of its own,
 * so releasing its arena, before the parent's, loses nothing. Not collective. */
WEFT_CHECKED weft_status weft_worker_branch(weft_arena *arena, weft_worker *parent,
                                            weft_worker **branch);

/* Before any bind: its programs leave their inputs as they are, for weft_program_run_on. */
void weft_worker_borrow_inputs(weft_worker *worker);

/* On a device with streams, before any bind: exchanges go through NCCL, or without a library
 * through the host. All ranks choose alike. Not collective. */
WEFT_CHECKED weft_status weft_worker_carry(weft_worker *worker, const weft_nccl_library *library);

/* Before any bind: the user's weft_operator by type. They must outlive the worker. */
void weft_worker_use_operators(weft_worker *worker, const weft_table *operators);

/* Collective, before the first bind. Without it, all ranks are on the data axis. */
WEFT_CHECKED weft_status weft_worker_join(weft_worker *worker, const weft_mesh *mesh);

/* Collective. Ranks may run a program together only if its layouts agree within each group. */
WEFT_CHECKED weft_status weft_worker_compare_layouts(const weft_worker *worker,
                                                     const weft_program *program, bool *alike);

/* Chooses and prepares kernels and plans memory, but allocates no tensor. With `plain_exchanges`,
 * all that is summed over ranks is row-major. The plan must outlive the worker. Not collective. */
WEFT_CHECKED weft_status weft_worker_bind(weft_worker *worker, const weft_plan *plan,
                                          bool plain_exchanges, weft_program **program);

/* Allocates the variables and the arena, and reads the variables that are in files. Call it once,
 * after the last bind. Not collective. */
WEFT_CHECKED weft_status weft_worker_load(weft_worker *worker);

/* Collective, after a load that succeeded everywhere: sets NCCL up, if it is used. */
WEFT_CHECKED weft_status weft_worker_connect(weft_worker *worker);

/* A variable of which this rank has a share, which may be all or nothing of it. The ranks of other
 * pipeline stages do not know of it. */
typedef struct weft_held {
    const char *name;
    weft_dtype dtype;
    weft_shape shape; /* of the whole */
    weft_share share;
    weft_source source;
    bool changes; /* some program overwrites it */
    bool primary; /* of the ranks that have this share, exactly one is */
} weft_held;

int weft_worker_variable_count(const weft_worker *worker);
const weft_held *weft_worker_variable_at(const weft_worker *worker, int index);
const weft_held *weft_worker_find_variable(const weft_worker *worker,
                                           const char *name); /* or NULL */

/* Collective. Ranks of one node may each keep a slice of the optimizer state up to date. This gives
 * all of them the whole, which they need before it can be read. */
WEFT_CHECKED weft_status weft_worker_settle(weft_worker *worker);

/* Gives a share in the host's memory, in the share's order: the variable itself where that is how
 * it is kept, and otherwise memory of `scratch`, which has its contents only if `read`. After
 * overwriting all of it, pass it to weft_variable_store. Neither is collective. */
WEFT_CHECKED weft_status weft_variable_view(weft_worker *worker, weft_arena *scratch,
                                            const weft_held *held, bool read, void **contents);
WEFT_CHECKED weft_status weft_variable_store(weft_worker *worker, weft_arena *scratch,
                                             const weft_held *held, void *contents);

/* Collective, after a load that succeeded everywhere: fills the variables that come from the
 * coordinator. Only rank 0 needs `find`, which gives a variable's initializer. */
typedef const struct weft_onnx_initializer *weft_weight_finder(void *context, const char *name);
WEFT_CHECKED weft_status weft_worker_receive_weights(weft_worker *worker, weft_weight_finder *find,
                                                     void *context);

/* Copies this rank's share to `out`. *found is false, and `out` untouched, if no plan uses it.
 */
WEFT_CHECKED weft_status weft_worker_read_variable(weft_worker *worker, const char *name, void *out,
                                                   bool *found);

/* Has all its programs account for their time there. Not collective. */
void weft_worker_profile(weft_worker *worker, weft_profile *profile);

/* Collective. A failure names the node. */
WEFT_CHECKED weft_status weft_program_run(const weft_program *program);

/* As weft_program_run, for a worker that borrows its inputs: inputs[i] is the host's memory of port
 * i. The host computes on it where it lies, so an output may point into it. */
WEFT_CHECKED weft_status weft_program_run_on(weft_worker *worker, weft_program *program,
                                             const void *const *inputs);

#endif
