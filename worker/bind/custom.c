/* The kernel of the operators that the user has registered.
 *
 * Their executors are prepared one by one, and not through the cache, since the user's state may
 * hold what a forward call leaves for its backward call: equal nodes, and one node's micro-batches,
 * must not share it. Where placement has given a backward node other shares or another stage than
 * its forward node, it makes a state of its own, and repeats the forward call first. */
#include "worker/bind/custom.h"

#include <string.h>

#include "core/dlpack.h"
#include "ops/custom.h"
#include "worker/run/streams.h"

/* A tensor that the user sees. */
typedef struct slot {
    int operand;   /* that holds it, inputs first; or -1 */
    size_t offset; /* within the scratch, for a forward result that is not kept */
    weft_tensor tensor;
    weft_strides strides;
} slot;

typedef struct custom_state {
    const weft_operator *registered;
    weft_call call;
    /* The inputs and outputs, and in a backward node their gradients: outputs' first. */
    DLTensor *views;
    slot *slots;
    int count;
    bool is_idle;         /* this rank has no samples */
    bool is_claimed;      /* a backward node shares the user's state */
    bool repeats_forward; /* of a backward node */
} custom_state;

static weft_status check_registration(const weft_custom_op *custom, const weft_operator *found) {
    bool same = custom->inputs >= found->min_inputs && custom->inputs <= found->max_inputs &&
                custom->outputs == found->outputs &&
                custom->sample_inputs == found->sample_inputs &&
                custom->attribute_count == found->attribute_count &&
                (found->backward || !custom->is_backward);
    for (int i = 0; same && i < custom->attribute_count; i++)
        same = custom->attributes[i].kind == found->attributes[i].kind &&
               !strcmp(custom->attributes[i].name, found->attributes[i].name);
    return same ? NULL : weft_refuse("the operator is registered otherwise than on rank 0");
}

static bool same_type_and_shape(const weft_tensor *a, const weft_tensor *b) {
    return a->dtype == b->dtype && weft_shape_equal(&a->shape, &b->shape);
}

/* The plan's shapes come from the whole batch, and the kernel will write what its share implies. */
static weft_status check_shapes(const weft_executor *executor, const weft_custom_op *custom,
                                const weft_operator *registered) {
    weft_tensor inputs[WEFT_OPERATOR_LIMIT], outputs[WEFT_OPERATOR_LIMIT];
    for (int i = 0; i < custom->inputs; i++)
        inputs[i] = (weft_tensor){.dtype = executor->inputs[i].tensor.dtype,
                                  .shape = executor->inputs[i].tensor.shape};
    WEFT_TRY(weft_within(
        weft_custom_shapes(registered, custom->attributes, inputs, custom->inputs, outputs),
        "for this rank's share"));
    for (int i = 0; i < custom->outputs; i++) {
        const weft_tensor *planned = &weft_executor_operand(executor, custom->inputs + i)->tensor;
        if (!same_type_and_shape(&outputs[i], planned))
            return weft_refuse("for this rank's share: its shape rule makes output %d %s %s, but "
                               "the whole batch's implies %s %s",
                               i, weft_dtype_name(outputs[i].dtype),
                               WEFT_SHAPE_TEXT(&outputs[i].shape), weft_dtype_name(planned->dtype),
                               WEFT_SHAPE_TEXT(&planned->shape));
    }
    return NULL;
}

static weft_status lay_out(weft_arena *arena, const weft_executor *executor,
                           const weft_custom_op *custom, custom_state *s) {
    int inputs = custom->inputs, operands = inputs + custom->outputs, next = operands;
    s->count = custom->is_backward ? 2 * operands : operands;
    WEFT_TRY_NEW(arena, s->views, s->count);
    WEFT_TRY_NEW(arena, s->slots, s->count);
    for (int i = 0; i < s->count; i++) {
        int like = i < operands ? i : (i + inputs) % operands;
        const weft_tensor *x = &weft_executor_operand(executor, like)->tensor;
        s->slots[i].tensor = (weft_tensor){.dtype = x->dtype, .shape = x->shape};
        s->slots[i].operand = i < operands ? i : weft_dtype_is_float(x->dtype) ? next++ : -1;
        s->views[i] = weft_dlpack_of(&s->slots[i].tensor, &s->slots[i].strides);
    }
    s->call = (weft_call){.size = sizeof s->call,
                          .context = s->registered->context,
                          .attributes = custom->attributes,
                          .inputs = s->views,
                          .outputs = s->views + inputs,
                          .input_count = inputs,
                          .output_count = custom->outputs,
                          .has_backward = custom->is_backward || executor->has_backward,
                          .threads = executor->threads};
    return NULL;
}

