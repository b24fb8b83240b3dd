/* Choosing a transport, and the collectives that are built from a transport's own. */
#include "comm/comm.h"

#include <stdio.h>
#include <stdlib.h>

#include "comm/launcher.h"
#include "comm/single.h"
#include "comm/transport.h"
#include "core/clock.h"

/* An error on its way to the other ranks. A longer message is cut. */
typedef struct packed_error {
    weft_code code;
    char message[16384];
} packed_error;

static weft_status stop_clock(weft_comm *comm, weft_status status) {
    if (comm->size > 1)
        comm->root->seconds += weft_now() - comm->root->called_at;
    return status;
}

#define TIMED(comm, call) ((comm)->root->called_at = weft_now(), stop_clock(comm, call))

static weft_status allocate_lists(weft_arena *arena, weft_comm *comm) {
    WEFT_TRY_NEW(arena, comm->numbers, comm->size);
    WEFT_TRY_NEW(arena, comm->parts, comm->size);
    WEFT_TRY_NEW(arena, comm->sends, comm->size);
    WEFT_TRY_NEW(arena, comm->receives, comm->size);
    return NULL;
}

static weft_status open_transport(weft_comm *comm) {
    bool has_others = comm->options.ranks == WEFT_RANKS_COMMUNICATOR;
    if (comm->options.ranks == WEFT_RANKS_LAUNCHED)
        WEFT_TRY(weft_launcher_detect(&has_others));
    if (has_others) {
        WEFT_TRY(weft_mpi_load(&comm->mpi));
        WEFT_TRY(comm->mpi->open(comm));
    } else {
        weft_single_open(comm);
    }
    return allocate_lists(&comm->arena, comm);
}

weft_status weft_comm_open_with(weft_comm_options options, weft_comm **comm) {
    WEFT_TRY_POINTER(*comm = malloc(sizeof **comm));
    **comm = (weft_comm){.root = *comm, .options = options};
    weft_status status = open_transport(*comm);
    if (status) {
        weft_arena_release(&(*comm)->arena);
        free(*comm);
        *comm = NULL;
    }
    return status;
}

weft_status weft_comm_open(bool allow_shared, weft_comm **comm) {
    return weft_comm_open_with(
        (weft_comm_options){.allow_shared = allow_shared, .timeout = WEFT_DEFAULT_TIMEOUT}, comm);
}

void weft_comm_close(weft_comm *comm) {
    if (!comm)
        return;
    if (comm->job) {
        comm->mpi->drain(comm->job);
        bool equal;
        if (!weft_comm_is_broken(comm))
            comm->mpi->insist(weft_within(weft_comm_all_equal(comm, 0, &equal), "at the end"));
        if (weft_comm_is_broken(comm) && comm->mpi->is_guest())
            return; /* MPI goes on, and may yet fill the buffers of receives that were given up */
    }
    weft_arena_release(&comm->arena);
    free(comm);
}

weft_status weft_comm_split(weft_comm *comm, int colour, weft_comm **group) {
    WEFT_TRY_NEW(&comm->root->arena, *group, 1);
    (*group)->root = comm->root;
    WEFT_TRY(comm->transport->split(comm, colour, *group));
    return allocate_lists(&comm->root->arena, *group);
}

weft_status weft_comm_on_device(weft_arena *arena, weft_comm *host, const weft_comm_device *device,
                                weft_device_transport *transport, weft_comm **group) {
    WEFT_TRY_NEW(arena, *group, 1);
    **group = (weft_comm){.transport = transport->def,
                          .rank = host->rank,
                          .size = host->size,
                          .root = host->root,
                          .host = host,
                          .device = *device};
    if (host->size == 1)
        weft_single_open(*group);
    else
        (*group)->device_transport = transport;
    return allocate_lists(arena, *group);
}

weft_status weft_comm_connect(weft_arena *arena, weft_comm *group) {
    const weft_device_transport *transport = group->device_transport;
    return transport && transport->connect ? transport->connect(arena, group) : NULL;
}

weft_comm *weft_comm_host(weft_comm *comm) {
    return comm->host ? comm->host : comm;
}

bool weft_comm_needs_host(const weft_comm *comm) {
    return comm->device_transport && comm->device_transport->needs_host;
}

