/* Setting NCCL up for a worker, and the kernels that hand it dense tensors. */
#include "worker/bind/carrier.h"

#include "ops/exchange.h"
#include "worker/run/streamed.h"
#include "worker/worker.h"

static weft_mesh_axis axis_of(const weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    return executor->op == &weft_op_transfer ? WEFT_PIPELINE_AXIS : (weft_mesh_axis)a->mesh_axis;
}

weft_comm *weft_host_group(const weft_executor *executor) {
    return ((const weft_carrier *)executor->context)->worker->groups[axis_of(executor)];
}

static bool is_alone(const weft_executor *executor) {
    return weft_comm_size(weft_host_group(executor)) == 1;
}

static bool has_peers(const weft_executor *executor) {
    return !is_alone(executor);
}

static weft_nccl *device_group(const weft_executor *executor) {
    return ((const weft_carrier *)executor->context)->groups[axis_of(executor)];
}

static const weft_streams *streams_of(const weft_executor *executor) {
    return ((const weft_carrier *)executor->context)->worker->streams;
}

static const weft_nccl_library *nccl(const weft_executor *executor) {
    return ((const weft_carrier *)executor->context)->library;
}

/* What NCCL is given next follows all that the compute stream has by now. */
static weft_status begin(const weft_executor *executor) {
    const weft_carrier *carrier = executor->context;
    const weft_driver *driver = streams_of(executor)->driver;
    WEFT_TRY(driver->record(executor->stream, carrier->forked));
    return driver->await(carrier->stream, carrier->forked);
}

static weft_status end(weft_executor *executor) {
    weft_carrier *carrier = executor->context;
    executor->completion = carrier->started++ % WEFT_CARRIER_EVENTS;
    return streams_of(executor)->driver->record(carrier->stream,
                                                carrier->ended[executor->completion]);
}

weft_status weft_carrier_wait(weft_executor *executor) {
    const weft_carrier *carrier = executor->context;
    if (is_alone(executor))
        return NULL;
    return streams_of(executor)->driver->await(executor->stream,
                                               carrier->ended[executor->completion]);
}

static weft_status end_and_wait(weft_executor *executor) {
    WEFT_TRY(end(executor));
    return weft_carrier_wait(executor);
}

weft_status weft_carrier_sum(weft_executor *executor, const weft_span *spans) {
    if (is_alone(executor))
        return NULL;
    WEFT_TRY(begin(executor));
    WEFT_TRY(nccl(executor)->all_reduce(device_group(executor), spans, executor->output_count,
                                        executor->outputs[0].tensor.dtype));
    return end(executor);
}

weft_status weft_carrier_transfer(weft_executor *executor, const weft_message *sends,
                                  int send_count, const weft_message *receives, int receive_count) {
    WEFT_TRY(begin(executor));
    WEFT_TRY(nccl(executor)->transfer(device_group(executor), sends, send_count, receives,
                                      receive_count));
    return end_and_wait(executor);
}

static weft_status prepare_all_reduce(weft_executor *executor, weft_arena *arena) {
    for (int i = 0; i < executor->output_count; i++) {
        executor->outputs[i].layout = executor->inputs[i].layout;
        executor->outputs[i].overwrites = i < 32 ? 1U << i : 0;
    }
    WEFT_TRY_POINTER(executor->state =
                         weft_arena_alloc(arena, executor->output_count, sizeof(weft_span)));
    return NULL;
}

/* The inputs' memory may be reused as soon as this returns, so NCCL is given only the outputs. */
static weft_status start_all_reduce(weft_executor *executor) {
    weft_span *spans = executor->state;
    weft_dtype dtype = executor->inputs[0].tensor.dtype;
    for (int i = 0; i < executor->output_count; i++) {
        const weft_operand *output = &executor->outputs[i];
        size_t bytes = weft_operand_bytes(output);
        spans[i] = (weft_span){output->tensor.data, (int64_t)(bytes / weft_dtype_size(dtype))};
        if (output->request != WEFT_IN_PLACE)
            WEFT_TRY(weft_streams_copy(streams_of(executor), spans[i].data,
                                       executor->inputs[i].tensor.data, bytes));
    }
    return weft_carrier_sum(executor, spans);
}

