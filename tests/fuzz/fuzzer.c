/* The libFuzzer targets: `fuzzer --reader=NAME [--seeds=FOLDER] ...` fuzzes that reader, after it
 * has written its seeds into the folder. All other arguments are libFuzzer's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/mutate.h"
#include "tests/fuzz/readers.h"

#pragma GCC visibility push(default)
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned key);
#pragma GCC visibility pop

/* libFuzzer's callbacks take no context. */
static struct {
    weft_arena arena;
    const reader *reader;
    const char *folder;
    seed_list seeds;
} target;

static void require(weft_status status) {
    if (!status)
        return;
    (void)fprintf(stderr, "fuzzer: %s\n", weft_status_message(status));
    abort();
}

static void close_target(void) {
    weft_arena_release(&target.arena);
}

static const char *option(char **arguments, const char *prefix) {
    for (; *arguments; arguments++)
        if (!strncmp(*arguments, prefix, strlen(prefix)))
            return *arguments + strlen(prefix);
    return NULL;
}

static weft_status write_seeds(const char *folder) {
    for (int i = 0; i < target.seeds.count; i++) {
        const char *name = weft_arena_printf(&target.arena, "seed-%d", i), *path;
        WEFT_TRY_POINTER(name);
        WEFT_TRY(put_input(&target.arena, folder, name, target.seeds.items[i], &path));
    }
    return NULL;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count;
    const char *name = option(*arguments, "--reader="), *corpus = option(*arguments, "--seeds=");
    for (int i = 0; name && i < READER_COUNT; i++)
        target.reader = strcmp(readers[i].name, name) ? target.reader : &readers[i];
    if (!target.reader || atexit(close_target)) {
        for (int i = 0; i < READER_COUNT; i++)
            (void)fprintf(stderr, "%s --reader=%s\n", i ? "or" : "fuzzer: give", readers[i].name);
        exit(2);
    }
    require(make_folder(&target.arena, &target.folder));
    require(list_seeds(&target.arena, target.reader, target.folder, &target.seeds));
    require(corpus ? write_seeds(corpus) : NULL);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    require(unless_refused(try_reader(target.reader, target.folder, (weft_bytes){data, size})));
    return 0;
}

/* A share of the turns is left to libFuzzer's own, which learn from the reader's comparisons. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned key) {
    bool is_protobuf = target.reader->is_protobuf;
    if (key % 5 < (is_protobuf ? 1 : 3))
        return LLVMFuzzerMutate(data, size, room);
    weft_arena arena = {0};
    weft_bytes donor = target.seeds.items[key / 5 % (unsigned)target.seeds.count];
    weft_bytes made =
        (is_protobuf ? mutate_field : mutate_bytes)(&arena, (weft_bytes){data, size}, donor, key);
    size = made.size < room ? made.size : room;
    memmove(data, made.data, size);
    weft_arena_release(&arena);
    return size;
}