static void reserve_scratch(weft_executor *executor, custom_state *s) {
    weft_carver scratch = {0};
    for (int i = s->call.input_count; i < s->call.input_count + s->call.output_count; i++) {
        const weft_operand *result = weft_executor_operand(executor, i);
        s->slots[i].offset = scratch.used;
        if (s->repeats_forward || result->request == WEFT_SKIP)
            weft_carve(&scratch, weft_operand_bytes(result) + 1); /* an empty one has data too */
    }
    executor->scratch_bytes = scratch.used;
}

static void destroy(void *state) {
    const custom_state *s = state;
    s->registered->destroy(s->call.context, s->call.state);
}

/* Takes the user's state from the forward node, if that computes the same share. */
static bool claim(const weft_executor *executor, custom_state *s) {
    const weft_executor *forward = executor->forward;
    if (forward && forward->kernel->needs_host)
        forward = forward->state; /* see run_staged */
    custom_state *owner = forward ? forward->state : NULL;
    bool fits = owner && !owner->is_claimed;
    for (int i = 0; fits && i < forward->input_count; i++)
        fits = same_type_and_shape(&forward->inputs[i].tensor, &executor->inputs[i].tensor);
    if (fits) {
        owner->is_claimed = true;
        s->call.state = owner->call.state;
    }
    return fits;
}

static weft_status prepare(weft_executor *executor, const weft_table *operators,
                           weft_arena *arena) {
    const weft_custom_op *custom = weft_as_custom(executor->op);
    const weft_operator *registered = operators ? weft_table_find(operators, custom->type) : NULL;
    custom_state *s;
    if (!registered)
        return weft_refuse("the operator is not registered on this rank; call "
                           "weft_job_add_operator on all");
    WEFT_TRY(check_registration(custom, registered));
    WEFT_TRY_NEW(arena, s, 1);
    executor->state = s;
    s->registered = registered;
    s->is_idle = custom->sample_inputs &&
                 weft_executor_operand(executor, custom->inputs)->tensor.shape.dims[0] == 0;
    if (s->is_idle)
        return NULL;
    WEFT_TRY(check_shapes(executor, custom, registered));
    WEFT_TRY(lay_out(arena, executor, custom, s));
    bool creates = registered->create && !(custom->is_backward && claim(executor, s));
    s->repeats_forward = creates && custom->is_backward;
    reserve_scratch(executor, s);
    if (!creates)
        return NULL;
    void *state = NULL;
    WEFT_TRY(weft_within(registered->create(&s->call, &state), "making its state"));
    s->call.state = state;
    return registered->destroy ? weft_arena_defer(arena, destroy, s) : NULL;
}

static void point_at_operands(const weft_executor *executor, custom_state *s) {
    for (int i = 0; i < s->count; i++)
        if (s->slots[i].operand >= 0)
            s->views[i].data = weft_executor_operand(executor, s->slots[i].operand)->tensor.data;
}

static weft_status call_forward(const weft_executor *executor, custom_state *s) {
    point_at_operands(executor, s);
    for (int i = s->call.input_count; i < s->call.input_count + s->call.output_count; i++)
        if (s->repeats_forward || weft_executor_operand(executor, i)->request == WEFT_SKIP)
            s->views[i].data = (char *)executor->scratch + s->slots[i].offset;
    return s->registered->forward(&s->call);
}

static weft_status call_backward(const weft_executor *executor, custom_state *s) {
    for (const weft_operand *dx = executor->outputs;
         dx < executor->outputs + executor->output_count; dx++)
        if (dx->request != WEFT_SKIP)
            memset(dx->tensor.data, 0, weft_operand_bytes(dx));
    if (s->is_idle)
        return NULL;
    WEFT_TRY(s->repeats_forward ? call_forward(executor, s) : NULL);
    point_at_operands(executor, s);
    weft_call call = s->call;
    call.output_gradients = s->views + s->count / 2;
    call.input_gradients = call.output_gradients + call.output_count;
    return weft_within(s->registered->backward(&call), "its gradient");
}

