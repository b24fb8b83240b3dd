/* The two transports of ranks that MPI has joined.
 *
 * `shared` is for ranks on one node. The calling thread works through a window at once, since no
 * core is spare to overlap that on.
 *
 * `mpi` is for the rest. Its sums run on the queue's thread, behind the caller's work: first within
 * each node, then between nodes, so that an element crosses the network once for each node and not
 * for each rank. The other collectives run on the calling thread and on a channel of their own, so
 * they neither wait for the queue nor can deadlock with it. */
#include "comm/mpi/mpi.h"

#include "comm/mpi/job.h"
#include "comm/mpi/ring.h"
#include "comm/mpi/window.h"
#include "comm/single.h"
#include "comm/transport.h"

enum {
    LANE_BYTES = 64 << 10 /* a shorter sum crosses the network in one piece */
};

typedef struct mpi_group {
    weft_channel *all, *background; /* of all its ranks: for the caller, and for the queue */
    weft_window *node; /* NULL where no other rank of the group shares memory with this one */
    /* For the queue: the ranks that have the same place on their nodes. The first `lanes` places,
     * which every node has, each send one part of a sum over the network. */
    weft_channel *lane;
    int lanes;
} mpi_group;

static const mpi_group *group_of(const weft_comm *comm) {
    return comm->state;
}

static weft_status split(weft_comm *comm, int colour, weft_comm *group);

static weft_status broadcast(weft_comm *comm, void *data, size_t bytes) {
    return weft_channel_broadcast(group_of(comm)->all, data, bytes);
}

static weft_status transfer(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count) {
    return weft_channel_transfer(group_of(comm)->all, sends, send_count, receives, receive_count);
}

/* ---- On one node ---- */

static weft_status gather_on_node(weft_comm *comm, weft_bucket *parts) {
    return weft_window_gather(group_of(comm)->node, parts);
}

static weft_status reduce_scatter_on_node(weft_comm *comm, weft_bucket *parts, weft_bucket own) {
    return weft_window_reduce_scatter(group_of(comm)->node, parts, own);
}

static weft_status sum_on_node(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    (void)ticket;
    return weft_window_sum(group_of(comm)->node, bucket);
}

static weft_status sum_and_gather(weft_comm *comm, weft_bucket *parts, char *terms,
                                  weft_piece_calls calls) {
    return weft_window_sum_and_gather(group_of(comm)->node, parts, terms, calls);
}

static const weft_transport_def shared = {.name = "shared",
                                          .broadcast = broadcast,
                                          .all_gather = gather_on_node,
                                          .reduce_scatter = reduce_scatter_on_node,
                                          .all_reduce_start = sum_on_node,
                                          .sum_and_gather = sum_and_gather,
                                          .transfer = transfer,
                                          .split = split};

/* ---- Across nodes ---- */

static weft_status gather(weft_comm *comm, weft_bucket *parts) {
    return weft_ring_gather(group_of(comm)->all, parts);
}

static weft_status reduce_scatter(weft_comm *comm, weft_bucket *parts, weft_bucket own) {
    return weft_ring_reduce_scatter(group_of(comm)->all, parts, own);
}

static weft_status run_sum(const weft_task *task) {
    const mpi_group *mpi = group_of(task->comm);
    weft_window *node = mpi->node;
    if (!node)
        return weft_ring_sum(mpi->lane, task->bucket);
    int lanes = task->bucket.left < LANE_BYTES ? 1 : mpi->lanes;
    weft_bucket_divide(task->bucket, lanes, node->parts, node->size);
    weft_bucket own = node->parts[node->rank];
    WEFT_TRY(weft_window_reduce_scatter(node, node->parts, own));
    WEFT_TRY(weft_ring_sum(mpi->lane, own));
    weft_bucket_divide(task->bucket, lanes, node->parts, node->size);
    return weft_window_gather(node, node->parts);
}

static weft_status start_sum(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    weft_task task = {run_sum, comm, "sum", bucket.left, .bucket = bucket};
    *ticket = weft_queue_post(comm->root->job->queue, task);
    return NULL;
}

static weft_status run_gather(const weft_task *task) {
    return weft_ring_gather(group_of(task->comm)->background, task->parts);
}

