/* Escaping text, and rounding numbers for people. */
#include "trainer/report/words.h"

#include <math.h>
#include <string.h>

#include "trainer/report/json.h"

void weft_page_text(FILE *page, const char *text) {
    weft_arena arena = {0};
    json_t *unicode = weft_json_text(&arena, text);
    for (const char *c = json_string_value(unicode); c && *c; c++) {
        if (strchr("<>&\"'", *c))
            fprintf(page, "&#%d;", *c);
        else
            fputc((unsigned char)*c < ' ' || *c == 0x7f ? '?' : *c, page);
    }
    json_decref(unicode);
    weft_arena_release(&arena);
}

static WEFT_PRINTF(1) weft_words words(const char *format, ...) {
    weft_words made;
    va_list list;
    va_start(list, format);
    (void)vsnprintf(made.text, sizeof made.text, format, list);
    va_end(list);
    return made;
}

weft_words weft_count_words(double count) {
    if (!(count >= 0 && count < 1e15))
        return words("%.4g", count);
    count = round(count);
    return count < 1000
               ? words("%.0f", count)
               : words("%s,%03.0f", weft_count_words(floor(count / 1000)).text, fmod(count, 1000));
}

weft_words weft_figure_words(double number) {
    if (!isfinite(number))
        return words("not finite");
    return number >= 1000 && number < 1e9 ? weft_count_words(number) : words("%.4g", number);
}

weft_words weft_duration_words(double seconds) {
    double whole = round(seconds);
    if (seconds < 0.9995)
        return words(seconds < 0.01 ? "%.2f ms" : "%.0f ms", 1000 * seconds);
    if (whole < 60)
        return words("%.1f s", seconds);
    if (whole < 3600)
        return words("%.0f min %.0f s", floor(whole / 60), fmod(whole, 60));
    return words("%.0f h %.0f min", floor(whole / 3600), floor(fmod(whole, 3600) / 60));
}