int weft_comm_rank(const weft_comm *comm) {
    return comm->rank;
}

int weft_comm_size(const weft_comm *comm) {
    return comm->size;
}

const char *weft_comm_name(const weft_comm *comm) {
    return comm->transport->name;
}

double weft_comm_timeout(const weft_comm *comm) {
    return comm->root->options.timeout;
}

bool weft_comm_is_broken(const weft_comm *comm) {
    return comm->root->job && comm->root->mpi->is_broken(comm->root->job);
}

int64_t weft_comm_exchanged_bytes(const weft_comm *comm) {
    return (int64_t)comm->root->exchanged_bytes;
}

double weft_comm_seconds(const weft_comm *comm) {
    return comm->root->seconds;
}

weft_comm_times weft_comm_account(weft_comm *comm) {
    const weft_comm *root = comm->root;
    return root->job ? root->mpi->account(root->job, root->seconds) : (weft_comm_times){0};
}

void weft_comm_record(weft_comm *comm, weft_timeline *timeline) {
    if (comm->root->job)
        comm->root->mpi->record(comm->root->job, timeline);
}

void weft_comm_count_bytes(weft_comm *comm, size_t bytes) {
    if (comm->size > 1)
        comm->root->exchanged_bytes += bytes;
}

void weft_comm_guard(weft_comm *comm, const char *doing) {
    if (comm->root->job)
        comm->root->mpi->guard(comm->root->job, doing);
}

void weft_comm_abort(weft_comm *comm, int exit_status) {
    if (weft_comm_is_broken(comm) && !comm->root->mpi->is_guest())
        weft_launcher_hurry();
    if (comm->root->job)
        comm->root->mpi->abort(exit_status);
    _Exit(exit_status);
}

weft_status weft_comm_broadcast(weft_comm *comm, void *data, size_t bytes) {
    return TIMED(comm, comm->transport->broadcast(comm, data, bytes));
}

bool weft_comm_overlaps(const weft_comm *comm) {
    return comm->transport->on_stream != NULL;
}

weft_status weft_comm_all_gather_start(weft_comm *comm, const void *own, void *all,
                                       const size_t *bytes, uint64_t *ticket) {
    const weft_transport_def *def = comm->transport;
    *ticket = 0;
    size_t offset = 0;
    for (int rank = 0; rank < comm->size; offset += bytes[rank++])
        comm->parts[rank] =
            weft_bucket_of_bytes(bytes[rank] ? (char *)all + offset : NULL, bytes[rank]);
    weft_comm_count_bytes(comm, offset);
    WEFT_TRY(weft_comm_copy_bytes(comm, comm->parts[comm->rank].at, own, bytes[comm->rank]));
    return TIMED(comm, def->on_stream ? def->on_stream->all_gather(comm, comm->parts, ticket)
                                      : def->all_gather(comm, comm->parts));
}

weft_status weft_comm_all_gather(weft_comm *comm, const void *own, void *all, const size_t *bytes) {
    uint64_t ticket;
    WEFT_TRY(weft_comm_all_gather_start(comm, own, all, bytes, &ticket));
    return weft_comm_wait(comm, ticket);
}

static weft_status check_summable(weft_dtype dtype) {
    if (weft_dtype_size(dtype) < sizeof(uint32_t) && dtype != WEFT_BF16)
        return weft_fail("ranks cannot sum %s, only bfloat16 and types of 32 or 64 bits",
                         weft_dtype_name(dtype));
    return NULL;
}

weft_status weft_comm_reduce_scatter_start(weft_comm *comm, const void *terms, void *own,
                                           int64_t runs, const int64_t *bounds, int64_t unit,
                                           weft_dtype dtype, uint64_t *ticket) {
    const weft_transport_def *def = comm->transport;
    *ticket = 0;
    WEFT_TRY(check_summable(dtype));
    size_t size = (size_t)unit * weft_dtype_size(dtype), stride = (size_t)bounds[comm->size] * size;
    if (stride == 0 || runs == 0)
        return NULL;
    for (int rank = 0; rank < comm->size; rank++)
        comm->parts[rank] =
            weft_bucket_of_runs((char *)terms + (size_t)bounds[rank] * size, (size_t)runs,
                                (size_t)(bounds[rank + 1] - bounds[rank]) * size, stride, dtype);
    weft_comm_count_bytes(comm, (size_t)runs * stride);
    weft_bucket sum = weft_bucket_of_bytes(own, comm->parts[comm->rank].left);
    return TIMED(comm, def->on_stream
                           ? def->on_stream->reduce_scatter(comm, comm->parts, sum, ticket)
                           : def->reduce_scatter(comm, comm->parts, sum));
}

