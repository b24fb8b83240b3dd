/* Open addressing with linear probing, at most half full. */
#include "core/table.h"

#include <string.h>
#include <xxhash.h>

typedef struct weft_table_slot {
    const void *key;
    size_t size;
    void *value;
} table_slot;

static table_slot *slot_for(const weft_table *table, const void *key, size_t size) {
    for (size_t i = XXH3_64bits(key, size);; i++) {
        table_slot *slot = &table->slots[i & (table->capacity - 1)];
        if (!slot->key || (slot->size == size && !memcmp(slot->key, key, size)))
            return slot;
    }
}

void *weft_table_get(const weft_table *table, const void *key, size_t size) {
    return table->count ? slot_for(table, key, size)->value : NULL;
}

void *weft_table_find(const weft_table *table, const char *name) {
    return weft_table_get(table, name, strlen(name));
}

static weft_status enlarge(weft_arena *arena, weft_table *table) {
    weft_table larger = {.count = table->count,
                         .capacity = table->capacity ? 2 * table->capacity : 16};
    WEFT_TRY_NEW(arena, larger.slots, (int64_t)larger.capacity);
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].key)
            *slot_for(&larger, table->slots[i].key, table->slots[i].size) = table->slots[i];
    *table = larger;
    return NULL;
}

weft_status weft_table_put(weft_arena *arena, weft_table *table, const void *key, size_t size,
                           void *value) {
    if (2 * table->count >= table->capacity)
        WEFT_TRY(enlarge(arena, table));
    table_slot *slot = slot_for(table, key, size);
    if (!slot->key) {
        WEFT_TRY_POINTER(slot->key = weft_arena_copy(arena, key, 1, size));
        slot->size = size;
        table->count++;
    }
    slot->value = value;
    return NULL;
}

weft_status weft_table_name(weft_arena *arena, weft_table *table, const char *name, void *value) {
    return weft_table_put(arena, table, name, strlen(name), value);
}
