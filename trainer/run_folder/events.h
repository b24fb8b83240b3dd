/* TensorBoard's event files, events.out.tfevents.TIME.weft. Each job that takes a step writes one,
 * and together they hold each step once. The event files of other programs are left alone. Only
 * the coordinator calls these. */
#ifndef WEFT_TRAINER_RUN_FOLDER_EVENTS_H
#define WEFT_TRAINER_RUN_FOLDER_EVENTS_H

#include "core/arena.h"
#include "weft/weft.h"

typedef struct weft_events weft_events;

/* Makes the file in `folder` for a job that starts with `first_step`. Its name sorts after those
 * there and in `final_folder`, to which it may move. The arena closes it. */
WEFT_CHECKED weft_status weft_events_create(weft_arena *arena, const char *folder,
                                            const char *final_folder, int64_t first_step,
                                            weft_events **events);

/* A step's event is written out with the first that comes a second later, or with a validation. */
WEFT_CHECKED weft_status weft_events_add_step(weft_events *events, const weft_step_report *report);
WEFT_CHECKED weft_status weft_events_add_validation(weft_events *events,
                                                    const weft_validation_report *report);

/* Puts the events so far on disk. */
WEFT_CHECKED weft_status weft_events_sync(weft_events *events);

/* Drops the events of all steps after `step`, and a record that a kill has cut short. */
WEFT_CHECKED weft_status weft_events_rewind(const char *folder, int64_t step);

/* Moves the files of one folder, which may be absent, to another. They may be open. */
WEFT_CHECKED weft_status weft_events_move(const char *from, const char *to);

#endif