static weft_status start_gather(weft_comm *comm, weft_bucket *parts, uint64_t *ticket) {
    weft_task task = {run_gather, comm, "gather", .parts = parts};
    for (int rank = 0; rank < comm->size; rank++)
        task.bytes += parts[rank].left;
    *ticket = weft_queue_post(comm->root->job->queue, task);
    return NULL;
}

static weft_status wait_for(weft_comm *comm, uint64_t ticket) {
    return weft_queue_wait(comm->root->job->queue, ticket);
}

static const weft_transport_def across = {.name = "mpi",
                                          .broadcast = broadcast,
                                          .all_gather = gather,
                                          .reduce_scatter = reduce_scatter,
                                          .all_reduce_start = start_sum,
                                          .gather_parts_start = start_gather,
                                          .wait = wait_for,
                                          .transfer = transfer,
                                          .split = split};

/* ---- Forming groups ---- */

/* Sets `lanes` to the fewest ranks that a node has, or to 0 if some could not share memory. */
static weft_status open_node(weft_arena *arena, mpi_group *mpi) {
    weft_channel *all = mpi->all;
    int *counts;
    WEFT_TRY_NEW(arena, counts, all->size);
    WEFT_TRY(weft_window_open(arena, all->ranks, all->waiter, &mpi->node));
    counts[all->rank] = mpi->node->slots || mpi->node->size == 1 ? mpi->node->size : 0;
    WEFT_TRY(weft_ring_sum(all, weft_bucket_of(&(weft_span){counts, all->size}, 1, WEFT_I32)));
    mpi->lanes = all->size;
    for (int rank = 0; rank < all->size; rank++)
        mpi->lanes = counts[rank] < mpi->lanes ? counts[rank] : mpi->lanes;
    if (mpi->node->size == all->size)
        weft_channel_set_local(all);
    if (mpi->lanes == 0)
        weft_window_unmap(mpi->node);
    if (mpi->lanes == 0 || mpi->node->size == 1)
        mpi->node = NULL;
    return NULL;
}

static weft_status open_group(MPI_Comm parent, int colour, weft_comm *comm) {
    weft_arena *arena = &comm->root->arena;
    weft_mpi_job *job = comm->root->job;
    mpi_group *mpi;
    WEFT_TRY_NEW(arena, mpi, 1);
    comm->state = mpi;
    WEFT_TRY(weft_channel_open(arena, parent, colour, &job->caller, &mpi->all));
    weft_single_open(comm);
    if (mpi->all->size == 1)
        return NULL;
    comm->rank = mpi->all->rank;
    comm->size = mpi->all->size;
    if (comm->root->options.allow_shared)
        WEFT_TRY(open_node(arena, mpi));
    comm->transport = mpi->lanes == comm->size ? &shared : &across;
    if (comm->transport == &shared)
        return NULL;
    if (mpi->node)
        mpi->node->waiter = &job->background;
    WEFT_TRY(weft_channel_open(arena, mpi->all->ranks, 0, &job->background, &mpi->background));
    return weft_channel_open(arena, mpi->all->ranks, mpi->node ? mpi->node->rank : 0,
                             &job->background, &mpi->lane);
}

static weft_status split(weft_comm *comm, int colour, weft_comm *group) {
    return open_group(group_of(comm)->all->ranks, colour, group);
}

weft_status weft_mpi_open(weft_comm *comm) {
    weft_mpi_job *job;
    MPI_Comm ranks = MPI_COMM_WORLD;
    if (comm->options.ranks == WEFT_RANKS_COMMUNICATOR)
        WEFT_TRY(weft_mpi_find_ranks(comm->options.communicator, &ranks));
    WEFT_TRY_NEW(&comm->arena, job, 1);
    WEFT_TRY(weft_watch_start(&comm->arena, ranks, comm->options.timeout, &job->watch));
    WEFT_TRY(weft_queue_start(&comm->arena, weft_mpi_allows_threads(), &job->queue));
    job->caller = job->device = (weft_waiter){.watch = job->watch};
    job->background = (weft_waiter){.watch = job->watch, .awaited = weft_queue_awaited(job->queue)};
    comm->job = job;
    return open_group(ranks, 0, comm);
}
