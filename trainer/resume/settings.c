/* The settings that are more than a copy of one option: fingerprints, lists and pairs. */
#include "trainer/resume/settings.h"

#include <stdlib.h>
#include <string.h>

#include "core/fingerprint.h"
#include "onnx/intent/normalization.h"
#include "trainer/session/groups.h"

weft_status weft_settings_of_model(weft_arena *arena, weft_onnx_file *file,
                                   weft_files_setting **model) {
    weft_mappings files = weft_onnx_file_mappings(file);
    weft_fingerprint fingerprint = {0};
    for (int i = 0; i < files.count; i++)
        WEFT_TRY(weft_fingerprint_add(&fingerprint, files.items[i]->path));
    const weft_onnx_record *record = weft_onnx_file_model(file)->record;
    if (record) /* a large file is only sampled, which may miss a change to its training graph */
        fingerprint.number =
            weft_checksum(record->packed.data, record->packed.size, fingerprint.number);
    WEFT_TRY_NEW(arena, *model, 1);
    **model = (weft_files_setting){WEFT_MESSAGE(files), (char *)weft_onnx_file_model(file)->path, 0,
                                   fingerprint.number};
    return NULL;
}

static weft_status list_data(weft_arena *arena, weft_dataset *dataset, weft_files_setting **data) {
    const weft_data_file *files;
    int count;
    if (!dataset)
        return NULL;
    WEFT_TRY(weft_dataset_files(dataset, &files, &count));
    WEFT_TRY_NEW(arena, *data, 1);
    **data = (weft_files_setting){WEFT_MESSAGE(files), (char *)files->path, (uint32_t)count - 1,
                                  files[count - 1].fingerprint}; /* covers the earlier files */
    return NULL;
}

static weft_status list_normalizations(weft_arena *arena, weft_strings flags,
                                       weft_normalize_setting **list) {
    weft_normalizations parsed;
    WEFT_TRY(weft_normalizations_parse(arena, flags, &parsed));
    WEFT_TRY_NEW(arena, *list, 1);
    weft__pb__checkpoint__normalizations__init(*list);
    for (const weft_normalization *one = parsed.items; one < parsed.items + parsed.count; one++) {
        WEFT_TRY(weft_settings_add_normalization(arena, *list, one->name,
                                                 one->channels ? 0 : one->mean,
                                                 one->channels ? 0 : one->deviation));
        Weft__Pb__Checkpoint__Normalization *added = (*list)->items[(*list)->n_items - 1];
        added->n_means = added->n_deviations = (size_t)one->channels;
        added->means = one->means;
        added->deviations = one->deviations;
        added->has_order = one->order != WEFT_CHANNELS_UNSTATED;
        added->order = (Weft__Pb__Checkpoint__Normalization__ChannelOrder)one->order;
    }
    return NULL;
}

