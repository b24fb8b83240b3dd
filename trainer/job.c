/* What the ranks of a job tell each other and the user. */
#include "trainer/job.h"

#include <string.h>

#include "core/arena.h"

weft_status weft_job_agree(weft_job *job, weft_status status) {
    status = weft_comm_agree(job->comm, status);
    job->failed_together = status && !weft_comm_is_broken(job->comm);
    return status;
}

void weft_job_note(const weft_job *job, const char *format, ...) {
    if (!weft_is_coordinator(job) || !job->options.on_note)
        return;
    va_list list;
    va_start(list, format);
    weft_status line = weft_error_from_list(WEFT_OK, format, list); /* it makes names harmless */
    va_end(list);
    job->options.on_note(job->options.context, weft_status_message(line));
    weft_status_free(line);
}

weft_status weft_job_gather(const weft_job *job, weft_arena *scratch, const void *own, size_t size,
                            void *all) {
    size_t *sizes;
    WEFT_TRY_NEW(scratch, sizes, weft_rank_count(job));
    for (int r = 0; r < weft_rank_count(job); r++)
        sizes[r] = size;
    return weft_comm_all_gather(job->comm, own, all, sizes);
}

/* The strings travel end to end, each with its zero. */
weft_status weft_share_strings(weft_comm *comm, weft_arena *arena, weft_strings *list) {
    int own = weft_comm_rank(comm) == 0 ? list->count : 0;
    struct {
        size_t count, bytes;
    } sizes = {(size_t)own, 0};
    const char **items;
    char *text;
    for (int i = 0; i < own; i++)
        sizes.bytes += strlen(list->items[i]) + 1;
    WEFT_TRY(weft_comm_broadcast(comm, &sizes, sizeof sizes));
    WEFT_TRY_NEW(arena, items, (int64_t)sizes.count);
    WEFT_TRY_NEW(arena, text, (int64_t)sizes.bytes);
    char *end = text;
    for (int i = 0; i < own; i++)
        end = stpcpy(end, list->items[i]) + 1;
    WEFT_TRY(weft_comm_broadcast(comm, text, sizes.bytes));
    for (size_t i = 0; i < sizes.count; text += strlen(text) + 1)
        items[i++] = text;
    *list = (weft_strings){items, (int)sizes.count};
    return NULL;
}
