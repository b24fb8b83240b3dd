/* Cutting variables by hand. */
#include "tests/shares/holders.h"

#include <ftw.h>
#include <stdio.h>

#include "devices/cpu/cpu.h"
#include "worker/worker.h"

/* The first is a little over one chunk, and the second has runs that are read one by one. */
const specimen specimens[SPECIMENS] = {
    {"large", 2, 1031, 521, 0},  {"wide", 1, 3, 20000, 2000000}, {"single", 1, 1, 1, 3000000},
    {"heads", 3, 5, 7, 4000000}, {"column", 1, 9, 1, 5000000},   {"empty", 1, 0, 4, 6000000},
};

int64_t count_of(const specimen *s) {
    return s->layers * s->rows * s->columns;
}

uint32_t *contents_of(weft_arena *arena, const specimen *s) {
    uint32_t *numbers = weft_arena_alloc(arena, count_of(s), sizeof *numbers);
    for (int64_t i = 0; i < count_of(s); i++)
        numbers[i] = s->first_number + (uint32_t)i;
    return numbers;
}

static weft_share block(const specimen *s, int row, int rows, int column, int columns) {
    int64_t top = s->rows * row / rows, bottom = s->rows * (row + 1) / rows;
    int64_t left = s->columns * column / columns, right = s->columns * (column + 1) / columns;
    return (weft_share){s->layers,  s->rows * s->columns, bottom - top,
                        s->columns, right - left,         top * s->columns + left};
}

static weft_share share_of(const specimen *s, cut how, int rank, int ranks) {
    if (ranks == 1 || how == REPLICATED || how == ON_LAST_RANK || (how == TIED && rank == 0))
        return weft_whole_share(count_of(s));
    if (how == BY_BOTH)
        return block(s, rank / 2, (ranks + 1) / 2, rank % 2, (rank | 1) < ranks ? 2 : 1);
    if (rank == 0)
        return (weft_share){0};
    return how == BY_ROWS ? block(s, rank - 1, ranks - 1, 0, 1)
                          : block(s, 0, 1, rank - 1, ranks - 1);
}

static void hold(weft_worker *worker, weft_comm *comm, const specimen *s, cut how,
                 weft_source source) {
    int rank = weft_comm_rank(comm), ranks = weft_comm_size(comm);
    weft_local_variable variable = {.name = s->name,
                                    .dtype = WEFT_I32,
                                    .shape = WEFT_SHAPE(s->layers, s->rows, s->columns),
                                    .share = share_of(s, how, rank, ranks),
                                    .source = source,
                                    .changes = true,
                                    .primary = how != REPLICATED || rank == ranks / 2};
    weft_shape local = WEFT_SHAPE(weft_share_count(&variable.share));
    weft_local_variable *stored;
    if (how != ON_LAST_RANK || rank == ranks - 1)
        assert_ok(weft_worker_variable(worker, &variable, &local, &stored));
}

weft_worker *new_holder(weft_arena *arena, weft_comm *comm, int turn, weft_source source) {
    weft_device device;
    weft_worker *worker;
    assert_ok(weft_cpu_device_open(arena, 1, true, &device));
    assert_ok(weft_worker_open(arena, &device, comm, &worker));
    for (int n = 0; n < SPECIMENS; n++) {
        int i = weft_comm_rank(comm) % 2 ? SPECIMENS - 1 - n : n;
        weft_source own = source;
        for (int before = 0; before < i; before++)
            own.offset += count_of(&specimens[before]) * (int64_t)sizeof(uint32_t);
        hold(worker, comm, &specimens[i], (cut)((i + turn) % CUTS), own);
    }
    return worker;
}

static void read_specimen(void *arena, const char *name, const weft_chunk *chunk) {
    const specimen *s = specimens;
    while (strcmp(s->name, name) != 0)
        s++;
    memcpy(chunk->data, (const int32_t *)contents_of(arena, s) + chunk->first,
           weft_chunk_bytes(chunk));
}

weft_worker *loaded_holder(weft_arena *arena, weft_comm *comm, int turn) {
    weft_worker *worker =
        new_holder(arena, comm, turn, (weft_source){.kind = WEFT_FROM_COORDINATOR});
    assert_ok(weft_worker_load(worker));
    assert_ok(weft_worker_receive_weights(worker, read_specimen, arena));
    return worker;
}

void assert_holds(weft_worker *worker) {
    for (const specimen *s = specimens; s < specimens + SPECIMENS; s++) {
        const weft_local_variable *variable = weft_worker_find_variable(worker, s->name);
        weft_arena scratch = {0};
        void *view;
        if (!variable)
            continue;
        assert_ok(weft_variable_view(worker, &scratch, variable, true, &view));
        const uint32_t *own = view;
        const weft_share *share = &variable->share;
        for (int64_t run = 0; run < share->groups * share->runs; run++) {
            uint32_t first = s->first_number + (uint32_t)weft_share_run_start(share, run);
            for (int64_t i = 0; i < share->length; i++)
                if (*own++ != first + (uint32_t)i)
                    give_up("\"%s\" is wrong in run %ld, at %ld", s->name, run, i);
        }
        weft_arena_release(&scratch);
    }
}

const char *shared_folder(weft_arena *arena, weft_comm *comm, const char *parent) {
    char *path = weft_arena_printf(arena, "%s/shares-XXXXXX", parent);
    if (weft_comm_rank(comm) == 0)
        assert_non_null(mkdtemp(path));
    assert_ok(weft_comm_broadcast(comm, path, strlen(path)));
    return path;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

fixture open_fixture(void) {
    fixture f = {0};
    assert_ok(weft_comm_open(true, &f.comm));
    f.folder = shared_folder(&f.arena, f.comm, ".");
    return f;
}

void close_fixture(fixture *f) {
    assert_ok(weft_comm_agree(f->comm, NULL));
    if (weft_comm_rank(f->comm) == 0)
        assert_int_equal(nftw(f->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    weft_arena_release(&f->arena);
    weft_comm_close(f->comm);
}
