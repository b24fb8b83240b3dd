/* Each rank compares its files' fingerprints with the coordinator's. */
#include "trainer/loader/data_consistency.h"

#include <stdio.h>

typedef struct reference {
    int count;
    char host[256];
} reference;

static weft_status compare(const weft_data_file *files, int count, const reference *first,
                           const uint64_t *expected) {
    if (count != first->count)
        return weft_refuse("was given %d data files, but rank 0 on %s was given %d", count,
                           first->host, first->count);
    for (int i = 0; i < count; i++)
        if (files[i].fingerprint != expected[i])
            return weft_refuse("%s differs from the file that rank 0 on %s reads; all ranks must "
                               "see the same data",
                               files[i].path, first->host);
    return NULL;
}

weft_status weft_check_data_consistency(weft_session *session, weft_dataset *dataset) {
    weft_job *job = session->job;
    const weft_data_file *files = NULL;
    int count = 0;
    if (weft_rank_count(job) == 1)
        return NULL;
    WEFT_TRY(weft_job_agree(job, dataset ? weft_dataset_files(dataset, &files, &count) : NULL));
    reference first = {.count = count};
    (void)snprintf(first.host, sizeof first.host, "%s", session->cores.host);
    WEFT_TRY(weft_comm_broadcast(job->comm, &first, sizeof first));
    uint64_t *expected;
    WEFT_TRY_NEW(&session->arena, expected, first.count);
    for (int i = 0; i < count && i < first.count; i++)
        expected[i] = files[i].fingerprint;
    WEFT_TRY(weft_comm_broadcast(job->comm, expected, (size_t)first.count * sizeof *expected));
    return weft_job_agree(job, compare(files, count, &first, expected));
}
