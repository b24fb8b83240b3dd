/* Guessing what a mistyped command, flag or choice was meant to be. */
#ifndef WEFT_LAUNCH_HINTS_H
#define WEFT_LAUNCH_HINTS_H

#define WEFT_MOST_CANDIDATES 128

typedef struct weft_candidates {
    const char *names[WEFT_MOST_CANDIDATES];
    int count;
} weft_candidates;

/* NULL if no candidate is near. */
const char *weft_guess_word(const char *word, const weft_candidates *known);

/* The end of a message, such as " (did you mean --batch?)", or empty. */
typedef struct weft_hint {
    char text[96];
} weft_hint;

/* Empty if `name` is NULL. */
weft_hint weft_hint_new(const char *before, const char *name, const char *after);

/* `all` lists the choices as "a|b|c". */
weft_hint weft_hint_for_choice(const char *all, const char *word);

#endif
