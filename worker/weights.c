/* Where variables get their first contents, and how those get back to the coordinator. */
#include <inttypes.h>
#include <string.h>

#include "worker/internal.h"

/* From row-major contents of any alignment, or from rank 0's if `broadcast`. */
static weft_status fill(weft_worker *worker, weft_arena *scratch, const weft_held *held,
                        const void *contents, bool broadcast) {
    size_t bytes = weft_bytes_of(held->dtype, &held->shape);
    void *view;
    WEFT_TRY(weft_variable_view(worker, scratch, held, false, &view));
    if (contents)
        memcpy(view, contents, bytes);
    if (broadcast)
        WEFT_TRY(weft_comm_broadcast(worker->comm, view, bytes));
    return weft_variable_store(worker, scratch, held, view);
}

static weft_status read_from_file(weft_worker *worker, weft_arena *scratch, const weft_held *held) {
    const weft_source *source = &held->source;
    size_t bytes = weft_bytes_of(held->dtype, &held->shape);
    weft_bytes file;
    WEFT_TRY(weft_file_map(scratch, source->path, &file));
    if (bytes > file.size || (size_t)source->offset > file.size - bytes)
        return weft_refuse("%s: has %zu bytes, too few for \"%s\" at offset %" PRId64, source->path,
                           file.size, held->name, source->offset);
    return fill(worker, scratch, held, file.data + source->offset, false);
}

weft_status weft_worker_read_weights(weft_worker *worker) {
    for (int i = 0; i < worker->variable_count; i++) {
        const weft_held *held = &worker->variables[i]->held;
        if (held->source.kind != WEFT_FROM_FILE)
            continue;
        weft_arena scratch = {0};
        weft_status status = read_from_file(worker, &scratch, held);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    return NULL;
}

weft_status weft_worker_receive_weights(weft_worker *worker,
                                        const void *(*find)(void *context, const char *name),
                                        void *context) {
    for (int i = 0; i < worker->variable_count; i++) {
        const weft_held *held = &worker->variables[i]->held;
        if (held->source.kind != WEFT_FROM_COORDINATOR)
            continue;
        bool sends = weft_comm_rank(worker->comm) == 0;
        weft_arena scratch = {0};
        weft_status status =
            fill(worker, &scratch, held, sends ? find(context, held->name) : NULL, true);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    return NULL;
}

weft_status weft_worker_read_variable(weft_worker *worker, const char *name, void *out,
                                      bool *found) {
    const weft_held *held = weft_worker_find_variable(worker, name);
    *found = held != NULL;
    if (!held)
        return NULL;
    weft_arena scratch = {0};
    void *view;
    weft_status status = weft_variable_view(worker, &scratch, held, true, &view);
    if (!status)
        memcpy(out, view, weft_bytes_of(held->dtype, &held->shape));
    weft_arena_release(&scratch);
    return status;
}
