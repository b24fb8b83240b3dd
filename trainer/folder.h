/* A training run's folder, which only the coordinator touches. */
#ifndef WEFT_TRAINER_FOLDER_H
#define WEFT_TRAINER_FOLDER_H

#include <stdio.h>

#include "core/arena.h"
#include "trainer/run_folder/events.h"
#include "weft/weft.h"

/* The paths of what a run writes while it trains. */
typedef struct weft_run_files {
    const char *folder, *metrics, *report, *best_model, *best_record;
} weft_run_files;

typedef struct weft_folder {
    const char *path, *model, *directory;
    const char *average;         /* the model with the moving average of the weights */
    weft_run_files own;          /* in the folder itself */
    weft_run_files pending;      /* in a subfolder, while the run that it overwrites must stay */
    const weft_run_files *files; /* whichever this job writes to now */
    bool reuse;                  /* it may hold a run, which is to be resumed or overwritten */
    bool saves_average;          /* if not, an ema.onnx there is not in this job's way */
    FILE *locked;                /* the folder's own metrics, locked while the job lasts */
    FILE *metrics;               /* those that this job writes to now */
    weft_arena *arena;           /* that claimed it */
    weft_events *events;         /* NULL until this job's first step */
} weft_folder;

static inline bool weft_folder_is_pending(const weft_folder *folder) {
    return folder && folder->files == &folder->pending;
}

/* Refuses a folder that holds a run, unless `reuse`. Changes nothing. */
WEFT_CHECKED weft_status weft_folder_check(weft_arena *arena, const char *path, bool reuse,
                                           bool saves_average, weft_folder *folder);

/* *found is a file that shows the folder to hold a run, or NULL. */
WEFT_CHECKED weft_status weft_folder_find_run(const weft_folder *folder, const char **found);

/* Makes the folder and its directory, and opens its metrics, which the arena closes. Refuses a
 * folder that another job is using, or has filled since it was checked. */
WEFT_CHECKED weft_status weft_folder_claim(weft_arena *arena, weft_folder *folder);

/* fopen, of a stream that the arena closes. */
WEFT_CHECKED weft_status weft_folder_open_metrics(weft_arena *arena, const char *path,
                                                  const char *mode, FILE **stream);

/* Drops the records of all steps after `step`, and the files that a killed job was writing. */
WEFT_CHECKED weft_status weft_folder_rewind(const weft_folder *folder, int64_t step);

/* Puts the records so far on disk. */
WEFT_CHECKED weft_status weft_folder_sync(const weft_folder *folder);

/* Consumes the record, which is NULL if memory ran out. */
struct json_t;
WEFT_CHECKED weft_status weft_folder_log(const weft_folder *folder, struct json_t *record);

/* These write to the metrics and to TensorBoard's events. A job logs a step first. */
WEFT_CHECKED weft_status weft_folder_log_step(weft_folder *folder, const weft_step_report *report);
WEFT_CHECKED weft_status weft_folder_log_validation(const weft_folder *folder,
                                                    const weft_validation_report *report);

#endif
