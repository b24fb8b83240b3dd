/* The names and spellings here are those that version 1 stored, so they never change, and a new
 * setting needs nothing here. Its early writers lack some settings, which then stay absent. They
 * also stored "--freeze or --train", which has no successor and is dropped. */
#include "checkpoint/version_1.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/c_locale.h"

#define NO_FLAGS "none"

typedef Weft__Pb__Checkpoint__TextSetting text_setting;

/* Keeps its first error, so that the caller checks once. */
typedef struct reader {
    weft_arena *arena;
    const Weft__Pb__Checkpoint__Manifest *manifest;
    const text_setting *found; /* by the last call of find */
    weft_status status;
} reader;

/* A copy of the setting's text, for cutting up. NULL if the setting is absent. */
static char *find(reader *r, const char *name) {
    for (size_t i = 0; !r->status && i < r->manifest->n_text_settings; i++) {
        r->found = r->manifest->text_settings[i];
        if (strcmp(r->found->name, name) != 0)
            continue;
        char *text = weft_arena_string(r->arena, r->found->text);
        r->status = text ? NULL : weft_out_of_memory();
        return text;
    }
    return NULL;
}

static bool expect(reader *r, bool is_valid) {
    if (!is_valid && !r->status)
        r->status = weft_refuse("has \"%s\" for %s", r->found->text, r->found->name);
    return is_valid;
}

static void *keep(reader *r, const void *message, size_t size) {
    void *copy = weft_arena_copy(r->arena, message, 1, size);
    r->status = r->status || copy ? r->status : weft_out_of_memory();
    return copy;
}

static bool parse_integer(const char *text, const char *unit, uint64_t *number) {
    char *end;
    *number = strtoull(text, &end, 10); /* a negative number wraps, and a cast restores it */
    return end > text && !strcmp(end, unit);
}

/* A library wrote its numbers in the locale of its caller, so perhaps with a decimal comma. */
static bool parse_real(const char *text, size_t length, double *number) {
    char copy[32] = "", *end;
    if (length >= sizeof copy)
        return false;
    char *comma = strchr(memcpy(copy, text, length), ',');
    if (comma)
        *comma = '.';
    *number = strtod(copy, &end);
    return end > copy && !*end;
}

/* The readers of numbers set *has to whether the setting is present. */

static uint64_t read_integer(reader *r, const char *name, const char *unit,
                             protobuf_c_boolean *has) {
    const char *text = find(r, name);
    uint64_t number = 0;
    *has = text && expect(r, parse_integer(text, unit, &number));
    return number;
}

static double read_real(reader *r, const char *name, protobuf_c_boolean *has) {
    const char *text = find(r, name);
    double number = 0;
    *has = text && expect(r, parse_real(text, strlen(text), &number));
    return number;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static unsigned read_choice(reader *r, const char *name, const char *const *words,
                            protobuf_c_boolean *has) {
    const char *text = find(r, name);
    unsigned index = 0;
    while (text && words[index] && strcmp(text, words[index]) != 0)
        index++;
    *has = text && expect(r, words[index]);
    return index;
}

/* "PATH", or "PATH and N more". */
static weft_files_setting *read_files(reader *r, const char *name) {
    char *text = find(r, name);
    if (!text)
        return NULL;
    weft_files_setting files = {WEFT_MESSAGE(files), text, 0, r->found->fingerprint};
    uint64_t more;
    for (char *end = text; (end = strstr(end, " and ")); end++)
        if (parse_integer(end + strlen(" and "), " more", &more)) {
            files.more_paths = (uint32_t)more;
            *end = '\0';
            break;
        }
    return keep(r, &files, sizeof files);
}

static weft_parameters_setting *read_parameters(reader *r, const char *name) {
    protobuf_c_boolean has;
    uint32_t count = (uint32_t)read_integer(r, name, " tensors", &has);
    if (!has)
        return NULL;
    weft_parameters_setting set = {WEFT_MESSAGE(parameters), count, r->found->fingerprint};
    return keep(r, &set, sizeof set);
}

/* With decimal commas it is "0,9,0,999". The separator is the comma that leaves both below 1. */
static weft_betas_setting *read_betas(reader *r, const char *name) {
    const char *text = find(r, name);
    weft_betas_setting betas = {WEFT_MESSAGE(betas), 0, 0};
    if (!text)
        return NULL;
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++)
        if (parse_real(text, (size_t)(comma - text), &betas.beta1) && betas.beta1 < 1 &&
            parse_real(comma + 1, strlen(comma + 1), &betas.beta2) && betas.beta2 < 1)
            return keep(r, &betas, sizeof betas);
    expect(r, false);
    return NULL;
}

