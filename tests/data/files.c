/* Making array files byte by byte. */
#include "tests/data/files.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

int enter_folder(void **state) {
    char folder[] = P_tmpdir "/weft-data-XXXXXX";
    *state = calloc(1, sizeof(weft_arena));
    return *state && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int leave_folder(void **state) {
    weft_arena_release(*state);
    free(*state);
    char folder[4096];
    if (!getcwd(folder, sizeof folder) || !strstr(folder, "/weft-data-"))
        return -1;
    return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void put_file(const char *path, const void *data, size_t size) {
    (void)unlink(path); /* the old one may still be mapped */
    FILE *stream = fopen(path, "wb");
    if (!stream || fwrite(data, 1, size, stream) != size || fclose(stream))
        give_up("cannot write %s", path);
}

void put_npy(const char *path, int version, const char *dictionary, const void *values,
             size_t size) {
    uint8_t file[1 << 16] = {0x93, 'N', 'U', 'M', 'P', 'Y', (uint8_t)version};
    size_t at = version == 1 ? 10 : 12;
    file[8] = (uint8_t)sprintf((char *)file + at, "%s\n", dictionary);
    memcpy(file + at + file[8], values, size);
    put_file(path, file, at + file[8] + size);
}

void put_zip(const char *path, const char *member, bool deflate) {
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    zip_source_t *source = zip ? zip_source_file(zip, member, 0, 0) : NULL;
    if (!source || zip_file_add(zip, member, source, 0))
        give_up("cannot write %s", path);
    assert_false(zip_set_file_compression(zip, 0, deflate ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0));
    assert_false(zip_close(zip));
}

weft_bytes bytes_of(weft_arena *arena, const char *path) {
    weft_bytes bytes;
    assert_ok(weft_file_map(arena, path, &bytes));
    return bytes;
}

void put_gzip(const char *path, const char *from) {
    weft_arena arena = {0};
    weft_bytes bytes = bytes_of(&arena, from);
    gzFile stream = gzopen(path, "wb");
    assert_int_equal(gzfwrite(bytes.data, 1, bytes.size, stream), bytes.size);
    assert_int_equal(gzclose(stream), Z_OK);
    weft_arena_release(&arena);
}

weft_status find_x(weft_arena *arena, const char *source, const weft_array **array) {
    weft_dataset *dataset;
    WEFT_TRY(weft_dataset_open(arena, &(weft_data_options){.sources = {&source, 1}}, &dataset));
    return weft_dataset_find(dataset, "x", array);
}

weft_status read_x(weft_arena *arena, const char *source, weft_column column, void *out) {
    WEFT_TRY(find_x(arena, source, &column.array));
    const weft_shape *shape = &column.array->shape;
    return weft_column_read(&column, 0, shape->rank ? shape->dims[0] : 1, out);
}
