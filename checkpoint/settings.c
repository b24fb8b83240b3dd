/* The table of settings. Filling, showing and comparing them go by the field's type, which
 * protobuf-c describes at run time, so a setting needs no code beyond its row. The row of a new
 * flag needs `absent`. */
#include "checkpoint/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/c_locale.h"
#include "core/channel_order.h"
#include "core/fingerprint.h"

/* Whether a resume may change a setting. */
typedef enum resume_rule {
    FIXED,
    ADJUSTABLE, /* it steers the steps to come, and the stored state keeps its meaning */
    ADJUSTABLE_UNTIL_BEST_MODEL,
} resume_rule;

typedef struct setting {
    const char *name; /* in messages and the report; it is not stored */
    resume_rule rule;
    size_t offset;                                       /* in weft_settings */
    size_t source_offset, source_size;                   /* in weft_settings_source */
    bool (*applies)(const weft_settings_source *source); /* NULL if it always does */
    const char *unit;                                    /* shown after the number; may be NULL */
    const char *zero; /* shown in place of a 0 that means "not given"; may be NULL */
    /* For a setting that older checkpoints lack, though their runs did without it. It is stored
     * only if it is not 0 or NULL, and a resume compares this text in place of an absent one. So
     * adding or dropping the flag is a change, and older runs keep their identity. */
    const char *absent;
} setting;

static bool reads_files(const weft_settings_source *source) {
    return source->data;
}

static bool has_own_delta(const weft_settings_source *source) {
    return source->options.huber_delta != 1;
}

static bool has_momentum(const weft_settings_source *source) {
    return weft_optimizer_has_momentum(&source->optimizer.update);
}

static bool rate_falls(const weft_settings_source *source) {
    return source->optimizer.schedule != WEFT_SCHEDULE_CONSTANT;
}

#define SIZE_OF(type, member) (int)sizeof(__typeof__(((type *)0)->member))

/* The field of weft_settings is a copy of this member of weft_settings_source. The array's size is
 * negative, so the row does not compile, unless the two have one size or the member is a bool. */
#define FIELD(field, member)                                                                       \
    .offset = offsetof(weft_settings, field),                                                      \
    .source_offset = offsetof(weft_settings_source, member),                                       \
    .source_size =                                                                                 \
        COPIED_SIZE(SIZE_OF(weft_settings, field), SIZE_OF(weft_settings_source, member))
#define COPIED_SIZE(to, from) sizeof(char[(to) == (from) || (from) == sizeof(bool) ? (from) : -1])

#define LEFT_OUT "left out"

static const setting table[] = {
    /* The model and its data */
    {"the model", FIXED, FIELD(model, model)},
    {"--data", FIXED, FIELD(data, data)},
    {"--val-data", ADJUSTABLE_UNTIL_BEST_MODEL, FIELD(validation_data, validation_data)},
    {"--batch", FIXED, FIELD(batch, options.batch), .applies = reads_files},
    {"--no-shuffle", FIXED, FIELD(shuffle, options.shuffle), .applies = reads_files},
    {"--normalize", FIXED, FIELD(normalize, normalize)},
    {"--augment", FIXED, FIELD(augment, augment), .absent = LEFT_OUT},
    {"--whole", FIXED, FIELD(whole, whole), .applies = reads_files, .absent = LEFT_OUT},
    {"--seed", FIXED, FIELD(seed, options.seed)},
    /* The loss */
    {"--loss", FIXED, FIELD(loss, options.loss)},
    {"--output", FIXED, FIELD(output, options.output)},
    {"--output-holds", FIXED, FIELD(output_holds, options.output_holds)},
    {"--class-axis", FIXED, FIELD(class_axis, options.class_axis), .zero = LEFT_OUT},
    {"--class-weights", FIXED, FIELD(class_weights, class_weights), .absent = LEFT_OUT},
    {"--label-smoothing", FIXED, FIELD(label_smoothing, options.label_smoothing), .absent = "0"},
    {"--pos-weight", FIXED, FIELD(positive_weights, positive_weights), .absent = LEFT_OUT},
    {"--huber-delta", FIXED, FIELD(huber_delta, options.huber_delta), .applies = has_own_delta,
     .absent = "1"},
    {"--add-loss", FIXED, FIELD(added_losses, added_losses), .absent = LEFT_OUT},
    /* How the model trains */
    {"--batch-norm", FIXED, FIELD(batch_norm, options.batch_norm)},
    {"--eval-random", FIXED, FIELD(eval_random, eval_random)},
    {"what trains (--freeze, --train)", FIXED, FIELD(parameters, parameters)},
    {"--optimizer", FIXED, FIELD(optimizer, options.optimizer)},
    {"--momentum", FIXED, FIELD(momentum, optimizer.update.momentum), .applies = has_momentum},
    {"--betas", FIXED, FIELD(betas, betas)},
    {"--ema", FIXED, FIELD(ema_decay, optimizer.ema_decay), .absent = LEFT_OUT},
    /* What steers the steps to come */
    {"--lr", ADJUSTABLE, FIELD(learning_rate, optimizer.learning_rate)},
    {"--weight-decay", ADJUSTABLE, FIELD(weight_decay, optimizer.update.weight_decay)},
    {"--group", ADJUSTABLE, FIELD(groups, groups), .absent = LEFT_OUT},
    {"--eps", ADJUSTABLE, FIELD(epsilon, optimizer.update.epsilon)},
    {"--sparse-update", ADJUSTABLE, FIELD(sparse_update, options.sparse_update)},
    {"--clip-norm", ADJUSTABLE, FIELD(clip_norm, optimizer.clip_norm)},
    {"--warmup", ADJUSTABLE, FIELD(warmup, optimizer.warmup)},
    {"--schedule", ADJUSTABLE, FIELD(schedule, optimizer.schedule)},
    {"the schedule's length", ADJUSTABLE, FIELD(schedule_steps, options.steps),
     .applies = rate_falls, .unit = " steps"},
    {"--patience", ADJUSTABLE, FIELD(patience, options.patience), .absent = LEFT_OUT},
};

