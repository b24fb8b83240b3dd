/* Listing settings as text, and comparing two lists. Checkpoints store the names and the texts. */
#include "trainer/run_folder/settings.h"

#include <inttypes.h>
#include <string.h>

#include "core/fingerprint.h"
#include "onnx/intent/evaluation/evaluation.h"

#define VALIDATION "--val-data"

/* These steer the steps to come, and leave the stored state its meaning. */
static const char *const adjustable[] = {
    "--lr",     "--weight-decay", "--eps",           "--schedule",
    "--warmup", "--clip-norm",    "--sparse-update", "the schedule's length",
    VALIDATION};

typedef struct lister {
    weft_arena *arena;
    weft_run_state *state;
} lister;

static weft_status add(lister *l, weft_setting setting) {
    WEFT_TRY_POINTER(setting.text);
    WEFT_TRY_APPEND(l->arena, l->state->settings, l->state->setting_count, setting);
    return NULL;
}

#define ADD(l, flag, ...)                                                                          \
    add(l, (weft_setting){.name = (flag), .text = weft_arena_printf((l)->arena, __VA_ARGS__)})

weft_status weft_settings_list_model(weft_arena *arena, weft_onnx_file *file,
                                     weft_run_state *state) {
    weft_mappings files = weft_onnx_file_mappings(file);
    weft_fingerprint fingerprint = {0};
    for (int i = 0; i < files.count; i++)
        WEFT_TRY(weft_fingerprint_add(&fingerprint, files.items[i]->path));
    return add(
        &(lister){arena, state},
        (weft_setting){"the model", weft_onnx_file_model(file)->path, true, fingerprint.number});
}

static weft_status add_data(lister *l, const char *flag, weft_dataset *dataset) {
    const weft_data_file *files;
    int count;
    if (!dataset)
        return NULL;
    WEFT_TRY(weft_dataset_files(dataset, &files, &count));
    const char *text = count > 1
                           ? weft_arena_printf(l->arena, "%s and %d more", files->path, count - 1)
                           : files->path;
    return add(l, (weft_setting){flag, text, true, files[count - 1].fingerprint});
}

/* In any order, since they are summed. */
static weft_status add_normalization(lister *l, weft_strings given) {
    weft_setting setting = {WEFT_NORMALIZE_SETTING, given.count ? "" : WEFT_NO_FLAGS, true, 0};
    for (int i = 0; i < given.count; i++) {
        setting.fingerprint += weft_checksum(given.items[i], strlen(given.items[i]), 0);
        WEFT_TRY_POINTER(setting.text = weft_arena_printf(l->arena, "%s%s%s", setting.text,
                                                          i ? " " : "", given.items[i]));
    }
    return add(l, setting);
}

static weft_status add_eval_random(lister *l, weft_strings given) {
    weft_setting setting = {WEFT_EVAL_RANDOM_SETTING, .text = WEFT_NO_FLAGS};
    if (given.count)
        WEFT_TRY(weft_evaluation_flags_join(l->arena, given, &setting.text));
    return add(l, setting);
}

/* By their effect, so that the globs may be written in another way. */
static weft_status add_parameters(lister *l, const weft_onnx_model *model) {
    uint64_t fingerprint = 0;
    int count = 0;
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        if (one->use == WEFT_ONNX_PARAMETER) {
            fingerprint = weft_checksum(one->name, strlen(one->name), fingerprint);
            count++;
        }
    }
    const char *text = weft_arena_printf(l->arena, "%d tensors", count);
    return add(l, (weft_setting){WEFT_WHAT_TRAINS, text, true, fingerprint});
}

static weft_status add_optimizer(lister *l, const weft_optimizer *optimizer, int64_t steps) {
    static const char *const kinds[] = {"sgd", "adam", "adamw", "adagrad"};
    static const char *const schedules[] = {"constant", "linear", "cosine"};
    const weft_update_attributes *update = &optimizer->update;
    WEFT_TRY(ADD(l, "--optimizer", "%s", kinds[update->optimizer]));
    if (update->optimizer == WEFT_OPTIMIZER_SGD)
        WEFT_TRY(ADD(l, "--momentum", "%.15g", update->momentum));
    if (update->optimizer == WEFT_OPTIMIZER_ADAM || update->optimizer == WEFT_OPTIMIZER_ADAMW)
        WEFT_TRY(ADD(l, "--betas", "%.15g,%.15g", update->beta1, update->beta2));
    WEFT_TRY(ADD(l, "--lr", "%.15g", optimizer->learning_rate));
    WEFT_TRY(ADD(l, "--weight-decay", "%.15g", update->weight_decay));
    WEFT_TRY(ADD(l, "--eps", "%.15g", update->epsilon));
    WEFT_TRY(ADD(l, "--sparse-update", "%s", update->lazy ? "lazy" : "exact"));
    WEFT_TRY(ADD(l, "--clip-norm", "%.15g", optimizer->clip_norm));
    WEFT_TRY(ADD(l, "--warmup", "%" PRId64, optimizer->warmup));
    WEFT_TRY(ADD(l, "--schedule", "%s", schedules[optimizer->schedule]));
    if (optimizer->schedule == WEFT_SCHEDULE_CONSTANT)
        return NULL;
    return ADD(l, "the schedule's length", "%" PRId64 " steps", steps);
}

