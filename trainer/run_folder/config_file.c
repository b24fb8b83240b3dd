/* The name is not config.json, since a folder of Hugging Face's has a file of that name. */
#include "trainer/run_folder/config_file.h"

#include <string.h>

#include "core/file.h"

#define CONFIG_PATH "%s/weft-config.json"

static weft_status replace(weft_arena *arena, const weft_run_files *files, weft_bytes text) {
    const char *path = weft_arena_printf(arena, CONFIG_PATH, files->folder);
    weft_new_file *file;
    WEFT_TRY_POINTER(path);
    if (text.size == 0)
        return weft_file_remove(path);
    WEFT_TRY(weft_file_create(arena, path, &file));
    WEFT_TRY(weft_file_write(file, text.data, text.size));
    if (text.data[text.size - 1] != '\n')
        WEFT_TRY(weft_file_write(file, "\n", 1));
    return weft_file_commit(file);
}

weft_status weft_config_file_write(const weft_run_files *files, const char *text) {
    weft_arena arena = {0};
    weft_status status =
        replace(&arena, files, (weft_bytes){(const uint8_t *)text, text ? strlen(text) : 0});
    weft_arena_release(&arena);
    return status;
}

static weft_status copy(weft_arena *arena, const weft_run_files *from, const weft_run_files *to) {
    const char *path = weft_arena_printf(arena, CONFIG_PATH, from->folder);
    weft_bytes text = {0};
    bool exists;
    WEFT_TRY_POINTER(path);
    WEFT_TRY(weft_path_exists(path, &exists));
    if (exists)
        WEFT_TRY(weft_file_read_all(arena, path, &text));
    return replace(arena, to, text);
}

weft_status weft_config_file_copy(const weft_run_files *from, const weft_run_files *to) {
    weft_arena arena = {0};
    weft_status status = copy(&arena, from, to);
    weft_arena_release(&arena);
    return status;
}
