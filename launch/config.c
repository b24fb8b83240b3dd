/* Reading and writing settings as JSON. */
#include "launch/config.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch/hints.h"

enum {
    CONFIG_VERSION = 1,
    MOST_CONFIG_BYTES = 1 << 24
};

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

void weft_give_flag(weft_request *request, const weft_flag *flag, const char *text) {
    flag->read(request, flag, text);
    if (weft_request_append(request, &request->given_flags, flag->name))
        weft_request_append(request, &request->given_texts, text);
}

static bool is_among(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (!strcmp(names[i], name))
            return true;
    return false;
}

bool weft_flag_was_given(const weft_request *request, const char *name) {
    return is_among(name, request->given_flags.items, request->given_flags.count);
}

/* `weft plan` takes every flag of `weft train`. */
static bool is_taken(const weft_request *request, const weft_flag *flag) {
    return flag->commands & (request->command | WEFT_COMMAND_TRAIN) &&
           strcmp(flag->name, "config") != 0 && strcmp(flag->name, "help") != 0;
}

static const weft_flag *find_flag(const weft_request *request, const char *name) {
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (is_taken(request, flag) && !strcmp(flag->name, name))
            return flag;
    return NULL;
}

/* With 17 digits, 0.003 would be shown as 0.0030000000000000001. */
#define SHORT_DIGITS JSON_REAL_PRECISION(15)

static bool is_short(const json_t *number) {
    char *text = json_dumps(number, JSON_ENCODE_ANY | SHORT_DIGITS);
    json_t *again = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    bool is_equal = json_equal(number, again);
    json_decref(again);
    free(text);
    return is_equal;
}

/* ---- Reading ---- */

/* Prints a value as it would be typed. A list is typed with commas, as in --betas 0.9,0.99. */
static bool spell(const json_t *value, bool takes_list, FILE *out) {
    if (json_is_string(value))
        return fputs(json_string_value(value), out) >= 0;
    if (json_is_number(value))
        return !json_dumpf(value, out, JSON_ENCODE_ANY | (is_short(value) ? SHORT_DIGITS : 0));
    bool spelled = takes_list && json_is_array(value);
    for (size_t i = 0; spelled && i < json_array_size(value); i++)
        spelled = (!i || fputc(',', out) != EOF) && spell(json_array_get(value, i), false, out);
    return spelled;
}

/* The request owns the text. It is NULL, with a problem recorded, for a value of another kind. */
static const char *text_of(weft_request *request, const char *key, const json_t *value,
                           bool takes_list) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    bool spelled = out && spell(value, takes_list, out);
    if (out && !fclose(out) && !spelled)
        weft_request_refuse(request, "\"%s\" must be a text or a number, as it would be typed",
                            key);
    return weft_request_own(request, text) && spelled ? text : NULL;
}

static void read_value(weft_request *request, const weft_flag *flag, const json_t *value) {
    bool repeats = flag->read == weft_read_list && json_is_array(value);
    if (!flag->value) {
        if (!json_is_boolean(value))
            weft_request_refuse(request, "\"%s\" must be true or false", flag->name);
        else if (json_is_true(value))
            weft_give_flag(request, flag, NULL);
        return;
    }
    for (size_t i = 0; i < (repeats ? json_array_size(value) : 1); i++) {
        const char *text =
            text_of(request, flag->name, repeats ? json_array_get(value, i) : value, !repeats);
        if (text)
            weft_give_flag(request, flag, text);
    }
}

static void refuse_key(weft_request *request, const char *key, const char *name) {
    weft_candidates known = {0};
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (is_taken(request, flag))
            known.names[known.count++] = flag->name;
    weft_request_refuse(
        request, "\"%.100s\" is no setting%s; the keys are flags of `weft train`", key,
        weft_hint_new("did you mean \"", weft_guess_word(name, &known), "\"?").text);
}

/* `typed` counts the flags of the command line, which come first among those given. */
static void read_setting(weft_request *request, int typed, const char *name, const char *key,
                         const json_t *value) {
    const weft_flag *flag = find_flag(request, name);
    if (!strcmp(name, "version")) {
        if (json_integer_value(value) != CONFIG_VERSION)
            weft_request_refuse(request, "its \"version\" is not %d, which weft %s reads",
                                CONFIG_VERSION, weft_version());
    } else if (!strcmp(name, "model")) {
        if (!request->options.model && !json_is_null(value))
            request->options.model = text_of(request, name, value, false);
    } else if (!flag) {
        refuse_key(request, key, name);
    } else if (!json_is_null(value) && !is_among(name, request->given_flags.items, typed)) {
        read_value(request, flag, value);
    }
}

