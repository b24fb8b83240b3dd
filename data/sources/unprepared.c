/* Telling tables, text and pictures apart, and spelling the command for each. */
#include "data/sources/unprepared.h"

#include <fnmatch.h>
#include <fts.h>

#include "core/shell.h"
#include "ops/training/loss.h"

enum {
    MOST_SOURCES_SPELLED = 8,
    MOST_ENTRIES_SEEN = 1000,
    DEEPEST_LEVEL = 3 /* FOLDER/train/cat/1.jpg */
};

#define PICTURE_FILES "*.@(jpg|jpeg|png|bmp|gif|webp|tif|tiff|ppm|pgm|avif|heic)"
#define ARRAY_FILES "*.@(npz|npy|safetensors|h5|hdf5|nc|bin)"
#define TABLE_FILES "*.@(csv|tsv|tab|jsonl|ndjson|json|parquet)?(.gz)"
#define PROSE_FILES "*.@(txt|text|md)?(.gz)"

static bool is_one_of(const char *pattern, const char *name) {
    return !fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD);
}

/* As one word of a command, which cannot be taken for a flag. NULL on exhaustion. */
static const char *path_word(weft_arena *arena, const char *path) {
    path = *path == '-' ? weft_arena_printf(arena, "./%s", path) : path;
    return path ? weft_shell_word(arena, path) : NULL;
}

static const char *ending_of(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : "";
}

/* The paths and patterns that gave `file` and the others with its name and ending, as words. NULL
 * on exhaustion. */
static const char *source_words(weft_arena *arena, const weft_named_path *file,
                                weft_named_paths files) {
    const char *words = "", *last = NULL, *name = file->name ? file->name : "";
    int count = 0;
    for (const weft_named_path *other = files.items; words && other < files.items + files.count;
         other++) {
        const char *given = other->pattern ? other->pattern : other->path;
        if (given == last || strcmp(other->name ? other->name : "", name) != 0 ||
            strcmp(ending_of(other->path), ending_of(file->path)) != 0)
            continue;
        if (++count > MOST_SOURCES_SPELLED)
            return "FILES";
        const char *word = path_word(arena, last = given);
        words = word ? weft_arena_printf(arena, "%s%s%s", words, *words ? " " : "", word) : NULL;
    }
    return words;
}

/* The --array flags for the model's inputs, which each take `value`. NULL on exhaustion. */
static const char *array_flags(weft_arena *arena, weft_strings inputs, const char *value) {
    const char *flags = inputs.count ? "" : weft_arena_printf(arena, " --array INPUT=%s", value);
    for (int i = 0; flags && i < inputs.count; i++) {
        const char *name = weft_shell_word(arena, inputs.items[i]);
        if (strcmp(inputs.items[i], WEFT_LABEL_NAME) != 0)
            flags = name ? weft_arena_printf(arena, "%s --array %s=%s", flags, name, value) : NULL;
    }
    return flags;
}

static const char *for_table(weft_arena *arena, const char *words, weft_strings inputs) {
    const char *flags = array_flags(arena, inputs, "'COLUMNS'");
    return words && flags
               ? weft_arena_printf(arena, "weft prepare %s%s --array label=COLUMN --out DIR", words,
                                   flags)
               : NULL;
}

static const char *for_prose(weft_arena *arena, const char *words) {
    return words ? weft_arena_printf(arena, "weft prepare %s --tokenizer NAME --out DIR", words)
                 : NULL;
}

/* `folder` may be NULL. Only a model of one input shows where the pictures go. */
static const char *for_pictures(weft_arena *arena, const char *folder, weft_strings inputs) {
    const char *word = folder ? path_word(arena, folder) : "FOLDER";
    const char *flags = array_flags(arena, inputs.count == 1 ? inputs : (weft_strings){0}, "image");
    return word && flags
               ? weft_arena_printf(arena, "weft prepare %s%s --array label=class --out DIR", word,
                                   flags)
               : NULL;
}

static weft_status refuse(const char *path, const char *what, const char *command) {
    WEFT_TRY_POINTER(what && command);
    return weft_refuse("%s: is %s; train on the folder DIR that this writes: %s", path, what,
                       command);
}

