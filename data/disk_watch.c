/* Watching a thread's reads from disk. */
#include "data/disk_watch.h"

#include <sys/resource.h>

enum {
    MOST_PATIENCE = 1023,
    /* When reading ahead stops, one batch is already in memory, so the second faults. */
    BATCHES_TO_RELAPSE = 2
};

long weft_disk_reads(void) {
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_inblock + usage.ru_majflt;
}

/* Some file systems count faults, but not what is read ahead. So where faults return as soon as the
 * asking stops, it goes on for twice as long. */
bool weft_disk_is_in_use(weft_disk_watch *watch, long reads) {
    if (watch->started && reads == watch->reads)
        return ++watch->quiet <= watch->patience;
    if (watch->quiet > watch->patience + BATCHES_TO_RELAPSE)
        watch->patience = 0;
    else if (watch->quiet > watch->patience && watch->patience < MOST_PATIENCE)
        watch->patience = 2 * watch->patience + 1;
    watch->started = true;
    watch->reads = reads;
    watch->quiet = 0;
    return true;
}
