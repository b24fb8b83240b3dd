/* The window has two sets of slots, one slot for each rank. Chunks alternate between the sets, so a
 * rank may fill its next slot while slower ones still read the last: it cannot get further ahead
 * than that without passing a barrier. */
#include "comm/mpi/window.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LINE_BYTES = 128,       /* processors fetch cache lines in pairs */
    SLOT_BYTES = 128 << 10, /* a chunk stays in the L2 cache from its copy to its sum */
    TINY_BYTES = 32 << 10, /* over all ranks: below it a barrier costs more than adding all terms */
    NAME_BYTES = 32,
    SPINS = 1000 /* before the clock is worth reading */
};

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "atomics must work between processes");

typedef struct weft_slots {
    _Alignas(LINE_BYTES) atomic_ullong arrivals; /* at all barriers so far */
    _Alignas(LINE_BYTES) char bytes[];
} weft_slots;

static weft_status barrier(weft_window *window) {
    atomic_ullong *arrivals = &window->slots->arrivals;
    WEFT_TRY(weft_watch_check(window->waiter->watch));
    window->due += (unsigned)window->size;
    atomic_fetch_add_explicit(arrivals, 1, memory_order_release);
    weft_waiter_reset(window->waiter);
    for (int64_t tries = 0; atomic_load_explicit(arrivals, memory_order_acquire) < window->due;
         tries++)
        if (tries >= SPINS)
            WEFT_TRY(weft_waiter_pause(window->waiter, false));
    return NULL;
}

static char *slot_of(const weft_window *window, int rank) {
    return window->slots->bytes + (size_t)(window->set * window->size + rank) * window->slot_bytes;
}

/* A slot has a slice for each rank. */
static size_t slice_bytes(const weft_window *window) {
    return window->slot_bytes / (size_t)window->size;
}

/* A slice's sum overwrites the first term that came from another rank. Those cache lines have just
 * crossed between cores, and fresh ones would have to cross too. */
static int holder_of_sum(int rank) {
    return rank == 0 ? 1 : 0;
}

static char *sum_for(const weft_window *window, int rank) {
    return slot_of(window, holder_of_sum(rank)) + (size_t)rank * slice_bytes(window);
}

/* Shows the others the fronts of their parts, and sums the front of its own in the window.
 * This rank's term comes straight from its bucket. */
static weft_status sum_fronts(weft_window *window, weft_bucket *parts) {
    size_t slice = slice_bytes(window), at = (size_t)window->rank * slice;
    for (int rank = 0; rank < window->size; rank++)
        if (rank != window->rank)
            weft_bucket_pack(weft_bucket_cut(&parts[rank], slice),
                             slot_of(window, window->rank) + (size_t)rank * slice);
    WEFT_TRY(barrier(window));
    weft_bucket term = weft_bucket_cut(&parts[window->rank], slice);
    char *sum = sum_for(window, window->rank);
    if (term.dtype == WEFT_BF16 && window->size > 2) { /* all terms at once, to round only once */
        weft_bucket_pack(term, slot_of(window, window->rank) + at);
        weft_sum_bf16(sum, slot_of(window, 0) + at, window->slot_bytes, window->size, term.left);
        return NULL;
    }
    for (int rank = 0; rank < window->size; rank++) {
        if (rank == window->rank)
            weft_bucket_add(term, sum);
        else if (rank != holder_of_sum(window->rank))
            weft_add_terms(term.dtype, sum, slot_of(window, rank) + at, term.left);
    }
    return NULL;
}

weft_status weft_window_reduce_scatter(weft_window *window, weft_bucket *parts, weft_bucket own) {
    for (; weft_longest_bucket(parts, window->size); window->set ^= 1) {
        WEFT_TRY(sum_fronts(window, parts));
        weft_bucket_unpack(weft_bucket_cut(&own, slice_bytes(window)),
                           sum_for(window, window->rank));
    }
    return NULL;
}

weft_status weft_window_sum_and_gather(weft_window *window, weft_bucket *parts, char *terms,
                                       weft_piece_calls calls) {
    weft_bucket *fronts = window->parts, *own = &fronts[window->rank];
    int64_t size = (int64_t)weft_dtype_size(parts->dtype);
    for (; weft_longest_bucket(parts, window->size); window->set ^= 1) {
        for (int rank = 0; rank < window->size; rank++) {
            weft_bucket rest = parts[rank];
            fronts[rank] = weft_bucket_cut(&rest, slice_bytes(window));
        }
        WEFT_TRY(sum_fronts(window, parts));
        if (own->left)
            WEFT_TRY(calls.transform(
                calls.context, (own->at - terms) / size,
                (weft_span){sum_for(window, window->rank), (int64_t)own->left / size}));
        WEFT_TRY(barrier(window));
        for (int rank = 0; rank < window->size; rank++)
            if (rank != window->rank && fronts[rank].left)
                calls.receive(
                    calls.context, (fronts[rank].at - terms) / size,
                    (weft_span){sum_for(window, rank), (int64_t)fronts[rank].left / size});
    }
    return NULL;
}

weft_status weft_window_gather(weft_window *window, weft_bucket *parts) {
    size_t most = window->slot_bytes;
    for (; weft_longest_bucket(parts, window->size); window->set ^= 1) {
        weft_bucket_pack(weft_bucket_cut(&parts[window->rank], most),
                         slot_of(window, window->rank));
        WEFT_TRY(barrier(window));
        for (int rank = 0; rank < window->size; rank++)
            if (rank != window->rank)
                weft_bucket_unpack(weft_bucket_cut(&parts[rank], most), slot_of(window, rank));
    }
    return NULL;
}

