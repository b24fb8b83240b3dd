/* The time of a step, from the graph of the rank that has the largest shares. */
#include "coordinator/search/estimate.h"

#include <math.h>

#include "graph/passes.h"
#include "graph/unroll.h"
#include "ops/ops.h"
#include "ops/table_traffic.h"

/* A server core with AVX-512; shared memory; 25 Gbit/s Ethernet. */
weft_machine weft_cpu_machine(int threads, int ranks_per_node) {
    double rate = 60e9 * threads;
    return (weft_machine){.rate = rate,
                          .f32_product_rate = rate,
                          .bf16_product_rate = rate,
                          .bandwidth = 12e9 * pow(threads, 0.75),
                          .overhead = 2e-6,
                          .base_bytes = 64 << 20,
                          .ranks_per_node = ranks_per_node,
                          .near = {2e-6, 4e9},
                          .far = {20e-6, 3e9},
                          .threads = threads,
                          .has_window = true};
}

/* An H100, at about 60% of its peak arithmetic; NVLink, or else copies through the host; 400 Gbit/s
 * between nodes. The base is for the libraries' code and workspaces, and for NCCL's buffers. */
weft_machine weft_gpu_machine(int ranks_per_node, weft_precision precision, bool has_nccl) {
    weft_machine gpu = {.rate = 40e12,
                        .bandwidth = 2.5e12,
                        .f32_product_rate = precision == WEFT_PRECISION_TF32 ? 300e12 : 40e12,
                        .bf16_product_rate = 600e12,
                        .overhead = 3e-6,
                        .base_bytes = 1 << 30,
                        .ranks_per_node = ranks_per_node,
                        .near = {has_nccl ? 5e-6 : 30e-6, weft_gpu_bandwidth(has_nccl, false)},
                        .far = {10e-6, weft_gpu_bandwidth(true, true)},
                        .overlaps = has_nccl};
    bool in_bf16 = precision == WEFT_PRECISION_BF16;
    gpu.work_per_byte = (in_bf16 ? gpu.bf16_product_rate : gpu.f32_product_rate) / gpu.bandwidth;
    return gpu;
}

double weft_rate_for(const weft_machine *machine, const weft_node *node) {
    if (!node->op->factors)
        return machine->rate;
    weft_dtype dtype = node->inputs[0]->dtype;
    return dtype == WEFT_BF16  ? machine->bf16_product_rate
           : dtype == WEFT_F32 ? machine->f32_product_rate
                               : machine->rate;
}

static double bytes_of(const weft_value *value) {
    return (double)weft_value_bytes(value);
}

static double bytes_moved(const weft_node *node) {
    const weft_op_def *op = node->op;
    if (op->is_view || op->exchanges)
        return 0;
    if (op->looks_up || (op->moves_data && bytes_of(node->outputs[0]) < bytes_of(node->inputs[0])))
        return 2 * bytes_of(node->outputs[0]);
    if (op->updates) {
        const weft_value *gradient = node->inputs[WEFT_UPDATE_GRADIENT];
        bool sweeps_table =
            gradient->kind == WEFT_ROWS && !weft_update_skips_rows(node->attributes);
        double swept = bytes_of(sweeps_table ? node->inputs[WEFT_UPDATE_PARAMETER] : gradient);
        return bytes_of(gradient) + 1.5 * swept * (1 + weft_update_state_count(node->attributes));
    }
    double bytes = 0;
    for (int i = 0; i < node->input_count + node->output_count; i++)
        bytes += bytes_of(weft_node_operand(node, i));
    return bytes;
}

static double operations_of(const weft_node *node) {
    return node->op->updates ? bytes_moved(node) / 4 : weft_node_cost(node);
}

double weft_node_work(const weft_node *node, double work_per_byte) {
    return operations_of(node) + work_per_byte * bytes_moved(node);
}

typedef struct estimator {
    const weft_plan *plan;
    const weft_machine *machine;
    weft_arena scratch;
    weft_graph local;
    bool *repeats; /* by node */
} estimator;

/* Seconds of one stage: for each micro-batch, and once a step. */
typedef struct timing {
    double each, once;
    double computing, backward; /* of `each`: its arithmetic, and that of the backward pass */
    double hideable;      /* exchanges that travel once, beside the first or the last micro-batch */
    double hideable_each; /* of `each`: exchanges that travel beside its arithmetic */
    double transfers, transfer_bytes; /* of a micro-batch, to and from other stages */
} timing;

bool weft_crosses_nodes(const weft_machine *machine, const weft_mesh *mesh, weft_mesh_axis axis) {
    return weft_mesh_stride(mesh, axis) * mesh->sizes[axis] > machine->ranks_per_node;
}

/* For each member of a group to send and receive `bytes`, in `hops` steps. */
static double seconds_on_link(const estimator *e, weft_mesh_axis axis, double bytes, double hops) {
    const weft_machine *machine = e->machine;
    double near = hops * machine->near.latency + bytes / machine->near.bandwidth;
    if (!weft_crosses_nodes(machine, &e->plan->mesh, axis))
        return near;
    /* As many groups share a node's link as there are ranks between two members. */
    double groups = fmin(weft_mesh_stride(&e->plan->mesh, axis), machine->ranks_per_node);
    return near + hops * machine->far.latency + bytes * groups / machine->far.bandwidth;
}

