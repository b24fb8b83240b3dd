/* Guessing at a word from its spelling, from its start, and from what other tools call things. */
#include "launch/hints.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "weft/names.h"

typedef struct candidates {
    const char *names[WEFT_MOST_FLAGS];
    int count;
} candidates;

static const struct {
    const char *elsewhere, *here;
} synonyms[] = {
    {"fit", "train"},        {"predict", "run"},      {"infer", "run"},
    {"learning-rate", "lr"}, {"learning_rate", "lr"}, {"wd", "weight-decay"},
    {"output-dir", "out"},   {"output_dir", "out"},   {"np", "ranks"},
    {"max-steps", "steps"},  {"max_steps", "steps"},  {"num-epochs", "epochs"},
    {"gpu", "cuda"},         {"ce", "cross-entropy"}, {"bfloat16", "bf16"},
    {"float32", "f32"},
};

static bool starts_with(const char *text, const char *start) {
    return strlen(start) >= 3 && strncasecmp(text, start, strlen(start)) == 0;
}

static const char *guess(const char *word, const candidates *known) {
    for (size_t s = 0; s < sizeof synonyms / sizeof *synonyms; s++)
        for (int i = 0; i < known->count && !strcmp(word, synonyms[s].elsewhere); i++)
            if (!strcmp(known->names[i], synonyms[s].here))
                return known->names[i];
    const char *nearest = weft_nearest_name(word, (weft_strings){known->names, known->count});
    for (int i = 0; !nearest && i < known->count; i++) /* "opt", or "batch-size" */
        if (starts_with(known->names[i], word) || starts_with(word, known->names[i]))
            nearest = known->names[i];
    return nearest;
}

static weft_hint hint(const char *before, const char *name, const char *after) {
    weft_hint made = {""};
    if (name)
        (void)snprintf(made.text, sizeof made.text, " (%s%s%s)", before, name, after);
    return made;
}

weft_hint weft_hint_for_command(const char *word) {
    candidates known = {0};
    for (const weft_command_def *command = weft_commands + 1; command->name; command++)
        known.names[known.count++] = weft_command_word(command);
    return hint("did you mean \"", guess(word, &known), "\"?");
}

/* The first command that takes a flag of just that name, or NULL. */
static const weft_command_def *owner_of(const char *name) {
    for (const weft_command_def *command = weft_commands; command->name; command++)
        for (const weft_flag *flag = weft_flags; flag->name; flag++)
            if (flag->commands & command->command && !strcmp(flag->name, name))
                return command;
    return NULL;
}

weft_hint weft_hint_for_flag(const weft_command_def *command, const char *word) {
    char name[64];
    word += strspn(word, "-");
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    candidates known = {0};
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (flag->commands & command->command)
            known.names[known.count++] = flag->name;
    const char *meant = guess(name, &known);
    const weft_command_def *owner = owner_of(name);
    if (owner && !(meant && !strcmp(meant, name)))
        return hint("it is a flag of `", owner->name, "`");
    return hint("did you mean --", meant, "?");
}

weft_hint weft_hint_for_choice(const weft_flag *flag, const char *word) {
    char choices[128], *rest = choices;
    (void)snprintf(choices, sizeof choices, "%s", flag->value);
    candidates known = {0};
    while (rest)
        known.names[known.count++] = strsep(&rest, "|");
    return hint("did you mean \"", guess(word, &known), "\"?");
}
