/* Reading and applying renames, and finding clashes. */
#include "data/sources/renames.h"

static weft_status parse(weft_arena *arena, weft_strings flags, weft_renames *renames) {
    *renames = (weft_renames){0};
    for (int i = 0; i < flags.count; i++) {
        const char *flag = flags.items[i], *sign = strchr(flag, '=');
        if (!sign || sign == flag || !sign[1])
            return weft_refuse("--rename is \"%s\", expected FROM=TO: an array of the data, and "
                               "the name that the model wants",
                               flag);
        const char *from = weft_arena_printf(arena, "%.*s", (int)(sign - flag), flag);
        WEFT_TRY_POINTER(from);
        for (int k = 0; k < renames->count; k++)
            if (!strcmp(renames->items[k].from, from))
                return weft_refuse("--rename gives \"%s\" twice; to feed one array under two "
                                   "names, add --data NAME=FILE:%s",
                                   from, from);
        WEFT_TRY_APPEND(arena, renames->items, renames->count,
                        (weft_rename){flag, from, .to = sign + 1});
    }
    return NULL;
}

static weft_status apply(weft_arena *arena, weft_renames renames, weft_origin *origin) {
    const char *to = NULL;
    for (weft_rename *one = renames.items; one && one < renames.items + renames.count; one++) {
        /* HDF5's tools write a path with a slash in front. */
        const char *from = one->from + (origin->format->has_groups && *one->from == '/');
        if (!strcmp(origin->name, from)) {
            one->is_used = origin->named_by_user = true;
            to = one->to;
        } else if (!to && weft_names_offsets_of(origin->name, from)) {
            WEFT_TRY_POINTER(to = weft_arena_printf(arena, "%s" WEFT_OFFSETS_ENDING, one->to));
        }
    }
    if (to) {
        origin->renamed_from = origin->name;
        origin->name = to;
    }
    return NULL;
}

static const char *old_name(const weft_origin *origin) {
    return origin->renamed_from ? origin->renamed_from : origin->name;
}

/* Removes the short names that the renamed array displaces, and refuses any other clash. */
static weft_status claim_name(weft_origin renamed, weft_origins *origins) {
    int kept = 0;
    for (int i = 0; i < origins->count; i++) {
        const weft_origin *other = &origins->items[i];
        bool clashes =
            !strcmp(other->name, renamed.name) && strcmp(old_name(other), old_name(&renamed)) != 0;
        if (!clashes)
            origins->items[kept++] = *other;
        else if (!other->has_short_name || other->renamed_from)
            return weft_refuse("--rename would give the name \"%s\" to both \"%s\" of %s and "
                               "\"%s\" of %s; rename one of them to something else, or pick a "
                               "file's arrays one by one, as in NAME=FILE:ARRAY",
                               renamed.name, old_name(&renamed), renamed.path, old_name(other),
                               other->path);
    }
    origins->count = kept;
    return NULL;
}

static weft_status check_name(const char *name, bool of_offsets, weft_origins *origins) {
    for (int i = 0; i < origins->count; i++) {
        const weft_origin *origin = &origins->items[i];
        if (origin->renamed_from &&
            (of_offsets ? weft_names_offsets_of(origin->name, name) : !strcmp(origin->name, name)))
            return claim_name(*origin, origins);
    }
    return NULL;
}

weft_status weft_rename_origins(weft_arena *arena, weft_strings flags, weft_origins *origins,
                                weft_renames *renames) {
    WEFT_TRY(parse(arena, flags, renames));
    for (int i = 0; i < origins->count; i++)
        WEFT_TRY(apply(arena, *renames, &origins->items[i]));
    for (int i = 0; i < renames->count; i++) {
        WEFT_TRY(check_name(renames->items[i].to, false, origins));
        WEFT_TRY(check_name(renames->items[i].to, true, origins));
    }
    return NULL;
}