static bool exchanges_table_on_gpu(const estimator *e, const weft_node *node) {
    return !e->machine->threads && weft_exchanges_table(node);
}

/* In the way that the workers will choose. The computation waits for either way. */
static weft_status time_table_exchange(estimator *e, const weft_node *node, double *seconds,
                                       double *bytes) {
    weft_mesh_axis axis = (weft_mesh_axis)weft_conversion_axis(node);
    int ranks = e->plan->mesh.sizes[axis];
    bool is_far = weft_crosses_nodes(e->machine, &e->plan->mesh, axis);
    int64_t *most;
    WEFT_TRY_NEW(&e->scratch, most, node->output_count);
    for (int t = 0; t < node->output_count; t++)
        most[t] = weft_table_rows(node, t);
    weft_table_traffic traffic = weft_choose_table_traffic(
        node, most, ranks, weft_gpu_bandwidth(e->machine->overlaps, is_far));
    *bytes = traffic.bytes;
    *seconds = traffic.host_seconds +
               seconds_on_link(e, axis, traffic.bytes,
                               traffic.is_planned ? 2 * log2(ranks) : 3 * (ranks - 1));
    return NULL;
}

static double exchange_seconds(const estimator *e, const weft_node *node, double *bytes) {
    weft_mesh_axis axis = (weft_mesh_axis)weft_conversion_axis(node);
    double ranks = e->plan->mesh.sizes[axis], passes = node->op == &weft_op_all_reduce ? 2 : 1;
    *bytes = 0;
    bool grows = node->op == &weft_op_all_gather || node->op == &weft_op_fetch_rows;
    for (int i = 0; i < (grows ? 1 : node->input_count) && ranks > 1; i++)
        *bytes += bytes_of(grows || node->op->in_place ? node->outputs[i] : node->inputs[i]);
    bool all_to_all = node->op == &weft_op_fetch_rows || node->inputs[0]->kind == WEFT_ROWS;
    return seconds_on_link(e, axis, passes * *bytes * (ranks - 1) / ranks,
                           all_to_all ? 3 * (ranks - 1) : passes * log2(ranks));
}

/* The thread that drives the window also updates each piece that it has summed. */
static bool runs_on_one_thread(const estimator *e, const weft_node *node) {
    return e->plan->updates_through_window && node->op->updates &&
           node->inputs[WEFT_UPDATE_GRADIENT]->placements[WEFT_DATA_AXIS].kind == WEFT_FLAT;
}

/* Whether an exchange's result is read before its stage has computed another product. */
static bool is_read_at_once(const estimator *e, const weft_node *exchange) {
    for (int n = exchange->id + 1; n < e->local.node_count; n++) {
        const weft_node *next = e->local.nodes[n];
        for (int i = 0; i < next->input_count; i++)
            if (next->inputs[i]->producer == exchange)
                return true;
        if (next->op->factors && next->stage == exchange->stage)
            break;
    }
    return false;
}

static void note_hideable(const estimator *e, const weft_node *exchange, double seconds,
                          timing *time) {
    bool repeats = e->repeats[exchange->id];
    if (e->machine->overlaps) {
        if (exchange->section != WEFT_UPDATE && !is_read_at_once(e, exchange))
            *(repeats ? &time->hideable_each : &time->hideable) += seconds;
    } else if (exchange->op == &weft_op_all_reduce && exchange->section == WEFT_BACKWARD &&
               weft_conversion_axis(exchange) == WEFT_DATA_AXIS &&
               (!repeats || e->plan->micro_batches == 1) &&
               weft_crosses_nodes(e->machine, &e->plan->mesh, WEFT_DATA_AXIS)) {
        time->hideable += seconds;
    }
}

static weft_status add_node(estimator *e, const weft_node *node, weft_stage_estimate *stage,
                            timing *time) {
    double count = e->repeats[node->id] ? e->plan->micro_batches : 1, seconds, bytes;
    if (node->op->exchanges) {
        if (exchanges_table_on_gpu(e, node)) {
            WEFT_TRY(time_table_exchange(e, node, &seconds, &bytes));
        } else {
            seconds = exchange_seconds(e, node, &bytes);
            note_hideable(e, node, seconds, time);
        }
        stage->exchanged_bytes += count * bytes;
        stage->exchange_seconds += count * seconds;
    } else {
        seconds = operations_of(node) / weft_rate_for(e->machine, node) +
                  bytes_moved(node) / e->machine->bandwidth;
        seconds = e->machine->overhead +
                  (runs_on_one_thread(e, node) ? e->machine->threads : 1) * seconds;
        stage->operations += count * operations_of(node);
        stage->compute_seconds += count * seconds;
        time->computing += e->repeats[node->id] ? seconds : 0;
        time->backward += node->section == WEFT_BACKWARD ? seconds : 0;
    }
    *(e->repeats[node->id] ? &time->each : &time->once) += seconds;
    return NULL;
}