/* A key may be spelled as the flag is, with or without its dashes, or as Python's keyword. */
static void read_settings(weft_request *request, json_t *settings) {
    int typed = request->given_flags.count;
    json_t *seen = json_object(), *value;
    const char *key;
    json_object_foreach(settings, key, value) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s", key + strspn(key, "-"));
        for (char *c = name; *c; c++)
            *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
        if (json_object_get(seen, name))
            weft_request_refuse(request, "\"%s\" is given twice", name);
        json_object_set_new(seen, name, json_true());
        read_setting(request, typed, name, key, value);
    }
    json_decref(seen);
}

static json_t *parse(weft_request *request, const char *text, size_t size) {
    size_t mark = sizeof BYTE_ORDER_MARK - 1;
    mark = size >= mark && !memcmp(text, BYTE_ORDER_MARK, mark) ? mark : 0;
    json_error_t error;
    json_t *settings = json_loadb(text + mark, size - mark, JSON_REJECT_DUPLICATES, &error);
    if (!settings)
        weft_request_refuse(request, "line %d: %s; expected JSON in UTF-8, such as {\"lr\": 0.01}",
                            error.line, error.text);
    else if (!json_is_object(settings))
        weft_request_refuse(request, "found a list, expected an object such as {\"lr\": 0.01}");
    return settings;
}

static json_t *load(weft_request *request) {
    char *text = malloc(MOST_CONFIG_BYTES + 1);
    FILE *file = text ? fopen(request->config, "re") : NULL;
    size_t size = file ? fread(text, 1, MOST_CONFIG_BYTES + 1, file) : 0;
    json_t *settings = NULL;
    if (!file || ferror(file))
        weft_request_refuse(request, "%s", strerror(errno));
    else if (size > MOST_CONFIG_BYTES)
        weft_request_refuse(request, "it is larger than %d MiB", MOST_CONFIG_BYTES >> 20);
    else
        settings = parse(request, text, size);
    if (file)
        (void)fclose(file);
    free(text);
    return settings;
}

void weft_config_read(weft_request *request) {
    if (!request->config || request->problem[0])
        return;
    json_t *settings = load(request);
    if (json_is_object(settings))
        read_settings(request, settings);
    json_decref(settings);
    if (!request->problem[0])
        return;
    char problem[sizeof request->problem];
    memcpy(problem, request->problem, sizeof problem);
    request->problem[0] = '\0';
    weft_request_refuse(request, "--config %.100s: %s", request->config, problem);
}

/* ---- Writing ---- */

/* These say what one job does with a folder. Kept, they would make a repetition replace the run. */
static const char *const of_one_job[] = {"out", "resume", "overwrite", "max-time", "trace"};

static json_t *value_of(const weft_flag *flag, const char *text) {
    if (!flag->value)
        return json_true();
    json_t *number = flag->read == weft_read_text ? NULL : json_loads(text, JSON_DECODE_ANY, NULL);
    if (json_is_number(number) && is_short(number))
        return number;
    json_decref(number);
    return json_string(text);
}

static bool write_setting(json_t *settings, const weft_flag *flag, const char *text) {
    if (flag->read != weft_read_list)
        return !json_object_set_new(settings, flag->name, value_of(flag, text));
    if (!json_object_get(settings, flag->name))
        json_object_set_new(settings, flag->name, json_array());
    return !json_array_append_new(json_object_get(settings, flag->name), json_string(text));
}

char *weft_config_text(const weft_request *request) {
    json_t *settings =
        json_pack("{si ss}", "version", CONFIG_VERSION, "model", request->options.model);
    bool whole = settings != NULL;
    for (int i = 0; whole && i < request->given_texts.count; i++) {
        const weft_flag *flag = find_flag(request, request->given_flags.items[i]);
        if (flag && !is_among(flag->name, of_one_job, sizeof of_one_job / sizeof *of_one_job))
            whole = write_setting(settings, flag, request->given_texts.items[i]);
    }
    char *text = whole ? json_dumps(settings, JSON_INDENT(2) | SHORT_DIGITS) : NULL;
    json_decref(settings);
    return text;
}
