/* Guessing which name a mistyped one was meant to be. */
#ifndef WEFT_CORE_SPELLING_H
#define WEFT_CORE_SPELLING_H

/* Starts as {.typed = NAME}. Both names are borrowed. */
typedef struct weft_guess {
    const char *typed;
    const char *meant; /* the nearest so far; NULL while none is near */
    int slips;
} weft_guess;

void weft_guess_consider(weft_guess *guess, const char *name);

/* For messages: WEFT_GUESS_TEXT(&guess) is " (did you mean "NAME"?)", or empty, until the end of
 * the full expression. */
typedef struct weft_guess_text {
    char text[160];
} weft_guess_text;

weft_guess_text weft_guess_format(const weft_guess *guess);

#define WEFT_GUESS_TEXT(guess) (weft_guess_format(guess).text)

#endif
