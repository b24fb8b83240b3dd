/* The state of a worker, which the files of worker/ share. */
#ifndef WEFT_WORKER_STATE_H
#define WEFT_WORKER_STATE_H

#include "comm/comm.h"
#include "core/carver.h"
#include "core/table.h"
#include "devices/device.h"
#include "proto/plan.h"

/* A variable of which this rank has a share, which may be all or nothing of it. The ranks of other
 * pipeline stages do not know of it. */
typedef struct weft_local_variable {
    const char *name;
    weft_dtype dtype;
    weft_shape shape; /* of the whole */
    weft_share share;
    weft_source source;
    bool changes; /* some program overwrites it */
    bool primary; /* of the ranks that have this share, exactly one is */
    /* Of the optimizer state of a sharded update: the weight. The rank then stores only a flat
     * shard of its share, cut from the weight's layout. */
    const struct weft_local_variable *flat_shard_of;

    /* The rest is private to worker/. */
    weft_operand operand; /* the share's memory, in the layout that its first reader chose */
    bool layout_chosen;
    const weft_plan
        *first_sharded_by; /* of a weight: the plan that fixed its layout for all ranks */
    weft_arena *arena;     /* its worker's */
    struct weft_local_variable *next_copy; /* see bind/packed_weights.h */
    size_t padded_bytes;                   /* of a copy: its memory, if zeros follow its elements */
} weft_local_variable;

/* The arena of activations. A branch that needs a larger one replaces it. */
typedef struct weft_activations {
    weft_arena owner;
    void *memory;
    size_t bytes;
} weft_activations;

typedef struct weft_worker {
    weft_arena *arena;
    weft_device device;
    weft_comm *comm;
    weft_mesh mesh;
    weft_position position;
    weft_comm *groups[WEFT_MESH_AXES]; /* the ranks that differ from this one on that axis only */
    bool trains;                       /* some plan of it does */
    struct weft_streams *streams;      /* NULL on the host */
    weft_device_transport *transport;  /* likewise */
    weft_comm *device_groups[WEFT_MESH_AXES]; /* the groups again, exchanging the device's memory */
    weft_table preparations;                  /* see bind/attach.c */
    const weft_table *operators;
    weft_carver operator_staging; /* pinned memory for their operands: see bind/custom.c */
    weft_table variables_by_name;
    weft_local_variable **variables;
    int variable_count;
    struct weft_program **programs;
    int program_count;
    struct weft_worker *parent; /* of a branch */
    bool borrows_inputs;
    weft_activations *activations; /* a branch on the host has its parent's */
} weft_worker;

#endif
