/* Parsing a command line by the tables of commands and flags. */
#include "launch/parse.h"

#include <fnmatch.h>
#include <popt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch/config.h"
#include "launch/hints.h"

_Static_assert(WEFT_MOST_FLAGS <= WEFT_MOST_CANDIDATES, "every flag is a candidate for a hint");

static weft_hint hint_for_command(const char *word) {
    weft_candidates known = {0};
    for (const weft_command_def *command = weft_commands + 1; command->name; command++)
        known.names[known.count++] = weft_command_word(command);
    return weft_hint_new("did you mean \"", weft_guess_word(word, &known), "\"?");
}

/* The first command that takes a flag of exactly that name, or NULL. */
static const weft_command_def *owner_of(const char *name) {
    for (const weft_command_def *command = weft_commands; command->name; command++)
        for (const weft_flag *flag = weft_flags; flag->name; flag++)
            if (flag->commands & command->command && !strcmp(flag->name, name))
                return command;
    return NULL;
}

static weft_hint hint_for_flag(const weft_command_def *command, const char *word) {
    char name[64];
    word += strspn(word, "-");
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    weft_candidates known = {0};
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (flag->commands & command->command)
            known.names[known.count++] = flag->name;
    const char *meant = weft_guess_word(name, &known);
    const weft_command_def *owner = owner_of(name);
    if (owner && !(meant && !strcmp(meant, name)))
        return weft_hint_new("it is a flag of `", owner->name, "`");
    return weft_hint_new("did you mean --", meant, "?");
}

static const weft_command_def *find_command(weft_request *request, const char *word) {
    for (const weft_command_def *command = weft_commands + 1; command->name; command++)
        if (strcmp(weft_command_word(command), word) == 0)
            return command;

    weft_request_refuse(request, "no command \"%.200s\"%s; see `weft --help`", word,
                        hint_for_command(word).text);
    return weft_commands;
}

/* The entry of weft_flags[i] has the value i + 1, as popt gives 0 for a word that is not a flag. */
static void fill_popt_table(weft_command command, struct poptOption *table) {
    /* `weft plan` takes every flag of `weft train`, so a training command can be planned as it is.
     */
    command |= command == WEFT_COMMAND_PLAN ? WEFT_COMMAND_TRAIN : 0;
    for (int i = 0; weft_flags[i].name; i++)
        if (weft_flags[i].commands & command)
            *table++ = (struct poptOption){
                .longName = weft_flags[i].name,
                .shortName = strcmp(weft_flags[i].name, "help") == 0 ? 'h' : '\0',
                .argInfo = weft_flags[i].value ? POPT_ARG_STRING : POPT_ARG_NONE,
                .val = i + 1,
            };
}

static bool takes_files(const weft_flag *flag) {
    return flag && (!strcmp(flag->name, "data") || !strcmp(flag->name, "val-data"));
}

/* Reads an argument that is not a flag: the shell turns `--data *.npz` into one value and many such
 * arguments. `last` is the latest flag, or NULL. `late_model` says that the model came after it. */
static void read_word(weft_request *request, const weft_command_def *command, const weft_flag *last,
                      bool late_model, const char *word) {
    if (takes_files(last) && !late_model)
        weft_give_flag(request, last, word);
    else if (takes_files(last))
        weft_request_refuse(request,
                            "unexpected argument \"%.200s\" after the model \"%.200s\"; to give "
                            "--%s several files, put the model before it",
                            word, request->options.model, last->name);
    else if (last && last->read == weft_read_list)
        weft_request_refuse(request,
                            "unexpected argument \"%.200s\"; repeat --%s for each value, and quote "
                            "a pattern, so that the shell leaves it alone",
                            word, last->name);
    else
        weft_request_refuse(request, "unexpected argument \"%.200s\"; see `%s --help`", word,
                            command->name);
}

static bool mentions_config(int count, char **arguments) {
    for (int i = 1; i < count; i++)
        if (!strcmp(arguments[i], "--config") || !fnmatch("--config=*", arguments[i], 0))
            return true;
    return false;
}

/* With --config the line may have no model, so `--data *.npz` must not give it one. */
static bool may_be_model(bool has_config, const weft_flag *last, const char *word) {
    return !has_config || !takes_files(last) || !fnmatch("*.onnx", word, 0);
}

static void read_arguments(weft_request *request, const weft_command_def *command,
                           poptContext parser, bool has_config) {
    const weft_flag *last = NULL;
    bool late_model = false;
    int found = 0;
    while ((found = poptGetNextOpt(parser)) >= 0) {
        char *text = poptGetOptArg(parser);
        if (!weft_request_append(request, &request->owned, text)) {
            free(text);
            return;
        }
        if (found > 0) {
            last = &weft_flags[found - 1];
            weft_give_flag(request, last, text);
            late_model = false;
        } else if (command->takes_model && !request->options.model &&
                   may_be_model(has_config, last, text)) {
            request->options.model = text;
            late_model = true;
        } else {
            read_word(request, command, last, late_model, text);
        }
    }
    if (found == -1)
        return;
    const char *word = poptBadOption(parser, 0);
    weft_request_refuse(request, "%.200s: %s%s; see `%s --help`", word, poptStrerror(found),
                        found == POPT_ERROR_BADOPT ? hint_for_flag(command, word).text : "",
                        command->name);
}

static void check_complete(weft_request *request, const weft_command_def *command) {
    if (command->command == WEFT_COMMAND_NONE)
        weft_request_refuse(request, "no command given; see `weft --help`");
    if (command->takes_model && !request->options.model)
        weft_request_refuse(request, "no model given; usage: %s %s", command->name, command->usage);
    for (const char *const *name = command->required; *name; name++)
        for (int i = 0; weft_flags[i].name; i++)
            if (weft_flags[i].commands & command->command && !strcmp(weft_flags[i].name, *name) &&
                !weft_flag_was_given(request, *name))
                weft_request_refuse(request, "`%s` needs --%s %s", command->name, *name,
                                    weft_flags[i].value);
}

static void settle_loss_output(weft_request *request) {
    const char *by_loss = request->loss_output, *by_flag = request->options.output;
    if (!by_loss)
        return;
    if (by_flag && strcmp(by_loss, by_flag) != 0)
        weft_request_refuse(request, "--loss output:%.200s and --output %.200s disagree; give one",
                            by_loss, by_flag);
    request->options.output = by_loss;
}

void weft_request_parse(int count, char **arguments, weft_request *request) {
    *request = (weft_request){.options = WEFT_TRAIN_OPTIONS, .explain = WEFT_EXPLAIN_OPTIONS};
    int named = count > 1 && arguments[1][0] != '-';
    const weft_command_def *command = named ? find_command(request, arguments[1]) : weft_commands;
    request->command = command->command;

    struct poptOption table[WEFT_MOST_FLAGS] = {0};
    fill_popt_table(request->command, table);
    poptContext parser = poptGetContext("weft", count - named, (const char **)arguments + named,
                                        table, POPT_CONTEXT_ARG_OPTS);
    read_arguments(request, command, parser, mentions_config(count, arguments));
    poptFreeContext(parser);
    weft_config_read(request);

    request->explain.inference =
        request->command == WEFT_COMMAND_PLAN && !weft_flag_was_given(request, "loss");
    if ((request->command == WEFT_COMMAND_RUN || request->explain.inference) &&
        !weft_flag_was_given(request, "batch"))
        request->options.batch = WEFT_RUN_OPTIONS.batch;
    settle_loss_output(request);
    if (!request->help && !request->version && !request->document)
        check_complete(request, command);
}
