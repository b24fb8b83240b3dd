/* Making array files byte by byte, in a temporary working folder, and reading them back. */
#ifndef WEFT_TESTS_DATA_FILES_H
#define WEFT_TESTS_DATA_FILES_H

#include "core/file.h"
#include "data/dataset.h"
#include "tests/support/check.h"

/* A group's set-up and tear-down. The state is an arena. */
int enter_folder(void **state);
int leave_folder(void **state);

void put_file(const char *path, const void *data, size_t size);
void put_npy(const char *path, int version, const char *dictionary, const void *values,
             size_t size);
/* An archive whose one member is the file of that name. */
void put_zip(const char *path, const char *member, bool deflate);
void put_gzip(const char *path, const char *from);
weft_bytes bytes_of(weft_arena *arena, const char *path);

#define PUT_TEXT(path, text) put_file(path, text, sizeof(text) - 1)
#define PUT_NPY(path, descr, shape, type, ...)                                                     \
    put_npy(path, 1, "{'descr': '" descr "', 'fortran_order': False, 'shape': " shape ", }",       \
            (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

/* Opens one source and finds its array "x". */
WEFT_CHECKED weft_status find_x(weft_arena *arena, const char *source, const weft_array **array);

/* Reads all of the array "x" as the column says. */
WEFT_CHECKED weft_status read_x(weft_arena *arena, const char *source, weft_column column,
                                void *out);

#endif
