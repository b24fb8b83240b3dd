/* The cost model: how long a plan's step takes, and how much memory its ranks need. */
#ifndef WEFT_COORDINATOR_SEARCH_ESTIMATE_H
#define WEFT_COORDINATOR_SEARCH_ESTIMATE_H

#include "graph/plan.h"
#include "weft/weft.h"

typedef struct weft_link {
    double latency, bandwidth; /* seconds; bytes a second in each direction */
} weft_link;

/* Its figures are constants rather than measured, so that a command always gets the same plan. */
typedef struct weft_machine {
    double rate, bandwidth; /* of a rank: operations, and bytes of its memory, a second */
    double f32_product_rate, bf16_product_rate; /* the same, in products of such factors */
    double overhead;                            /* seconds a node */
    double base_bytes;                          /* that a rank needs whatever the plan */
    double work_per_byte;                       /* as in weft_strategy */
    int ranks_per_node;
    weft_link near;  /* of a rank, within its node */
    weft_link far;   /* of a whole node */
    bool overlaps;   /* all exchanges run beside the computation, as under NCCL */
    int threads;     /* of a rank that computes on the host; otherwise 0 */
    bool has_window; /* the ranks of a node may sum through shared memory */
} weft_machine;

weft_machine weft_cpu_machine(int threads, int ranks_per_node);
weft_machine weft_gpu_machine(int ranks_per_node, weft_precision precision, bool has_nccl);

/* Operations a second in this node's arithmetic. */
double weft_rate_for(const weft_machine *machine, const weft_node *node);

/* Whether a group on that axis of the mesh has ranks on several nodes. */
bool weft_crosses_nodes(const weft_machine *machine, const weft_mesh *mesh, weft_mesh_axis axis);

/* Of the busiest rank of a stage, in one step. */
typedef struct weft_stage_estimate {
    double operations, exchanged_bytes;
    double compute_seconds, exchange_seconds;
    double variable_bytes, activation_bytes;
    double memory_bytes; /* those two and the machine's base */
} weft_stage_estimate;

typedef struct weft_estimate {
    double seconds, memory_bytes; /* of a step; of the rank that needs most */
    weft_stage_estimate *stages;
} weft_estimate;

WEFT_CHECKED weft_status weft_estimate_plan(weft_arena *arena, const weft_plan *plan,
                                            const weft_machine *machine, weft_estimate *estimate);

/* A node's arithmetic and its passes over memory, as operations of a matrix product. */
#define WEFT_CPU_WORK_PER_BYTE 5.0
double weft_node_work(const weft_node *node, double work_per_byte);

/* For estimate.c: the most that a stage's values take at one time. `local` is one rank's graph. */
WEFT_CHECKED weft_status weft_estimate_activations(weft_arena *scratch, const weft_plan *plan,
                                                   const weft_machine *machine, weft_graph *local,
                                                   const bool *runs, int stage, double *bytes);

#endif
