/* The stages, in order: paths, the files of folders, formats, members, windows and renames. */
#include "data/sources/sources.h"

#include <inttypes.h>

#include "data/formats/tokens.h"
#include "data/sources/folder.h"
#include "data/sources/members.h"
#include "data/sources/unprepared.h"
#include "data/sources/windows.h"

typedef struct opening {
    weft_arena *arena;
    const weft_data_options *options;
    weft_sources *sources;
    weft_dtype token_type; /* WEFT_DTYPE_COUNT unless --tokens states it */
    weft_named_paths files;
    weft_origins drafts; /* for each file, what its origins start as */
} opening;

static weft_status add_draft(opening *o, weft_named_path file, weft_origin draft) {
    WEFT_TRY(weft_add_path(o->arena, file, &o->files));
    draft.path = file.path;
    WEFT_TRY_APPEND(o->arena, o->drafts.items, o->drafts.count, draft);
    return NULL;
}

static weft_status list_files(opening *o, const weft_named_path *source) {
    weft_origin draft = {.named_by_user = source->name != NULL};
    if (!source->is_folder)
        return add_draft(o, *source, draft);
    weft_folder_arrays arrays;
    WEFT_TRY(weft_list_folder(o->arena, source, &arrays));
    for (int i = 0; i < arrays.count; i++) {
        const weft_folder_array *array = &arrays.items[i];
        draft.prepared = array->prepared;
        WEFT_TRY(add_draft(o, (weft_named_path){array->name, .path = array->path}, draft));
    }
    return arrays.count ? NULL : weft_refuse_folder(o->arena, source, o->options->inputs);
}

/* Sets the origin's format, and its member to the whole file. */
static weft_status recognise(opening *o, const weft_named_path *file, weft_origin *origin) {
    weft_member *whole = &origin->member;
    *whole = (weft_member){.bytes = origin->file->mapping->bytes};
    WEFT_TRY(
        weft_within(weft_find_tokens(o->arena, file->path, o->token_type, whole, &origin->format),
                    "%s", file->path));
    if (!origin->format)
        WEFT_TRY(weft_format_open(o->arena, &o->sources->effort, file->path, &whole->bytes,
                                  &origin->format));
    if (!origin->format->decode)
        return weft_refuse_file(o->arena, file, o->files, origin->format, o->options->inputs);
    bool has_tokens = origin->format == &weft_tokens_format;
    o->sources->has_token_file |= has_tokens;
    return has_tokens && !o->options->window
               ? weft_refuse("%s: holds a run of tokens; say how many make a sample, as in "
                             "--window 1024",
                             file->path)
               : NULL;
}

static weft_status add_only_array(opening *o, const weft_named_path *file, weft_origin origin) {
    origin.name = file->name || !o->options->window ? file->name : WEFT_TOKENS_NAME;
    origin.member.name = origin.name;
    if (!origin.name || file->member)
        return weft_refuse("%s: holds a single array; give it as NAME=%s, where NAME "
                           "is an input of the model, or label",
                           file->path, file->path);
    WEFT_TRY_APPEND(o->arena, o->sources->origins.items, o->sources->origins.count, origin);
    return NULL;
}

static weft_status add_members(opening *o, const weft_named_path *file, weft_origin origin) {
    weft_members members = {0};
    WEFT_TRY(origin.format->list(o->arena, origin.member.bytes, &members));
    return members.count
               ? weft_choose_members(o->arena, file, members, origin, &o->sources->origins)
               : weft_refuse("holds no arrays; save it again");
}

/* Checkpoints hold its checksum, so it stays NAME alone for a source that has nothing more. */
static const char *describe_choices(weft_arena *arena, const weft_named_path *file,
                                    const weft_origin *origin) {
    const char *type = origin->format == &weft_tokens_format
                           ? weft_dtype_name((weft_dtype)origin->member.index)
                           : file->member;
    return weft_arena_printf(arena, "%s%s%s", file->name ? file->name : "", type ? ":" : "",
                             type ? type : "");
}

static weft_status add_file(opening *o, const weft_named_path *file, weft_origin origin) {
    weft_file_watch *watch = &o->sources->watch;
    origin.file = &watch->files[watch->count];
    WEFT_TRY(weft_mapping_open(o->arena, file->path, &origin.file->mapping));
    origin.file->was_read = true;
    const char **choices = &o->sources->choices[watch->count++];
    WEFT_TRY(recognise(o, file, &origin));
    WEFT_TRY_POINTER(*choices = describe_choices(o->arena, file, &origin));
    return origin.format->list ? weft_within(add_members(o, file, origin), "%s", file->path)
                               : add_only_array(o, file, origin);
}

weft_status weft_sources_open(weft_arena *arena, const weft_data_options *options,
                              weft_sources *sources) {
    opening o = {arena, options, .sources = sources};
    weft_named_paths given;
    *sources = (weft_sources){.effort.is_shuffled = options->shuffled};
    if (options->window < 0)
        return weft_refuse("--window is %" PRId64 ", but must be at least 1", options->window);
    if (options->token_type && !options->window)
        return weft_refuse("--tokens needs --window, the number of tokens in a sample");
    WEFT_TRY(weft_parse_token_type(options->token_type, &o.token_type));
    WEFT_TRY(weft_expand_sources(arena, options->sources, &given));
    for (int i = 0; i < given.count; i++)
        WEFT_TRY(list_files(&o, &given.items[i]));
    WEFT_TRY_NEW(arena, sources->watch.files, o.files.count);
    WEFT_TRY_NEW(arena, sources->choices, o.files.count);
    for (int i = 0; i < o.files.count; i++)
        WEFT_TRY(add_file(&o, &o.files.items[i], o.drafts.items[i]));
    if (options->window)
        WEFT_TRY(weft_plan_windows(arena, options->window, &sources->origins));
    return weft_rename_origins(arena, options->renames, &sources->origins, &sources->renames);
}
