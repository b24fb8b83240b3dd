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

#endif
