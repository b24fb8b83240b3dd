/* A training run's folder, which only the coordinator touches. */
#ifndef WEFT_API_FOLDER_H
#define WEFT_API_FOLDER_H

#include <stdio.h>

#include "core/arena.h"
#include "weft/weft.h"

typedef struct weft_folder {
    const char *path, *model, *best_model, *metrics_path;
    bool overwrite;
    FILE *metrics; /* locked while the run lasts */
} weft_folder;

/* Refuses a folder that holds a run, unless `overwrite`. Changes nothing. */
WEFT_CHECKED weft_status weft_folder_check(weft_arena *arena, const char *path, bool overwrite,
                                           weft_folder *folder);

/* Makes the folder and starts its metrics, which the arena closes. Refuses a folder that another
 * job is using, or has filled since it was checked. */
WEFT_CHECKED weft_status weft_folder_claim(weft_arena *arena, weft_folder *folder);

/* Consumes the record, which is NULL if memory ran out. */
struct json_t;
WEFT_CHECKED weft_status weft_folder_log(const weft_folder *folder, struct json_t *record);
WEFT_CHECKED weft_status weft_folder_log_step(const weft_folder *folder,
                                              const weft_step_report *report);
WEFT_CHECKED weft_status weft_folder_log_validation(const weft_folder *folder,
                                                    const weft_validation_report *report);

#endif
