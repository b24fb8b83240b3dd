/* Windows lie end to end, so they are the same bytes under another shape, and so are their labels,
 * from one token further on. */
#include "data/sources/windows.h"

#include <inttypes.h>

#include "ops/training/loss.h"

static weft_status find_tokens(weft_origins origins, const char **name) {
    const char *first = origins.items->name, *other = NULL;
    for (int i = 0; i < origins.count; i++) {
        const weft_origin *origin = &origins.items[i];
        if (!strcmp(origin->name, WEFT_TOKENS_NAME)) {
            *name = origin->name;
            return NULL;
        }
        if (!origin->has_short_name && strcmp(origin->name, first) != 0 &&
            !weft_names_offsets_of(origin->name, first))
            other = origin->name;
    }
    *name = first;
    return other ? weft_refuse("%s: --window cuts one array of tokens, but the data has both "
                               "\"%s\" and \"%s\"; give only the tokens, as in NAME=FILE:ARRAY",
                               origins.items->path, first, other)
                 : NULL;
}

weft_status weft_plan_windows(weft_arena *arena, int64_t window, weft_origins *origins) {
    const char *tokens;
    WEFT_TRY(find_tokens(*origins, &tokens));
    weft_origins planned = {0};
    for (int i = 0; i < origins->count; i++) {
        weft_origin origin = origins->items[i];
        if (!strcmp(origin.name, WEFT_LABEL_NAME))
            return weft_refuse("%s: gives \"" WEFT_LABEL_NAME "\", but --window makes the labels "
                               "from the tokens; leave out one of the two",
                               origin.path);
        if (weft_names_offsets_of(origin.name, tokens)) /* windows run across documents */
            continue;
        origin.window = strcmp(origin.name, tokens) ? 0 : window;
        WEFT_TRY_APPEND(arena, planned.items, planned.count, origin);
        origin.name = WEFT_LABEL_NAME;
        origin.named_by_user = origin.has_short_name = false;
        origin.shift = 1;
        if (origin.window)
            WEFT_TRY_APPEND(arena, planned.items, planned.count, origin);
    }
    *origins = planned;
    return NULL;
}

static weft_status fetch_next_tokens(const weft_array_part *labels, int64_t first, int64_t count,
                                     uint8_t *out) {
    const weft_array_part *tokens = labels->fetcher;
    return tokens->fetch(tokens, first + 1, count, out);
}

weft_status weft_cut_windows(weft_arena *arena, const weft_origin *origin, bool is_only_part,
                             weft_array_part *part) {
    if (part->shape.rank != 1 || weft_dtype_is_float(part->dtype))
        return weft_refuse("is %s %s, but --window cuts integers with one axis; leave it out for "
                           "data that has rows already",
                           weft_dtype_name(part->dtype), WEFT_SHAPE_TEXT(&part->shape));
    int64_t tokens = part->shape.dims[0], rows = tokens ? (tokens - 1) / origin->window : 0;
    if (!rows && is_only_part)
        return weft_refuse(
            "has %" PRId64 " tokens, but a window of %" PRId64
            " needs one more than that for its last label; choose a smaller --window",
            tokens, origin->window);
    if (origin->shift && part->fetch) {
        WEFT_TRY_POINTER(part->fetcher = weft_arena_copy(arena, part, 1, sizeof *part));
        part->fetch = fetch_next_tokens;
    } else if (origin->shift && rows) {
        part->data += weft_dtype_size(part->dtype);
    }
    part->fortran_order = false;
    return weft_shape_from((int64_t[]){rows, origin->window}, 2, &part->shape);
}
