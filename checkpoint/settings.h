/* What a run was given, as its checkpoints record it, and what a resume may change of that.
 * The struct is the protobuf message itself: proto/checkpoint.proto explains its fields. */
#ifndef WEFT_CHECKPOINT_SETTINGS_H
#define WEFT_CHECKPOINT_SETTINGS_H

#include "core/arena.h"
#include "ops/training/optimizer.h"
#include "proto/checkpoint.pb-c.h"

typedef Weft__Pb__Checkpoint__Settings weft_settings;
typedef Weft__Pb__Checkpoint__Files weft_files_setting;
typedef Weft__Pb__Checkpoint__Parameters weft_parameters_setting;
typedef Weft__Pb__Checkpoint__Normalizations weft_normalize_setting;
typedef Weft__Pb__Checkpoint__Betas weft_betas_setting;
typedef Weft__Pb__Checkpoint__Numbers weft_numbers_setting;
typedef Weft__Pb__Checkpoint__Strings weft_strings_setting;

#define WEFT_NO_SETTINGS WEFT__PB__CHECKPOINT__SETTINGS__INIT

/* Starts the initializer of a message of checkpoint.proto: {WEFT_MESSAGE(betas), .beta1 = 0.9}. */
#define WEFT_MESSAGE(type) PROTOBUF_C_MESSAGE_INIT(&weft__pb__checkpoint__##type##__descriptor)

/* The values of a run's settings, with all defaults filled in. */
typedef struct weft_settings_source {
    weft_train_options options; /* `output` and `steps` as the run has worked them out */
    weft_optimizer optimizer;
    /* Each of these is NULL if it does not apply. */
    weft_files_setting *model, *data, *validation_data;
    weft_normalize_setting *normalize;
    weft_strings_setting *eval_random;
    weft_parameters_setting *parameters;
    weft_betas_setting *betas;
    weft_strings_setting *augment, *whole;
    weft_numbers_setting *class_weights, *positive_weights;
    weft_strings_setting *added_losses, *groups;
} weft_settings_source;

/* The settings borrow the source's strings and messages. */
weft_settings weft_settings_from(const weft_settings_source *source);

/* Adds an array to the list, or replaces the array's earlier entry. The name is borrowed. */
WEFT_CHECKED weft_status weft_settings_add_normalization(weft_arena *arena,
                                                         weft_normalize_setting *list,
                                                         const char *array, double mean,
                                                         double deviation);

/* Each entry as NAME=MEAN,STD, in the arena. `list` may be NULL. */
WEFT_CHECKED weft_status weft_settings_normalize_flags(weft_arena *arena,
                                                       const weft_normalize_setting *list,
                                                       weft_strings *flags);

/* A setting as a user reads it, such as "--lr" and "0.01". */
typedef struct weft_setting_text {
    const char *name, *text;
} weft_setting_text;

/* Lists the settings that are present. The arena owns the list. */
WEFT_CHECKED weft_status weft_settings_describe(weft_arena *arena, const weft_settings *settings,
                                                const weft_setting_text **list, int *count);

/* Each is a list in words, or empty. */
typedef struct weft_changes {
    const char *forbidden; /* these would make it another run */
    const char *allowed;
} weft_changes;

/* A setting that only one of the two has is no change, unless its row says what its absence means.
 * The validation data may change only until the run `has_best_model`, whose loss could not be
 * compared with a loss on other data. */
WEFT_CHECKED weft_status weft_settings_compare(weft_arena *arena, const weft_settings *before,
                                               const weft_settings *now, bool has_best_model,
                                               weft_changes *changes);

/* A checksum of the settings that no resume may change, which tells one run from another. */
WEFT_CHECKED weft_status weft_settings_identify(const weft_settings *settings, uint64_t *identity);

#endif
