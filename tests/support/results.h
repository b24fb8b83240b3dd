/* Writing arrays that are in memory as a file of results. */
#ifndef WEFT_TESTS_SUPPORT_RESULTS_H
#define WEFT_TESTS_SUPPORT_RESULTS_H

#include "data/results.h"

static inline weft_status write_results(const char *file, const char *const *names,
                                        const weft_tensor *arrays, int count) {
    weft_arena arena = {0};
    weft_results *results;
    weft_status status = weft_results_open(&arena, file, names, arrays, count, &results);
    for (int i = 0; !status && i < count; i++)
        status = weft_results_append(results, i, 0, &arrays[i]);
    if (!status)
        status = weft_results_commit(results);
    weft_arena_release(&arena);
    return status;
}

#endif
