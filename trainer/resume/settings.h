/* Collecting a run's settings from its options, its model and its data, on the coordinator.
 * checkpoint/settings.c has the table of all settings. */
#ifndef WEFT_TRAINER_RESUME_SETTINGS_H
#define WEFT_TRAINER_RESUME_SETTINGS_H

#include "checkpoint/settings.h"
#include "trainer/session/session.h"

/* For a run that ends at step `steps`. Either data set may be NULL. The session's arena owns the
 * result. */
WEFT_CHECKED weft_status weft_settings_list(weft_session *session, weft_dataset *training,
                                            weft_dataset *validation, int64_t steps,
                                            const weft_settings **settings);

/* The one setting that an export needs: the model's files. */
WEFT_CHECKED weft_status weft_settings_of_model(weft_arena *arena, weft_onnx_file *file,
                                                weft_files_setting **model);

#endif
