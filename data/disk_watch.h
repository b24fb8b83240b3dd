/* Telling whether batches come from disk. Asking for rows ahead costs a system call each, which
 * pays only then. */
#ifndef WEFT_DATA_DISK_WATCH_H
#define WEFT_DATA_DISK_WATCH_H

#include <stdbool.h>
#include <stdint.h>

/* Starts as {0}. */
typedef struct weft_disk_watch {
    bool started;
    long reads;
    int64_t quiet;     /* batches since `reads` last moved */
    int64_t patience;  /* how many of those still count as use */
    int64_t asked_for; /* the caller's own: it has asked for the batches before this one */
} weft_disk_watch;

/* A count that moves whenever this thread reads from disk. */
long weft_disk_reads(void);

/* Once a batch, with that count. The first batch is taken to come from disk. */
bool weft_disk_is_in_use(weft_disk_watch *watch, long reads);

#endif
