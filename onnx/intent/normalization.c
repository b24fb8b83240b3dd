/* Reading --normalize and the model's record of it. The record is one entry of the model's metadata
 * for each array: the key is weft.normalize.v1.NAME, and the value MEAN,STD as the flag has it. */
#include "onnx/intent/normalization.h"

#include <math.h>
#include <string.h>

#include "core/c_locale.h"
#include "core/spelling.h"
#include "core/table.h"
#include "onnx/intent/decisions.h"
#include "ops/training/loss.h"

#define KEY_OF_ANY_VERSION "weft.normalize."
/* Followed by a name: that array is an added loss's labels, and not an input that was renamed. */
#define LABEL_KEY "weft.label."
#define KEY KEY_OF_ANY_VERSION "v1."

/* Reads numbers with colons between them, and moves *text past the last. Returns how many there
 * were, or 0 if one is not finite and above `least`. */
static int read_list(char **text, double least, double *numbers) {
    for (int count = 1;; count++, ++*text) {
        const char *start = *text;
        numbers[count - 1] = weft_strtod(start, text);
        if (*text == start || !isfinite(numbers[count - 1]) || numbers[count - 1] <= least)
            return 0;
        if (**text != ':')
            return count;
    }
}

/* A single mean or deviation holds for all channels, as in torchvision's Normalize. */
static weft_status read_numbers(weft_arena *arena, const char *text, weft_normalization *one) {
    char *at = (char *)text;
    WEFT_TRY_NEW(arena, one->means, (int64_t)strlen(text) + 1);
    WEFT_TRY_NEW(arena, one->deviations, (int64_t)strlen(text) + 1);
    int means = read_list(&at, -INFINITY, one->means);
    int deviations = means && *at++ == ',' ? read_list(&at, 0, one->deviations) : 0;
    one->order = deviations && *at == ',' ? weft_channel_order_named(at + 1) : 0;
    if (!deviations || (*at && !one->order))
        return weft_refuse("expected NAME=MEAN,STD with a positive STD, or with a number for each "
                           "channel, as in x=120:110:100,60:50:70");
    if (means > 1 && deviations > 1 && means != deviations)
        return weft_refuse("found %d means and %d deviations; give one of each for each channel",
                           means, deviations);
    one->mean = one->means[0];
    one->deviation = one->deviations[0];
    one->channels = means > 1 ? means : deviations > 1 ? deviations : 0;
    for (int i = 1; i < one->channels; i++) {
        one->means[i] = one->means[i % means];
        one->deviations[i] = one->deviations[i % deviations];
    }
    return one->order && !one->channels
               ? weft_refuse("one MEAN and one STD hold for all channels; leave out %s", at + 1)
               : NULL;
}

static bool changes_nothing(const weft_normalization *one) {
    return !one->channels && one->mean == 0 && one->deviation == 1;
}

weft_status weft_normalizations_parse(weft_arena *arena, weft_strings texts,
                                      weft_normalizations *parsed) {
    parsed->count = texts.count;
    WEFT_TRY_NEW(arena, parsed->items, texts.count);
    for (int i = 0; i < texts.count; i++) {
        const char *text = texts.items[i], *equals = strrchr(text, '=');
        weft_normalization *one = &parsed->items[i];
        WEFT_TRY(weft_within(read_numbers(arena, equals ? equals + 1 : "", one),
                             "--normalize %.80s%s", text, strlen(text) > 80 ? "..." : ""));
        WEFT_TRY_POINTER(one->name = weft_arena_printf(arena, "%.*s", (int)(equals - text), text));
    }
    return NULL;
}

weft_status weft_normalization_find(weft_normalizations all, const char *name, weft_dtype dtype,
                                    const weft_normalization **found) {
    *found = NULL;
    for (int i = 0; i < all.count; i++)
        if (!strcmp(all.items[i].name, name) && !changes_nothing(&all.items[i]))
            *found = &all.items[i];
    if (*found && !weft_dtype_is_float(dtype))
        return weft_refuse("--normalize: \"%s\" is read as %s, not as floating-point numbers; a "
                           "MEAN,STD of 0,1 feeds it as it is",
                           name, weft_dtype_name(dtype));
    return NULL;
}

/* The array that this entry of the metadata is about, or NULL if the entry is of another kind. */
static const char *recorded_name(const weft_onnx_property *entry) {
    return strncmp(entry->key, KEY, strlen(KEY)) ? NULL : entry->key + strlen(KEY);
}

static bool is_input(const weft_onnx_model *model, const char *name) {
    for (int i = 0; i < model->input_count; i++)
        if (!strcmp(model->inputs[i].name, name))
            return true;
    return false;
}

static const char *marked_label(const weft_onnx_property *entry) {
    return strncmp(entry->key, LABEL_KEY, strlen(LABEL_KEY)) ? NULL
                                                             : entry->key + strlen(LABEL_KEY);
}

static bool is_label(const weft_onnx_model *model, const char *name) {
    for (int i = 0; i < model->property_count; i++) {
        const char *marked = marked_label(&model->properties[i]);
        if (marked && !strcmp(marked, name))
            return true;
    }
    return !strcmp(name, WEFT_LABEL_NAME);
}

