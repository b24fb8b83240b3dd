/* Every step of taking over can be repeated, and the last one ends the need for it. */
#include "trainer/run_folder/overwrite.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"
#include "trainer/report/page_file.h"
#include "trainer/run_folder/best.h"
#include "trainer/run_folder/config_file.h"

#define BEST_DATA_PATTERN "best.onnx.*.data"

/* A file that is absent has been moved already, or was never written. */
static weft_status move_file(const char *from, const char *to) {
    if (rename(from, to) && errno != ENOENT)
        return weft_fail("cannot rename %s to %s: %s", from, to, strerror(errno));
    return NULL;
}

static void close_listing(void *listing) {
    closedir(listing);
}

/* Calls act(FROM/NAME, TO/NAME) for each data file of the best model in the folder `from`. */
static weft_status for_best_data(weft_arena *arena, const char *from, const char *to,
                                 weft_status (*act)(const char *, const char *)) {
    DIR *listing = opendir(from);
    if (!listing)
        return weft_fail("cannot list %s: %s", from, strerror(errno));
    WEFT_TRY(weft_arena_defer(arena, close_listing, listing));
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        if (fnmatch(BEST_DATA_PATTERN, entry->d_name, 0))
            continue;
        const char *source = weft_arena_printf(arena, "%s/%s", from, entry->d_name);
        const char *target = weft_arena_printf(arena, "%s/%s", to, entry->d_name);
        WEFT_TRY_POINTER(source && target);
        WEFT_TRY(act(source, target));
    }
    return errno ? weft_fail("cannot list %s: %s", from, strerror(errno)) : NULL;
}

/* A save numbers its data file past those that it finds, and removes them. So with an empty
 * stand-in for each old one, the new model's data cannot later land on a file that another model
 * uses. */
static weft_status make_stand_in(const char *old, const char *path) {
    (void)old;
    FILE *file = fopen(path, "we");
    return !file || fclose(file) ? weft_fail("cannot write %s: %s", path, strerror(errno)) : NULL;
}

weft_status weft_overwrite_begin(weft_arena *arena, weft_folder *folder,
                                 const weft_onnx_file *input) {
    const weft_run_files *pending = &folder->pending;
    WEFT_TRY(weft_make_folders(arena, pending->folder));
    WEFT_TRY(weft_onnx_remove_saved(input, pending->best_model));
    WEFT_TRY(weft_file_remove(pending->report));
    WEFT_TRY(weft_events_rewind(pending->folder, 0));
    WEFT_TRY(for_best_data(arena, folder->path, pending->folder, make_stand_in));
    WEFT_TRY(weft_best_mark_obsolete(pending));
    WEFT_TRY(weft_folder_open_metrics(arena, pending->metrics, "w+e", &folder->metrics));
    folder->files = pending;
    if (!weft_sync_path(pending->folder) || !weft_sync_path(folder->path))
        return weft_fail("cannot write %s: %s", pending->folder, strerror(errno));
    return NULL;
}

/* They are copied and not renamed, since the folder's lock is on the file that holds them. */
static weft_status copy_metrics(weft_arena *scratch, weft_folder *folder) {
    char block[1 << 16];
    FILE *from;
    WEFT_TRY(weft_folder_open_metrics(scratch, folder->pending.metrics, "re", &from));
    WEFT_TRY(weft_folder_rewind(folder, 0));
    for (size_t size = sizeof block; size == sizeof block;) {
        size = fread(block, 1, sizeof block, from);
        if (ferror(from) || fwrite(block, 1, size, folder->metrics) != size ||
            fflush(folder->metrics))
            return weft_fail("cannot copy %s to %s: %s", folder->pending.metrics,
                             folder->own.metrics, strerror(errno));
    }
    return weft_folder_sync(folder);
}

static weft_status move_best(weft_arena *scratch, const weft_folder *folder,
                             const weft_onnx_file *input) {
    const weft_run_files *from = &folder->pending, *to = &folder->own;
    bool has_new, has_old;
    WEFT_TRY(weft_path_exists(from->best_model, &has_new));
    WEFT_TRY(weft_path_exists(to->best_model, &has_old));
    if (!has_new)
        return weft_onnx_remove_saved(input, from->best_model); /* the stand-ins */
    if (has_old)
        WEFT_TRY(weft_onnx_remove_saved(input, to->best_model));
    WEFT_TRY(for_best_data(scratch, from->folder, to->folder, move_file));
    return move_file(from->best_model, to->best_model);
}

/* Both reports go, since the next one is written from the metrics. */
static weft_status move_files(weft_arena *scratch, weft_folder *folder,
                              const weft_onnx_file *input) {
    const weft_run_files *pending = &folder->pending;
    bool has_metrics;
    WEFT_TRY(weft_path_exists(pending->metrics, &has_metrics));
    if (!has_metrics) /* which go last */
        return NULL;
    weft_page_remove(folder->own.report);
    WEFT_TRY(copy_metrics(scratch, folder));
    WEFT_TRY(move_best(scratch, folder, input));
    WEFT_TRY(move_file(pending->best_record, folder->own.best_record));
    WEFT_TRY(weft_config_file_copy(pending, &folder->own));
    WEFT_TRY(weft_file_remove(pending->report));
    if (!weft_sync_path(folder->path))
        return weft_fail("cannot write %s: %s", folder->path, strerror(errno));
    return weft_file_remove(pending->metrics);
}

/* The new run may never replace the old one's ema.onnx. Only a checkpoint shows that the old run
 * had --ema, and without that the file is someone else's. */
static weft_status remove_old_average(weft_arena *scratch, const weft_folder *folder,
                                      const weft_onnx_file *input) {
    int64_t step;
    weft_manifest old;
    WEFT_TRY(weft_checkpoint_dir_newest(folder->directory, INT64_MAX, &step));
    const char *path =
        weft_checkpoint_path(scratch, folder->directory, step, WEFT_CHECKPOINT_WHOLE);
    WEFT_TRY_POINTER(path);
    bool averaged = step && weft_passes(weft_manifest_read(scratch, path, &old)) &&
                    weft_manifest_is_readable(&old) && old.state.settings->has_ema_decay;
    return averaged ? weft_onnx_remove_saved(input, folder->average) : NULL;
}

static weft_status replace_old_run(weft_arena *scratch, weft_folder *folder,
                                   const weft_onnx_file *input) {
    WEFT_TRY(remove_old_average(scratch, folder, input));
    WEFT_TRY(weft_checkpoint_dir_retire(folder->directory, 0));
    folder->files = &folder->own;
    folder->metrics = folder->locked;
    return move_files(scratch, folder, input);
}

weft_status weft_overwrite_take_over(weft_folder *folder, const weft_onnx_file *input) {
    int64_t step;
    WEFT_TRY(weft_checkpoint_dir_find(folder->directory, WEFT_CHECKPOINT_NEW, INT64_MAX, &step));
    if (!step)
        return NULL;
    weft_arena scratch = {0};
    weft_status status = replace_old_run(&scratch, folder, input);
    weft_arena_release(&scratch);
    WEFT_TRY(status);
    /* Only now, since each attempt at copying the metrics removes the folder's events. */
    WEFT_TRY(weft_events_move(folder->pending.folder, folder->path));
    WEFT_TRY(weft_config_file_write(&folder->pending, NULL));
    (void)rmdir(folder->pending.folder); /* NFS keeps it while a file that was there is open */
    return weft_checkpoint_dir_rename(folder->directory, step, WEFT_CHECKPOINT_NEW,
                                      WEFT_CHECKPOINT_WHOLE);
}
