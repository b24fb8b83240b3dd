/* Claiming a run's folder, and recording steps and validations in it. */
#include "trainer/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <jansson.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/directory.h"
#include "core/file.h"
#include "trainer/metrics.h"

/* A job that was killed a moment ago keeps its lock until its memory is freed. */
enum {
    LOCK_ATTEMPTS = 40,
    MICROSECONDS_BETWEEN_ATTEMPTS = 50000
};

/* Empty metrics are no run: they are this job's own, or those of one that never took a step. */
weft_status weft_folder_find_run(const weft_folder *folder, const char **found) {
    const char *files[] = {folder->own.metrics, folder->model, folder->own.best_model,
                           folder->saves_average ? folder->average : NULL};
    int64_t whole, taking_over;
    for (int i = 0; i < WEFT_COUNT_OF(files) && files[i]; i++) {
        struct stat facts;
        bool exists = stat(*found = files[i], &facts) == 0;
        if (!exists && errno != ENOENT && errno != ENOTDIR)
            return weft_fail("%s: %s", files[i], strerror(errno));
        if (exists && (i > 0 || facts.st_size > 0))
            return NULL;
    }
    WEFT_TRY(weft_checkpoint_dir_newest(folder->directory, INT64_MAX, &whole));
    WEFT_TRY(
        weft_checkpoint_dir_find(folder->directory, WEFT_CHECKPOINT_NEW, INT64_MAX, &taking_over));
    *found = whole || taking_over ? folder->directory : NULL;
    return NULL;
}

static weft_status check_unused(const weft_folder *folder) {
    const char *found = NULL;
    if (!folder->reuse)
        WEFT_TRY(weft_recode(weft_folder_find_run(folder, &found), WEFT_REFUSED));
    return found
               ? weft_refuse("%s already holds a run (%s); choose another --out, or pass --resume "
                             "or --overwrite",
                             folder->path, strrchr(found, '/') + 1)
               : NULL;
}

static weft_status name_files(weft_arena *arena, const char *folder, weft_run_files *files) {
    WEFT_TRY_POINTER(files->folder = folder);
    WEFT_TRY_POINTER(files->metrics = weft_arena_printf(arena, "%s/metrics.jsonl", folder));
    WEFT_TRY_POINTER(files->report = weft_arena_printf(arena, "%s/report.html", folder));
    WEFT_TRY_POINTER(files->best_model = weft_arena_printf(arena, "%s/best.onnx", folder));
    WEFT_TRY_POINTER(files->best_record = weft_arena_printf(arena, "%s/.best.json", folder));
    return NULL;
}

weft_status weft_folder_check(weft_arena *arena, const char *path, bool reuse, bool saves_average,
                              weft_folder *folder) {
    if (!path || !path[0])
        return weft_refuse("--out must name a folder for the run");
    *folder = (weft_folder){.path = path,
                            .model = weft_arena_printf(arena, "%s/model.onnx", path),
                            .average = weft_arena_printf(arena, "%s/ema.onnx", path),
                            .directory = weft_checkpoint_dir_of(arena, path),
                            .files = &folder->own,
                            .reuse = reuse,
                            .saves_average = saves_average};
    WEFT_TRY_POINTER(folder->model && folder->average && folder->directory);
    WEFT_TRY(name_files(arena, path, &folder->own));
    WEFT_TRY(name_files(arena, weft_arena_printf(arena, "%s/pending-run", path), &folder->pending));
    return check_unused(folder);
}

static void close_stream(void *stream) {
    (void)fclose(stream); /* every record has been flushed */
}

static weft_status cannot_write(const weft_folder *folder) {
    return weft_fail("cannot write %s: %s", folder->files->metrics, strerror(errno));
}

/* Not flock, which GPFS keeps to one host, nor a process's own fcntl lock, which closing any
 * descriptor of the file would end. Some cluster file systems have no locks at all, which is no
 * reason to refuse. */
