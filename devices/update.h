/* What the back ends' kernels for updates and running averages share. */
#ifndef WEFT_DEVICES_UPDATE_H
#define WEFT_DEVICES_UPDATE_H

#include "devices/kernel.h"
#include "ops/training/update.h"

/* A `prepare`: the gradient, the state and the bfloat16 copy take the parameter's layout. A running
 * average has its operands in the same places. */
static inline weft_status weft_prepare_update(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_layout *layout = executor->inputs[WEFT_UPDATE_PARAMETER].layout;
    for (int i = WEFT_UPDATE_GRADIENT; i < executor->input_count; i++)
        executor->inputs[i].layout =
            i == WEFT_UPDATE_GRADIENT || i >= WEFT_UPDATE_STATE ? layout : NULL;
    return NULL;
}

/* A `prepare`: the average takes its weight's layout. A flat shard has none of its own. */
static inline weft_status weft_prepare_weight_average(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_running_average_attributes *attributes = executor->attributes;
    executor->inputs[0].layout = attributes->shards ? NULL : executor->inputs[1].layout;
    return NULL;
}

typedef struct weft_stored_part {
    const void *data;
    int64_t count;
} weft_stored_part;

/* The part of x's memory that a running average follows: all, with a layout's padding, or the flat
 * shard that the variable is. */
static inline weft_stored_part weft_averaged_part(const weft_executor *executor) {
    const weft_running_average_attributes *a = executor->attributes;
    const weft_operand *x = &executor->inputs[1];
    size_t size = weft_dtype_size(x->tensor.dtype);
    int64_t count = (int64_t)(weft_operand_bytes(x) / size);
    if (!a->shards)
        return (weft_stored_part){x->tensor.data, count};
    int64_t first = weft_flat_start(count, (int)a->shards, (int)a->shard);
    return (weft_stored_part){(const char *)x->tensor.data + (size_t)first * size,
                              weft_flat_start(count, (int)a->shards, (int)a->shard + 1) - first};
}

#endif
