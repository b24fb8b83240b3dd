/* A hash table from byte strings to pointers, in an arena. */
#ifndef WEFT_CORE_TABLE_H
#define WEFT_CORE_TABLE_H

#include "core/arena.h"

/* Starts as {0}. */
typedef struct weft_table {
    struct weft_table_slot *slots;
    size_t count, capacity;
} weft_table;

/* NULL if absent. */
void *weft_table_get(const weft_table *table, const void *key, size_t size);
void *weft_table_find(const weft_table *table, const char *name);

/* Adds or replaces an entry. The key is copied. */
WEFT_CHECKED weft_status weft_table_put(weft_arena *arena, weft_table *table, const void *key,
                                        size_t size, void *value);
WEFT_CHECKED weft_status weft_table_name(weft_arena *arena, weft_table *table, const char *name,
                                         void *value);

#endif
