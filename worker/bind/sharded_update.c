/* The fused kernel sums this rank's shard of the gradient in the window a piece at a time, applies
 * the optimizer while the piece is in the cache, and publishes the new weights. It works in the
 * weight's own layout, whatever that is, since an update treats all elements alike. */
#include "worker/bind/sharded_update.h"

#include <string.h>

#include "core/bf16.h"
#include "ops/fused/sharded_update.h"
#include "worker/variables.h"

typedef struct fused_update {
    weft_executor update; /* the device's own, on one piece */
    weft_operand piece[WEFT_UPDATE_STATE + 3];
    int copy;                   /* the input that is the weight's bfloat16 copy, or 0 */
    const weft_operand *inputs; /* of the executor that is running */
    weft_comm *group;
    int64_t *bounds; /* of the ranks' shards, in elements */
    size_t *bytes;   /* of each shard */
} fused_update;

static bool is_scalar(int input) {
    return input > WEFT_UPDATE_GRADIENT && input < WEFT_UPDATE_STATE;
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    const weft_sharded_update_attributes *attributes = executor->attributes;
    const weft_worker *worker = executor->context;
    const weft_operand *weight = &executor->inputs[WEFT_UPDATE_PARAMETER];
    fused_update *f;
    WEFT_TRY_NEW(arena, f, 1);
    executor->state = f;
    if (weight->layout && executor->inputs[WEFT_UPDATE_GRADIENT].kind == WEFT_ROWS)
        return weft_fail("a lazy update needs a weight that is row-major");
    executor->inputs[WEFT_UPDATE_GRADIENT].layout = weight->layout;
    if (executor->inputs[executor->input_count - 1].tensor.dtype == WEFT_BF16) {
        f->copy = executor->input_count - 1;
        executor->inputs[f->copy].layout = weight->layout;
    }

    f->group = worker->groups[WEFT_DATA_AXIS];
    int ranks = weft_comm_size(f->group);
    size_t size = weft_dtype_size(weight->tensor.dtype);
    WEFT_TRY_NEW(arena, f->bounds, ranks + 1);
    WEFT_TRY_NEW(arena, f->bytes, ranks);
    for (int r = 0; r < ranks; r++) {
        f->bounds[r + 1] = weft_flat_shard_start(worker, weight, r + 1);
        f->bytes[r] = (size_t)(f->bounds[r + 1] - f->bounds[r]) * size;
    }
    if (!weft_comm_is_on_one_node(f->group))
        executor->scratch_bytes = f->bytes[0];

    f->update = (weft_executor){
        .op = &weft_op_update,
        .attributes = weft_arena_copy(arena, &attributes->update, 1, sizeof attributes->update),
        .inputs = f->piece,
        .input_count = executor->input_count};
    WEFT_TRY_POINTER(f->update.attributes);
    for (int i = 0; i < executor->input_count; i++) {
        f->piece[i].tensor = executor->inputs[i].tensor;
        if (!is_scalar(i))
            f->piece[i].tensor.shape = WEFT_SHAPE(f->bounds[1]);
    }
    WEFT_TRY(weft_device_attach(&worker->device, &f->update, arena));
    f->update.threads = 1;
    return NULL;
}

static void *element_at(const weft_operand *operand, int64_t index) {
    return (char *)operand->tensor.data + (size_t)index * weft_dtype_size(operand->tensor.dtype);
}

/* `first` counts from the start of the weight. The state's memory starts with this rank's shard. */
static weft_status update_piece(void *context, int64_t first, weft_span gradient) {
    fused_update *f = context;
    int64_t within_shard = first - f->bounds[weft_comm_rank(f->group)];
    for (int i = 0; i < f->update.input_count; i++) {
        bool is_state = i >= WEFT_UPDATE_STATE && i != f->copy;
        int64_t index = is_scalar(i) ? 0 : is_state ? within_shard : first;
        f->piece[i].tensor.data =
            i == WEFT_UPDATE_GRADIENT ? gradient.data : element_at(&f->inputs[i], index);
        if (!is_scalar(i))
            f->piece[i].tensor.shape.dims[0] = gradient.count;
    }
    return f->update.kernel->run(&f->update);
}

static weft_status update_and_publish(void *context, int64_t first, weft_span piece) {
    const weft_operand *weight = &((fused_update *)context)->inputs[WEFT_UPDATE_PARAMETER];
    WEFT_TRY(update_piece(context, first, piece));
    memcpy(piece.data, element_at(weight, first),
           (size_t)piece.count * weft_dtype_size(weight->tensor.dtype));
    return NULL;
}

static void round_piece(const fused_update *f, int64_t first, weft_span piece) {
    if (f->copy)
        weft_bf16_round(element_at(&f->inputs[f->copy], first), piece.data, piece.count);
}

static void receive_weights(void *context, int64_t first, weft_span piece) {
    const weft_operand *weight = &((fused_update *)context)->inputs[WEFT_UPDATE_PARAMETER];
    memcpy(element_at(weight, first), piece.data,
           (size_t)piece.count * weft_dtype_size(weight->tensor.dtype));
    round_piece(context, first, piece);
}

