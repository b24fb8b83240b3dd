/* The table of readers, their seeds, and the files that they are given. */
#include "tests/fuzz/readers.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/mapping.h"

#define SEEDS TESTS "/fuzz/seeds/"

const reader readers[READER_COUNT] = {
    {"onnx",
     read_model,
     true,
     {TESTS "/launch/bags/*.onnx", TESTS "/launch/checkpoint_1/model.onnx", SEEDS "*.onnx"},
     make_models},
    {"plan", read_plan, true, {NULL}, make_plans},
    {"strategy", read_strategy, false, {TESTS "/launch/plan-v[12].*"}, NULL},
    {"checkpoint", read_checkpoint, true, {NULL}, make_manifests},
    {"npy", read_array, false, {SEEDS "*.npy", SEEDS "*.npy.gz"}, NULL},
    {"npz", read_archive, false, {SEEDS "*.npz"}, NULL},
    {"idx", read_array, false, {SEEDS "*.idx", SEEDS "*.idx.gz"}, NULL},
    {"safetensors", read_archive, false, {SEEDS "*.safetensors"}, NULL},
    {"pb", read_array, true, {SEEDS "*.pb"}, NULL},
    {"tokens", read_tokens, false, {SEEDS "*.megatron", SEEDS "*.llmc"}, NULL},
    {"prepared", read_prepared, false, {SEEDS "*.json"}, NULL},
};

/* AddressSanitizer knows no bounds of a mapping, so the linker has weft read a copy on the heap. */
weft_status __real_weft_mapping_open(weft_arena *arena, const char *path, weft_mapping **mapping);
weft_status __wrap_weft_mapping_open(weft_arena *arena, const char *path, weft_mapping **mapping);
void __wrap_weft_file_forget(const void *mapped, size_t size);

weft_status __wrap_weft_mapping_open(weft_arena *arena, const char *path, weft_mapping **mapping) {
    WEFT_TRY(__real_weft_mapping_open(arena, path, mapping));
    weft_bytes *bytes = &(*mapping)->bytes;
    if (!bytes->size)
        return NULL;
    uint8_t *copy = malloc(bytes->size);
    WEFT_TRY_POINTER(copy);
    bytes->data = memcpy(copy, bytes->data, bytes->size);
    return weft_arena_defer(arena, free, copy);
}

void __wrap_weft_file_forget(const void *mapped, size_t size) {
    (void)mapped, (void)size;
}

weft_status try_reader(const reader *r, const char *folder, weft_bytes input) {
    weft_arena arena = {0};
    weft_status status = r->read(&arena, folder, input);
    weft_arena_release(&arena);
    return status;
}

weft_status unless_refused(weft_status status) {
    if (weft_status_code(status) != WEFT_REFUSED)
        return status;
    weft_status_free(status);
    return NULL;
}

static void free_matches(void *matches) {
    globfree(matches);
}

static weft_status add_files(weft_arena *arena, const char *pattern, seed_list *seeds) {
    glob_t *matches;
    WEFT_TRY_NEW(arena, matches, 1);
    if (glob(pattern, 0, NULL, matches))
        return weft_fail("no file matches %s", pattern);
    WEFT_TRY(weft_arena_defer(arena, free_matches, matches));
    for (size_t i = 0; i < matches->gl_pathc; i++) {
        weft_bytes bytes;
        WEFT_TRY(weft_file_map(arena, matches->gl_pathv[i], &bytes));
        WEFT_TRY_APPEND(arena, seeds->items, seeds->count, bytes);
    }
    return NULL;
}

weft_status list_seeds(weft_arena *arena, const reader *r, const char *folder, seed_list *seeds) {
    *seeds = (seed_list){0};
    for (int i = 0; i < WEFT_COUNT_OF(r->files) && r->files[i]; i++)
        WEFT_TRY(add_files(arena, r->files[i], seeds));
    return r->make ? r->make(arena, folder, seeds) : NULL;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void *folder) {
    (void)nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

weft_status make_folder(weft_arena *arena, const char **folder) {
    char *path = weft_arena_string(arena, "/dev/shm/weft-fuzz-XXXXXX");
    WEFT_TRY_POINTER(*folder = path);
    if (!mkdtemp(path))
        return weft_fail("cannot make %s: %s", path, strerror(errno));
    return weft_arena_defer(arena, remove_folder, path);
}

weft_status put_input(weft_arena *arena, const char *folder, const char *name, weft_bytes bytes,
                      const char **path) {
    WEFT_TRY_POINTER(*path = weft_arena_printf(arena, "%s/%s", folder, name));
    int file = open(*path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool whole = file >= 0 && write(file, bytes.data, bytes.size) == (ssize_t)bytes.size;
    return file < 0 || close(file) || !whole ? weft_fail("cannot write %s", *path) : NULL;
}
