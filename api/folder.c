/* Claiming a run's folder, and its metrics.jsonl. */
#include "api/folder.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Empty metrics are no run: they are this job's own, or those of one that never took a step. */
static weft_status check_unused(const weft_folder *folder) {
    const char *files[] = {folder->metrics_path, folder->model, folder->best_model};
    for (int i = 0; i < WEFT_COUNT_OF(files) && !folder->overwrite; i++) {
        struct stat facts;
        if (stat(files[i], &facts) == 0 && (i > 0 || facts.st_size > 0))
            return weft_refuse(
                "%s already holds a run (%s); choose another --out, or pass --overwrite",
                folder->path, strrchr(files[i], '/') + 1);
    }
    return NULL;
}

weft_status weft_folder_check(weft_arena *arena, const char *path, bool overwrite,
                              weft_folder *folder) {
    if (!path || !path[0])
        return weft_refuse("--out must name a folder for the run");
    *folder = (weft_folder){.path = path,
                            .model = weft_arena_printf(arena, "%s/model.onnx", path),
                            .best_model = weft_arena_printf(arena, "%s/best.onnx", path),
                            .metrics_path = weft_arena_printf(arena, "%s/metrics.jsonl", path),
                            .overwrite = overwrite};
    WEFT_TRY_POINTER(folder->model && folder->best_model && folder->metrics_path);
    return check_unused(folder);
}

static weft_status make_parents(weft_arena *arena, const char *file) {
    char *path = weft_arena_string(arena, file);
    WEFT_TRY_POINTER(path);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) && errno != EEXIST)
            return weft_refuse("cannot make the folder %s: %s", path, strerror(errno));
        *slash = '/';
    }
    return NULL;
}

static void close_stream(void *stream) {
    (void)fclose(stream); /* every record has been flushed */
}

static weft_status cannot_write(const weft_folder *folder) {
    return weft_fail("cannot write %s: %s", folder->metrics_path, strerror(errno));
}

weft_status weft_folder_claim(weft_arena *arena, weft_folder *folder) {
    WEFT_TRY(make_parents(arena, folder->metrics_path));
    folder->metrics = fopen(folder->metrics_path, "ae");
    if (!folder->metrics)
        return weft_recode(cannot_write(folder), WEFT_REFUSED);
    WEFT_TRY(weft_arena_defer(arena, close_stream, folder->metrics));
    /* The lock ends with its process, so a killed job leaves none. Some cluster file systems have
     * no locks, which is no reason to refuse. */
    if (flock(fileno(folder->metrics), LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
        return weft_refuse("%s is in use by another job; choose another --out", folder->path);
    WEFT_TRY(check_unused(folder));
    return ftruncate(fileno(folder->metrics), 0) ? cannot_write(folder) : NULL;
}

weft_status weft_folder_log(const weft_folder *folder, json_t *record) {
    WEFT_TRY_POINTER(record);
    int failed = json_dumpf(record, folder->metrics, JSON_REAL_PRECISION(12));
    json_decref(record);
    if (failed || fputc('\n', folder->metrics) == EOF || fflush(folder->metrics))
        return cannot_write(folder);
    return NULL;
}

weft_status weft_folder_log_step(const weft_folder *folder, const weft_step_report *report) {
    return weft_folder_log(
        folder, json_pack("{sI sI sf sf sI sf sI}", "step", (json_int_t)report->step, "epoch",
                          (json_int_t)report->epoch, "loss", report->loss, "lr",
                          report->learning_rate, "samples", (json_int_t)report->samples, "seconds",
                          report->seconds, "exchanged_bytes", (json_int_t)report->exchanged_bytes));
}

/* json_real gives NULL for NaN: a loss that is not finite is null, and no accuracy is left out. */
weft_status weft_folder_log_validation(const weft_folder *folder,
                                       const weft_validation_report *report) {
    return weft_folder_log(folder,
                           json_pack("{sI sI so? so*}", "step", (json_int_t)report->step, "epoch",
                                     (json_int_t)report->epoch, "val_loss", json_real(report->loss),
                                     "val_accuracy", json_real(report->accuracy)));
}