static const weft_kernel_def all_reduce = {
    .op = &weft_op_all_reduce,
    .takes_layouts = true,
    .prepare = prepare_all_reduce,
    .run = start_all_reduce,
    .wait = weft_carrier_wait,
};

/* As for a micro-batch's statistics on one rank. It needs neither NCCL nor the host. */
static const weft_kernel_def all_reduce_alone = {
    .op = &weft_op_all_reduce,
    .takes_layouts = true,
    .supports = is_alone,
    .prepare = prepare_all_reduce,
    .run = start_all_reduce,
};

static const weft_operand *whole_of(const weft_executor *executor) {
    return executor->op == &weft_op_all_gather ? executor->outputs : executor->inputs;
}

/* NCCL wants each rank's share in one piece. Where it is not, scratch has the shares in a row. */
static weft_status prepare_shares(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_exchange_attributes *a = executor->attributes;
    executor->scratch_bytes = a->runs > 1 ? weft_operand_bytes(whole_of(executor)) : 0;
    return NULL;
}

static void *shares_of(const weft_executor *executor) {
    return executor->scratch_bytes ? executor->scratch : whole_of(executor)->tensor.data;
}

/* From the whole to scratch before a reduce_scatter, and back after an all_gather. */
static weft_status rearrange(const weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    const weft_tensor *whole = &whole_of(executor)->tensor;
    size_t runs = (size_t)a->runs, unit = (size_t)a->unit * weft_dtype_size(whole->dtype);
    int ranks = weft_comm_size(weft_host_group(executor));
    for (int r = 0; executor->scratch_bytes && r < ranks; r++) {
        size_t start = (size_t)a->bounds[r] * unit, stride = (size_t)a->bounds[ranks] * unit;
        size_t length = (size_t)a->bounds[r + 1] * unit - start;
        char *part = (char *)whole->data + start, *share = (char *)executor->scratch + start * runs;
        weft_copy_runs copy = {share, part, length, runs, length, stride};
        if (executor->op == &weft_op_all_gather)
            copy = (weft_copy_runs){part, share, length, runs, stride, length};
        if (length)
            WEFT_TRY(streams_of(executor)->driver->copy(executor->stream, &copy));
    }
    return NULL;
}

static weft_status run_all_gather(weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    const weft_tensor *own = &executor->inputs[0].tensor;
    WEFT_TRY(begin(executor));
    WEFT_TRY(nccl(executor)->all_gather(device_group(executor), own->data, shares_of(executor),
                                        a->bounds, a->runs * a->unit, own->dtype));
    WEFT_TRY(end_and_wait(executor));
    return rearrange(executor);
}

static const weft_kernel_def all_gather = {.op = &weft_op_all_gather,
                                           .supports = has_peers,
                                           .prepare = prepare_shares,
                                           .run = run_all_gather};

static weft_status run_reduce_scatter(weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    const weft_tensor *own = &executor->outputs[0].tensor;
    WEFT_TRY(rearrange(executor));
    WEFT_TRY(begin(executor));
    WEFT_TRY(nccl(executor)->reduce_scatter(device_group(executor), shares_of(executor), own->data,
                                            a->bounds, a->runs * a->unit, own->dtype));
    return end_and_wait(executor);
}

static const weft_kernel_def reduce_scatter = {.op = &weft_op_reduce_scatter,
                                               .supports = has_peers,
                                               .prepare = prepare_shares,
                                               .run = run_reduce_scatter};

static weft_status prepare_transfer(weft_executor *executor, weft_arena *arena) {
    int count = executor->input_count + executor->output_count;
    WEFT_TRY_POINTER(executor->state = weft_arena_alloc(arena, count, sizeof(weft_message)));
    return NULL;
}

