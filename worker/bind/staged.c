/* The host's kernels on a device with streams: exchanges, for ranks that share a device, and the
 * user's operators. Such an executor gets a twin whose operands are pinned memory, and that runs.
 */
#include "worker/bind/custom.h"
#include "worker/bind/exchange.h"
#include "worker/run/streamed.h"

typedef struct staging {
    weft_lifetime lifetime; /* in launches; of all the twin's memory */
    const weft_bound *bound;
    weft_executor twin;
} staging;

typedef struct stagings {
    weft_lifetime **lifetimes; /* each that of a staging */
    int count;
} stagings;

static bool runs_on_host(const weft_executor *executor) {
    const weft_kernel_def *const *kernel = weft_exchange_backend.kernels;
    while (*kernel && *kernel != executor->kernel)
        kernel++;
    return *kernel || executor->kernel == &weft_custom_kernel;
}

static void lay_out(staging *s, weft_carver *block) {
    weft_executor *twin = &s->twin;
    weft_buffer *const *buffers = s->bound->buffers;
    for (int i = 0; i < twin->input_count; i++)
        twin->inputs[i].tensor.data = weft_carve(block, weft_operand_bytes(&twin->inputs[i]));
    for (int i = 0; i < twin->output_count; i++) {
        weft_operand *output = &twin->outputs[i];
        if (output->request == WEFT_WRITE)
            output->tensor.data = weft_carve(block, weft_operand_bytes(output));
        for (int k = 0; output->request == WEFT_IN_PLACE && k < twin->input_count; k++)
            if (buffers[k] == buffers[twin->input_count + i])
                output->tensor.data = twin->inputs[k].tensor.data;
    }
    twin->scratch = weft_carve(block, twin->scratch_bytes);
}

static weft_status new_staging(weft_arena *arena, const weft_bound *bound, int launch,
                               staging **made) {
    staging *s;
    weft_carver block = {0};
    WEFT_TRY_NEW(arena, s, 1);
    *s = (staging){.bound = bound, .twin = bound->executor};
    weft_executor *twin = &s->twin;
    twin->stream = NULL;
    twin->inputs = weft_arena_copy(arena, twin->inputs, twin->input_count, sizeof(weft_operand));
    twin->outputs = weft_arena_copy(arena, twin->outputs, twin->output_count, sizeof(weft_operand));
    WEFT_TRY_POINTER(twin->inputs && twin->outputs);
    lay_out(s, &block);
    s->lifetime = (weft_lifetime){.bytes = block.used, .first = launch, .last = launch};
    *made = s;
    return NULL;
}

static weft_status stage_program(weft_arena *arena, weft_streamed *streamed, stagings *all) {
    int first = all->count;
    for (int n = 0; n < streamed->launch_count; n++) {
        weft_launch *launch = &streamed->launches[n];
        if (!launch->instruction || !runs_on_host(&launch->instruction->bound->executor))
            continue;
        const weft_bound *bound = launch->instruction->bound;
        staging *s = NULL;
        for (int i = first; i < all->count; i++)
            if (((staging *)all->lifetimes[i])->bound == bound)
                s = (staging *)all->lifetimes[i];
        if (!s) {
            WEFT_TRY(new_staging(arena, bound, n, &s));
            WEFT_TRY_APPEND(arena, all->lifetimes, all->count, &s->lifetime);
        }
        s->lifetime.last = n;
        launch->twin = &s->twin;
    }
    return NULL;
}

weft_status weft_stage_exchanges(weft_worker *worker) {
    weft_arena *arena = worker->arena;
    stagings all = {0};
    size_t most = 0, bytes = 0;
    void *pinned;
    for (int i = 0; i < worker->program_count; i++) {
        int first = all.count;
        WEFT_TRY(stage_program(arena, worker->programs[i]->streamed, &all));
        if (all.count > first)
            WEFT_TRY(weft_plan_offsets(all.lifetimes + first, all.count - first, &bytes));
        most = bytes > most ? bytes : most;
    }
    WEFT_TRY(weft_within(worker->device.driver->allocate_pinned(arena, most, &pinned),
                         "exchanges through the host"));
    for (int i = 0; i < all.count; i++)
        lay_out((staging *)all.lifetimes[i], &(weft_carver){pinned, all.lifetimes[i]->offset});
    return NULL;
}

/* The wait for the inputs is also one for the outputs of the twins that had this memory before. */
weft_status weft_launch_staged(weft_streams *streams, const weft_launch *launch) {
    const weft_executor *executor = &launch->instruction->bound->executor;
    weft_executor *twin = launch->twin;
    bool starts = launch->instruction->call == twin->kernel->run;
    for (int i = 0; starts && i < twin->input_count; i++)
        WEFT_TRY(weft_streams_copy(streams, twin->inputs[i].tensor.data,
                                   executor->inputs[i].tensor.data,
                                   weft_operand_bytes(&twin->inputs[i])));
    if (starts)
        WEFT_TRY(weft_streams_drain(streams));
    WEFT_TRY(weft_within(launch->instruction->call(twin), "%s", twin->origin));
    if (starts && twin->kernel->wait)
        return NULL;
    for (int i = 0; i < twin->output_count; i++)
        if (twin->outputs[i].request != WEFT_SKIP)
            WEFT_TRY(weft_streams_copy(streams, executor->outputs[i].tensor.data,
                                       twin->outputs[i].tensor.data,
                                       weft_operand_bytes(&twin->outputs[i])));
    return NULL;
}
