/* Guessing at misspelt names, and comparing a bounded part of the labels with an input. */
#include "data/advice.h"

#include "core/shell.h"
#include "core/spelling.h"
#include "data/column.h"
#include "ops/training/loss.h"

/* Its argument is the name of an array of token ids. */
#define SHIFT_TARGETS                                                                              \
    "weft does not shift targets, so to predict each next token take the array \"%s\" as ids, "    \
    "and save label = numpy.pad(ids[:, 1:].astype(int), ((0, 0), (0, 1)), constant_values=-100)"

enum {
    MOST_NAMES_LISTED = 20,
    MOST_IDS_COMPARED = 1 << 20
};

/* Whether it holds integers, several for each sample. */
static bool may_be_token_ids(const weft_array *array) {
    weft_dtype dtype = array->parts->dtype;
    return !weft_dtype_is_float(dtype) && dtype != WEFT_BOOL && array->shape.rank == 2 &&
           array->shape.dims[1] > 1;
}

static double *read_start(weft_arena *arena, const weft_array *array, int64_t rows) {
    double *values = weft_arena_alloc(arena, rows * array->shape.dims[1], sizeof(double));
    if (!values)
        return NULL;
    weft_column column = {.array = array, .dtype = WEFT_F64};
    return weft_passes(weft_column_read(&column, 0, rows, values)) ? values : NULL;
}

/* Whether the array's first rows are those of `ids`, wherever they are not negative: a causal
 * model's labels are -100 over prompts and padding. Masks and token types are often equal too, but
 * hold only 0 and 1. */
static bool repeats_token_ids(const weft_array *array, const weft_array *ids) {
    if (!weft_shape_equal(&array->shape, &ids->shape))
        return false;
    int64_t width = ids->shape.dims[1], rows = MOST_IDS_COMPARED / width + 1;
    rows = rows < ids->shape.dims[0] ? rows : ids->shape.dims[0];
    weft_arena arena = {0};
    const double *labels = read_start(&arena, array, rows), *tokens = read_start(&arena, ids, rows);
    bool equal = labels && tokens, varied = false;
    for (int64_t i = 0; equal && i < rows * width; i++) {
        equal = labels[i] < 0 || labels[i] == tokens[i];
        varied = varied || labels[i] > 1;
    }
    weft_arena_release(&arena);
    return equal && varied;
}

/* NULL if it cannot be read, which is no concern of a message about another array. */
static const weft_array *try_to_read(weft_catalog *catalog, weft_entry *named) {
    weft_status_free(weft_entry_read(catalog, named));
    return named->array;
}

/* Refuses if an array repeats the ids of an input: the labels, or any array if they are NULL. *ids
 * is an input that could be a sequence's. */
static weft_status refuse_unshifted(weft_catalog *catalog, const weft_entry *labels,
                                    const weft_array **ids) {
    for (int i = 0; i < catalog->wanted_count; i++) {
        weft_entry *input = weft_table_find(&catalog->by_name, catalog->wanted[i]);
        if (!input || input == labels || !try_to_read(catalog, input) ||
            !may_be_token_ids(input->array))
            continue;
        if (!*ids && input->array->parts->dtype != WEFT_U8) /* bytes are mostly pixels */
            *ids = input->array;
        for (int k = 0; k < catalog->count; k++) {
            weft_entry *other = catalog->entries[k];
            const weft_origin *origin = other->origins;
            const char *name = origin->renamed_from ? origin->renamed_from : other->name;
            if (other != input && (labels ? other == labels : !origin->has_short_name) &&
                try_to_read(catalog, other) && repeats_token_ids(other->array, input->array))
                return weft_refuse(
                    "%s: the data has no array \"" WEFT_LABEL_NAME "\", and "
                    "\"%s\" cannot serve as that, since it repeats \"%s\"; " SHIFT_TARGETS,
                    other->array->path, name, input->name, name);
        }
    }
    return NULL;
}

weft_status weft_check_renamed_labels(weft_catalog *catalog, const weft_entry *labels) {
    const weft_array *ids = NULL;
    return refuse_unshifted(catalog, labels, &ids);
}

/* Refuses tokens as `weft prepare` writes them for a long text. */
static weft_status refuse_uncut(weft_catalog *catalog) {
    const weft_array *tokens = catalog->count == 1 ? try_to_read(catalog, *catalog->entries) : NULL;
    return tokens && tokens->shape.rank == 1 && !weft_dtype_is_float(tokens->parts->dtype)
               ? weft_refuse("%s: the data has no array \"" WEFT_LABEL_NAME
                             "\"; give one as label=FILE, or if \"%s\" is a run of tokens, cut it "
                             "into samples with their next tokens as labels, as with --window 1024",
                             tokens->path, tokens->name)
               : NULL;
}

const char *weft_list_names(const weft_catalog *catalog) {
    const char *names = "";
    for (int i = 0, listed = 0; names && i < catalog->count; i++) {
        const weft_entry *named = catalog->entries[i];
        if (named->origins->has_short_name && !named->origins->renamed_from)
            continue;
        if (listed++ == MOST_NAMES_LISTED)
            return weft_arena_printf(catalog->arena, "%s and more", names);
        names =
            weft_arena_printf(catalog->arena, "%s%s\"%s\"", names, *names ? ", " : "", named->name);
    }
    return names;
}

/* A causal language model shifts its "labels" by itself, and weft's loss does not. Renaming them
 * would teach the model to copy its input. */
weft_status weft_refuse_missing(weft_catalog *catalog, const char *name) {
    const weft_array *ids = NULL;
    if (!strcmp(name, WEFT_LABEL_NAME)) {
        WEFT_TRY(refuse_unshifted(catalog, NULL, &ids));
        WEFT_TRY(refuse_uncut(catalog));
    }
    weft_arena *arena = catalog->arena;
    const char *names = weft_list_names(catalog), *word = weft_shell_word(arena, name);
    weft_guess guess = {.typed = name};
    for (int i = 0; i < catalog->count; i++)
        if (!catalog->entries[i]->wanted)
            weft_guess_consider(&guess, catalog->entries[i]->name);
    const weft_entry *near = guess.meant ? weft_table_find(&catalog->by_name, guess.meant) : NULL;
    const char *from = near ? weft_shell_word(arena, near->name) : "ARRAY";
    WEFT_TRY_POINTER(names && word && from);
    if (near)
        return weft_refuse("%s: the data has no array \"%s\"; it holds %s (did you mean \"%s\" "
                           "for \"%s\"?); give --rename %s=%s",
                           near->origins[0].path, name, names, name, near->name, from, word);
    const char *other_way = ids ? weft_arena_printf(arena, SHIFT_TARGETS, ids->name)
                                : weft_arena_printf(arena, "or give --rename %s=%s", from, word);
    WEFT_TRY_POINTER(other_way);
    return weft_refuse("%s: the data has no array \"%s\"; it holds %s; save one under that name, "
                       "or give a file of one array as %s=FILE; %s",
                       catalog->entries[0]->origins[0].path, name, names, name, other_way);
}

weft_status weft_refuse_unread(const weft_catalog *catalog, const char *name, const char *path,
                               const char *spare) {
    weft_guess guess = {.typed = name};
    for (int i = 0; i < catalog->wanted_count; i++)
        weft_guess_consider(&guess, catalog->wanted[i]);
    return weft_refuse("%s: is given as \"%s\"%s, which is neither an input of the model nor "
                       "\"%s\"; `weft inspect` lists the inputs",
                       path, name, WEFT_GUESS_TEXT(&guess), spare);
}