static weft_status run_transfer(weft_executor *executor) {
    const int64_t *peers = ((const weft_transfer_attributes *)executor->attributes)->peers;
    weft_message *messages = executor->state;
    int sends = executor->input_count;
    for (int i = 0; i < sends + executor->output_count; i++) {
        const weft_operand *x = i < sends ? &executor->inputs[i] : &executor->outputs[i - sends];
        messages[i] = (weft_message){(int)peers[i], x->tensor.data, weft_operand_bytes(x)};
    }
    return weft_carrier_transfer(executor, messages, sends, messages + sends,
                                 executor->output_count);
}

static const weft_kernel_def transfer = {
    .op = &weft_op_transfer, .prepare = prepare_transfer, .run = run_transfer};

static const weft_kernel_def transfer_rows = {
    .op = &weft_op_transfer, .on_rows = true, .prepare = prepare_transfer, .run = run_transfer};

static const weft_kernel_def *const kernels[] = {
    &all_reduce,         &all_gather,         &reduce_scatter,        &transfer, &transfer_rows,
    &weft_carried_merge, &weft_carried_fetch, &weft_carried_delivery, NULL};

static const weft_backend nccl_backend = {.name = "nccl", .kernels = kernels};

/* The host's fetch would need the whole table. */
static const weft_kernel_def *const kernels_without_nccl[] = {&all_reduce_alone,
                                                              &weft_carried_fetch, NULL};

static const weft_backend pinned_backend = {.name = "pinned", .kernels = kernels_without_nccl};

weft_status weft_worker_carry(weft_worker *worker, const weft_nccl_library *library) {
    const weft_driver *driver = worker->device.driver;
    weft_carrier *carrier;
    WEFT_TRY_NEW(worker->arena, carrier, 1);
    *carrier = (weft_carrier){.worker = worker, .library = library};
    worker->carrier = carrier;
    if (!library)
        return weft_device_add_backend(&worker->device, &pinned_backend, carrier);
    WEFT_TRY(driver->new_stream(worker->arena, &carrier->stream));
    WEFT_TRY(driver->new_event(worker->arena, &carrier->forked));
    for (int i = 0; i < WEFT_CARRIER_EVENTS; i++)
        WEFT_TRY(driver->new_event(worker->arena, &carrier->ended[i]));
    return weft_device_add_backend(&worker->device, &nccl_backend, carrier);
}

static weft_status pause_between_polls(void *context, bool first_of_wait) {
    const weft_carrier *carrier = context;
    return carrier->library->pause(carrier->groups, WEFT_MESH_AXES, first_of_wait);
}

static weft_status capture_whole_steps(weft_worker *worker) {
    for (int i = 0; i < worker->program_count; i++) {
        weft_streamed *streamed = worker->programs[i]->streamed;
        bool needs_host = weft_launches_need_host(streamed), alike;
        WEFT_TRY(weft_comm_all_equal(worker->comm, needs_host, &alike));
        if (alike && !needs_host)
            WEFT_TRY(weft_plan_stretches(streamed, true));
    }
    return NULL;
}

weft_status weft_worker_connect(weft_worker *worker) {
    weft_carrier *carrier = worker->carrier;
    if (!carrier || !carrier->library)
        return NULL;
    for (weft_mesh_axis axis = 0; !worker->parent && axis < WEFT_MESH_AXES; axis++) {
        weft_comm *group = worker->groups[axis];
        if (group && weft_comm_size(group) > 1)
            WEFT_TRY(weft_comm_agree(
                worker->comm, carrier->library->join(carrier->library, worker->arena, group,
                                                     carrier->stream, &carrier->groups[axis])));
    }
    worker->streams->pause = pause_between_polls;
    worker->streams->pause_context = carrier;
    return capture_whole_steps(worker);
}
