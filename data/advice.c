/* Looking into a folder, and comparing labels with an input. Both look at a bounded part. */
#include "data/advice.h"

#include <fts.h>
#include <string.h>
#include <strings.h>

#include "data/format.h"

enum {
    MOST_ENTRIES_SEEN = 1000,
    DEEPEST_LEVEL = 3, /* FOLDER/train/cat/1.jpg */
    MOST_IDS_COMPARED = 1 << 20
};

static const char *const picture_endings[] = {".jpg", ".jpeg", ".png", ".bmp", ".gif",  ".webp",
                                              ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic"};
static const char *const array_endings[] = {".npz", ".safetensors", ".npy"};

static const char *ending_among(const char *name, const char *const *endings, int count) {
    const char *ending = strrchr(name, '.');
    for (int i = 0; ending && i < count; i++)
        if (!strcasecmp(ending, endings[i]))
            return endings[i];
    return NULL;
}

typedef struct folder_contents {
    const char *arrays;  /* the ending of array files in the folder itself, or NULL */
    const char *picture; /* the path of one, or NULL */
} folder_contents;

static folder_contents look_into(weft_arena *arena, const char *path) {
    folder_contents found = {0};
    FTS *walk =
        fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    FTSENT *entry;
    for (int seen = 0; walk && seen < MOST_ENTRIES_SEEN && (entry = fts_read(walk)); seen++) {
        if (entry->fts_level == DEEPEST_LEVEL)
            (void)fts_set(walk, entry, FTS_SKIP);
        if (!found.arrays && entry->fts_level == 1)
            found.arrays =
                ending_among(entry->fts_name, array_endings, WEFT_COUNT_OF(array_endings));
        if (!found.picture &&
            ending_among(entry->fts_name, picture_endings, WEFT_COUNT_OF(picture_endings)))
            found.picture = weft_arena_string(arena, entry->fts_path);
    }
    if (walk)
        (void)fts_close(walk);
    return found;
}

weft_status weft_refuse_folder(weft_arena *arena, const char *name, const char *path) {
    folder_contents found = look_into(arena, path);
    if (found.picture && !found.arrays)
        return weft_refuse("%s: is a folder of pictures, such as %s; " WEFT_CONVERT_PICTURES, path,
                           found.picture);
    const char *ending = found.arrays ? found.arrays : ".npz";
    if (!name && !strcmp(ending, ".npy"))
        name = "NAME";
    const char *quoted = strpbrk(path, "'*?[\\") ? "FOLDER" : path;
    return weft_refuse("%s: is a folder; name its files, as with the quoted pattern '%s%s%s/*%s'",
                       path, name ? name : "", name ? "=" : "", quoted, ending);
}

bool weft_may_be_token_ids(const weft_array *array) {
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

/* Masks and token types are often equal too, but hold only 0 and 1. */
bool weft_repeats_token_ids(const weft_array *array, const weft_array *ids) {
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
