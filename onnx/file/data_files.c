/* Finding, numbering and removing the files of earlier saves, and never one that is being read. */
#include "onnx/file/data_files.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/file/internal.h"

static bool is_input_file(const weft_onnx_file *file, const char *path) {
    for (int i = 0; i < file->mappings.count; i++)
        if (weft_same_file(file->mappings.items[i]->path, path))
            return true;
    return false;
}

weft_status weft_onnx_check_destination(const weft_onnx_file *file, const char *path) {
    if (!is_input_file(file, path))
        return NULL;
    return weft_refuse("saving to %s would overwrite the model being read, %s; save elsewhere",
                       path, file->model.path);
}

/* The N of an entry MODEL.N.data, or -1 for any other entry. */
static long generation_of(const char *entry, const char *model) {
    size_t length = strlen(model);
    if (strncmp(entry, model, length) != 0 || entry[length] != '.')
        return -1;
    const char *number = entry + length + 1;
    size_t digits = strspn(number, "0123456789");
    if (digits < 1 || digits > 15 || strcmp(number + digits, ".data") != 0)
        return -1;
    return strtol(number, NULL, 10);
}

static weft_status scan(weft_arena *arena, const weft_onnx_file *file, DIR *listing,
                        const char *folder, const char *model, weft_data_files *found) {
    long newest = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        long generation = generation_of(entry->d_name, model);
        if (generation < 0)
            continue;
        newest = generation > newest ? generation : newest;
        const char *path = weft_arena_printf(arena, "%s/%s", folder, entry->d_name);
        WEFT_TRY_POINTER(path);
        if (!is_input_file(file, path))
            WEFT_TRY_APPEND(arena, found->old, found->old_count, path);
    }
    WEFT_TRY_POINTER(found->next_name = weft_arena_printf(arena, "%s.%ld.data", model, newest + 1));
    WEFT_TRY_POINTER(found->next_path =
                         weft_arena_printf(arena, "%s/%s", folder, found->next_name));
    return NULL;
}

weft_status weft_find_data_files(weft_arena *arena, const weft_onnx_file *file, const char *path,
                                 weft_data_files *found) {
    *found = (weft_data_files){0};
    char *folder = weft_arena_string(arena, path), *model = weft_arena_string(arena, path);
    WEFT_TRY_POINTER(folder && model);
    folder = dirname(folder);
    DIR *listing = opendir(folder);
    if (!listing)
        return weft_fail("cannot write %s: %s", path, strerror(errno));
    weft_status status = scan(arena, file, listing, folder, basename(model), found);
    closedir(listing);
    return status;
}

weft_status weft_remove_old_data_files(const weft_data_files *found) {
    for (int i = 0; i < found->old_count; i++)
        WEFT_TRY(weft_file_remove(found->old[i]));
    return NULL;
}

weft_status weft_onnx_remove_saved(const weft_onnx_file *file, const char *path) {
    if (is_input_file(file, path))
        return NULL;
    WEFT_TRY(weft_file_remove(path));
    weft_arena arena = {0};
    weft_data_files found;
    weft_status status = weft_find_data_files(&arena, file, path, &found);
    if (!status)
        status = weft_remove_old_data_files(&found);
    weft_arena_release(&arena);
    return status;
}
