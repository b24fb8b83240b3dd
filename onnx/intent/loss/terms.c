/* Reading and checking the loss's flags, and --add-loss KIND,KEY=VALUE,... */
#include "onnx/intent/loss/terms.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/c_locale.h"
#include "core/spelling.h"

#define ADDED_LABEL_INPUT "@labels of term " /* and the term's index */

enum {
    MOST_ADDED = 256
};

static const char *const kinds[] = {[WEFT_LOSS_CROSS_ENTROPY] = "cross-entropy",
                                    [WEFT_LOSS_BCE] = "bce",
                                    [WEFT_LOSS_MSE] = "mse",
                                    [WEFT_LOSS_OUTPUT] = "output",
                                    [WEFT_LOSS_L1] = "l1",
                                    [WEFT_LOSS_HUBER] = "huber"};

static const char *const holdings[] = {[WEFT_HOLDS_AUTO] = "auto",
                                       [WEFT_HOLDS_LOGITS] = "logits",
                                       [WEFT_HOLDS_PROBABILITIES] = "probabilities"};

/* What an added term may set. From CLASS_WEIGHTS on, the main loss has a flag of the same name. */
typedef enum key {
    OUTPUT,
    LABEL,
    WEIGHT,
    CLASS_WEIGHTS,
    LABEL_SMOOTHING,
    POS_WEIGHT,
    HUBER_DELTA,
    CLASS_AXIS,
    OUTPUT_HOLDS,
    KEY_COUNT
} key;

static const char *const keys[KEY_COUNT] = {"output",        "label",           "weight",
                                            "class-weights", "label-smoothing", "pos-weight",
                                            "huber-delta",   "class-axis",      "output-holds"};

/* ---- Checking a term's options. `dashes` is "--" for flags, and "" for a term's keys. ---- */

/* The first that is given and that a loss of this kind lacks, or NULL. */
static const char *foreign_option(const weft_loss_options *options, weft_loss_kind kind,
                                  weft_loss_kind *owner) {
    const struct {
        bool is_given;
        key name;
        weft_loss_kind owner;
    } all[] = {{options->class_weights.count != 0, CLASS_WEIGHTS, WEFT_LOSS_CROSS_ENTROPY},
               {options->label_smoothing != 0, LABEL_SMOOTHING, WEFT_LOSS_CROSS_ENTROPY},
               {options->positive_weights.count != 0, POS_WEIGHT, WEFT_LOSS_BCE},
               {options->huber_delta != 0, HUBER_DELTA, WEFT_LOSS_HUBER}};
    for (int i = 0; i < WEFT_COUNT_OF(all); i++) {
        *owner = all[i].owner;
        if (all[i].is_given && kind != *owner)
            return keys[all[i].name];
    }
    return NULL;
}

/* The weights become float32, in which they must stay finite. */
static weft_status check_weights(const char *dashes, key name, weft_numbers weights) {
    bool has_positive = false;
    for (int i = 0; i < weights.count; i++) {
        if (!(weights.items[i] >= 0 && weights.items[i] <= 1e30))
            return weft_refuse("%s%s has %g, but a weight must be between 0 and 1e30", dashes,
                               keys[name], weights.items[i]);
        has_positive |= weights.items[i] > 0;
    }
    return name == CLASS_WEIGHTS && weights.count && !has_positive
               ? weft_refuse("%s%s are all 0, so no sample would count", dashes, keys[name])
               : NULL;
}

