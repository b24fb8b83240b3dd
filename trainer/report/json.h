/* What the descriptions share. */
#ifndef WEFT_TRAINER_REPORT_JSON_H
#define WEFT_TRAINER_REPORT_JSON_H

#include <jansson.h>

#include "core/arena.h"

/* JSON is Unicode; in a name or path that is not, the bytes past ASCII become question marks. */
static inline json_t *weft_json_text(weft_arena *arena, const char *string) {
    json_t *value = json_string(string);
    char *copy = value || !string ? NULL : weft_arena_string(arena, string);
    for (char *c = copy; c && *c; c++)
        if (*c & 0x80)
            *c = '?';
    return copy ? json_string(copy) : value;
}

/* Consumes the document. */
static inline weft_status weft_json_dump(json_t *document, char **json) {
    *json = json_dumps(document, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(document);
    WEFT_TRY_POINTER(*json);
    return NULL;
}

#endif
