/* Putting a share together from the pieces that overlap it, however the writer had split the
 * tensor. */
#include "checkpoint/read.h"

#include <inttypes.h>
#include <string.h>

#include "core/fingerprint.h"
#include "ops/training/update.h"

typedef struct reader {
    weft_arena arena, of_part; /* the owners of the buffer and of the file */
    const weft_manifest *manifest;
    weft_open_file *file;
    int part;
    void *buffer;
    size_t room; /* of the buffer */
} reader;

static weft_status read_piece(reader *r, const weft_piece *piece) {
    size_t bytes = (size_t)piece->count * weft_dtype_size(piece->dtype);
    if (bytes > r->room) {
        weft_arena_release(&r->arena);
        WEFT_TRY_POINTER(r->buffer = weft_arena_alloc(&r->arena, 1, bytes));
        r->room = bytes;
    }
    if (!r->file || r->part != piece->part) {
        weft_arena_release(&r->of_part);
        r->part = piece->part;
        const char *path =
            weft_arena_printf(&r->of_part, WEFT_PART_PATH, r->manifest->folder, r->part);
        WEFT_TRY_POINTER(path);
        WEFT_TRY(weft_file_open(&r->of_part, path, &r->file));
    }
    WEFT_TRY(weft_file_read(r->file, piece->offset, r->buffer, bytes));
    if (weft_checksum(r->buffer, bytes, 0) != piece->checksum)
        return weft_refuse("%s: \"%s\" at offset %" PRId64 " does not match its checksum",
                           r->file->path, piece->tensor, piece->offset);
    return NULL;
}

/* The elements of a tensor that are to be read. */
typedef struct selection {
    const weft_share *share;
    weft_element_range range; /* within the share */
} selection;

/* The selected elements that lie in the chunk, as indices in the share. There may be none. */
static weft_element_range selected_in(const weft_chunk *chunk, selection wanted) {
    int64_t first = 0, count = weft_chunk_overlap(chunk, wanted.share, &first), end = first + count;
    return (weft_element_range){first > wanted.range.first ? first : wanted.range.first,
                                end < wanted.range.end ? end : wanted.range.end};
}

static bool may_overlap(const weft_piece *piece, selection wanted) {
    int64_t first = weft_share_index(&piece->share, piece->first);
    int64_t last = weft_share_index(&piece->share, piece->first + piece->count - 1);
    weft_element_range found =
        selected_in(&(weft_chunk){.first = first, .count = last - first + 1}, wanted);
    return found.first < found.end;
}

/* Copies the piece's selected elements, run by run, to `own`, which holds the selection.
 * The piece is read from disk only if it has any. If `own` is NULL, the piece is only checked. */
static weft_status take_from(reader *r, const weft_piece *piece, selection wanted, void *own,
                             int64_t *taken) {
    bool read = false;
    for (int64_t done = 0; done < piece->count;) {
        int64_t index = piece->first + done, left = piece->count - done;
        int64_t of_run = piece->share.length - index % piece->share.length;
        weft_chunk run = {weft_share_index(&piece->share, index), of_run < left ? of_run : left,
                          weft_dtype_size(piece->dtype), NULL};
        weft_element_range found = selected_in(&run, wanted);
        if (found.first < found.end) {
            if (!read)
                WEFT_TRY(read_piece(r, piece));
            read = true;
            run.data = (char *)r->buffer + (size_t)done * run.element_size;
            if (own)
                weft_chunk_pick_range(&run, wanted.share, found.first, found.end,
                                      (char *)own + (size_t)(found.first - wanted.range.first) *
                                                        run.element_size);
            *taken += found.end - found.first;
        }
        done += run.count;
    }
    return NULL;
}

static weft_status read_selection(reader *r, const weft_piece *pieces, selection wanted,
                                  void *own) {
    const char *name = pieces->tensor;
    int64_t taken = 0;
    for (const weft_piece *piece = pieces; piece; piece = piece->next)
        if (may_overlap(piece, wanted))
            WEFT_TRY(take_from(r, piece, wanted, own, &taken));
    return taken < wanted.range.end - wanted.range.first
               ? weft_refuse("%s lacks part of \"%s\"", r->manifest->folder, name)
               : NULL;
}