/* NAME=MEAN,STD, joined by spaces. A name may hold spaces and equals signs too, so an entry ends
 * only after a pair of numbers. Where a name comes twice, the last entry was in force. */
static weft_normalize_setting *read_normalizations(reader *r, const char *name) {
    char *entry = find(r, name);
    weft_normalize_setting list = {WEFT_MESSAGE(normalizations), 0, NULL};
    if (!entry)
        return NULL;
    for (char *equals = entry; !r->status && (equals = strchr(equals, '=')); equals++) {
        char *comma, *end;
        double mean = strtod(equals + 1, &comma);
        if (comma == equals + 1 || *comma != ',')
            continue;
        double deviation = strtod(comma + 1, &end);
        if (!isfinite(mean) || !isfinite(deviation) || deviation <= 0 || (*end && *end != ' '))
            continue;
        *equals = '\0';
        r->status = weft_settings_add_normalization(r->arena, &list, entry, mean, deviation);
        entry = end + (*end == ' ');
    }
    expect(r, !*entry || !strcmp(r->found->text, NO_FLAGS));
    return keep(r, &list, sizeof list);
}

static weft_status split_at_commas(weft_arena *arena, char *text, weft_strings_setting *list) {
    for (int count = 0; text; list->n_items++) {
        WEFT_TRY_APPEND(arena, list->items, count, text);
        if ((text = strstr(text, ", "))) {
            *text = '\0';
            text += strlen(", ");
        }
    }
    return NULL;
}

static weft_strings_setting *read_strings(reader *r, const char *name) {
    char *text = find(r, name);
    weft_strings_setting list = {WEFT_MESSAGE(strings), 0, NULL};
    if (text && strcmp(text, NO_FLAGS) != 0)
        r->status = split_at_commas(r->arena, text, &list);
    return text ? keep(r, &list, sizeof list) : NULL;
}

static void read_settings(reader *r, weft_settings *s) {
    s->model = read_files(r, "the model");
    s->data = read_files(r, "--data");
    s->validation_data = read_files(r, "--val-data");
    s->batch = (int64_t)read_integer(r, "--batch", "", &s->has_batch);
    s->shuffle = !read_choice(r, "--no-shuffle", WORDS("left out", "given"), &s->has_shuffle);
    s->normalize = read_normalizations(r, "--normalize");
    s->seed = read_integer(r, "--seed", "", &s->has_seed);
    s->loss =
        read_choice(r, "--loss", WORDS("cross-entropy", "bce", "mse", "output"), &s->has_loss);
    s->output = find(r, "--output");
    s->output_holds = read_choice(r, "--output-holds", WORDS("auto", "logits", "probabilities"),
                                  &s->has_output_holds);
    s->class_axis = (int32_t)read_integer(r, "--class-axis", "", &s->has_class_axis);
    s->batch_norm =
        read_choice(r, "--batch-norm", WORDS("exported", "train", "frozen"), &s->has_batch_norm);
    s->eval_random = read_strings(r, "--eval-random");
    s->parameters = read_parameters(r, "what trains (--freeze, --train)");
    s->optimizer =
        read_choice(r, "--optimizer", WORDS("sgd", "adam", "adamw", "adagrad"), &s->has_optimizer);
    s->momentum = read_real(r, "--momentum", &s->has_momentum);
    s->betas = read_betas(r, "--betas");
    s->learning_rate = read_real(r, "--lr", &s->has_learning_rate);
    s->weight_decay = read_real(r, "--weight-decay", &s->has_weight_decay);
    s->epsilon = read_real(r, "--eps", &s->has_epsilon);
    s->sparse_update =
        read_choice(r, "--sparse-update", WORDS("exact", "lazy"), &s->has_sparse_update);
    s->clip_norm = read_real(r, "--clip-norm", &s->has_clip_norm);
    s->warmup = (int64_t)read_integer(r, "--warmup", "", &s->has_warmup);
    s->schedule =
        read_choice(r, "--schedule", WORDS("constant", "linear", "cosine"), &s->has_schedule);
    s->schedule_steps =
        (int64_t)read_integer(r, "the schedule's length", " steps", &s->has_schedule_steps);
}

weft_status weft_migrate_version_1(weft_arena *arena,
                                   const Weft__Pb__Checkpoint__Manifest *manifest,
                                   const weft_settings **settings) {
    reader r = {.arena = arena, .manifest = manifest};
    weft_settings typed = WEFT_NO_SETTINGS;
    locale_t callers = weft_enter_c_locale();
    read_settings(&r, &typed);
    weft_leave_c_locale(callers);
    *settings = keep(&r, &typed, sizeof typed);
    return r.status;
}