static weft_status check_options(const weft_loss_term *term, const char *dashes) {
    const weft_loss_options *options = &term->options;
    weft_loss_kind owner;
    const char *foreign = foreign_option(options, term->kind, &owner);
    if (foreign)
        return weft_refuse("%s%s is an option of %s, but the loss is %s; leave it out%s", dashes,
                           foreign, kinds[owner], kinds[term->kind],
                           *dashes ? ", or set it within an --add-loss of that kind" : "");
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1))
        return weft_refuse("%slabel-smoothing is %g, but must be between 0 and 1", dashes,
                           options->label_smoothing);
    if (!(options->huber_delta >= 0 && isfinite(options->huber_delta)))
        return weft_refuse("%shuber-delta is %g, but must be positive and finite", dashes,
                           options->huber_delta);
    WEFT_TRY(check_weights(dashes, CLASS_WEIGHTS, options->class_weights));
    return check_weights(dashes, POS_WEIGHT, options->positive_weights);
}

/* ---- Reading an added term ---- */

static weft_status read_word(weft_arena *arena, const char *text, const char *const *words,
                             int count, int *index) {
    weft_guess guess = {.typed = text};
    const char *list = "";
    for (*index = 0; *index < count; ++*index) {
        if (!strcmp(text, words[*index]))
            return NULL;
        weft_guess_consider(&guess, words[*index]);
        WEFT_TRY_POINTER(
            list = weft_arena_printf(arena, "%s%s%s", list, *index ? ", " : "", words[*index]));
    }
    return weft_refuse("found \"%s\"%s, expected one of %s", text, WEFT_GUESS_TEXT(&guess), list);
}

static weft_status read_number(const char *text, double *number) {
    *number = weft_number_in(text);
    return isfinite(*number) ? NULL : weft_refuse("found \"%s\", expected a finite number", text);
}

static weft_status read_numbers(weft_arena *arena, char *text, weft_numbers *list) {
    double *items = NULL, number;
    while (text) {
        WEFT_TRY(read_number(strsep(&text, ":"), &number));
        WEFT_TRY_APPEND(arena, items, list->count, number);
    }
    list->items = items;
    return NULL;
}

static weft_status read_class_axis(const char *text, int *axis) {
    double number;
    WEFT_TRY(read_number(text, &number));
    if (number == 0 || number != floor(number) || fabs(number) >= WEFT_MAX_RANK)
        return weft_refuse("found \"%s\", expected an axis other than 0, such as 1 or -1", text);
    *axis = (int)number;
    return NULL;
}

static weft_status read_value(weft_arena *arena, const weft_onnx_model *model, key name, char *text,
                              weft_loss_term *term) {
    weft_loss_options *options = &term->options;
    int word;
    switch (name) {
    case OUTPUT:
        return weft_onnx_find_output(model, text, &term->output);
    case LABEL:
        term->label = text;
        return NULL;
    case WEIGHT:
        return read_number(text, &term->weight);
    case CLASS_WEIGHTS:
        return read_numbers(arena, text, &options->class_weights);
    case LABEL_SMOOTHING:
        return read_number(text, &options->label_smoothing);
    case POS_WEIGHT:
        return read_numbers(arena, text, &options->positive_weights);
    case HUBER_DELTA:
        WEFT_TRY(read_number(text, &options->huber_delta));
        return options->huber_delta > 0 ? NULL : weft_refuse("it must be positive");
    case CLASS_AXIS:
        return read_class_axis(text, &term->class_axis);
    default:
        WEFT_TRY(read_word(arena, text, holdings, WEFT_COUNT_OF(holdings), &word));
        term->holds = (weft_output_holds)word;
        return NULL;
    }
}

static weft_status read_pair(weft_arena *arena, const weft_onnx_model *model, char *text,
                             bool *is_given, weft_loss_term *term) {
    const char *name = strsep(&text, "=");
    int index;
    if (!text || !*text)
        return weft_refuse("found \"%s\" without a value, expected KEY=VALUE between the commas; a "
                           "list has colons, as in class-weights=1:5:0.2",
                           name);
    WEFT_TRY(read_word(arena, name, keys, KEY_COUNT, &index));
    if (is_given[index])
        return weft_refuse("%s is given twice; give it once", name);
    is_given[index] = true;
    return weft_within(read_value(arena, model, (key)index, text, term), "%s", name);
}

