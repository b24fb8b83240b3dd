/* Where variables get their first contents. A rank keeps only its shares, and one chunk. */
#include "worker/weights.h"

#include <string.h>

#include "worker/variables.h"

/* Shorter runs are read a chunk at a time, with the gaps between them. */
#define LONG_RUN_BYTES ((size_t)16 << 10)

static weft_status read_share(const weft_open_file *file, const weft_local_variable *variable,
                              void *buffer, char *own) {
    const weft_share *share = &variable->share;
    size_t size = weft_dtype_size(variable->dtype);
    int64_t count = weft_share_count(share), end = weft_share_index(share, count - 1) + 1;
    bool direct = count == share->length || (size_t)share->length * size >= LONG_RUN_BYTES;
    for (int64_t index = 0; index < count;) {
        int64_t first = weft_share_index(share, index), start;
        weft_chunk chunk =
            direct ? (weft_chunk){first, share->length, size, own + (size_t)index * size}
                   : weft_chunk_at(first, end, variable->dtype, buffer);
        WEFT_TRY(weft_file_read(file, variable->source.offset + first * (int64_t)size, chunk.data,
                                weft_chunk_bytes(&chunk)));
        if (!direct)
            weft_chunk_pick(&chunk, share, own);
        index += weft_chunk_overlap(&chunk, share, &start);
    }
    return NULL;
}

static weft_status read_from_file(weft_worker *worker, weft_arena *scratch,
                                  const weft_local_variable *variable, void *buffer) {
    weft_open_file *file;
    void *own;
    WEFT_TRY(weft_file_open(scratch, variable->source.path, &file));
    WEFT_TRY(weft_variable_view(worker, scratch, variable, false, &own));
    WEFT_TRY(read_share(file, variable, buffer, own));
    return weft_variable_store(worker, scratch, variable, own);
}

weft_status weft_worker_read_weights(weft_worker *worker) {
    weft_arena arena = {0}, scratch = {0};
    void *buffer = weft_arena_alloc(&arena, 1, WEFT_CHUNK_BYTES);
    weft_status status = buffer ? NULL : weft_out_of_memory();
    for (int i = 0; !status && i < worker->variable_count; i++) {
        const weft_local_variable *variable = weft_worker_variable_at(worker, i);
        if (variable->source.kind == WEFT_FROM_FILE && weft_share_count(&variable->share) > 0)
            status = weft_within(read_from_file(worker, &scratch, variable, buffer), "\"%s\"",
                                 variable->name);
        weft_arena_release(&scratch);
    }
    weft_arena_release(&arena);
    return status;
}

/* A variable that a rank still lacks. Its name follows. */
typedef struct request {
    size_t name_bytes; /* 0 if the rank lacks none */
    int64_t count;
    weft_dtype dtype;
} request;

typedef struct reception {
    weft_arena arena, scratch; /* the latter is for one variable */
    weft_worker *worker;
    weft_weight_reader *read;
    void *context, *buffer;
    weft_table received;
    int next; /* no variable before it is lacking */
    request *requests;
    size_t *sizes;
} reception;

static const weft_local_variable *first_lacking(reception *r) {
    for (; r->next < r->worker->variable_count; r->next++) {
        const weft_local_variable *variable = weft_worker_variable_at(r->worker, r->next);
        if (variable->source.kind == WEFT_FROM_COORDINATOR &&
            !weft_table_find(&r->received, variable->name))
            return variable;
    }
    return NULL;
}

/* Ranks hold different variables, so the lowest that lacks one names it. *name is NULL at the end.
 */
static weft_status choose_next(reception *r, request *chosen, char **name) {
    weft_comm *comm = r->worker->comm;
    int ranks = weft_comm_size(comm), asking = 0;
    const weft_local_variable *variable = first_lacking(r);
    request own = {0};
    if (variable)
        own = (request){strlen(variable->name) + 1, weft_shape_count(&variable->shape),
                        variable->dtype};
    for (int rank = 0; rank < ranks; rank++)
        r->sizes[rank] = sizeof own;
    WEFT_TRY(weft_comm_all_gather(comm, &own, r->requests, r->sizes));
    *name = NULL;
    while (!r->requests[asking].name_bytes)
        if (++asking == ranks)
            return NULL;
    *chosen = r->requests[asking];
    for (int rank = 0; rank < ranks; rank++)
        r->sizes[rank] = rank == asking ? chosen->name_bytes : 0;
    WEFT_TRY_NEW(&r->scratch, *name, (int64_t)chosen->name_bytes);
    return weft_comm_all_gather(comm, variable ? variable->name : "", *name, r->sizes);
}

static weft_status receive(reception *r, const request *chosen, const char *name) {
    weft_worker *worker = r->worker;
    const weft_local_variable *variable = weft_worker_find_variable(worker, name);
    void *own = NULL;
    if (variable)
        WEFT_TRY(weft_variable_view(worker, &r->scratch, variable, false, &own));
    for (int64_t first = 0; first < chosen->count;) {
        weft_chunk chunk = weft_chunk_at(first, chosen->count, chosen->dtype, r->buffer);
        if (weft_comm_rank(worker->comm) == 0)
            r->read(r->context, name, &chunk);
        WEFT_TRY(weft_comm_broadcast(worker->comm, chunk.data, weft_chunk_bytes(&chunk)));
        if (variable)
            weft_chunk_pick(&chunk, &variable->share, own);
        first += chunk.count;
    }
    if (variable)
        WEFT_TRY(weft_variable_store(worker, &r->scratch, variable, own));
    return weft_table_name(&r->arena, &r->received, name, r);
}

static weft_status receive_all(reception *r) {
    int ranks = weft_comm_size(r->worker->comm);
    WEFT_TRY_NEW(&r->arena, r->requests, ranks);
    WEFT_TRY_NEW(&r->arena, r->sizes, ranks);
    WEFT_TRY_POINTER(r->buffer = weft_arena_alloc(&r->arena, 1, WEFT_CHUNK_BYTES));
    for (;; weft_arena_release(&r->scratch)) {
        request chosen;
        char *name;
        WEFT_TRY(choose_next(r, &chosen, &name));
        if (!name)
            return NULL;
        WEFT_TRY(receive(r, &chosen, name));
    }
}

weft_status weft_worker_receive_weights(weft_worker *worker, weft_weight_reader *read,
                                        void *context) {
    reception r = {.worker = worker, .read = read, .context = context};
    weft_status status = receive_all(&r);
    weft_arena_release(&r.scratch);
    weft_arena_release(&r.arena);
    return status;
}