static weft_status gather_weights(const fused_update *f) {
    const weft_operand *weight = &f->inputs[WEFT_UPDATE_PARAMETER];
    WEFT_TRY(weft_comm_all_gather(f->group, element_at(weight, f->bounds[weft_comm_rank(f->group)]),
                                  weight->tensor.data, f->bytes));
    round_piece(f, 0, (weft_span){weight->tensor.data, f->bounds[weft_comm_size(f->group)]});
    return NULL;
}

static weft_status run(weft_executor *executor) {
    const weft_sharded_update_attributes *attributes = executor->attributes;
    const weft_operand *weight = &executor->inputs[WEFT_UPDATE_PARAMETER];
    const weft_operand *gradient = &executor->inputs[WEFT_UPDATE_GRADIENT];
    fused_update *f = executor->state;
    f->inputs = executor->inputs;
    if (!attributes->is_summed && weft_comm_is_on_one_node(f->group))
        return weft_comm_sum_and_gather(f->group, gradient->tensor.data, f->bounds,
                                        weight->tensor.dtype,
                                        (weft_piece_calls){update_and_publish, receive_weights, f});

    /* There is nothing to sum, or the ranks could not map a window after all. */
    const int64_t *own = &f->bounds[weft_comm_rank(f->group)];
    weft_span sum = {element_at(gradient, own[0]), own[1] - own[0]};
    if (!attributes->is_summed) {
        sum.data = executor->scratch;
        WEFT_TRY(weft_comm_reduce_scatter(f->group, gradient->tensor.data, sum.data, 1, f->bounds,
                                          1, weight->tensor.dtype));
    }
    WEFT_TRY(update_piece(f, own[0], sum));
    return gather_weights(f);
}

/* A lazy update changes only the selected rows, or as much of each as lies in this rank's shard. */
static weft_status run_on_rows(weft_executor *executor) {
    weft_rows rows = weft_operand_rows(&executor->inputs[WEFT_UPDATE_GRADIENT]);
    fused_update *f = executor->state;
    const int64_t *own = &f->bounds[weft_comm_rank(f->group)];
    f->inputs = executor->inputs;
    for (int64_t k = 0; k < *rows.count; k++) {
        int64_t start = rows.ids[k] * rows.width, first = start > own[0] ? start : own[0];
        int64_t end = start + rows.width < own[1] ? start + rows.width : own[1];
        size_t skipped = (size_t)(first - start) * weft_dtype_size(rows.dtype);
        if (first < end)
            WEFT_TRY(update_piece(f, first,
                                  (weft_span){(char *)weft_row(&rows, k) + skipped, end - first}));
    }
    return gather_weights(f);
}

static const weft_kernel_def sharded_update = {.op = &weft_op_sharded_update,
                                               .takes_layouts = true,
                                               .takes_bf16 = true,
                                               .prepare = prepare,
                                               .run = run};
static const weft_kernel_def sharded_update_on_rows = {.op = &weft_op_sharded_update,
                                                       .on_rows = true,
                                                       .takes_layouts = true,
                                                       .prepare = prepare,
                                                       .run = run_on_rows};
static const weft_kernel_def *const kernels[] = {&sharded_update, &sharded_update_on_rows, NULL};

const weft_backend weft_sharded_update_backend = {.name = "sharded update", .kernels = kernels};

static weft_local_variable *variable_of(const weft_buffer_table *table, const weft_value *value) {
    return table->of[value->id].buffers[0]->variable;
}

void weft_link_sharded_state(const weft_plan *plan, const weft_graph *graph, bool plain_exchanges,
                             const weft_buffer_table *table) {
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (node->op == &weft_op_weight_average &&
            ((const weft_running_average_attributes *)node->attributes)->shards)
            variable_of(table, node->inputs[0])->flat_shard_of =
                variable_of(table, node->inputs[1]);
        if (!node->op->updates)
            continue;
        const weft_value *value = node->inputs[WEFT_UPDATE_PARAMETER];
        if (!value->producer && node->op != &weft_op_sharded_update)
            continue;
        value = value->producer ? value->producer->inputs[0] : value; /* behind a weight_shard */
        weft_buffer *buffer = table->of[value->id].buffers[0];
        weft_local_variable *weight = buffer->variable;
        for (int i = WEFT_UPDATE_STATE; i < node->input_count; i++)
            variable_of(table, node->inputs[i])->flat_shard_of = weight;
        weight->first_sharded_by = weight->first_sharded_by ? weight->first_sharded_by : plan;
        if (plain_exchanges && weight->first_sharded_by == plan) {
            buffer->layout = weight->operand.layout = NULL;
            weight->layout_chosen = true;
            weight->next_copy = NULL; /* the first binding planned it in the old layout */
            weight->changes = false;
        }
    }
}

weft_status weft_view_weight_shard(const weft_worker *worker, weft_buffer *weight,
                                   weft_buffer **shard) {
    if (!weight->variable)
        return weft_fail("a sharded update needs a weight that is row-major");
    const weft_operand *whole = &weight->variable->operand;
    int64_t first = weft_flat_shard_start(worker, whole, worker->position.on[WEFT_DATA_AXIS]);
    WEFT_TRY_NEW(worker->arena, *shard, 1);
    (*shard)->variable = weight->variable;
    (*shard)->whole = weight;
    (*shard)->offset = (size_t)first * weft_dtype_size(whole->tensor.dtype);
    return NULL;
}
