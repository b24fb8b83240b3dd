/* Guessing at a word from its spelling, from its start, and from what other tools call things. */
#include "launch/hints.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "weft/names.h"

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

const char *weft_guess_word(const char *word, const weft_candidates *known) {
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

weft_hint weft_hint_new(const char *before, const char *name, const char *after) {
    weft_hint made = {""};
    if (name)
        (void)snprintf(made.text, sizeof made.text, " (%s%s%s)", before, name, after);
    return made;
}

weft_hint weft_hint_for_choice(const char *all, const char *word) {
    char choices[128], *rest = choices;
    (void)snprintf(choices, sizeof choices, "%s", all);
    weft_candidates known = {0};
    while (rest)
        known.names[known.count++] = strsep(&rest, "|");
    return weft_hint_new("did you mean \"", weft_guess_word(word, &known), "\"?");
}