static weft_status note_record(weft_arena *arena, weft_onnx_model *model,
                               const weft_onnx_property *entry) {
    const char *name = recorded_name(entry);
    if (!name || !weft_passes(read_numbers(arena, entry->value, &(weft_normalization){0})))
        return weft_refuse("%s: its metadata has \"%s\" = \"%s\", but this version of weft reads "
                           "only \"" KEY "NAME\" = \"MEAN,STD\" with a positive STD",
                           model->path, entry->key, entry->value);
    bool is_target = is_label(model, name) && !is_input(model, name);
    return weft_intent_note(
        arena, model, weft_arena_printf(arena, "%s %s", is_target ? "array" : "input", name),
        weft_arena_printf(arena, "is fed as by --normalize %s=%s%s", name, entry->value,
                          is_target ? ", so the output is in normalized units" : ""),
        "the model's metadata");
}

weft_status weft_intent_find_normalization(weft_arena *arena, weft_onnx_model *model) {
    for (int i = 0; i < model->property_count; i++)
        if (!strncmp(model->properties[i].key, KEY_OF_ANY_VERSION, strlen(KEY_OF_ANY_VERSION)))
            WEFT_TRY(note_record(arena, model, &model->properties[i]));
    return NULL;
}

static weft_status check_flag_name(const weft_onnx_model *model, const weft_normalization *flag,
                                   weft_strings labels) {
    weft_guess guess = {.typed = flag->name};
    for (int i = 0; i < model->input_count + labels.count; i++) {
        const char *known =
            i < model->input_count ? model->inputs[i].name : labels.items[i - model->input_count];
        if (!strcmp(flag->name, known))
            return NULL;
        weft_guess_consider(&guess, known);
    }
    for (int i = 0; i < model->property_count && changes_nothing(flag); i++) {
        const char *recorded = recorded_name(&model->properties[i]);
        if (recorded && !strcmp(recorded, flag->name)) /* the flag removes that record */
            return NULL;
    }
    return weft_refuse("--normalize: %s has no input \"%s\"%s; `weft inspect` lists the inputs",
                       model->path, flag->name, WEFT_GUESS_TEXT(&guess));
}

/* The answer so far, as flags and as the model's new metadata. */
typedef struct choice {
    weft_arena *arena;
    weft_table flagged; /* the names that flags give */
    const char **texts;
    weft_onnx_property *properties;
    int text_count, property_count;
} choice;

static weft_status take_flag(choice *c, const weft_onnx_model *model, const char *text,
                             weft_normalization *flag) {
    if (weft_table_find(&c->flagged, flag->name))
        return weft_refuse("--normalize is given twice for \"%s\"; give it once", flag->name);
    WEFT_TRY(weft_table_name(c->arena, &c->flagged, flag->name, flag));
    WEFT_TRY_APPEND(c->arena, c->texts, c->text_count, text);
    if (changes_nothing(flag))
        return NULL;
    weft_onnx_property entry = {weft_arena_printf(c->arena, KEY "%s", flag->name),
                                weft_arena_string(c->arena, strrchr(text, '=') + 1)};
    WEFT_TRY_POINTER(entry.key && entry.value);
    WEFT_TRY_APPEND(c->arena, c->properties, c->property_count, entry);
    if (is_input(model, flag->name) || !strcmp(flag->name, WEFT_LABEL_NAME))
        return NULL;
    weft_onnx_property mark = {weft_arena_printf(c->arena, LABEL_KEY "%s", flag->name), "1"};
    WEFT_TRY_POINTER(mark.key);
    WEFT_TRY_APPEND(c->arena, c->properties, c->property_count, mark);
    return NULL;
}

static weft_status take_property(choice *c, const weft_onnx_model *model,
                                 const weft_onnx_property *entry) {
    const char *name = recorded_name(entry);
    const char *subject = name ? name : marked_label(entry);
    if (subject && weft_table_find(&c->flagged, subject))
        return NULL;
    WEFT_TRY_APPEND(c->arena, c->properties, c->property_count, *entry);
    if (!name)
        return NULL;
    if (!is_input(model, name) && !is_label(model, name))
        return weft_refuse("%s was trained with \"%s\" normalized by %s, but has no such input "
                           "now; give --normalize for its new name, and a MEAN,STD of 0,1 for the "
                           "old name",
                           model->path, name, entry->value);
    const char *text = weft_arena_printf(c->arena, "%s=%s", name, entry->value);
    WEFT_TRY_POINTER(text);
    WEFT_TRY_APPEND(c->arena, c->texts, c->text_count, text);
    return NULL;
}

weft_status weft_intent_choose_normalization(weft_arena *arena, weft_onnx_model *model,
                                             weft_strings flags, const weft_strings *labels,
                                             weft_strings *chosen) {
    choice c = {.arena = arena};
    weft_normalizations parsed;
    WEFT_TRY(weft_normalizations_parse(arena, flags, &parsed));
    for (int i = 0; i < flags.count; i++) {
        WEFT_TRY(labels ? check_flag_name(model, &parsed.items[i], *labels) : NULL);
        WEFT_TRY(take_flag(&c, model, flags.items[i], &parsed.items[i]));
    }
    for (int i = 0; i < model->property_count; i++)
        WEFT_TRY(take_property(&c, model, &model->properties[i]));
    model->properties = c.properties;
    model->property_count = c.property_count;
    *chosen = (weft_strings){c.texts, c.text_count};
    return NULL;
}