#define AT(type, message, offset) (*(type *)((char *)(message) + (offset)))

static const ProtobufCFieldDescriptor *field_of(const setting *row) {
    const ProtobufCFieldDescriptor *field = weft__pb__checkpoint__settings__descriptor.fields;
    while (field->offset != row->offset)
        field++;
    return field;
}

/* A number has a has_ flag, and a string or a message is absent if it is NULL. */
static bool is_present(const weft_settings *settings, const ProtobufCFieldDescriptor *field) {
    return field->quantifier_offset ? AT(protobuf_c_boolean, settings, field->quantifier_offset)
                                    : AT(void *, settings, field->offset) != NULL;
}

static bool is_stored(const weft_settings_source *source, const setting *row) {
    static const char zeros[sizeof(uint64_t)];
    const void *given = &AT(char, source, row->source_offset);
    if (row->applies && !row->applies(source))
        return false;
    if (!row->absent)
        return true;
    return field_of(row)->type == PROTOBUF_C_TYPE_DOUBLE
               ? *(const double *)given != 0 /* nor -0 */
               : memcmp(given, zeros, row->source_size) != 0;
}

weft_settings weft_settings_from(const weft_settings_source *source) {
    weft_settings settings = WEFT_NO_SETTINGS;
    for (const setting *row = table; row < table + WEFT_COUNT_OF(table); row++) {
        const ProtobufCFieldDescriptor *field = field_of(row);
        if (!is_stored(source, row))
            continue;
        if (field->type == PROTOBUF_C_TYPE_BOOL)
            AT(protobuf_c_boolean, &settings, row->offset) = AT(bool, source, row->source_offset);
        else
            memcpy(&AT(char, &settings, row->offset), &AT(char, source, row->source_offset),
                   row->source_size);
        if (field->quantifier_offset)
            AT(protobuf_c_boolean, &settings, field->quantifier_offset) = true;
    }
    return settings;
}

weft_status weft_settings_add_normalization(weft_arena *arena, weft_normalize_setting *list,
                                            const char *array, double mean, double deviation) {
    int count = (int)list->n_items, at = 0;
    while (at < count && strcmp(list->items[at]->array, array) != 0)
        at++;
    if (at == count) {
        WEFT_TRY_APPEND(arena, list->items, count, NULL);
        WEFT_TRY_NEW(arena, list->items[at], 1);
        list->n_items++;
    }
    *list->items[at] = (Weft__Pb__Checkpoint__Normalization){
        WEFT_MESSAGE(normalization), (char *)array, .mean = mean, .deviation = deviation};
    return NULL;
}

/* 15 digits give back a number as it was typed, unless it was typed with more. */
static int digits_to_read_back(double number) {
    char text[32];
    locale_t callers = weft_enter_c_locale();
    (void)snprintf(text, sizeof text, "%.15g", number);
    int digits = strtod(text, NULL) == number ? 15 : 17;
    weft_leave_c_locale(callers);
    return digits;
}

/* A:B:C, or NULL if memory runs out. */
static const char *spell_numbers(weft_arena *arena, const double *numbers, size_t count) {
    const size_t longest = 32; /* of a number and its colon */
    char *text = weft_arena_alloc(arena, (int64_t)count + 1, longest), *end = text;
    locale_t callers = weft_enter_c_locale();
    for (size_t i = 0; text && i < count; i++)
        end += snprintf(end, longest, "%s%.*g", i ? ":" : "", digits_to_read_back(numbers[i]),
                        numbers[i]);
    weft_leave_c_locale(callers);
    return text;
}

