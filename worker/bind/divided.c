/* Updates that the ranks of one node divide among them. Each sums a slice of the gradient, applies
 * the optimizer to it while it is in the cache, and publishes the new weights. It alone then has
 * that slice's optimizer state, until the ranks settle. */
#include "worker/bind/divided.h"

#include "ops/fused/divided.h"

static weft_comm *group_of(const weft_worker *worker) {
    return worker->groups[WEFT_DATA_AXIS];
}

/* ---- The kernel ---- */

/* The device's own update, on a vector. */
typedef struct slicer {
    weft_executor update;
    weft_operand operands[WEFT_UPDATE_STATE + 2];
    const weft_operand *whole;
} slicer;

static bool is_scalar(int input) {
    return input > WEFT_UPDATE_GRADIENT && input < WEFT_UPDATE_STATE;
}

static weft_span span_of(const weft_operand *operand) {
    size_t size = weft_dtype_size(operand->tensor.dtype);
    return (weft_span){operand->tensor.data, (int64_t)(weft_operand_bytes(operand) / size)};
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    const weft_divided_update_attributes *attributes = executor->attributes;
    const weft_worker *worker = executor->context;
    const weft_operand *parameter = &executor->inputs[WEFT_UPDATE_PARAMETER];
    slicer *s;
    WEFT_TRY_NEW(arena, s, 1);
    s->update = (weft_executor){
        .op = &weft_op_update,
        .attributes = weft_arena_copy(arena, &attributes->update, 1, sizeof attributes->update),
        .inputs = s->operands,
        .input_count = executor->input_count};
    WEFT_TRY_POINTER(s->update.attributes);
    for (int i = 0; i < executor->input_count; i++) {
        executor->inputs[i].layout = is_scalar(i) ? NULL : parameter->layout;
        s->operands[i].tensor = executor->inputs[i].tensor;
        if (!is_scalar(i))
            s->operands[i].tensor.shape = WEFT_SHAPE(span_of(parameter).count);
    }
    executor->state = s;
    WEFT_TRY(weft_device_attach(&worker->device, &s->update, arena));
    s->update.threads = 1;
    return NULL;
}

static weft_status update_slice(void *context, int64_t first, weft_span sum) {
    slicer *s = context;
    size_t offset = (size_t)first * weft_dtype_size(s->whole->tensor.dtype);
    for (int i = 0; i < s->update.input_count; i++) {
        s->operands[i].tensor.data = (char *)s->whole[i].tensor.data + (is_scalar(i) ? 0 : offset);
        if (!is_scalar(i))
            s->operands[i].tensor.shape.dims[0] = sum.count;
    }
    s->operands[WEFT_UPDATE_GRADIENT].tensor.data = sum.data;
    return s->update.kernel->run(&s->update);
}

static weft_status run(weft_executor *executor) {
    const weft_bound *bound = (const weft_bound *)executor;
    const weft_tensor *parameter = &executor->inputs[WEFT_UPDATE_PARAMETER].tensor;
    slicer *s = executor->state;
    s->whole = executor->inputs;
    for (int i = WEFT_UPDATE_STATE; i < executor->input_count; i++)
        bound->buffers[i]->variable->is_sliced = true;
    return weft_comm_sum_into(group_of(executor->context),
                              span_of(&executor->inputs[WEFT_UPDATE_GRADIENT]), parameter->data,
                              parameter->dtype, (weft_slice_rule){update_slice, s});
}

static const weft_kernel_def divided_update = {
    .op = &weft_op_divided_update, .takes_layouts = true, .prepare = prepare, .run = run};
static const weft_kernel_def *const kernels[] = {&divided_update, NULL};

const weft_backend weft_divided_backend = {.name = "divided", .kernels = kernels};

/* ---- Settling ---- */

static weft_status settle(const weft_worker *worker, weft_local_variable *state) {
    if (!state->is_sliced)
        return NULL;
    state->is_sliced = false;
    return weft_comm_gather_slices(group_of(worker), span_of(&state->operand),
                                   state->operand.tensor.dtype);
}

weft_status weft_settle_for(const weft_program *program) {
    for (int n = 0; program->worker->divides_updates && n < program->instruction_count; n++) {
        const weft_bound *bound = program->instructions[n].bound;
        for (int i = WEFT_UPDATE_STATE;
             bound->executor.op == &weft_op_update && i < bound->executor.input_count; i++)
            WEFT_TRY(settle(program->worker, bound->buffers[i]->variable));
    }
    return NULL;
}

weft_status weft_worker_settle(weft_worker *worker) {
    for (int i = 0; i < worker->variable_count; i++)
        WEFT_TRY(settle(worker, worker->variables[i]));
    return NULL;
}