/* Charges a transfer to the stage that sends it and to the stage that receives it. */
static void add_crossing(const estimator *e, const weft_value *value, int reader,
                         weft_estimate *estimate, timing *times) {
    const weft_node *from = value->producer;
    bool repeats = e->repeats[from->id] && !from->op->accumulates_with;
    double count = repeats ? e->plan->micro_batches : 1;
    double seconds = seconds_on_link(e, WEFT_PIPELINE_AXIS, bytes_of(value), 1);
    int ends[] = {from->stage, reader};
    for (int i = 0; i < 2; i++) {
        estimate->stages[ends[i]].exchanged_bytes += count * bytes_of(value);
        estimate->stages[ends[i]].exchange_seconds += count * seconds;
        *(repeats ? &times[ends[i]].each : &times[ends[i]].once) += seconds;
        times[ends[i]].transfers += repeats ? seconds : 0;
        times[ends[i]].transfer_bytes += repeats ? bytes_of(value) : 0;
    }
}

static weft_status estimate_stage(estimator *e, weft_arena *scratch, int index,
                                  weft_estimate *estimate, timing *times) {
    const weft_graph *graph = &e->local;
    weft_stage_estimate *stage = &estimate->stages[index];
    bool *runs, *read;
    WEFT_TRY_NEW(scratch, runs, graph->node_count);
    WEFT_TRY_NEW(scratch, read, graph->value_count);
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        runs[n] = node->stage == index;
        for (int i = 0; node->stage == WEFT_ANY_STAGE && i < node->output_count; i++)
            runs[n] = runs[n] || read[node->outputs[i]->id];
        if (runs[n])
            WEFT_TRY(add_node(e, node, stage, &times[index]));
        for (int i = 0; runs[n] && i < node->input_count; i++) {
            const weft_value *x = node->inputs[i];
            if (!read[x->id] && x->role == WEFT_VARIABLE)
                stage->variable_bytes += bytes_of(x);
            if (!read[x->id] && x->producer && x->producer->stage != index &&
                x->producer->stage != WEFT_ANY_STAGE)
                add_crossing(e, x, index, estimate, times);
            read[x->id] = true;
        }
    }
    return weft_estimate_activations(scratch, e->plan, e->machine, &e->local, runs, index,
                                     &stage->activation_bytes);
}

/* Whether the schedule leaves a tick between a micro-batch's first and second stage. */
static bool is_eager(const weft_plan *plan) {
    for (int t = 0; t < plan->task_count; t++)
        if (plan->schedule[t].stage == 1)
            return plan->schedule[t].tick > 1;
    return false;
}

/* An exchange takes some of the GPU or of the cores, so it is never quite hidden. */
static double hidden_seconds(double exchanging, double computing) {
    return fmin(0.9 * exchanging, computing);
}

/* The first micro-batch passes through all stages, and the others follow at the slowest stage's
 * rate.
 */
static weft_status estimate_plan(estimator *e, weft_estimate *estimate) {
    const weft_plan *plan = e->plan;
    int stages = plan->mesh.sizes[WEFT_PIPELINE_AXIS];
    timing *times;
    WEFT_TRY_NEW(&e->scratch, times, stages);
    e->local.arena = &e->scratch;
    WEFT_TRY(weft_graph_localize(&plan->graph, &(weft_position){{0}}, 1, &e->local));
    WEFT_TRY(weft_plan_find_repeated(&e->scratch, &e->local, &e->repeats));
    for (int s = 0; s < stages; s++) {
        weft_arena scratch = {0};
        weft_status status = estimate_stage(e, &scratch, s, estimate, times);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    double slowest = 0, last = 0;
    bool hides_transfers = e->machine->overlaps && is_eager(plan);
    for (int s = 0; s < stages; s++) {
        const timing *t = &times[s];
        weft_stage_estimate *stage = &estimate->stages[s];
        double later = t->hideable_each + (hides_transfers ? t->transfers : 0);
        estimate->seconds += t->each - hidden_seconds(t->hideable_each, t->computing);
        slowest = fmax(slowest, t->each - hidden_seconds(later, t->computing));
        last = fmax(last, t->once - hidden_seconds(t->hideable, t->backward));
        /* What is on its way, in both directions, beside the micro-batches in flight. */
        stage->activation_bytes += e->machine->overlaps ? t->transfer_bytes : 0;
        stage->memory_bytes =
            stage->variable_bytes + stage->activation_bytes + e->machine->base_bytes;
        estimate->memory_bytes = fmax(estimate->memory_bytes, stage->memory_bytes);
    }
    estimate->seconds += (plan->micro_batches - 1) * slowest + last;
    return NULL;
}

weft_status weft_estimate_plan(weft_arena *arena, const weft_plan *plan,
                               const weft_machine *machine, weft_estimate *estimate) {
    estimator e = {.plan = plan, .machine = machine};
    *estimate = (weft_estimate){0};
    WEFT_TRY_NEW(arena, estimate->stages, plan->mesh.sizes[WEFT_PIPELINE_AXIS]);
    weft_status status = estimate_plan(&e, estimate);
    weft_arena_release(&e.scratch);
    return status;
}
