/* Users' text and numbers, as a page shows them. */
#ifndef WEFT_TRAINER_REPORT_WORDS_H
#define WEFT_TRAINER_REPORT_WORDS_H

#include <stdio.h>

/* Writes any bytes as text, fit for an element or a quoted attribute. */
void weft_page_text(FILE *page, const char *text);

typedef struct weft_words {
    char text[48];
} weft_words;

weft_words weft_count_words(double count);      /* 1,234,567 */
weft_words weft_figure_words(double number);    /* 0.1235, 12,346 or 1.235e+20 */
weft_words weft_duration_words(double seconds); /* 12 ms, 4.2 s or 3 h 20 min */

#endif
