/* Arenas own what a pass allocates or opens, so that its error paths are plain returns. */
#ifndef WEFT_CORE_ARENA_H
#define WEFT_CORE_ARENA_H

#include <stdint.h>

#include "core/status.h"

/* Starts as {0}. Not safe to share between threads. */
typedef struct weft_arena {
    struct weft_arena_entry *newest;
    char *spare;                     /* what is left of the newest block of small allocations */
    size_t spare_bytes, small_bytes; /* its size, and that of all small allocations so far */
} weft_arena;

/* Runs the deferred calls and frees the memory, newest first. The arena can be used again. */
void weft_arena_release(weft_arena *arena);

/* Zeroed memory for `count` items, aligned as by malloc. NULL only on overflow or exhaustion. */
void *weft_arena_alloc(weft_arena *arena, int64_t count, size_t size);

/* Each returns NULL on exhaustion. */
void *weft_arena_copy(weft_arena *arena, const void *source, int64_t count, size_t size);
char *weft_arena_string(weft_arena *arena, const char *string);
WEFT_PRINTF(2) char *weft_arena_printf(weft_arena *arena, const char *format, ...);

/* Calls release(object) when the arena is released, or at once if this fails. */
WEFT_CHECKED weft_status weft_arena_defer(weft_arena *arena, void (*release)(void *), void *object);

/* Returns `items`, or a larger copy, with room for one more than `count`. The capacity is implied
 * by the count, so `items` must be NULL or come from this function. NULL on exhaustion. */
void *weft_arena_grow(weft_arena *arena, void *items, int64_t count, size_t size);

/* The macros below return from the calling function when memory runs out. */

#define WEFT_TRY_POINTER(pointer)                                                                  \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return weft_out_of_memory();                                                           \
    } while (0)

/* Points `pointer` at `count` zeroed items. */
#define WEFT_TRY_NEW(arena, pointer, count)                                                        \
    WEFT_TRY_POINTER((pointer) = weft_arena_alloc(arena, count, sizeof(__typeof__(*(pointer)))))

/* Appends the last argument to the array `items`, and increments `count`. */
#define WEFT_TRY_APPEND(arena, items, count, ...)                                                  \
    do {                                                                                           \
        void *grown_ = weft_arena_grow(arena, items, count, sizeof(__typeof__(*(items))));         \
        WEFT_TRY_POINTER(grown_);                                                                  \
        (items) = grown_;                                                                          \
        (items)[count] = (__VA_ARGS__);                                                            \
        (count)++;                                                                                 \
    } while (0)

#endif
