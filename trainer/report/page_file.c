/* A report is known by its first bytes. */
#include "trainer/report/page_file.h"

#include <stdlib.h>

#include "core/c_locale.h"
#include "core/file.h"

weft_status weft_page_check_file(weft_arena *scratch, const char *path) {
    weft_bytes bytes;
    WEFT_TRY(weft_file_map(scratch, path, &bytes));
    if (weft_bytes_start_with(bytes, WEFT_PAGE_START))
        return NULL;
    return weft_fail("%s is some other file, and is left as it is", path);
}

void weft_page_remove(const char *path) {
    weft_arena scratch = {0};
    weft_status other = weft_page_check_file(&scratch, path);
    weft_arena_release(&scratch);
    weft_status_free(other ? other : weft_file_remove(path));
}

weft_status weft_page_save(weft_arena *scratch, const char *path, const weft_page *page) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    WEFT_TRY_POINTER(stream);
    locale_t callers = weft_enter_c_locale();
    weft_page_write(stream, page);
    weft_leave_c_locale(callers);
    bool whole = !ferror(stream);
    whole &= fclose(stream) == 0;
    WEFT_TRY(weft_arena_defer(scratch, free, text));
    WEFT_TRY_POINTER(whole);

    weft_new_file *file;
    WEFT_TRY(weft_file_create(scratch, path, &file));
    WEFT_TRY(weft_file_write(file, text, size));
    return weft_file_commit(file);
}