/* One barrier: every rank shows its whole bucket, and adds up all of them. */
static weft_status sum_tiny(weft_window *window, weft_bucket bucket) {
    weft_bucket_pack(bucket, slot_of(window, window->rank));
    WEFT_TRY(barrier(window));
    weft_bucket_unpack(bucket, slot_of(window, 0));
    for (size_t at = 0, size; bucket.left; at += size) {
        char *piece;
        size = weft_bucket_take(&bucket, bucket.left, &piece);
        if (bucket.dtype == WEFT_BF16)
            weft_sum_bf16(piece, slot_of(window, 0) + at, window->slot_bytes, window->size, size);
        else
            for (int rank = 1; rank < window->size; rank++)
                weft_add_terms(bucket.dtype, piece, slot_of(window, rank) + at, size);
    }
    return NULL;
}

/* Two barriers: every rank shows the others their slices, sums its own, and fetches theirs. */
static weft_status sum_chunk(weft_window *window, weft_bucket chunk) {
    weft_bucket *parts = window->parts;
    weft_bucket_divide(chunk, window->size, parts, window->size);
    WEFT_TRY(sum_fronts(window, parts));
    weft_bucket_divide(chunk, window->size, parts, window->size);
    WEFT_TRY(barrier(window));
    for (int rank = 0; rank < window->size; rank++)
        weft_bucket_unpack(parts[rank], sum_for(window, rank));
    return NULL;
}

weft_status weft_window_sum(weft_window *window, weft_bucket bucket) {
    for (; bucket.left; window->set ^= 1) {
        weft_bucket chunk = weft_bucket_cut(&bucket, window->slot_bytes);
        WEFT_TRY(chunk.left * (size_t)window->size <= TINY_BYTES ? sum_tiny(window, chunk)
                                                                 : sum_chunk(window, chunk));
    }
    return NULL;
}

/* Returns a descriptor, or -1 and an empty name. The pages are reserved now: where /dev/shm is
 * full, touching one that was only promised would raise SIGBUS. */
static int create_segment(char *name, size_t bytes) {
    uint64_t unique;
    int file = -1;
    if (getentropy(&unique, sizeof unique) == 0) {
        (void)snprintf(name, NAME_BYTES, "/weft-%016" PRIx64, unique);
        file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    }
    if (file >= 0 && posix_fallocate(file, 0, (off_t)bytes) == 0)
        return file;
    if (file >= 0) {
        close(file);
        shm_unlink(name);
    }
    name[0] = '\0';
    return -1;
}

/* Leaves `slots` NULL on a rank that cannot map them. Every rank makes the same MPI calls whatever
 * fails, which is not so inside MPI_Win_allocate_shared: there one rank's failure hangs the rest.
 */
static weft_status map_slots(weft_window *window) {
    size_t ranks = (size_t)window->size, lines = SLOT_BYTES / LINE_BYTES / ranks;
    window->slot_bytes = (lines ? lines : 1) * LINE_BYTES * ranks;
    size_t bytes = window->mapped_bytes = sizeof(weft_slots) + 2 * ranks * window->slot_bytes;
    char name[NAME_BYTES] = "";
    int file = window->rank == 0 ? create_segment(name, bytes) : -1;
    int code = MPI_Bcast(name, sizeof name, MPI_CHAR, 0, window->ranks);
    if (window->rank > 0 && name[0])
        file = shm_open(name, O_RDWR, 0);
    if (file >= 0) {
        void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        window->slots = memory == MAP_FAILED ? NULL : memory;
        close(file);
    }
    code = code == MPI_SUCCESS ? MPI_Barrier(window->ranks) : code;
    if (window->rank == 0 && name[0])
        shm_unlink(name);
    return weft_mpi_status(code, "share memory on this node");
}

void weft_window_unmap(weft_window *window) {
    if (window->slots)
        munmap(window->slots, window->mapped_bytes);
    window->slots = NULL;
}

static weft_status join(MPI_Comm parent, weft_window *window) {
    WEFT_TRY(weft_mpi_status(
        MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &window->ranks),
        "find the ranks on this node"));
    MPI_Comm_rank(window->ranks, &window->rank);
    MPI_Comm_size(window->ranks, &window->size);
    return window->size > 1 ? map_slots(window) : NULL;
}

static void close_window(void *object) {
    weft_window *window = object;
    weft_watch *watch = window->waiter->watch;
    weft_window_unmap(window);
    if (weft_watch_failed(watch))
        return;
    weft_watch_guard(watch, "ending MPI");
    MPI_Comm_free(&window->ranks);
    weft_watch_leave(watch);
}

weft_status weft_window_open(weft_arena *arena, MPI_Comm parent, weft_waiter *waiter,
                             weft_window **window) {
    WEFT_TRY_NEW(arena, *window, 1);
    (*window)->waiter = waiter;
    WEFT_TRY(weft_watch_enter(waiter->watch, parent));
    weft_status status = join(parent, *window);
    weft_watch_leave(waiter->watch);
    WEFT_TRY(status);
    WEFT_TRY_NEW(arena, (*window)->parts, (*window)->size);
    return weft_arena_defer(arena, close_window, *window);
}
