/* While a plan is bound: which buffers hold each value, and whether they are still needed. */
#ifndef WEFT_WORKER_BIND_VALUE_BUFFERS_H
#define WEFT_WORKER_BIND_VALUE_BUFFERS_H

#include "worker/program.h"

typedef struct weft_value_buffers {
    weft_buffer **buffers; /* where it was produced, then copies in other layouts */
    int buffer_count;
    /* If the value is a variable cast to bfloat16: the variable's buffer. The cast is made when a
     * reader asks for a layout, in one pass with the change of layout. */
    weft_buffer *master;
    int pending_reads;
    const weft_node *last_reader;
    int last_operand;   /* which of that reader's inputs it is */
    int backward_reads; /* by the backward ops of its own producer */
    bool absorbed;      /* another term of the sum that reads it has been added to it */
} weft_value_buffers;

typedef struct weft_buffer_table {
    weft_arena *arena;
    weft_value_buffers *of; /* by value */
    weft_lifetime **lifetimes;
    int lifetime_count;
} weft_buffer_table;

WEFT_CHECKED weft_status weft_buffer_table_start(weft_arena *arena, const weft_graph *graph,
                                                 weft_buffer_table *table);

/* A buffer in the arena of activations, first used by instruction `first`. */
WEFT_CHECKED weft_status weft_buffer_table_new_buffer(weft_buffer_table *table, size_t bytes,
                                                      const weft_layout *layout, int first,
                                                      weft_buffer **buffer);

WEFT_CHECKED weft_status weft_assign_buffer(weft_buffer_table *table, const weft_value *value,
                                            weft_buffer *buffer);

/* The buffer that has the value in this layout, or NULL. */
weft_buffer *weft_buffer_in_layout(const weft_buffer_table *table, const weft_value *value,
                                   const weft_layout *layout);

/* Counts one of the value's reads as done. */
void weft_release_read(weft_buffer_table *table, const weft_value *value);

/* Whether the one read that is left of a buffer may destroy it. */
bool weft_buffer_is_spent(const weft_buffer *buffer);

#endif