weft_status weft_comm_reduce_scatter(weft_comm *comm, const void *terms, void *own, int64_t runs,
                                     const int64_t *bounds, int64_t unit, weft_dtype dtype) {
    uint64_t ticket;
    WEFT_TRY(weft_comm_reduce_scatter_start(comm, terms, own, runs, bounds, unit, dtype, &ticket));
    return weft_comm_wait(comm, ticket);
}

static weft_status check_peers(const weft_comm *comm, const weft_message *messages, int count) {
    for (int i = 0; i < count; i++)
        if (messages[i].peer < 0 || messages[i].peer >= comm->size ||
            messages[i].peer == comm->rank)
            return weft_fail("rank %d of %d has no peer %d", comm->rank, comm->size,
                             messages[i].peer);
    return NULL;
}

weft_status weft_comm_transfer_start(weft_comm *comm, const weft_message *sends, int send_count,
                                     const weft_message *receives, int receive_count,
                                     uint64_t *ticket) {
    const weft_transport_def *def = comm->transport;
    *ticket = 0;
    WEFT_TRY(check_peers(comm, sends, send_count));
    WEFT_TRY(check_peers(comm, receives, receive_count));
    for (int i = 0; i < send_count; i++)
        weft_comm_count_bytes(comm, sends[i].bytes);
    if (def->on_stream)
        return TIMED(comm, def->on_stream->transfer(comm, sends, send_count, receives,
                                                    receive_count, ticket));
    return TIMED(comm, def->transfer(comm, sends, send_count, receives, receive_count));
}

weft_status weft_comm_transfer(weft_comm *comm, const weft_message *sends, int send_count,
                               const weft_message *receives, int receive_count) {
    uint64_t ticket;
    WEFT_TRY(weft_comm_transfer_start(comm, sends, send_count, receives, receive_count, &ticket));
    return weft_comm_wait(comm, ticket);
}

/* Lists the pieces of `data`, from the next rank's round to this rank's own, which comes last. So
 * the ranks do not all send to rank 0 first. */
static void list_pieces(const weft_comm *comm, char *data, const size_t *bytes,
                        weft_message *messages) {
    size_t offset = 0;
    for (int rank = 0; rank < comm->size; offset += bytes[rank++])
        messages[(rank + comm->size - comm->rank - 1) % comm->size] =
            (weft_message){rank, bytes[rank] ? data + offset : NULL, bytes[rank]};
}

weft_status weft_comm_all_to_all(weft_comm *comm, const void *from, const size_t *sent, void *to,
                                 const size_t *received) {
    int others = comm->size - 1;
    list_pieces(comm, (char *)from, sent, comm->sends);
    list_pieces(comm, to, received, comm->receives);
    WEFT_TRY(weft_comm_copy_bytes(comm, comm->receives[others].data, comm->sends[others].data,
                                  sent[comm->rank]));
    return weft_comm_transfer(comm, comm->sends, others, comm->receives, others);
}

weft_status weft_comm_all_reduce_start(weft_comm *comm, const weft_span *spans, int count,
                                       weft_dtype dtype, uint64_t *ticket) {
    WEFT_TRY(check_summable(dtype));
    *ticket = 0;
    weft_bucket bucket = weft_bucket_of(spans, count, dtype);
    weft_comm_count_bytes(comm, bucket.left);
    return TIMED(comm, comm->transport->all_reduce_start(comm, bucket, ticket));
}

bool weft_comm_is_on_one_node(const weft_comm *comm) {
    return comm->size == 1 || comm->transport->sum_and_gather;
}

typedef struct timed_calls {
    weft_piece_calls calls;
    weft_comm *comm;
} timed_calls;

