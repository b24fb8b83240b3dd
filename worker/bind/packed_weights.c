/* A variable's copies are variables too, in a list that starts at its `next_copy`. */
#include "worker/bind/packed_weights.h"

#include "worker/bind/attach.h"

static bool trains(const weft_graph *graph) {
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (node->section == WEFT_BACKWARD || weft_op_mutates(node->op, i))
                return true;
    }
    return false;
}

bool weft_may_prepack_weights(weft_worker *worker, const weft_graph *graph) {
    worker->trains = worker->trains || trains(graph) || (worker->parent && worker->parent->trains);
    return !worker->trains && !worker->streams;
}

static weft_local_variable *find(const weft_local_variable *variable, weft_dtype dtype,
                                 const weft_layout *layout) {
    weft_local_variable *copy = variable->next_copy;
    while (copy && (copy->dtype != dtype || copy->operand.layout != layout))
        copy = copy->next_copy;
    return copy;
}

weft_local_variable *weft_bf16_copy(const weft_local_variable *variable) {
    return find(variable, WEFT_BF16, variable->operand.layout);
}

/* A program that was bound earlier and changes the variable would not know of a new copy. */
bool weft_keeps_bf16_copy(const weft_local_variable *variable, const weft_layout *layout) {
    return layout == variable->operand.layout && (!variable->changes || weft_bf16_copy(variable));
}

weft_status weft_packed_copy(weft_local_variable *variable, weft_dtype dtype,
                             const weft_layout *layout, weft_local_variable **copy) {
    if ((*copy = find(variable, dtype, layout)) != NULL)
        return NULL;
    WEFT_TRY_NEW(variable->arena, *copy, 1);
    **copy = *variable;
    (*copy)->dtype = (*copy)->operand.tensor.dtype = dtype;
    (*copy)->operand.layout = layout;
    (*copy)->layout_chosen = true;
    (*copy)->operand.tensor.data = NULL;
    variable->next_copy = *copy;
    return NULL;
}

static size_t bytes_of(const weft_local_variable *copy) {
    size_t bytes = weft_operand_bytes(&copy->operand);
    return bytes > copy->padded_bytes ? bytes : copy->padded_bytes;
}

bool weft_pad_packed_copy(weft_local_variable *copy, size_t bytes) {
    if (!copy->operand.tensor.data && bytes > copy->padded_bytes)
        copy->padded_bytes = bytes;
    return bytes <= bytes_of(copy);
}

static weft_status fill(weft_worker *worker, const weft_local_variable *variable,
                        const weft_local_variable *copy) {
    weft_arena scratch = {0};
    weft_status status = weft_copy_operand(worker, &scratch, &variable->operand, &copy->operand);
    weft_arena_release(&scratch);
    return status;
}

/* Libraries of GPUs choose their fastest kernels for this alignment. */
static size_t room_for(const weft_local_variable *copy) {
    const size_t alignment = 256;
    return bytes_of(copy) ? (bytes_of(copy) + alignment - 1) / alignment * alignment : alignment;
}

/* The new copies of `owner`'s variables share one allocation, since a GPU rounds each up. */
static weft_status load(weft_worker *worker, const weft_worker *owner) {
    size_t bytes = 0;
    void *memory;
    for (int i = 0; i < owner->variable_count; i++)
        for (weft_local_variable *copy = owner->variables[i]->next_copy; copy;
             copy = copy->next_copy)
            bytes += copy->operand.tensor.data ? 0 : room_for(copy);
    if (!bytes)
        return NULL;
    WEFT_TRY(worker->device.allocate(owner->arena, bytes, &memory));
    for (int i = 0; i < owner->variable_count; i++) {
        for (weft_local_variable *copy = owner->variables[i]->next_copy; copy;
             copy = copy->next_copy) {
            if (copy->operand.tensor.data)
                continue;
            copy->operand.tensor.data = memory;
            memory = (char *)memory + room_for(copy);
            WEFT_TRY(fill(worker, owner->variables[i], copy));
        }
    }
    return NULL;
}

weft_status weft_load_packed_copies(weft_worker *worker) {
    for (const weft_worker *owner = worker; owner; owner = owner->parent)
        WEFT_TRY(load(worker, owner));
    return NULL;
}

weft_status weft_refresh_packed_copies(weft_worker *worker, const weft_local_variable *variable) {
    for (const weft_local_variable *copy = variable->next_copy; copy; copy = copy->next_copy)
        if (copy->operand.tensor.data)
            WEFT_TRY(fill(worker, variable, copy));
    return NULL;
}
