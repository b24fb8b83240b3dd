/* Naming, finding and removing checkpoints. */
#include "checkpoint/directory.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/file.h"

#define PREFIX "step-"
#define NAME_FORMAT PREFIX "%08" PRId64 "%s"

static const char *const suffixes[] = {"", ".partial", ".damaged", ".new"};

const char *weft_checkpoint_dir_of(weft_arena *arena, const char *run) {
    return weft_arena_printf(arena, "%s/checkpoints", run);
}

const char *weft_checkpoint_path(weft_arena *arena, const char *directory, int64_t step,
                                 weft_checkpoint_stage stage) {
    return weft_arena_printf(arena, "%s/" NAME_FORMAT, directory, step, suffixes[stage]);
}

/* 0 for an entry of another kind, or one that weft did not name. */
static int64_t step_of(const char *entry, weft_checkpoint_stage stage) {
    char own[64];
    if (strncmp(entry, PREFIX, strlen(PREFIX)) != 0)
        return 0;
    int64_t step = strtoll(entry + strlen(PREFIX), NULL, 10);
    (void)snprintf(own, sizeof own, NAME_FORMAT, step, suffixes[stage]);
    return strcmp(entry, own) == 0 ? step : 0;
}

weft_status weft_checkpoint_dir_find(const char *directory, weft_checkpoint_stage stage,
                                     int64_t before, int64_t *newest) {
    DIR *listing = opendir(directory);
    *newest = 0;
    if (!listing)
        return errno == ENOENT || errno == ENOTDIR
                   ? NULL
                   : weft_fail("cannot list %s: %s", directory, strerror(errno));
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        int64_t step = step_of(entry->d_name, stage);
        *newest = step > *newest && step < before ? step : *newest;
    }
    /* A listing that broke off may lack the newest. */
    weft_status status = errno ? weft_fail("cannot list %s: %s", directory, strerror(errno)) : NULL;
    closedir(listing);
    return status;
}

weft_status weft_checkpoint_dir_newest(const char *directory, int64_t before, int64_t *step) {
    return weft_checkpoint_dir_find(directory, WEFT_CHECKPOINT_WHOLE, before, step);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static weft_status remove_folder(const char *path) {
    WEFT_TRY_POINTER(path);
    if (nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS) && errno != ENOENT)
        return weft_fail("cannot remove %s: %s", path, strerror(errno));
    return NULL;
}

static weft_status move(const char *directory, const char *from, const char *to) {
    WEFT_TRY_POINTER(from && to);
    if (rename(from, to) || !weft_sync_path(directory))
        return weft_fail("cannot rename %s to %s: %s", from, to, strerror(errno));
    return NULL;
}

weft_status weft_checkpoint_dir_rename(const char *directory, int64_t step,
                                       weft_checkpoint_stage from, weft_checkpoint_stage to) {
    weft_arena arena = {0};
    const char *target = weft_checkpoint_path(&arena, directory, step, to);
    weft_status status = to == WEFT_CHECKPOINT_WHOLE ? NULL : remove_folder(target);
    if (!status)
        status = move(directory, weft_checkpoint_path(&arena, directory, step, from), target);
    weft_arena_release(&arena);
    return status;
}

weft_status weft_checkpoint_dir_set_aside_after(const char *directory, int64_t step) {
    for (int64_t newest;;) {
        WEFT_TRY(weft_checkpoint_dir_newest(directory, INT64_MAX, &newest));
        if (newest <= step)
            return NULL;
        WEFT_TRY(weft_checkpoint_dir_rename(directory, newest, WEFT_CHECKPOINT_WHOLE,
                                            WEFT_CHECKPOINT_DAMAGED));
    }
}

weft_status weft_checkpoint_dir_retire(const char *directory, int keep) {
    for (int64_t step = INT64_MAX, seen = 0; step; seen++) {
        WEFT_TRY(weft_checkpoint_dir_newest(directory, step, &step));
        if (step && seen >= keep)
            WEFT_TRY(weft_checkpoint_dir_rename(directory, step, WEFT_CHECKPOINT_WHOLE,
                                                WEFT_CHECKPOINT_PARTIAL));
    }
    return NULL;
}

static weft_status prune(weft_arena *arena, const char *directory, int keep) {
    WEFT_TRY(weft_checkpoint_dir_retire(directory, keep));
    for (int64_t step = INT64_MAX; step;) {
        WEFT_TRY(weft_checkpoint_dir_find(directory, WEFT_CHECKPOINT_PARTIAL, step, &step));
        if (step)
            WEFT_TRY(remove_folder(
                weft_checkpoint_path(arena, directory, step, WEFT_CHECKPOINT_PARTIAL)));
    }
    return NULL;
}

weft_status weft_checkpoint_dir_prune(const char *directory, int keep) {
    weft_arena arena = {0};
    weft_status status = prune(&arena, directory, keep);
    weft_arena_release(&arena);
    return status;
}