static const char *spell_normalization(weft_arena *arena,
                                       const Weft__Pb__Checkpoint__Normalization *one) {
    const char *order = weft_channel_order_name((weft_channel_order)one->order);
    const char *means = one->n_means ? spell_numbers(arena, one->means, one->n_means)
                                     : spell_numbers(arena, &one->mean, 1);
    const char *deviations = one->n_deviations
                                 ? spell_numbers(arena, one->deviations, one->n_deviations)
                                 : spell_numbers(arena, &one->deviation, 1);
    return means && deviations ? weft_arena_printf(arena, "%s=%s,%s%s%s", one->array, means,
                                                   deviations, *order ? "," : "", order)
                               : NULL;
}

weft_status weft_settings_normalize_flags(weft_arena *arena, const weft_normalize_setting *list,
                                          weft_strings *flags) {
    const char **items;
    int count = list ? (int)list->n_items : 0;
    WEFT_TRY_NEW(arena, items, count);
    for (int i = 0; i < count; i++)
        WEFT_TRY_POINTER(items[i] = spell_normalization(arena, list->items[i]));
    *flags = (weft_strings){items, count};
    return NULL;
}

/* A setting's value. Two values are the same if their keys are. */
typedef struct value {
    const char *text; /* NULL if memory ran out */
    uint64_t key;
} value;

static value of_text(const char *text) {
    return (value){text, text ? weft_checksum(text, strlen(text), 0) : 0};
}

static value of_integer(weft_arena *arena, int64_t number, const char *unit) {
    return (value){weft_arena_printf(arena, "%" PRId64 "%s", number, unit ? unit : ""),
                   (uint64_t)number};
}

/* A value that a newer weft has added is shown as its number. */
static value of_enum(weft_arena *arena, const ProtobufCEnumDescriptor *type, int number) {
    const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, number);
    if (!known)
        return of_integer(arena, number, NULL);
    char *text = weft_arena_string(arena, strchr(known->name, '_') + 1);
    for (char *c = text; c && *c; c++)
        *c = (char)(*c == '_' ? '-' : *c | 0x20); /* tolower would obey the locale */
    return (value){text, (uint64_t)number};
}

static const char *join(weft_arena *arena, weft_strings items, const char *separator) {
    const char *text = items.count ? items.items[0] : "none";
    for (int i = 1; text && i < items.count; i++)
        text = weft_arena_printf(arena, "%s%s%s", text, separator, items.items[i]);
    return text;
}

/* The key is a sum, so the order of the arrays does not matter. */
static value of_normalizations(weft_arena *arena, const weft_normalize_setting *list) {
    weft_strings flags;
    if (!weft_passes(weft_settings_normalize_flags(arena, list, &flags)))
        return (value){0};
    value all = {join(arena, flags, " "), 0};
    for (int i = 0; i < flags.count; i++)
        all.key += of_text(flags.items[i]).key;
    return all;
}

/* There may be one for each word of a vocabulary, so the text has only the first few. */
static value of_numbers(weft_arena *arena, const weft_numbers_setting *list) {
    const size_t most = 16;
    value all = {"", weft_checksum(list->items, list->n_items * sizeof *list->items, 0)};
    for (size_t i = 0; all.text && i < list->n_items && i < most; i++)
        all.text = weft_arena_printf(arena, "%s%s%.15g", all.text, i ? "," : "", list->items[i]);
    if (all.text && list->n_items > most)
        all.text = weft_arena_printf(arena, "%s and %zu more", all.text, list->n_items - most);
    return all;
}

static value of_message(weft_arena *arena, const void *type, const void *message) {
    if (type == &weft__pb__checkpoint__numbers__descriptor)
        return of_numbers(arena, message);
    if (type == &weft__pb__checkpoint__files__descriptor) {
        const weft_files_setting *files = message;
        return (value){files->more_paths ? weft_arena_printf(arena, "%s and %" PRIu32 " more",
                                                             files->first_path, files->more_paths)
                                         : files->first_path,
                       files->fingerprint};
    }
    if (type == &weft__pb__checkpoint__parameters__descriptor) {
        const weft_parameters_setting *set = message;
        return (value){weft_arena_printf(arena, "%" PRIu32 " tensors", set->count),
                       set->fingerprint};
    }
    if (type == &weft__pb__checkpoint__betas__descriptor) {
        const weft_betas_setting *betas = message;
        return of_text(weft_arena_printf(arena, "%.15g,%.15g", betas->beta1, betas->beta2));
    }
    if (type == &weft__pb__checkpoint__strings__descriptor) {
        const weft_strings_setting *list = message;
        weft_strings items = {(const char *const *)list->items, (int)list->n_items};
        return of_text(join(arena, items, ", "));
    }
    return of_normalizations(arena, message);
}

