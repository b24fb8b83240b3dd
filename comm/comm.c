/* Choosing a transport, and the collectives that are built from a transport's own. */
#include "comm/comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "comm/transport.h"

/* An error on its way to the other ranks. A longer message is cut. */
typedef struct verdict {
    weft_code code;
    char message[16384];
} verdict;

static weft_status open_transport(weft_comm *comm, bool allow_shared) {
    bool launched;
    WEFT_TRY(weft_launcher_detect(&launched));
    if (launched)
        WEFT_TRY(weft_mpi_open(comm));
    else
        weft_single_open(comm);
    WEFT_TRY_NEW(&comm->arena, comm->numbers, comm->size);
    WEFT_TRY_NEW(&comm->arena, comm->sizes, comm->size);
    return allow_shared && comm->size > 1 ? weft_shared_open(comm) : NULL;
}

weft_status weft_comm_open(bool allow_shared, weft_comm **comm) {
    WEFT_TRY_POINTER(*comm = calloc(1, sizeof **comm));
    weft_status status = open_transport(*comm, allow_shared);
    if (status) {
        weft_comm_close(*comm);
        *comm = NULL;
    }
    return status;
}

void weft_comm_close(weft_comm *comm) {
    if (comm)
        weft_arena_release(&comm->arena);
    free(comm);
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

int64_t weft_comm_exchanged_bytes(const weft_comm *comm) {
    return comm->size > 1 ? (int64_t)comm->exchanged_bytes : 0;
}

void weft_comm_abort(weft_comm *comm, int exit_status) {
    comm->transport->abort(comm, exit_status);
}

weft_status weft_comm_broadcast(weft_comm *comm, void *data, size_t bytes) {
    return comm->transport->broadcast(comm, data, bytes);
}

weft_status weft_comm_all_gather(weft_comm *comm, const void *own, void *all, const size_t *bytes) {
    size_t offset = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        offset += rank < comm->rank ? bytes[rank] : 0;
        comm->exchanged_bytes += bytes[rank];
    }
    if (bytes[comm->rank])
        memmove((char *)all + offset, own, bytes[comm->rank]);
    return comm->transport->all_gather(comm, all, bytes);
}

weft_status weft_comm_all_reduce_start(weft_comm *comm, const weft_span *spans, int count,
                                       weft_dtype dtype, uint64_t *ticket) {
    if (weft_dtype_size(dtype) < sizeof(uint32_t))
        return weft_fail("ranks cannot sum %s, only types of 32 or 64 bits",
                         weft_dtype_name(dtype));
    *ticket = 0;
    weft_bucket bucket = weft_bucket_of(spans, count, dtype);
    comm->exchanged_bytes += bucket.left;
    return comm->transport->all_reduce_start(comm, bucket, ticket);
}

weft_status weft_comm_wait(weft_comm *comm, uint64_t ticket) {
    return ticket ? comm->transport->wait(comm, ticket) : NULL;
}

/* Leaves each rank's number in comm->numbers. */
static weft_status gather_numbers(weft_comm *comm, uint64_t number) {
    for (int rank = 0; rank < comm->size; rank++)
        comm->sizes[rank] = sizeof number;
    return weft_comm_all_gather(comm, &number, comm->numbers, comm->sizes);
}

static void write_verdict(const weft_comm *comm, weft_status status, verdict *out) {
    int length = 0;
    if (comm->rank) {
        char host[256] = "";
        (void)gethostname(host, sizeof host - 1);
        length = snprintf(out->message, sizeof out->message, "rank %d on %s: ", comm->rank, host);
    }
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
    verdict shared = {0};
    if (failing == comm->rank)
        write_verdict(comm, own, &shared);
    for (int rank = 0; rank < comm->size; rank++)
        comm->sizes[rank] = rank == failing ? sizeof shared : 0;
    WEFT_TRY(comm->transport->all_gather(comm, &shared, comm->sizes));
    return weft_error_new(shared.code, "%s", shared.message);
}

weft_status weft_comm_agree(weft_comm *comm, weft_status status) {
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
