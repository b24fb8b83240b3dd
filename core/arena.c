/* An arena is a list of allocations. Small ones share blocks, since a graph has millions, except
 * under AddressSanitizer, which should see the bounds of each. */
#include "core/arena.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/c_locale.h"

typedef struct weft_arena_entry {
    struct weft_arena_entry *older;
    void (*release)(void *);
    void *object;
    max_align_t payload[];
} arena_entry;

enum {
    FIRST_CAPACITY = 8,
    SMALL_BYTES = 1 << 10,
    BLOCK_BYTES = 64 << 10
};

#if defined(__SANITIZE_ADDRESS__)
#define SHARES_BLOCKS false
#elif defined(__has_feature)
#define SHARES_BLOCKS (!__has_feature(address_sanitizer))
#else
#define SHARES_BLOCKS true
#endif

void weft_arena_release(weft_arena *arena) {
    arena_entry *entry = arena->newest;
    *arena = (weft_arena){0};
    while (entry) {
        arena_entry *older = entry->older;
        if (entry->release)
            entry->release(entry->object);
        free(entry);
        entry = older;
    }
}

static void *add_entry(weft_arena *arena, size_t bytes) {
    arena_entry *entry = calloc(1, sizeof *entry + bytes);
    if (!entry)
        return NULL;
    entry->older = arena->newest;
    arena->newest = entry;
    return entry->payload;
}

/* A small arena allocates item by item, and starts to use blocks only once it has outgrown one. */
static void *allocate_small(weft_arena *arena, size_t bytes) {
    bytes = bytes ? bytes + -bytes % _Alignof(max_align_t) : _Alignof(max_align_t);
    arena->small_bytes += bytes;
    if (arena->small_bytes < BLOCK_BYTES)
        return add_entry(arena, bytes);
    if (arena->spare_bytes < bytes) {
        char *block = add_entry(arena, BLOCK_BYTES);
        if (!block)
            return NULL;
        arena->spare = block;
        arena->spare_bytes = BLOCK_BYTES;
    }
    arena->spare += bytes;
    arena->spare_bytes -= bytes;
    return arena->spare - bytes;
}

void *weft_arena_alloc(weft_arena *arena, int64_t count, size_t size) {
    size_t bytes;
    if (count < 0 || __builtin_mul_overflow((size_t)count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    return SHARES_BLOCKS && bytes <= SMALL_BYTES ? allocate_small(arena, bytes)
                                                 : add_entry(arena, bytes);
}

void *weft_arena_copy(weft_arena *arena, const void *source, int64_t count, size_t size) {
    void *copy = weft_arena_alloc(arena, count, size);
    if (copy && count && size)
        memcpy(copy, source, (size_t)count * size);
    return copy;
}

char *weft_arena_string(weft_arena *arena, const char *string) {
    return weft_arena_copy(arena, string, 1, strlen(string) + 1);
}

char *weft_arena_printf(weft_arena *arena, const char *format, ...) {
    va_list list;
    locale_t callers = weft_enter_c_locale();
    va_start(list, format);
    int length = vsnprintf(NULL, 0, format, list);
    va_end(list);
    char *text = length < 0 ? NULL : weft_arena_alloc(arena, (int64_t)length + 1, 1);
    if (text) {
        va_start(list, format);
        (void)vsnprintf(text, (size_t)length + 1, format, list);
        va_end(list);
    }
    weft_leave_c_locale(callers);
    return text;
}

weft_status weft_arena_defer(weft_arena *arena, void (*release)(void *), void *object) {
    if (!add_entry(arena, 0)) {
        release(object);
        return weft_out_of_memory();
    }
    arena->newest->release = release;
    arena->newest->object = object;
    return NULL;
}

void *weft_arena_grow(weft_arena *arena, void *items, int64_t count, size_t size) {
    if (!items)
        return weft_arena_alloc(arena, FIRST_CAPACITY, size);
    if (count < FIRST_CAPACITY || (count & (count - 1)))
        return items;
    void *larger = weft_arena_alloc(arena, 2 * count, size);
    return larger ? memcpy(larger, items, (size_t)count * size) : NULL;
}
