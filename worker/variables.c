/* The variables that all of a worker's programs share: their memory, and moving them in and out. */
#include <inttypes.h>
#include <string.h>

#include "ops/movement.h"
#include "worker/internal.h"

weft_status weft_worker_variable(weft_worker *worker, const weft_value *value,
                                 weft_stored **variable) {
    weft_stored *stored = weft_table_find(&worker->variables_by_name, value->name);
    if (!stored) {
        WEFT_TRY_NEW(worker->arena, stored, 1);
        stored->value = value;
        stored->operand.tensor = (weft_tensor){NULL, value->dtype, value->shape, worker->device.id};
        WEFT_TRY(weft_table_name(worker->arena, &worker->variables_by_name, value->name, stored));
        WEFT_TRY_APPEND(worker->arena, worker->variables, worker->variable_count, stored);
    }
    if (stored->value->dtype != value->dtype ||
        !weft_shape_equal(&stored->value->shape, &value->shape))
        return weft_refuse("two different tensors are named \"%s\"", value->name);
    *variable = stored;
    return NULL;
}

static weft_status copy_operand(weft_worker *worker, weft_arena *scratch, const weft_operand *from,
                                const weft_operand *to) {
    weft_operand input = {.tensor = from->tensor, .layout = from->layout};
    weft_operand output = {.tensor = to->tensor, .layout = to->layout};
    weft_bound copy = {.executor = {.op = &weft_op_copy,
                                    .inputs = &input,
                                    .outputs = &output,
                                    .input_count = 1,
                                    .output_count = 1}};
    if (weft_shape_count(&from->tensor.shape) == 0)
        return NULL;
    input.tensor.data = output.tensor.data = NULL;
    WEFT_TRY(weft_worker_attach(worker, &copy, NULL));
    WEFT_TRY(worker->device.allocate(scratch, copy.executor.scratch_bytes, &copy.executor.scratch));
    input.tensor.data = from->tensor.data;
    output.tensor.data = to->tensor.data;
    return copy.executor.kernel->run(&copy.executor);
}

static weft_operand row_major(const weft_stored *variable, void *data) {
    weft_operand operand = {.tensor = variable->operand.tensor};
    operand.tensor.data = data;
    return operand;
}

/* Fills a variable from row-major contents of any alignment, or from rank 0's if `broadcast`. */
static weft_status fill(weft_worker *worker, weft_arena *scratch, weft_stored *variable,
                        const void *contents, bool broadcast) {
    weft_operand plain = row_major(variable, variable->operand.tensor.data);
    size_t bytes = weft_operand_bytes(&plain);
    if (variable->operand.layout)
        WEFT_TRY(worker->device.allocate(scratch, bytes, &plain.tensor.data));
    if (contents)
        memcpy(plain.tensor.data, contents, bytes);
    if (broadcast)
        WEFT_TRY(weft_comm_broadcast(worker->comm, plain.tensor.data, bytes));
    return variable->operand.layout ? copy_operand(worker, scratch, &plain, &variable->operand)
                                    : NULL;
}

static weft_status read_from_file(weft_worker *worker, weft_arena *scratch, weft_stored *variable) {
    const weft_source *source = &variable->value->source;
    size_t bytes = weft_tensor_bytes(&variable->operand.tensor);
    weft_bytes file;
    WEFT_TRY(weft_file_map(scratch, source->path, &file));
    if (bytes > file.size || (size_t)source->offset > file.size - bytes)
        return weft_refuse("%s: has %zu bytes, too few for \"%s\" at offset %" PRId64, source->path,
                           file.size, variable->value->name, source->offset);
    return fill(worker, scratch, variable, file.data + source->offset, false);
}

static size_t aligned_bytes(const weft_stored *variable) {
    size_t mask = WEFT_BUFFER_ALIGNMENT - 1;
    return (weft_operand_bytes(&variable->operand) + mask) & ~mask;
}

weft_status weft_worker_load_variables(weft_worker *worker) {
    size_t total = 0;
    void *memory;
    for (int i = 0; i < worker->variable_count; i++)
        total += aligned_bytes(worker->variables[i]);
    WEFT_TRY(weft_within(worker->device.allocate(worker->arena, total, &memory),
                         "weights and optimizer state"));
    for (int i = 0; i < worker->variable_count; i++) {
        weft_stored *variable = worker->variables[i];
        variable->operand.tensor.data = memory;
        memory = (char *)memory + aligned_bytes(variable);
        if (variable->value->source.kind != WEFT_FROM_FILE)
            continue;
        weft_arena scratch = {0};
        weft_status status = read_from_file(worker, &scratch, variable);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    return NULL;
}

weft_status weft_worker_receive_weights(weft_worker *worker,
                                        const void *(*find)(void *context, const char *name),
                                        void *context) {
    for (int i = 0; i < worker->variable_count; i++) {
        weft_stored *variable = worker->variables[i];
        if (variable->value->source.kind != WEFT_FROM_COORDINATOR)
            continue;
        bool sends = weft_comm_rank(worker->comm) == 0;
        weft_arena scratch = {0};
        weft_status status = fill(worker, &scratch, variable,
                                  sends ? find(context, variable->value->name) : NULL, true);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    return NULL;
}

weft_status weft_worker_read_variable(weft_worker *worker, const char *name, void *out,
                                      bool *found) {
    const weft_stored *variable = weft_table_find(&worker->variables_by_name, name);
    *found = variable != NULL;
    if (!variable)
        return NULL;
    weft_arena scratch = {0};
    weft_operand plain = row_major(variable, out);
    weft_status status = copy_operand(worker, &scratch, &variable->operand, &plain);
    weft_arena_release(&scratch);
    return status;
}