/* Refuses a key that would have no effect on a term of this kind. */
static weft_status check_keys(const weft_loss_term *term, const bool *is_given) {
    if (term->kind == WEFT_LOSS_OUTPUT && is_given[LABEL])
        return weft_refuse("a term that is an output itself has no label; leave that out");
    if (!weft_loss_classifies(term->kind) && is_given[OUTPUT_HOLDS])
        return weft_refuse("only cross-entropy and bce have output-holds; leave it out");
    if (is_given[CLASS_AXIS] && term->kind != WEFT_LOSS_CROSS_ENTROPY &&
        term->options.positive_weights.count < 2)
        return weft_refuse("only cross-entropy, and bce with a list for pos-weight, have a "
                           "class-axis; leave it out");
    return check_options(term, "");
}

/* `term` has the defaults. */
static weft_status read_added(weft_arena *arena, const weft_onnx_model *model, const char *flag,
                              weft_loss_term *term) {
    bool is_given[KEY_COUNT] = {0};
    char *rest = weft_arena_string(arena, flag);
    int kind;
    WEFT_TRY_POINTER(rest);
    char *head = strsep(&rest, ",");
    if (!strncmp(head, "output:", strlen("output:"))) { /* as --loss spells it */
        head[strlen("output")] = '=';
        term->kind = WEFT_LOSS_OUTPUT;
        WEFT_TRY(read_pair(arena, model, head, is_given, term));
    } else {
        WEFT_TRY(read_word(arena, head, kinds, WEFT_COUNT_OF(kinds), &kind));
        term->kind = (weft_loss_kind)kind;
    }
    while (rest)
        WEFT_TRY(read_pair(arena, model, strsep(&rest, ","), is_given, term));
    WEFT_TRY(check_keys(term, is_given));
    if (term->kind == WEFT_LOSS_OUTPUT)
        return NULL;
    term->label = term->label ? term->label : WEFT_LABEL_NAME;
    WEFT_TRY_POINTER(term->label_input =
                         weft_arena_printf(arena, ADDED_LABEL_INPUT "%d", term->index));
    return NULL;
}

int weft_added_term_of_input(const char *name) {
    size_t length = strlen(ADDED_LABEL_INPUT);
    return strncmp(name, ADDED_LABEL_INPUT, length) ? -1 : (int)strtol(name + length, NULL, 10);
}

/* ---- All terms ---- */

static weft_status keep_numbers(weft_arena *arena, weft_numbers *list) {
    if (list->count)
        WEFT_TRY_POINTER(list->items =
                             weft_arena_copy(arena, list->items, list->count, sizeof(double)));
    return NULL;
}

static weft_status read_main(weft_arena *arena, const weft_onnx_model *model,
                             const weft_train_options *given, bool trains, weft_loss_term *term) {
    const char *label = given->loss == WEFT_LOSS_OUTPUT ? NULL : WEFT_LABEL_NAME;
    *term = (weft_loss_term){.kind = given->loss,
                             .label = label,
                             .label_input = label,
                             .weight = 1,
                             .class_axis = given->class_axis,
                             .holds = given->output_holds,
                             .options = {given->class_weights, given->label_smoothing,
                                         given->positive_weights, given->huber_delta}};
    weft_loss_kind owner; /* an output has no option, so any that is given is found */
    const char *option = given->added_losses.count
                             ? "add-loss"
                             : foreign_option(&term->options, WEFT_LOSS_OUTPUT, &owner);
    if (option && !trains)
        return weft_refuse("--%s is for training, but the model is opened for inference only; give "
                           "a loss, or leave it out",
                           option);
    WEFT_TRY(check_options(term, "--"));
    WEFT_TRY(keep_numbers(arena, &term->options.class_weights));
    WEFT_TRY(keep_numbers(arena, &term->options.positive_weights));
    return given->output ? weft_onnx_find_output(model, given->output, &term->output) : NULL;
}

