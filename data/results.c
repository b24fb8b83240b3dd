/* Writing results in the format that a path asks for. */
#include "data/results.h"

#include <sys/stat.h>

#include "core/table.h"
#include "data/format.h"

static weft_status create(weft_arena *arena, const char *path, const weft_format **format,
                          weft_new_file **file) {
    WEFT_TRY(weft_format_for_results(path, format));
    struct stat facts;
    if (!stat(path, &facts) && S_ISDIR(facts.st_mode))
        return weft_refuse("%s: is a folder; name a file for the results", path);
    return weft_file_create(arena, path, file);
}

weft_status weft_results_check_path(const char *path) {
    weft_arena arena = {0};
    const weft_format *format;
    weft_new_file *file;
    weft_status status = create(&arena, path, &format, &file);
    weft_arena_release(&arena);
    return weft_recode(status, WEFT_REFUSED);
}

static weft_status check_names(weft_arena *arena, const char *const *names, int count) {
    weft_table seen = {0};
    for (int i = 0; i < count; i++) {
        if (weft_table_find(&seen, names[i]))
            return weft_refuse("two results are named \"%s\"", names[i]);
        WEFT_TRY(weft_table_name(arena, &seen, names[i], &seen));
    }
    return count ? NULL : weft_refuse("there are no results to write");
}

static weft_status write_file(weft_arena *arena, const char *path, const char *const *names,
                              const weft_tensor *arrays, int count) {
    const weft_format *format;
    weft_new_file *file;
    WEFT_TRY(weft_within(check_names(arena, names, count), "%s", path));
    WEFT_TRY(create(arena, path, &format, &file));
    WEFT_TRY(weft_within(format->write(arena, file, names, arrays, count), "%s", path));
    return weft_file_commit(file);
}

weft_status weft_results_write(const char *path, const char *const *names,
                               const weft_tensor *arrays, int count) {
    weft_arena arena = {0};
    weft_status status = write_file(&arena, path, names, arrays, count);
    weft_arena_release(&arena);
    return status;
}
