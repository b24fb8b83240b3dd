/* Deciding which rank writes which piece, and writing them. */
#include "checkpoint/write.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "core/fingerprint.h"
#include "ops/training/update.h"

/* Gives every rank all ranks' bytes, in order, and in *sizes how many came from each. */
static weft_status gather(weft_arena *arena, weft_comm *comm, weft_bytes own, weft_bytes *all,
                          size_t **sizes) {
    int ranks = weft_comm_size(comm);
    size_t *each, total = 0;
    WEFT_TRY_NEW(arena, each, ranks);
    WEFT_TRY_NEW(arena, *sizes, ranks);
    for (int rank = 0; rank < ranks; rank++)
        each[rank] = sizeof own.size;
    WEFT_TRY(weft_comm_all_gather(comm, &own.size, *sizes, each));
    for (int rank = 0; rank < ranks; rank++)
        total += (*sizes)[rank];
    *all = (weft_bytes){weft_arena_alloc(arena, 1, total), total};
    WEFT_TRY_POINTER(all->data);
    return weft_comm_all_gather(comm, own.data, (void *)all->data, *sizes);
}

/* This rank's share of a variable, which other ranks may hold too. */
typedef struct owned_share {
    const weft_local_variable *variable;
    weft_element_range range;
    uint64_t key;            /* of the variable's name, the share and the range */
    uint64_t holders, place; /* how many ranks hold it, and this rank's index among them */
} owned_share;

static weft_status count_holders(weft_arena *scratch, weft_comm *comm, owned_share *table,
                                 int count) {
    weft_table by_key = {0};
    uint64_t *keys;
    WEFT_TRY_NEW(scratch, keys, count);
    for (int i = 0; i < count; i++) {
        keys[i] = table[i].key;
        WEFT_TRY(weft_table_put(scratch, &by_key, &keys[i], sizeof *keys, &table[i]));
    }
    weft_bytes all, own = {(const uint8_t *)keys, (size_t)count * sizeof *keys};
    size_t *sizes;
    WEFT_TRY(gather(scratch, comm, own, &all, &sizes));
    for (int rank = 0; rank < weft_comm_size(comm); all.data += sizes[rank++])
        for (size_t at = 0; at < sizes[rank]; at += sizeof *keys) {
            owned_share *same = weft_table_get(&by_key, all.data + at, sizeof *keys);
            if (same && rank == weft_comm_rank(comm))
                same->place = same->holders;
            if (same)
                same->holders++;
        }
    return NULL;
}

/* The holders of a share take turns with its pieces. The key decides which holder starts, so that
 * variables of a single piece do not all fall to the same rank. */
static weft_status take_pieces(weft_arena *arena, weft_checkpoint_writer *writer,
                               const owned_share *h) {
    const weft_local_variable *variable = h->variable;
    int64_t size = (int64_t)weft_dtype_size(variable->dtype),
            most = (int64_t)WEFT_PIECE_BYTES / size;
    int64_t end = h->range.end;
    for (int64_t first = h->range.first; first < end; first += most) {
        if ((h->key + (uint64_t)(first / most)) % h->holders != h->place)
            continue;
        weft_piece piece = {.tensor = variable->name,
                            .dtype = variable->dtype,
                            .shape = variable->shape,
                            .share = variable->share,
                            .first = first,
                            .count = end - first < most ? end - first : most,
                            .part = weft_comm_rank(writer->comm),
                            .offset = writer->bytes};
        WEFT_TRY_APPEND(arena, writer->pieces, writer->piece_count, piece);
        writer->bytes += piece.count * size;
    }
    return NULL;
}

static weft_status divide(weft_arena *arena, weft_arena *scratch, weft_checkpoint_writer *writer) {
    owned_share *table = NULL;
    int count = 0;
    for (int i = 0; i < weft_worker_variable_count(writer->worker); i++) {
        const weft_local_variable *variable = weft_worker_variable_at(writer->worker, i);
        weft_element_range range = weft_variable_range(writer->worker, variable);
        uint64_t key = weft_checksum(variable->name, strlen(variable->name), 0);
        key = weft_checksum(&variable->share, sizeof variable->share, key);
        key = weft_checksum(&range, sizeof range, key);
        if (variable->changes)
            WEFT_TRY_APPEND(scratch, table, count, (owned_share){variable, range, .key = key});
    }
    WEFT_TRY(count_holders(scratch, writer->comm, table, count));
    for (int i = 0; i < count; i++)
        WEFT_TRY(take_pieces(arena, writer, &table[i]));
    return NULL;
}

/* The host's view of the variable whose pieces are being visited. */
typedef struct viewer {
    weft_arena scratch;
    const weft_local_variable *variable;
    void *own;
    int passed; /* how many of the worker's variables join_shards_until has gone by */
} viewer;

static weft_status view_piece(weft_worker *worker, viewer *v, const weft_piece *piece,
                              const void **data) {
    if (!v->variable || v->variable->name != piece->tensor) {
        weft_arena_release(&v->scratch);
        v->variable = weft_worker_find_variable(worker, piece->tensor);
        WEFT_TRY(weft_variable_view(worker, &v->scratch, v->variable, true, &v->own));
    }
    int64_t index = piece->first - weft_variable_range(worker, v->variable).first;
    *data = (const char *)v->own + (size_t)index * weft_dtype_size(piece->dtype);
    return NULL;
}

static int64_t count_not_finite(const weft_piece *piece, const char *data) {
    double block[512];
    int64_t found = 0;
    for (int64_t first = 0; first < piece->count; first += WEFT_COUNT_OF(block)) {
        int64_t left = piece->count - first;
        int64_t length = left < WEFT_COUNT_OF(block) ? left : WEFT_COUNT_OF(block);
        weft_convert(block, WEFT_F64, data + (size_t)first * weft_dtype_size(piece->dtype),
                     piece->dtype, length);
        for (int64_t i = 0; i < length; i++)
            found += !isfinite(block[i]);
    }
    return found;
}