#define BY_CLASS "FOLDER, which has a folder of pictures for each class"

weft_status weft_refuse_file(weft_arena *arena, const weft_named_path *source,
                             weft_named_paths files, const weft_format *format,
                             weft_strings inputs) {
    const char *path = source->path, *words = source_words(arena, source, files);
    if (format == &weft_picture_format)
        return refuse(path, "a picture, and weft takes " BY_CLASS,
                      for_pictures(arena, NULL, inputs));
    if (format == &weft_parquet_format)
        return refuse(path, "a Parquet table", for_table(arena, words, inputs));
    if (format == &weft_text_format && is_one_of(PROSE_FILES, path))
        return refuse(path, "text (if it is a table, give --array in place of --tokenizer)",
                      for_prose(arena, words));
    if (format == &weft_text_format)
        return refuse(path, "text, such as a CSV (if it is prose, give --tokenizer NAME alone)",
                      for_table(arena, words, inputs));
    return weft_refuse(
        "%s: is not an .npz, .npy, .safetensors, HDF5, IDX or ONNX tensor file; save "
        "its arrays with numpy.savez. If it holds raw tokens, it must not be "
        "gzipped, and needs their type and a window, as in --tokens uint16 --window "
        "1024",
        path);
}

typedef struct files_of_kind {
    int count;
    const char *example;
} files_of_kind;

/* Only pictures are looked for in subfolders. */
typedef struct folder_contents {
    files_of_kind arrays, tables, prose, pictures;
    bool has_classes; /* a picture lies in a subfolder */
} folder_contents;

static void note(weft_arena *arena, const FTSENT *entry, const char *pattern,
                 files_of_kind *files) {
    if (!is_one_of(pattern, entry->fts_name))
        return;
    if (!files->example)
        files->example = weft_arena_string(arena, entry->fts_path);
    files->count += files->example != NULL;
}

/* Of several, some may be test data, so only the user can choose. */
static const char *file_word(weft_arena *arena, files_of_kind files) {
    return files.count == 1 ? path_word(arena, files.example) : "FILES";
}

static folder_contents look_into(weft_arena *arena, const char *path) {
    folder_contents found = {0};
    FTS *walk =
        fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    FTSENT *entry;
    for (int seen = 0; walk && seen < MOST_ENTRIES_SEEN && (entry = fts_read(walk)); seen++) {
        if (entry->fts_level == DEEPEST_LEVEL)
            (void)fts_set(walk, entry, FTS_SKIP);
        if (entry->fts_level == 1) {
            note(arena, entry, ARRAY_FILES, &found.arrays);
            note(arena, entry, TABLE_FILES, &found.tables);
            note(arena, entry, PROSE_FILES, &found.prose);
        }
        note(arena, entry, PICTURE_FILES, &found.pictures);
        found.has_classes |= entry->fts_level > 1 && is_one_of(PICTURE_FILES, entry->fts_name);
    }
    if (walk)
        (void)fts_close(walk);
    return found;
}

weft_status weft_refuse_folder(weft_arena *arena, const weft_named_path *source,
                               weft_strings inputs) {
    const char *path = source->path, *name = source->name;
    folder_contents found = look_into(arena, path);
    if (!found.arrays.count && found.has_classes)
        return refuse(path, "a folder of pictures", for_pictures(arena, path, inputs));
    if (!found.arrays.count && found.pictures.count)
        return refuse(path, "a folder of pictures without classes, and weft takes " BY_CLASS,
                      for_pictures(arena, NULL, inputs));
    if (!found.arrays.count && found.tables.count)
        return refuse(path, "a folder with tables",
                      for_table(arena, file_word(arena, found.tables), inputs));
    if (!found.arrays.count && found.prose.count)
        return refuse(path, "a folder with text", for_prose(arena, file_word(arena, found.prose)));
    const char *ending = found.arrays.count ? ending_of(found.arrays.example) : ".npz";
    const char *quoted = strpbrk(path, "'*?[\\") ? "FOLDER" : path;
    return weft_refuse("%s: is a folder; name its files, as with the quoted pattern '%s%s%s/*%s'",
                       path, name ? name : "", name ? "=" : "", quoted, ending);
}