/* Real numbers are compared to 15 digits, which is all that version 1 stored. */
static value of_field(weft_arena *arena, const weft_settings *settings, const setting *row) {
    const ProtobufCFieldDescriptor *field = field_of(row);
    const void *at = &AT(char, settings, row->offset);
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL: {
        bool is_on = *(const protobuf_c_boolean *)at;
        bool is_on_by_default =
            field->default_value && *(const protobuf_c_boolean *)field->default_value;
        return (value){is_on == is_on_by_default ? LEFT_OUT : "given", is_on};
    }
    case PROTOBUF_C_TYPE_ENUM:
        return of_enum(arena, field->descriptor, *(const int *)at);
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
        return of_integer(arena, *(const int32_t *)at, row->unit);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
        return of_integer(arena, *(const int64_t *)at, row->unit);
    case PROTOBUF_C_TYPE_UINT64:
        return of_text(weft_arena_printf(arena, "%" PRIu64, *(const uint64_t *)at));
    case PROTOBUF_C_TYPE_DOUBLE:
        return of_text(weft_arena_printf(arena, "%.15g", *(const double *)at));
    case PROTOBUF_C_TYPE_STRING:
        return of_text(*(const char *const *)at);
    case PROTOBUF_C_TYPE_MESSAGE:
        return of_message(arena, field->descriptor, *(const void *const *)at);
    default:
        return (value){0};
    }
}

/* out->text is NULL if the setting is absent. */
static weft_status read_value(weft_arena *arena, const weft_settings *settings, const setting *row,
                              value *out) {
    *out = (value){0};
    if (!is_present(settings, field_of(row)))
        return NULL;
    *out = of_field(arena, settings, row);
    if (row->zero && out->text && !strcmp(out->text, "0"))
        out->text = row->zero;
    return out->text ? NULL : weft_out_of_memory();
}

weft_status weft_settings_describe(weft_arena *arena, const weft_settings *settings,
                                   const weft_setting_text **list, int *count) {
    weft_setting_text *items;
    WEFT_TRY_NEW(arena, items, WEFT_COUNT_OF(table));
    *list = items;
    *count = 0;
    for (const setting *row = table; row < table + WEFT_COUNT_OF(table); row++) {
        value one;
        WEFT_TRY(read_value(arena, settings, row, &one));
        if (one.text)
            items[(*count)++] = (weft_setting_text){row->name, one.text};
    }
    return NULL;
}

static weft_status add_change(weft_arena *arena, const char *name, const char *was, const char *is,
                              const char **list) {
    const char *separator = **list ? "; " : "";
    *list = strcmp(was, is) != 0
                ? weft_arena_printf(arena, "%s%s%s was %s, and is now %s", *list, separator, name,
                                    was, is)
                : weft_arena_printf(arena, "%s%s%s (%s) has changed", *list, separator, name, is);
    return *list ? NULL : weft_out_of_memory();
}

/* What a resume compares. A caller that feeds its own batches has no flags about files to drop. */
static weft_status read_compared(weft_arena *arena, const weft_settings *settings,
                                 const setting *row, value *out) {
    WEFT_TRY(read_value(arena, settings, row, out));
    if (!out->text && (settings->data || row->applies != reads_files))
        *out = of_text(row->absent);
    return NULL;
}

weft_status weft_settings_compare(weft_arena *arena, const weft_settings *before,
                                  const weft_settings *now, bool has_best_model,
                                  weft_changes *changes) {
    *changes = (weft_changes){"", ""};
    for (const setting *row = table; row < table + WEFT_COUNT_OF(table); row++) {
        value was, is;
        WEFT_TRY(read_compared(arena, before, row, &was));
        WEFT_TRY(read_compared(arena, now, row, &is));
        bool is_allowed = row->rule == ADJUSTABLE ||
                          (row->rule == ADJUSTABLE_UNTIL_BEST_MODEL && !has_best_model);
        if (was.text && is.text && was.key != is.key)
            WEFT_TRY(add_change(arena, row->name, was.text, is.text,
                                is_allowed ? &changes->allowed : &changes->forbidden));
    }
    return NULL;
}

weft_status weft_settings_identify(const weft_settings *settings, uint64_t *identity) {
    weft_arena scratch = {0};
    weft_status status = NULL;
    *identity = 0;
    for (const setting *row = table; !status && row < table + WEFT_COUNT_OF(table); row++) {
        value one;
        status = read_value(&scratch, settings, row, &one);
        if (one.text && row->rule == FIXED)
            *identity += weft_checksum(&one.key, sizeof one.key, field_of(row)->id);
    }
    weft_arena_release(&scratch);
    return status;
}