static weft_status run_custom(weft_executor *executor) {
    custom_state *s = executor->state;
    bool is_backward = ((const weft_custom_op *)executor->op)->is_backward;
    return weft_recode((is_backward ? call_backward : call_forward)(executor, s), WEFT_FAILED);
}

static const weft_kernel_def host_kernel = {.run = run_custom};

/* ---- On a device with streams, the user's code works on pinned copies of the operands ----
 *
 * The state of the staged kernel is a second executor, which has those copies and the host's
 * kernel. */

static void place_on_host(weft_executor *on_host, weft_carver *block) {
    for (int i = 0; i < on_host->input_count + on_host->output_count; i++) {
        weft_operand *operand = weft_executor_operand(on_host, i);
        if (operand->request != WEFT_SKIP)
            operand->tensor.data = weft_carve(block, weft_operand_bytes(operand));
    }
    on_host->scratch = weft_carve(block, on_host->scratch_bytes);
}

/* All operators share the pinned memory. The wait for the inputs also covers the copies of the
 * previous operator's outputs. */
static weft_status run_staged(weft_executor *executor) {
    const weft_worker *worker = executor->context;
    weft_executor *on_host = executor->state;
    place_on_host(on_host, &(weft_carver){worker->operator_staging.start, 0});
    for (int i = 0; i < executor->input_count; i++)
        WEFT_TRY(weft_streams_copy(worker->streams, on_host->inputs[i].tensor.data,
                                   executor->inputs[i].tensor.data,
                                   weft_operand_bytes(&executor->inputs[i])));
    WEFT_TRY(weft_streams_drain(worker->streams));
    WEFT_TRY(run_custom(on_host));
    for (int i = 0; i < executor->output_count; i++)
        if (executor->outputs[i].request != WEFT_SKIP)
            WEFT_TRY(weft_streams_copy(worker->streams, executor->outputs[i].tensor.data,
                                       on_host->outputs[i].tensor.data,
                                       weft_operand_bytes(&executor->outputs[i])));
    return NULL;
}

static const weft_kernel_def staged_kernel = {.needs_host = true, .run = run_staged};

static weft_status stage(weft_worker *worker, weft_executor *executor) {
    weft_arena *arena = worker->arena;
    weft_carver block = {0};
    weft_executor *on_host = weft_arena_copy(arena, executor, 1, sizeof *executor);
    WEFT_TRY_POINTER(on_host);
    on_host->inputs =
        weft_arena_copy(arena, executor->inputs, executor->input_count, sizeof(weft_operand));
    on_host->outputs =
        weft_arena_copy(arena, executor->outputs, executor->output_count, sizeof(weft_operand));
    WEFT_TRY_POINTER(on_host->inputs && on_host->outputs);
    place_on_host(on_host, &block);
    if (block.used > worker->operator_staging.used)
        worker->operator_staging.used = block.used;
    executor->kernel = &staged_kernel;
    executor->context = worker;
    executor->state = on_host;
    executor->scratch_bytes = 0;
    return NULL;
}

weft_status weft_allocate_operator_staging(weft_worker *worker) {
    void *memory;
    WEFT_TRY(worker->device.driver->allocate_pinned(worker->arena, worker->operator_staging.used,
                                                    &memory));
    worker->operator_staging.start = memory;
    return NULL;
}

weft_status weft_attach_custom(weft_worker *worker, weft_bound *bound) {
    weft_executor *executor = &bound->executor;
    for (int i = 0; i < executor->input_count + executor->output_count; i++) {
        weft_operand *operand = weft_executor_operand(executor, i);
        operand->layout = NULL;
        operand->request = operand->request == WEFT_ADD_TO ? WEFT_WRITE : operand->request;
    }
    executor->kernel = &host_kernel;
    executor->threads = worker->device.threads > 0 ? worker->device.threads : 1;
    executor->origin = bound->node->origin;
    WEFT_TRY(prepare(executor, worker->operators, worker->arena));
    return worker->streams ? stage(worker, executor) : NULL;
}

void weft_worker_use_operators(weft_worker *worker, const weft_table *operators) {
    worker->operators = operators;
}
