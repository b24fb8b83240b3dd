/* Rank 0 broadcasts each request, and the primary holders send what they have of its chunk. */
#include "worker/collect.h"

#include <string.h>

#include "worker/variables.h"

typedef struct request {
    int64_t first, count;
    size_t element_size; /* 0 ends the service */
    size_t name_bytes;   /* of the name that follows; 0 for the same variable as before */
} request;

struct weft_collector {
    weft_arena arena, scratch; /* the latter is for one variable */
    weft_worker *worker;
    char *name;
    void *own;
    weft_share *shares; /* of each rank; empty unless it is a primary holder */
    size_t *sizes;
    weft_message *messages;
    char *inbox;
};

/* *problem is some rank's failure to view its share, which all get. */
static weft_status turn_to(weft_collector *c, const char *name, size_t name_bytes,
                           weft_status *problem) {
    weft_comm *comm = c->worker->comm;
    weft_arena_release(&c->scratch);
    WEFT_TRY_NEW(&c->scratch, c->name, (int64_t)name_bytes);
    if (name)
        memcpy(c->name, name, name_bytes);
    WEFT_TRY(weft_comm_broadcast(comm, c->name, name_bytes));
    const weft_local_variable *variable = weft_worker_find_variable(c->worker, c->name);
    weft_share share = variable && variable->primary ? variable->share : (weft_share){0};
    WEFT_TRY(weft_comm_all_gather(comm, &share, c->shares, c->sizes));
    /* The primary holder of a flat shard needs the other ranks' shards. */
    bool views = weft_share_count(&share) || (variable && variable->flat_shard_of);
    *problem = weft_comm_agree(
        comm, views ? weft_variable_view_share(c->worker, &c->scratch, variable, &c->own) : NULL);
    if (*problem)
        c->name = NULL;
    return NULL;
}

/* What this rank has of a chunk. */
static weft_message own_part(const weft_collector *c, const weft_chunk *chunk) {
    int64_t start,
        count = weft_chunk_overlap(chunk, &c->shares[weft_comm_rank(c->worker->comm)], &start);
    return (weft_message){0, count ? (char *)c->own + (size_t)start * chunk->element_size : NULL,
                          (size_t)count * chunk->element_size};
}

static weft_status serve(weft_collector *c) {
    for (;;) {
        request asked;
        weft_status problem = NULL;
        WEFT_TRY(weft_comm_broadcast(c->worker->comm, &asked, sizeof asked));
        if (!asked.element_size)
            return NULL;
        if (asked.name_bytes)
            WEFT_TRY(turn_to(c, NULL, asked.name_bytes, &problem));
        weft_message part =
            own_part(c, &(weft_chunk){asked.first, asked.count, asked.element_size, NULL});
        if (!problem && part.bytes)
            WEFT_TRY(weft_comm_transfer(c->worker->comm, &part, 1, NULL, 0));
        weft_status_free(problem); /* rank 0 reports it */
    }
}

/* Receives from as many ranks, starting at *rank, as the inbox has room for. That is all of them,
 * unless two pipeline stages split the variable differently. */
static weft_status receive_some(weft_collector *c, const weft_chunk *chunk, int *rank) {
    int count = 0;
    for (size_t used = 0; *rank < weft_comm_size(c->worker->comm); ++*rank) {
        int64_t start;
        size_t bytes =
            (size_t)weft_chunk_overlap(chunk, &c->shares[*rank], &start) * chunk->element_size;
        if (used + bytes > WEFT_CHUNK_BYTES)
            break;
        if (bytes)
            c->messages[count++] = (weft_message){*rank, c->inbox + used, bytes};
        used += bytes;
    }
    if (count)
        WEFT_TRY(weft_comm_transfer(c->worker->comm, NULL, 0, c->messages, count));
    for (int i = 0; i < count; i++)
        weft_chunk_fill(chunk, &c->shares[c->messages[i].peer], c->messages[i].data);
    return NULL;
}

weft_status weft_collect(weft_collector *c, const char *name, const weft_chunk *chunk,
                         bool *found) {
    int ranks = weft_comm_size(c->worker->comm);
    bool same = c->name && !strcmp(c->name, name);
    request asked = {chunk->first, chunk->count, chunk->element_size, same ? 0 : strlen(name) + 1};
    weft_status problem = NULL;
    WEFT_TRY(weft_comm_broadcast(c->worker->comm, &asked, sizeof asked));
    if (!same)
        WEFT_TRY(turn_to(c, name, asked.name_bytes, &problem));
    WEFT_TRY(problem);
    for (int rank = 1; rank < ranks;)
        WEFT_TRY(receive_some(c, chunk, &rank));
    weft_chunk_fill(chunk, &c->shares[0], own_part(c, chunk).data);

    int64_t start, covered = 0;
    *found = false;
    for (int rank = 0; rank < ranks; rank++) {
        covered += weft_chunk_overlap(chunk, &c->shares[rank], &start);
        *found |= weft_share_count(&c->shares[rank]) > 0;
    }
    return *found && covered < chunk->count ? weft_fail("no rank holds part of \"%s\"", name)
                                            : NULL;
}

static weft_status take_part(weft_collector *c, weft_status (*use)(void *, weft_collector *),
                             void *context) {
    weft_comm *comm = c->worker->comm;
    int ranks = weft_comm_size(comm);
    WEFT_TRY_NEW(&c->arena, c->shares, ranks);
    WEFT_TRY_NEW(&c->arena, c->sizes, ranks);
    for (int rank = 0; rank < ranks; rank++)
        c->sizes[rank] = sizeof *c->shares;
    if (weft_comm_rank(comm) > 0)
        return serve(c);
    WEFT_TRY_NEW(&c->arena, c->messages, ranks);
    WEFT_TRY_NEW(&c->arena, c->inbox, WEFT_CHUNK_BYTES);
    weft_status status = use(context, c);
    return weft_first_error(status, weft_comm_broadcast(comm, &(request){0}, sizeof(request)));
}

weft_status weft_worker_collect(weft_worker *worker,
                                weft_status (*use)(void *context, weft_collector *),
                                void *context) {
    weft_collector collector = {.worker = worker};
    weft_status status = take_part(&collector, use, context);
    weft_arena_release(&collector.scratch);
    weft_arena_release(&collector.arena);
    return status;
}