/* The caller's arithmetic does not count as time spent exchanging. */
static weft_status transform_untimed(void *context, int64_t first, weft_span piece) {
    const timed_calls *timed = context;
    double start = weft_now();
    weft_status status = timed->calls.transform(timed->calls.context, first, piece);
    timed->comm->root->called_at += weft_now() - start;
    return status;
}

static void receive_timed(void *context, int64_t first, weft_span piece) {
    const timed_calls *timed = context;
    timed->calls.receive(timed->calls.context, first, piece);
}

weft_status weft_comm_sum_and_gather(weft_comm *comm, void *terms, const int64_t *bounds,
                                     weft_dtype dtype, weft_piece_calls calls) {
    weft_piece_calls timed = {transform_untimed, receive_timed, &(timed_calls){calls, comm}};
    size_t size = weft_dtype_size(dtype);
    WEFT_TRY(check_summable(dtype));
    for (int rank = 0; rank < comm->size; rank++) {
        size_t bytes = (size_t)(bounds[rank + 1] - bounds[rank]) * size;
        comm->parts[rank] = weft_bucket_of_runs((char *)terms + (size_t)bounds[rank] * size, 1,
                                                bytes, bytes, dtype);
    }
    weft_comm_count_bytes(comm, (size_t)bounds[comm->size] * size);
    return TIMED(comm, comm->transport->sum_and_gather(comm, comm->parts, terms, timed));
}

bool weft_comm_gathers_in_background(const weft_comm *comm) {
    return comm->transport->gather_parts_start != NULL;
}

weft_status weft_comm_gather_parts_start(weft_comm *comm, weft_bucket *parts, uint64_t *ticket) {
    for (int rank = 0; rank < comm->size; rank++)
        weft_comm_count_bytes(comm, parts[rank].left);
    return TIMED(comm, comm->transport->gather_parts_start(comm, parts, ticket));
}

weft_status weft_comm_wait(weft_comm *comm, uint64_t ticket) {
    return ticket ? TIMED(comm, comm->transport->wait(comm, ticket)) : NULL;
}

/* Leaves each rank's number in comm->numbers. */
static weft_status gather_numbers(weft_comm *comm, uint64_t number) {
    comm->numbers[comm->rank] = number;
    for (int rank = 0; rank < comm->size; rank++)
        comm->parts[rank] = weft_bucket_of_bytes(&comm->numbers[rank], sizeof number);
    return TIMED(comm, comm->transport->all_gather(comm, comm->parts));
}

static void pack_error(const weft_comm *comm, weft_status status, packed_error *out) {
    int length = 0;
    if (comm->rank)
        length = snprintf(out->message, sizeof out->message, "rank %d on %s: ", comm->root->rank,
                          comm->root->mpi->host(comm->root->job, comm->root->rank));
    out->code = weft_status_code(status);
    (void)snprintf(out->message + length, sizeof out->message - (size_t)length, "%s",
                   weft_status_message(status));
}

static weft_status share_first_error(weft_comm *comm, weft_status own) {
    WEFT_TRY(gather_numbers(comm, own != NULL));
    int failing = 0;
    while (!comm->numbers[failing])
        if (++failing == comm->size)
            return NULL;
    packed_error shared = {0};
    if (failing == comm->rank)
        pack_error(comm, own, &shared);
    for (int rank = 0; rank < comm->size; rank++)
        comm->parts[rank] = weft_bucket_of_bytes(&shared, rank == failing ? sizeof shared : 0);
    WEFT_TRY(comm->transport->all_gather(comm, comm->parts));
    return weft_error_new(shared.code, "%s", shared.message);
}

weft_status weft_comm_agree(weft_comm *comm, weft_status status) {
    if (status && weft_comm_is_broken(comm))
        return status;
    weft_status agreed = share_first_error(comm, status);
    weft_status_free(status);
    return agreed;
}

weft_status weft_comm_all_equal(weft_comm *comm, uint64_t number, bool *equal) {
    WEFT_TRY(gather_numbers(comm, number));
    *equal = true;
    for (int rank = 0; rank < comm->size; rank++)
        *equal &= comm->numbers[rank] == number;
    return NULL;
}