weft_status weft_loss_terms_read(weft_arena *arena, const weft_onnx_model *model,
                                 const weft_train_options *options, bool trains,
                                 weft_loss_terms *terms) {
    weft_strings flags = options->added_losses;
    weft_loss_term *items;
    if (flags.count > MOST_ADDED)
        return weft_refuse("--add-loss is given %d times, but the limit is %d; add the terms up in "
                           "the model",
                           flags.count, MOST_ADDED);
    WEFT_TRY_NEW(arena, items, 1 + flags.count);
    WEFT_TRY(read_main(arena, model, options, trains, items));
    for (int i = 1; i <= flags.count; i++) {
        items[i] = (weft_loss_term){i, .output = items->output, .weight = 1};
        WEFT_TRY(weft_within(read_added(arena, model, flags.items[i - 1], &items[i]),
                             "--add-loss %s", flags.items[i - 1]));
    }
    *terms = (weft_loss_terms){items, 1 + flags.count};
    return NULL;
}

weft_status weft_loss_terms_labels(weft_arena *arena, weft_loss_terms terms, weft_strings *labels) {
    const char **names = NULL;
    int count = 0;
    for (int i = 0; i < terms.count; i++)
        if (terms.items[i].label)
            WEFT_TRY_APPEND(arena, names, count, terms.items[i].label);
    *labels = (weft_strings){names, count};
    return NULL;
}

weft_status weft_ask_for_terms(weft_onnx_model *model, weft_loss_terms terms, bool training) {
    int outputs[1 + MOST_ADDED], count = 0;
    for (int i = 0; i < terms.count; i++)
        if (training || weft_term_is_validated(model, &terms.items[i]))
            outputs[count++] = terms.items[i].output;
    return weft_onnx_ask_for_losses(model, (weft_onnx_outputs){outputs, count}, training);
}

/* ---- Spelling a term. `text` is NULL once memory has run out. ---- */

static const char *with_word(weft_arena *arena, const char *text, key name, const char *word) {
    return text && word ? weft_arena_printf(arena, "%s,%s=%s", text, keys[name], word) : text;
}

static const char *with_numbers(weft_arena *arena, const char *text, key name, weft_numbers list) {
    const size_t longest = 32; /* of a number and its colon */
    if (!list.count)
        return text;
    char *word = weft_arena_alloc(arena, list.count, longest), *end = word;
    locale_t callers = weft_enter_c_locale();
    for (int i = 0; word && i < list.count; i++)
        end += snprintf(end, longest, "%s%.15g", i ? ":" : "", list.items[i]);
    weft_leave_c_locale(callers);
    return word ? with_word(arena, text, name, word) : NULL;
}

/* 0 is the default, and is left out. */
static const char *with_number(weft_arena *arena, const char *text, key name, double number) {
    return with_numbers(arena, text, name, (weft_numbers){&number, number != 0});
}

const char *weft_loss_term_text(weft_arena *arena, const weft_onnx_model *model,
                                const weft_loss_term *term) {
    const weft_loss_options *options = &term->options;
    const char *text =
        with_word(arena, kinds[term->kind], OUTPUT, model->outputs[term->output].name);
    text = with_word(arena, text, LABEL, term->label);
    text = with_numbers(arena, text, WEIGHT, (weft_numbers){&term->weight, 1});
    text = with_numbers(arena, text, CLASS_WEIGHTS, options->class_weights);
    text = with_number(arena, text, LABEL_SMOOTHING, options->label_smoothing);
    text = with_numbers(arena, text, POS_WEIGHT, options->positive_weights);
    text =
        with_number(arena, text, HUBER_DELTA, options->huber_delta == 1 ? 0 : options->huber_delta);
    text = with_number(arena, text, CLASS_AXIS, term->class_axis);
    return with_word(arena, text, OUTPUT_HOLDS, term->holds ? holdings[term->holds] : NULL);
}
