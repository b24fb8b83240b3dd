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

const char *weft_shelf_of(weft_arena *arena, const char *run) {
    return weft_arena_printf(arena, "%s/checkpoints", run);
}

const char *weft_shelf_path(weft_arena *arena, const char *shelf, int64_t step,
                            weft_shelf_name name) {
    return weft_arena_printf(arena, "%s/" NAME_FORMAT, shelf, step, suffixes[name]);
}

/* 0 for an entry of another kind, or one that weft did not name. */
static int64_t step_of(const char *entry, weft_shelf_name name) {
    char own[64];
    if (strncmp(entry, PREFIX, strlen(PREFIX)) != 0)
        return 0;
    int64_t step = strtoll(entry + strlen(PREFIX), NULL, 10);
    (void)snprintf(own, sizeof own, NAME_FORMAT, step, suffixes[name]);
    return strcmp(entry, own) == 0 ? step : 0;
}

weft_status weft_shelf_find(const char *shelf, weft_shelf_name name, int64_t before,
                            int64_t *newest) {
    DIR *listing = opendir(shelf);
    *newest = 0;
    if (!listing)
        return errno == ENOENT || errno == ENOTDIR
                   ? NULL
                   : weft_fail("cannot list %s: %s", shelf, strerror(errno));
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        int64_t step = step_of(entry->d_name, name);
        *newest = step > *newest && step < before ? step : *newest;
    }
    /* A listing that broke off may lack the newest. */
    weft_status status = errno ? weft_fail("cannot list %s: %s", shelf, strerror(errno)) : NULL;
    closedir(listing);
    return status;
}

weft_status weft_shelf_newest(const char *shelf, int64_t before, int64_t *step) {
    return weft_shelf_find(shelf, WEFT_SHELF_WHOLE, before, step);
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

static weft_status move(const char *shelf, const char *from, const char *to) {
    WEFT_TRY_POINTER(from && to);
    if (rename(from, to) || !weft_sync_path(shelf))
        return weft_fail("cannot rename %s to %s: %s", from, to, strerror(errno));
    return NULL;
}

weft_status weft_shelf_rename(const char *shelf, int64_t step, weft_shelf_name from,
                              weft_shelf_name to) {
    weft_arena arena = {0};
    const char *target = weft_shelf_path(&arena, shelf, step, to);
    weft_status status = to == WEFT_SHELF_WHOLE ? NULL : remove_folder(target);
    if (!status)
        status = move(shelf, weft_shelf_path(&arena, shelf, step, from), target);
    weft_arena_release(&arena);
    return status;
}

weft_status weft_shelf_retire(const char *shelf, int keep) {
    for (int64_t step = INT64_MAX, seen = 0; step; seen++) {
        WEFT_TRY(weft_shelf_newest(shelf, step, &step));
        if (step && seen >= keep)
            WEFT_TRY(weft_shelf_rename(shelf, step, WEFT_SHELF_WHOLE, WEFT_SHELF_PARTIAL));
    }
    return NULL;
}

static weft_status prune(weft_arena *arena, const char *shelf, int keep) {
    WEFT_TRY(weft_shelf_retire(shelf, keep));
    for (int64_t step = INT64_MAX; step;) {
        WEFT_TRY(weft_shelf_find(shelf, WEFT_SHELF_PARTIAL, step, &step));
        if (step)
            WEFT_TRY(remove_folder(weft_shelf_path(arena, shelf, step, WEFT_SHELF_PARTIAL)));
    }
    return NULL;
}

weft_status weft_shelf_prune(const char *shelf, int keep) {
    weft_arena arena = {0};
    weft_status status = prune(&arena, shelf, keep);
    weft_arena_release(&arena);
    return status;
}
