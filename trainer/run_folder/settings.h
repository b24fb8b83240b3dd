/* Collecting a run's settings from its options, its model and its data, on the coordinator.
 * checkpoint/settings.c has the table of all settings. */
#ifndef WEFT_TRAINER_RUN_FOLDER_SETTINGS_H
#define WEFT_TRAINER_RUN_FOLDER_SETTINGS_H

#include "checkpoint/settings.h"
#include "trainer/model/session.h"

/* What is known of a run once it is planned. */
typedef struct weft_run_givens {
    const weft_train_options *options;
    const weft_optimizer *optimizer;
    weft_dataset *training, *validation; /* either may be NULL */
    const char *output;
    int64_t steps;
} weft_run_givens;

/* The session's arena owns the result. */
WEFT_CHECKED weft_status weft_settings_list(weft_session *session, const weft_run_givens *givens,
                                            const weft_settings **settings);

/* The one setting that an export needs: the model's files. */
WEFT_CHECKED weft_status weft_settings_of_model(weft_arena *arena, weft_onnx_file *file,
                                                weft_files_setting **model);

#endif