static bool is_held_by_another(int descriptor) {
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (!fcntl(descriptor, F_OFD_SETLK, &whole))
        return false;
    if (errno == EAGAIN || errno == EACCES)
        return true;
    return flock(descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
}

/* The lock ends with its process, so a killed job leaves none. */
static weft_status lock(const weft_folder *folder) {
    for (int attempt = 1; is_held_by_another(fileno(folder->locked)); attempt++) {
        if (!folder->reuse || attempt == LOCK_ATTEMPTS)
            return weft_refuse("%s is in use by another job; choose another --out", folder->path);
        usleep(MICROSECONDS_BETWEEN_ATTEMPTS);
    }
    return NULL;
}

weft_status weft_folder_open_metrics(weft_arena *arena, const char *path, const char *mode,
                                     FILE **stream) {
    *stream = fopen(path, mode);
    if (!*stream)
        return weft_fail("cannot %s %s: %s", *mode == 'r' ? "read" : "write", path,
                         strerror(errno));
    return weft_arena_defer(arena, close_stream, *stream);
}

weft_status weft_folder_claim(weft_arena *arena, weft_folder *folder) {
    folder->arena = arena;
    WEFT_TRY(weft_make_folders(arena, folder->path));
    WEFT_TRY(
        weft_recode(weft_folder_open_metrics(arena, folder->own.metrics, "a+e", &folder->locked),
                    WEFT_REFUSED));
    folder->metrics = folder->locked;
    WEFT_TRY(lock(folder));
    WEFT_TRY(check_unused(folder));
    WEFT_TRY(weft_make_folders(arena, folder->directory));
    return weft_sync_path(folder->path) ? NULL : cannot_write(folder);
}

/* They only take room, so one that cannot be removed is no error. */
static void remove_partial_files(const weft_folder *folder) {
    DIR *listing = opendir(folder->files->folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (!fnmatch("model.onnx.*.partial", entry->d_name, 0) ||
            !fnmatch("ema.onnx.*.partial", entry->d_name, 0) ||
            !fnmatch("best.onnx.*.partial", entry->d_name, 0) ||
            !fnmatch(".best.json.*.partial", entry->d_name, 0) ||
            !fnmatch("report.html.*.partial", entry->d_name, 0))
            (void)unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

weft_status weft_folder_rewind(const weft_folder *folder, int64_t step) {
    char *line = NULL;
    size_t room = 0;
    off_t kept = 0;
    remove_partial_files(folder);
    if (fseeko(folder->metrics, 0, SEEK_SET))
        return cannot_write(folder);
    /* Records are in the order of their steps. A kill can cut the last one short, and that goes; a
     * damaged line further up must not take the rest along. */
    for (ssize_t length; step && (length = getline(&line, &room, folder->metrics)) > 0;) {
        json_t *record = json_loads(line, 0, NULL);
        bool later = json_integer_value(json_object_get(record, "step")) > step;
        bool whole = record && line[length - 1] == '\n';
        json_decref(record);
        if (later)
            break;
        if (whole)
            kept = ftello(folder->metrics);
    }
    free(line);
    if (ferror(folder->metrics) || ftruncate(fileno(folder->metrics), kept) ||
        fseeko(folder->metrics, 0, SEEK_END))
        return cannot_write(folder);
    return weft_events_rewind(folder->files->folder, step);
}

weft_status weft_folder_sync(const weft_folder *folder) {
    if (folder->events)
        WEFT_TRY(weft_events_sync(folder->events));
    return fsync(fileno(folder->metrics)) && errno != EINVAL ? cannot_write(folder) : NULL;
}

weft_status weft_folder_log(const weft_folder *folder, json_t *record) {
    WEFT_TRY_POINTER(record);
    int failed = json_dumpf(record, folder->metrics, JSON_REAL_PRECISION(12));
    json_decref(record);
    if (failed || fputc('\n', folder->metrics) == EOF || fflush(folder->metrics))
        return cannot_write(folder);
    return NULL;
}

/* JSON has no infinity and no NaN, so json_real gives NULL for those. A figure that was not
 * measured is left out, and one that has overflowed is null. */
static void add_figure(json_t *record, const char *key, double figure) {
    if (!isnan(figure))
        json_object_set_new(record, key, isinf(figure) ? json_null() : json_real(figure));
}

weft_status weft_folder_log_step(weft_folder *folder, const weft_step_report *report) {
    json_t *record =
        json_pack("{sI sI sf sf sI sf sI}", "step", (json_int_t)report->step, "epoch",
                  (json_int_t)report->epoch, "loss", report->loss, "lr", report->learning_rate,
                  "samples", (json_int_t)report->samples, "seconds", report->seconds,
                  "exchanged_bytes", (json_int_t)report->exchanged_bytes);
    add_figure(record, "grad_norm", report->gradient_norm);
    WEFT_TRY(weft_folder_log(folder, record));
    if (!folder->events)
        WEFT_TRY(weft_events_create(folder->arena, folder->files->folder, folder->path,
                                    report->step, &folder->events));
    return weft_events_add_step(folder->events, report);
}

/* The loss marks the record as a validation's, so it is there even if it is no number. */
weft_status weft_folder_log_validation(const weft_folder *folder,
                                       const weft_validation_report *report) {
    json_t *record = json_pack("{sI sI so?}", "step", (json_int_t)report->step, "epoch",
                               (json_int_t)report->epoch, "val_loss", json_real(report->loss));
    for (int i = 0; i < WEFT_METRIC_COUNT; i++)
        add_figure(record, weft_metrics[i].key, weft_metric_get(report, &weft_metrics[i]));
    WEFT_TRY(weft_folder_log(folder, record));
    return weft_events_add_validation(folder->events, report);
}