static weft_status add_batches(lister *l, const weft_run_givens *givens) {
    const weft_train_options *options = givens->options;
    WEFT_TRY(add_data(l, "--data", givens->training));
    WEFT_TRY(add_data(l, VALIDATION, givens->validation));
    WEFT_TRY(ADD(l, "--batch", "%" PRId64, options->batch));
    return ADD(l, "--no-shuffle", "%s", options->shuffle ? "left out" : "given");
}

weft_status weft_settings_list(weft_session *session, const weft_run_givens *givens,
                               weft_run_state *state) {
    static const char *const losses[] = {"cross-entropy", "bce", "mse", "output"};
    static const char *const holds[] = {"auto", "logits", "probabilities"};
    static const char *const modes[] = {"exported", "train", "frozen"};
    const weft_train_options *options = givens->options;
    lister *l = &(lister){&session->arena, state};
    WEFT_TRY(weft_settings_list_model(l->arena, session->file, state));
    if (givens->training)
        WEFT_TRY(add_batches(l, givens));
    if (givens->training || session->normalize.count) /* a caller may normalize its own batches */
        WEFT_TRY(add_normalization(l, session->normalize));
    WEFT_TRY(ADD(l, "--seed", "%" PRIu64, options->seed));
    WEFT_TRY(ADD(l, "--loss", "%s", losses[options->loss]));
    WEFT_TRY(ADD(l, "--output", "%s", givens->output));
    WEFT_TRY(ADD(l, "--output-holds", "%s", holds[options->output_holds]));
    WEFT_TRY(ADD(l, "--class-axis", "%d", options->class_axis));
    WEFT_TRY(ADD(l, "--batch-norm", "%s", modes[options->batch_norm]));
    WEFT_TRY(add_eval_random(l, options->eval_random));
    WEFT_TRY(add_parameters(l, session->model));
    return add_optimizer(l, givens->optimizer, givens->steps);
}

static bool is_adjustable(const char *name) {
    for (int i = 0; i < WEFT_COUNT_OF(adjustable); i++)
        if (!strcmp(name, adjustable[i]))
            return true;
    return false;
}

static bool may_change(const char *name, const weft_run_state *before) {
    /* A best loss means nothing on other data. */
    return strcmp(name, VALIDATION) ? is_adjustable(name) : isinf(before->best_loss);
}

weft_run_identity weft_settings_identity(const weft_run_state *state) {
    weft_run_identity identity = {0};
    for (const weft_setting *one = state->settings; one < state->settings + state->setting_count;
         one++) {
        uint64_t value = one->has_fingerprint ? one->fingerprint
                                              : weft_checksum(one->text, strlen(one->text), 0);
        if (!strcmp(one->name, VALIDATION))
            identity.validation = value;
        if (!is_adjustable(one->name))
            identity.run += weft_checksum(one->name, strlen(one->name), value);
    }
    return identity;
}

static weft_status describe(weft_arena *arena, const weft_setting *was, const weft_setting *is,
                            const char **list) {
    const char *separator = **list ? "; " : "";
    *list = strcmp(was->text, is->text) != 0
                ? weft_arena_printf(arena, "%s%s%s was %s, and is now %s", *list, separator,
                                    is->name, was->text, is->text)
                : weft_arena_printf(arena, "%s%s%s (%s) has changed", *list, separator, is->name,
                                    is->text);
    return *list ? NULL : weft_out_of_memory();
}

/* A checkpoint of version 1 may have its numbers with the decimal comma of its writer's locale. */
static bool same_text(const char *was, const char *is) {
    while (*was && (*was == *is || (*was == ',' && *is == '.')))
        was++, is++;
    return !*was && !*is;
}

weft_status weft_settings_compare(weft_arena *arena, const weft_run_state *before,
                                  const weft_run_state *now, weft_changes *changes) {
    *changes = (weft_changes){"", ""};
    for (int i = 0; i < now->setting_count; i++)
        for (int k = 0; k < before->setting_count; k++) {
            const weft_setting *is = &now->settings[i], *was = &before->settings[k];
            bool same = is->has_fingerprint ? is->fingerprint == was->fingerprint
                                            : same_text(was->text, is->text);
            if (!same && !strcmp(is->name, was->name))
                WEFT_TRY(describe(arena, was, is,
                                  may_change(is->name, before) ? &changes->allowed
                                                               : &changes->forbidden));
        }
    return NULL;
}
