/* Finding a model's data files. A model must not be able to read the user's other files, neither by
 * the location that it gives nor through a link that came with it. But in a download cache the
 * model and its data are both links, which may lead through further links into a shared store. */
#include "onnx/file/location.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40 /* as many as Linux follows */
};

/* The real folder of each link on the way to a file, and last that of the file itself. */
typedef struct trail {
    const char *folders[MOST_LINKS + 1];
    int count;
} trail;

static weft_status follow(weft_arena *arena, const char *path, trail *t) {
    char text[PATH_MAX];
    for (t->count = 0; t->count < WEFT_COUNT_OF(t->folders);) {
        char *folder = weft_arena_string(arena, path);
        WEFT_TRY_POINTER(folder);
        if (!realpath(dirname(folder), text))
            return weft_refuse("%s: %s", path, strerror(errno));
        WEFT_TRY_POINTER(folder = weft_arena_string(arena, text));
        t->folders[t->count++] = folder;
        int length = (int)readlink(path, text, sizeof text);
        if (length <= 0)
            return NULL;
        path = weft_arena_printf(arena, "%s/%.*s", *text == '/' ? "" : folder, length, text);
        WEFT_TRY_POINTER(path);
    }
    return weft_refuse("%s: %s", path, strerror(ELOOP));
}

/* How much of two real paths names the innermost folder that holds both, or is one of them. */
static size_t shared_length(const char *a, const char *b) {
    size_t shared = 0;
    for (size_t i = 0;; i++) {
        if ((!a[i] || a[i] == '/') && (!b[i] || b[i] == '/'))
            shared = i;
        if (!a[i] || a[i] != b[i])
            return shared;
    }
}

static bool is_inside(const char *path, const char *folder) {
    return !strcmp(folder, "/") || shared_length(path, folder) == strlen(folder);
}

/* Hugging Face keeps a repository's files in CACHE/REPOSITORY/blobs, and there the large ones may
 * be links into CACHE/blobs. */
static bool is_in_shared_blobs(const char *path, const char *folder) {
    const char *name = strrchr(folder, '/');
    const char *repository = memrchr(folder, '/', (size_t)(name - folder));
    if (strcmp(name, "/blobs") != 0 || !repository)
        return false;
    size_t cache = (size_t)(repository - folder);
    return !strncmp(path, folder, cache) && !strncmp(path + cache, "/blobs/", strlen("/blobs/"));
}

/* As in git-annex and DVC: both files lie in one store, which the last link to each enters from
 * outside. A link that came with the model, to a file of the user's, never does that. */
static bool share_a_store(const trail *model, const trail *data) {
    if (model->count < 2 || data->count < 2)
        return false;
    const char *stored = model->folders[model->count - 1];
    size_t store = shared_length(stored, data->folders[data->count - 1]);
    return shared_length(stored, model->folders[model->count - 2]) < store &&
           shared_length(stored, data->folders[data->count - 2]) < store;
}

static bool belongs_to(const trail *model, const trail *data) {
    const char *folder = data->folders[data->count - 1];
    for (int i = 0; i < model->count; i++)
        if (is_inside(folder, model->folders[i]) ||
            (i > 0 && is_in_shared_blobs(folder, model->folders[i])))
            return true;
    return share_a_store(model, data);
}

static weft_status refuse_outside(const char *location) {
    return weft_refuse("data file \"%s\" must be named by a relative path that stays inside the "
                       "model's folder",
                       location);
}

static weft_status locate(weft_arena *arena, const char *model_path, const char *location,
                          char *real_path) {
    const char *steps = weft_arena_printf(arena, "/%s/", location);
    trail model, data;
    WEFT_TRY_POINTER(steps);
    if (*location == '/' || strstr(steps, "/../"))
        return refuse_outside(location);
    WEFT_TRY(follow(arena, model_path, &model));
    /* The user may have linked only the model, so its data lies beside one of the later links. */
    for (int i = 0; i < model.count; i++) {
        const char *path = weft_arena_printf(arena, "%s/%s", model.folders[i], location);
        WEFT_TRY_POINTER(path);
        if (realpath(path, real_path)) {
            WEFT_TRY(follow(arena, path, &data));
            return belongs_to(&model, &data) ? NULL : refuse_outside(location);
        }
        if (errno != ENOENT)
            return weft_refuse("data file %s: %s", path, strerror(errno));
    }
    char *folder = weft_arena_string(arena, model_path);
    WEFT_TRY_POINTER(folder);
    return weft_refuse("data file %s/%s: %s; it must be kept with the model", dirname(folder),
                       location, strerror(ENOENT));
}

weft_status weft_onnx_locate(const weft_onnx_file *file, const char *location, char *real_path) {
    if (file->in_memory)
        return weft_refuse("its data is in the file \"%s\", so open the model by its path",
                           location);
    weft_arena scratch = {0};
    weft_status status = locate(&scratch, file->model.path, location, real_path);
    weft_arena_release(&scratch);
    return status;
}