static weft_status close_reader(reader *r, weft_status status) {
    weft_arena_release(&r->of_part);
    weft_arena_release(&r->arena);
    return status;
}

weft_status weft_checkpoint_read_chunk(const weft_manifest *manifest, const weft_piece *pieces,
                                       const weft_chunk *chunk) {
    reader r = {.manifest = manifest};
    weft_share share = weft_whole_share(chunk->count);
    share.offset = chunk->first;
    return close_reader(
        &r, read_selection(&r, pieces, (selection){&share, {0, chunk->count}}, chunk->data));
}

static weft_status read_variable(reader *r, const weft_worker *worker,
                                 const weft_local_variable *variable, void *own) {
    return read_selection(r, weft_table_find(&r->manifest->tensors, variable->name),
                          (selection){&variable->share, weft_variable_range(worker, variable)},
                          own);
}

static bool is_checkpointed(const weft_local_variable *variable) {
    return variable->changes && weft_share_count(&variable->share) > 0;
}

/* A checkpoint may lack a parameter's count of skipped steps, which is then zero. */
static bool is_absent_count(const weft_manifest *manifest, const weft_local_variable *variable) {
    return weft_has_suffix(variable->name, WEFT_SKIPPED_SUFFIX) &&
           !weft_table_find(&manifest->tensors, variable->name);
}

weft_status weft_checkpoint_check_fit(const weft_worker *worker, const weft_manifest *manifest) {
    for (int i = 0; i < weft_worker_variable_count(worker); i++) {
        const weft_local_variable *variable = weft_worker_variable_at(worker, i);
        const weft_piece *piece = weft_table_find(&manifest->tensors, variable->name);
        if (is_checkpointed(variable) && !is_absent_count(manifest, variable) &&
            (!piece || piece->dtype != variable->dtype ||
             !weft_shape_equal(&piece->shape, &variable->shape)))
            return weft_refuse(
                "%s has no \"%s\" of %s %s, which this run needs; %s", manifest->folder,
                variable->name, weft_dtype_name(variable->dtype), WEFT_SHAPE_TEXT(&variable->shape),
                strstr(variable->name, "@STATE") ? "give it the optimizer that it had in that run"
                                                 : "--freeze it if that run did not train it");
    }
    return NULL;
}

weft_status weft_checkpoint_verify(const weft_worker *worker, const weft_manifest *manifest) {
    reader r = {.manifest = manifest};
    weft_status status = NULL;
    for (int i = 0; !status && i < weft_worker_variable_count(worker); i++) {
        const weft_local_variable *variable = weft_worker_variable_at(worker, i);
        if (is_checkpointed(variable) && !is_absent_count(manifest, variable))
            status = read_variable(&r, worker, variable, NULL);
    }
    return close_reader(&r, status);
}

static weft_status restore_one(reader *r, weft_worker *worker, weft_arena *scratch,
                               const weft_local_variable *variable) {
    void *own;
    WEFT_TRY(weft_variable_view(worker, scratch, variable, false, &own));
    if (is_absent_count(r->manifest, variable))
        memset(own, 0, weft_bytes_of(variable->dtype, &variable->shape));
    else
        WEFT_TRY(read_variable(r, worker, variable, own));
    return weft_variable_store(worker, scratch, variable, own);
}

weft_status weft_checkpoint_restore(weft_worker *worker, const weft_manifest *manifest) {
    reader r = {.manifest = manifest};
    weft_status status = NULL;
    for (int i = 0; !status && i < weft_worker_variable_count(worker); i++) {
        const weft_local_variable *variable = weft_worker_variable_at(worker, i);
        weft_arena scratch = {0};
        if (is_checkpointed(variable))
            status = restore_one(&r, worker, &scratch, variable);
        weft_arena_release(&scratch);
    }
    return close_reader(&r, status);
}
