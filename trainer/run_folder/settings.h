/* What a run was given, as its checkpoints record it, and what a resume may change of that. */
#ifndef WEFT_TRAINER_RUN_FOLDER_SETTINGS_H
#define WEFT_TRAINER_RUN_FOLDER_SETTINGS_H

#include "checkpoint/manifest.h"
#include "trainer/model/session.h"

/* The name of the setting that stands for the set of parameters. */
#define WEFT_WHAT_TRAINS "what trains (--freeze, --train)"

/* The settings that a model which is exported from a checkpoint keeps. */
#define WEFT_NORMALIZE_SETTING "--normalize"
#define WEFT_EVAL_RANDOM_SETTING "--eval-random"
/* The text of such a setting where the flag was not given. */
#define WEFT_NO_FLAGS "none"

/* On the coordinator, once the run is planned. */
typedef struct weft_run_givens {
    const weft_train_options *options;
    const weft_optimizer *optimizer;
    weft_dataset *training, *validation; /* either may be NULL */
    const char *output;
    int64_t steps;
} weft_run_givens;

WEFT_CHECKED weft_status weft_settings_list(weft_session *session, const weft_run_givens *givens,
                                            weft_run_state *state);

/* Lists just the model, for a use that needs no more. */
WEFT_CHECKED weft_status weft_settings_list_model(weft_arena *arena, weft_onnx_file *file,
                                                  weft_run_state *state);

typedef struct weft_run_identity {
    uint64_t run;        /* a checksum of the settings that no resume may change */
    uint64_t validation; /* the fingerprint of --val-data, or 0 */
} weft_run_identity;

weft_run_identity weft_settings_identity(const weft_run_state *state);

/* Each is a list in words, or empty. */
typedef struct weft_changes {
    const char *forbidden; /* that would make it another run */
    const char *allowed;
} weft_changes;

/* A setting that only one of the two has is no change. */
WEFT_CHECKED weft_status weft_settings_compare(weft_arena *arena, const weft_run_state *before,
                                               const weft_run_state *now, weft_changes *changes);

#endif