/* A model may come with infinities, as in an attention mask, and those are no divergence. */
static weft_status count_initial_not_finite(weft_arena *arena, viewer *v,
                                            weft_checkpoint_writer *writer) {
    WEFT_TRY_NEW(arena, writer->not_finite, writer->piece_count);
    for (int i = 0; i < writer->piece_count; i++) {
        const weft_piece *piece = &writer->pieces[i];
        const void *data;
        /* An average is finite where its weight is, and the weight is checked. */
        if (weft_has_suffix(piece->tensor, WEFT_AVERAGE_SUFFIX))
            writer->not_finite[i] = piece->count;
        if (weft_worker_find_variable(writer->worker, piece->tensor)->source.kind ==
            WEFT_FROM_ZEROS)
            continue;
        WEFT_TRY(view_piece(writer->worker, v, piece, &data));
        writer->not_finite[i] = count_not_finite(piece, data);
    }
    return NULL;
}

weft_status weft_checkpoint_writer_open(weft_arena *arena, weft_worker *worker, weft_comm *comm,
                                        weft_checkpoint_writer *writer) {
    viewer v = {0};
    *writer = (weft_checkpoint_writer){.worker = worker, .comm = comm};
    weft_status status = divide(arena, &v.scratch, writer);
    if (!status)
        status = count_initial_not_finite(arena, &v, writer);
    weft_arena_release(&v.scratch);
    return status;
}

static weft_status report_divergence(const char *name) {
    const char *state = strstr(name, "@STATE");
    return weft_fail("\"%.*s\" has become NaN or infinite%s; " WEFT_DIVERGENCE_ADVICE,
                     (int)(state ? (size_t)(state - name) : strlen(name)), name,
                     state ? " in its optimizer state" : "");
}

/* Viewing sharded optimizer state may be collective, so every rank views all such variables, in the
 * worker's order, even those of which it writes no piece. This catches up as far as the variable
 * `name`, or with NULL to the end. */
static weft_status join_shards_until(weft_worker *worker, viewer *v, const char *name) {
    for (; v->passed < weft_worker_variable_count(worker); v->passed++) {
        const weft_local_variable *variable = weft_worker_variable_at(worker, v->passed);
        if (variable->name == name)
            break;
        if (!variable->flat_shard_of || variable == v->variable)
            continue;
        weft_arena_release(&v->scratch);
        v->variable = variable;
        WEFT_TRY(weft_variable_view(worker, &v->scratch, variable, true, &v->own));
    }
    return NULL;
}

static weft_status write_part(weft_arena *arena, viewer *v, const weft_checkpoint_writer *writer,
                              const char *folder, weft_bytes *encoded) {
    *encoded = (weft_bytes){0};
    if (writer->piece_count == 0)
        return NULL;
    const char *path = weft_arena_printf(arena, WEFT_PART_PATH, folder, writer->pieces->part);
    weft_new_file *file;
    WEFT_TRY_POINTER(path);
    WEFT_TRY(weft_file_create(arena, path, &file));
    for (int i = 0; i < writer->piece_count; i++) {
        weft_piece *piece = &writer->pieces[i];
        size_t bytes = (size_t)piece->count * weft_dtype_size(piece->dtype);
        const void *data;
        WEFT_TRY(join_shards_until(writer->worker, v, piece->tensor));
        WEFT_TRY(view_piece(writer->worker, v, piece, &data));
        if (count_not_finite(piece, data) > writer->not_finite[i])
            return report_divergence(piece->tensor);
        piece->checksum = weft_checksum(data, bytes, 0);
        WEFT_TRY(weft_file_write(file, data, bytes));
    }
    WEFT_TRY(weft_file_commit(file));
    return weft_pieces_encode(arena, writer->pieces, writer->piece_count, encoded);
}

static weft_status make_folder(const char *path) {
    return mkdir(path, 0777) ? weft_fail("cannot make %s: %s", path, strerror(errno)) : NULL;
}

static weft_status write_all(weft_arena *arena, viewer *v, const weft_checkpoint_writer *writer,
                             const char *directory, weft_checkpoint_stage stage,
                             const weft_run_state *state) {
    const char *folder =
        weft_checkpoint_path(arena, directory, state->step, WEFT_CHECKPOINT_PARTIAL);
    weft_comm *comm = writer->comm;
    bool is_first = weft_comm_rank(comm) == 0;
    weft_bytes own, all;
    size_t *sizes;
    WEFT_TRY_POINTER(folder);
    WEFT_TRY(weft_comm_agree(comm, is_first ? make_folder(folder) : NULL));
    weft_status written = write_part(arena, v, writer, folder, &own);
    written = weft_first_error(written, join_shards_until(writer->worker, v, NULL));
    WEFT_TRY(weft_comm_agree(comm, written));
    WEFT_TRY(gather(arena, comm, own, &all, &sizes));
    if (!is_first)
        return NULL;
    WEFT_TRY(weft_manifest_write(arena, folder, state, all));
    return weft_checkpoint_dir_rename(directory, state->step, WEFT_CHECKPOINT_PARTIAL, stage);
}

weft_status weft_checkpoint_write(const weft_checkpoint_writer *writer, const char *directory,
                                  weft_checkpoint_stage stage, const weft_run_state *state) {
    weft_arena arena = {0};
    viewer v = {0};
    weft_status status = write_all(&arena, &v, writer, directory, stage, state);
    weft_arena_release(&v.scratch);
    weft_arena_release(&arena);
    return status;
}