static weft_status list_strings(weft_arena *arena, weft_strings given,
                                weft_strings_setting **list) {
    WEFT_TRY_NEW(arena, *list, 1);
    **list = (weft_strings_setting){WEFT_MESSAGE(strings), (size_t)given.count, NULL};
    WEFT_TRY_NEW(arena, (*list)->items, given.count);
    for (int i = 0; i < given.count; i++)
        WEFT_TRY_POINTER((*list)->items[i] = weft_arena_string(arena, given.items[i]));
    return NULL;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* For a flag whose order means nothing. The setting is absent if there are none. */
static weft_status list_set(weft_arena *arena, weft_strings given, weft_strings_setting **list) {
    if (given.count == 0)
        return NULL;
    WEFT_TRY(list_strings(arena, given, list));
    qsort((*list)->items, (*list)->n_items, sizeof *(*list)->items, compare_texts);
    return NULL;
}

/* The setting is absent if there are none. It borrows the numbers. */
static weft_status list_numbers(weft_arena *arena, weft_numbers given,
                                weft_numbers_setting **list) {
    if (given.count == 0)
        return NULL;
    WEFT_TRY_NEW(arena, *list, 1);
    **list =
        (weft_numbers_setting){WEFT_MESSAGE(numbers), (size_t)given.count, (double *)given.items};
    return NULL;
}

static weft_status list_losses(weft_session *session, weft_settings_source *source) {
    weft_arena *arena = &session->arena;
    weft_loss_terms terms = session->compiler.terms;
    const weft_loss_options *options = &terms.items->options;
    const char **added;
    WEFT_TRY(list_numbers(arena, options->class_weights, &source->class_weights));
    WEFT_TRY(list_numbers(arena, options->positive_weights, &source->positive_weights));
    WEFT_TRY_NEW(arena, added, terms.count - 1);
    for (int i = 1; i < terms.count; i++)
        WEFT_TRY_POINTER(added[i - 1] =
                             weft_loss_term_text(arena, session->model, &terms.items[i]));
    return list_set(arena, (weft_strings){added, terms.count - 1}, &source->added_losses);
}

static weft_status list_parameters(weft_arena *arena, const weft_onnx_model *model,
                                   weft_parameters_setting **parameters) {
    weft_parameters_setting set = {WEFT_MESSAGE(parameters), 0, 0};
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        if (one->use == WEFT_ONNX_PARAMETER) {
            set.fingerprint = weft_checksum(one->name, strlen(one->name), set.fingerprint);
            set.count++;
        }
    }
    WEFT_TRY_POINTER(*parameters = weft_arena_copy(arena, &set, 1, sizeof set));
    return NULL;
}

static weft_status list_betas(weft_arena *arena, const weft_update_attributes *update,
                              weft_betas_setting **betas) {
    if (!weft_optimizer_has_betas(update))
        return NULL;
    WEFT_TRY_NEW(arena, *betas, 1);
    **betas = (weft_betas_setting){WEFT_MESSAGE(betas), update->beta1, update->beta2};
    return NULL;
}

static weft_status list_groups(weft_arena *arena, const weft_optimizer *optimizer,
                               weft_strings_setting **list) {
    weft_strings flags;
    WEFT_TRY(weft_groups_spell(arena, optimizer, &flags));
    return flags.count ? list_strings(arena, flags, list) : NULL;
}

weft_status weft_settings_list(weft_session *session, weft_dataset *training,
                               weft_dataset *validation, int64_t steps,
                               const weft_settings **settings) {
    weft_arena *arena = &session->arena;
    weft_settings_source source = {.options = session->options, .optimizer = session->optimizer};
    source.options.steps = steps;
    source.options.output = session->model->outputs[session->signature.loss_output].name;
    WEFT_TRY(weft_settings_of_model(arena, session->file, &source.model));
    WEFT_TRY(list_data(arena, training, &source.data));
    WEFT_TRY(list_data(arena, validation, &source.validation_data));
    if (training || session->normalize.count) /* a caller may normalize its own batches */
        WEFT_TRY(list_normalizations(arena, session->normalize, &source.normalize));
    WEFT_TRY(list_strings(arena, session->options.eval_random, &source.eval_random));
    weft_strings augment;
    WEFT_TRY(weft_augmentations_spell(arena, session->augmentations, &augment));
    WEFT_TRY(list_set(arena, augment, &source.augment));
    WEFT_TRY(list_set(arena, session->options.whole, &source.whole));
    WEFT_TRY(list_losses(session, &source));
    WEFT_TRY(list_parameters(arena, session->model, &source.parameters));
    WEFT_TRY(list_betas(arena, &session->optimizer.update, &source.betas));
    WEFT_TRY(list_groups(arena, &session->optimizer, &source.groups));
    weft_settings listed = weft_settings_from(&source);
    WEFT_TRY_POINTER(*settings = weft_arena_copy(arena, &listed, 1, sizeof listed));
    return NULL;
}
