/* Unrolling a plan's schedule for one stage. Activations of the micro-batches in flight, and the
 * accumulators of gradients, then are values like any other, and get their memory from lifetimes.
 *
 * Every stage walks the same ticks, and after each posts its sends and receives together. So the
 * transfers of all stages follow one order, and cannot wait for each other in a circle. */
#include "graph/unroll.h"

#include "core/table.h"
#include "graph/passes.h"

static double no_arithmetic(const weft_node *node) {
    (void)node;
    return 0;
}

const weft_op_def weft_op_transfer = {
    .name = "transfer",
    .attributes_size = sizeof(weft_transfer_attributes),
    .max_inputs = WEFT_VARIADIC,
    .takes_rows = true,
    .exchanges = true,
    .sends = true,
    .cost = no_arithmetic,
};

/* A value that this stage sends or receives. */
typedef struct crossing {
    const weft_value *value;
    int peer;
} crossing;

typedef struct messages {
    weft_value **values;
    int64_t *peers;
    int count, peer_count;
} messages;

typedef struct unroller {
    const weft_plan *plan;
    int stage;
    weft_graph *graph;
    weft_arena scratch;
    bool *repeats;      /* by node */
    bool *runs_here;    /* by node */
    bool *read_here;    /* by value */
    int *rounds;        /* by node of the update section: how many transfers it waits for */
    int *changed_in;    /* by variable: the round of the latest node that mutates it */
    weft_value ***made; /* by value, then micro-batch */
    weft_node ***nodes; /* by node, then micro-batch */
    crossing *crossings;
    int crossing_count;
    weft_table listed;        /* the crossings, by value and peer */
    messages sends, receives; /* since the last transfer */
} unroller;

bool weft_has_varying_operand(const weft_node *node) {
    for (int i = 0; i < node->input_count + node->output_count; i++)
        if (weft_node_operand(node, i)->varies)
            return true;
    return false;
}

/* A forward or backward node whose operands do not vary is repeated all the same, so that its
 * result need not be kept. It is not if it waits for a total over the micro-batches, or changes
 * a variable. */
weft_status weft_plan_find_repeated(weft_arena *arena, const weft_graph *graph, bool **repeats) {
    WEFT_TRY_NEW(arena, *repeats, graph->node_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        bool early =
            (node->section == WEFT_FORWARD || node->section == WEFT_BACKWARD) && !node->op->mutates;
        for (int i = 0; early && i < node->input_count; i++) {
            const weft_node *from = node->inputs[i]->producer;
            early = !from || from->section == WEFT_PRELUDE ||
                    ((*repeats)[from->id] && !from->op->accumulates_with);
        }
        (*repeats)[n] = early || weft_has_varying_operand(node);
    }
    return NULL;
}

static bool has_copies(const unroller *u, const weft_value *value) {
    const weft_node *from = value->producer;
    return from ? u->repeats[from->id] && !from->op->accumulates_with : value->varies;
}

static int last_micro_batch(const unroller *u) {
    return u->plan->micro_batches - 1;
}

static weft_status make_value(unroller *u, const weft_value *value, int m, weft_value **made) {
    if (!u->made[value->id])
        WEFT_TRY_NEW(&u->scratch, u->made[value->id], u->plan->micro_batches);
    WEFT_TRY(weft_graph_add_value(u->graph, value, made));
    (*made)->micro_batch = m;
    u->made[value->id][has_copies(u, value) ? m : 0] = *made;
    return NULL;
}

static weft_status find_value(const unroller *u, const weft_value *value, int m,
                              weft_value **made) {
    *made = u->made[value->id] ? u->made[value->id][has_copies(u, value) ? m : 0] : NULL;
    if (!*made)
        return weft_refuse("the plan's schedule has stage %d read a value before it is there",
                           u->stage);
    return NULL;
}

/* ---- Who needs what ---- */

static bool gives_outputs(const unroller *u, int stage) {
    return u->plan->output_stage == WEFT_ANY_STAGE || u->plan->output_stage == stage;
}

static weft_status note_read(unroller *u, const weft_value *value, int stage) {
    int from = value->producer ? value->producer->stage : WEFT_ANY_STAGE;
    u->read_here[value->id] |= stage == u->stage;
    if (from == WEFT_ANY_STAGE || stage == WEFT_ANY_STAGE || from == stage ||
        (from != u->stage && stage != u->stage))
        return NULL;
    crossing added = {value, from == u->stage ? stage : from};
    int key[] = {value->id, added.peer};
    if (weft_table_get(&u->listed, key, sizeof key))
        return NULL;
    WEFT_TRY(weft_table_put(&u->scratch, &u->listed, key, sizeof key, u));
    WEFT_TRY_APPEND(&u->scratch, u->crossings, u->crossing_count, added);
    return NULL;
}

/* Sender and receiver find each crossing at the same reader, so both list the crossings in one
 * order. */
static weft_status survey(unroller *u) {
    const weft_graph *graph = &u->plan->graph;
    for (int stage = 0; stage < u->plan->mesh.sizes[WEFT_PIPELINE_AXIS]; stage++)
        for (int i = 0; gives_outputs(u, stage) && i < graph->output_count; i++)
            WEFT_TRY(note_read(u, graph->outputs[i].value, stage));
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        u->runs_here[n] = node->stage == u->stage;
        for (int i = 0; node->stage == WEFT_ANY_STAGE && i < node->output_count; i++)
            u->runs_here[n] |= u->read_here[node->outputs[i]->id];
        for (int i = 0; i < node->input_count; i++)
            WEFT_TRY(note_read(u, node->inputs[i], u->runs_here[n] ? u->stage : node->stage));
    }
    return NULL;
}

static int count_rounds(unroller *u) {
    int most = 0;
    for (int n = 0; n < u->plan->graph.node_count; n++) {
        const weft_node *node = u->plan->graph.nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            const weft_node *from = node->inputs[i]->producer;
            int round = u->changed_in[node->inputs[i]->id];
            if (from && from->section == WEFT_UPDATE)
                round = u->rounds[from->id] +
                        (from->stage != node->stage && from->stage != WEFT_ANY_STAGE);
            u->rounds[n] = round > u->rounds[n] ? round : u->rounds[n];
        }
        for (int i = 0; i < node->input_count; i++)
            if (weft_op_mutates(node->op, i))
                u->changed_in[node->inputs[i]->id] = u->rounds[n];
        most = u->rounds[n] > most ? u->rounds[n] : most;
    }
    return most + 1;
}

/* ---- Emitting ---- */

static weft_status add_given(unroller *u, const weft_value *value, int m) {
    weft_value *made;
    WEFT_TRY(make_value(u, value, m, &made));
    if (value->varies && value->counts_samples) {
        const int64_t *first = u->plan->first_samples;
        double count = *(const double *)value->data * (double)(first[m + 1] - first[m]) /
                       (double)first[u->plan->micro_batches];
        WEFT_TRY_POINTER(made->data = weft_arena_copy(u->graph->arena, &count, 1, sizeof count));
    }
    if (!u->read_here[value->id] && made->shape.rank > 0) {
        made->shape.dims[0] = 0;
        made->placements[WEFT_DATA_AXIS] = (weft_placement){0};
    }
    /* Inputs pose as outputs until add_outputs has swept the graph, so that none is dropped. */
    return value->role == WEFT_INPUT ? weft_graph_add_output(u->graph, NULL, made) : NULL;
}

static weft_status add_node(unroller *u, const weft_node *node, int m) {
    weft_node like = *node;
    WEFT_TRY_NEW(&u->scratch, like.inputs, node->input_count + 1);
    WEFT_TRY_NEW(&u->scratch, like.outputs, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        WEFT_TRY(find_value(u, node->inputs[i], m, &like.inputs[i]));
    if (node->op->accumulates_with) {
        const weft_value *total = node->outputs[0];
        if (m == 0) {
            WEFT_TRY_NEW(&u->scratch, u->made[total->id], 1);
            u->made[total->id][0] = like.inputs[0];
            return NULL;
        }
        like.op = node->op->accumulates_with;
        like.inputs[like.input_count++] = like.inputs[0];
        WEFT_TRY(find_value(u, total, 0, &like.inputs[0]));
    }
    for (int i = 0; i < node->output_count; i++)
        WEFT_TRY(make_value(u, node->outputs[i], m, &like.outputs[i]));
    weft_node **forward = node->forward ? u->nodes[node->forward->id] : NULL;
    like.forward = forward ? forward[m] : NULL;
    if (!u->nodes[node->id])
        WEFT_TRY_NEW(&u->scratch, u->nodes[node->id], u->plan->micro_batches);
    return weft_graph_add_node(u->graph, &like, &u->nodes[node->id][m]);
}

static weft_status post(unroller *u, const crossing *c, int m) {
    bool sends = c->value->producer->stage == u->stage;
    messages *list = sends ? &u->sends : &u->receives;
    weft_value *value;
    WEFT_TRY(sends ? find_value(u, c->value, m, &value) : make_value(u, c->value, m, &value));
    WEFT_TRY_APPEND(&u->scratch, list->values, list->count, value);
    WEFT_TRY_APPEND(&u->scratch, list->peers, list->peer_count, c->peer);
    return NULL;
}

static weft_status add_transfer(unroller *u, weft_section section) {
    messages sends = u->sends, receives = u->receives;
    int64_t *peers;
    if (sends.count + receives.count == 0)
        return NULL;
    WEFT_TRY_NEW(u->graph->arena, peers, sends.count + receives.count);
    for (int i = 0; i < sends.count + receives.count; i++)
        peers[i] = i < sends.count ? sends.peers[i] : receives.peers[i - sends.count];
    weft_node *node;
    weft_node like = {.op = &weft_op_transfer,
                      .attributes = &(weft_transfer_attributes){peers},
                      .inputs = sends.values,
                      .outputs = receives.values,
                      .input_count = sends.count,
                      .output_count = receives.count,
                      .section = section,
                      .stage = u->stage,
                      .origin = "a transfer between stages"};
    u->sends = u->receives = (messages){0};
    return weft_graph_add_node(u->graph, &like, &node);
}

/* Nodes that run once in a step run with the last micro-batch. */
static weft_status add_task(unroller *u, const weft_task *task) {
    const weft_graph *graph = &u->plan->graph;
    bool last = task->micro_batch == last_micro_batch(u);
    for (int n = 0; task->stage == u->stage && n < graph->node_count; n++)
        if (u->runs_here[n] && graph->nodes[n]->section == task->section && (u->repeats[n] || last))
            WEFT_TRY(add_node(u, graph->nodes[n], task->micro_batch));
    for (int i = 0; i < u->crossing_count; i++) {
        const weft_value *value = u->crossings[i].value;
        if (value->producer->stage == task->stage && value->producer->section == task->section &&
            (has_copies(u, value) || last))
            WEFT_TRY(post(u, &u->crossings[i], task->micro_batch));
    }
    return NULL;
}

/* A round of the prelude or of the update, in which each node does all its micro-batches at once.
 */
static weft_status add_round(unroller *u, weft_section section, int round) {
    const weft_graph *graph = &u->plan->graph;
    int last = last_micro_batch(u);
    for (int n = 0; n < graph->node_count; n++)
        if (u->runs_here[n] && graph->nodes[n]->section == section && u->rounds[n] == round)
            for (int m = u->repeats[n] ? 0 : last; m <= last; m++)
                WEFT_TRY(add_node(u, graph->nodes[n], m));
    for (int i = 0; i < u->crossing_count; i++) {
        const weft_value *value = u->crossings[i].value;
        if (value->producer->section == section && u->rounds[value->producer->id] == round)
            for (int m = has_copies(u, value) ? 0 : last; m <= last; m++)
                WEFT_TRY(post(u, &u->crossings[i], m));
    }
    return add_transfer(u, section);
}

static weft_status add_outputs(unroller *u) {
    const weft_graph *graph = &u->plan->graph;
    int inputs = u->graph->output_count;
    for (int i = 0; gives_outputs(u, u->stage) && i < graph->output_count; i++) {
        weft_value *value;
        WEFT_TRY(find_value(u, graph->outputs[i].value, last_micro_batch(u), &value));
        WEFT_TRY(weft_graph_add_output(u->graph, graph->outputs[i].name, value));
    }
    WEFT_TRY(weft_graph_sweep(u->graph));
    u->graph->output_count -= inputs;
    for (int i = 0; i < u->graph->output_count; i++)
        u->graph->outputs[i] = u->graph->outputs[inputs + i];
    return NULL;
}

static weft_status unroll(unroller *u) {
    const weft_plan *plan = u->plan;
    const weft_graph *graph = &plan->graph;
    WEFT_TRY(weft_plan_find_repeated(&u->scratch, graph, &u->repeats));
    WEFT_TRY_NEW(&u->scratch, u->runs_here, graph->node_count);
    WEFT_TRY_NEW(&u->scratch, u->rounds, graph->node_count);
    WEFT_TRY_NEW(&u->scratch, u->nodes, graph->node_count);
    WEFT_TRY_NEW(&u->scratch, u->read_here, graph->value_count);
    WEFT_TRY_NEW(&u->scratch, u->changed_in, graph->value_count);
    WEFT_TRY_NEW(&u->scratch, u->made, graph->value_count);
    WEFT_TRY(survey(u));
    int rounds = count_rounds(u);

    for (int i = 0; i < graph->value_count; i++) {
        const weft_value *value = graph->values[i];
        bool wanted =
            value->role == WEFT_INPUT || (value->role != WEFT_COMPUTED && u->read_here[i]);
        for (int m = 0; wanted && m < (value->varies ? plan->micro_batches : 1); m++)
            WEFT_TRY(add_given(u, value, m));
    }
    WEFT_TRY(add_round(u, WEFT_PRELUDE, 0));
    for (int t = 0; t < plan->task_count; t++) {
        const weft_task *task = &plan->schedule[t];
        WEFT_TRY(add_task(u, task));
        if (t + 1 == plan->task_count || task[1].tick != task->tick)
            WEFT_TRY(add_transfer(u, task->section));
    }
    for (int round = 0; round < rounds; round++)
        WEFT_TRY(add_round(u, WEFT_UPDATE, round));
    return add_outputs(u);
}

weft_status weft_plan_unroll(const weft_plan *plan, int stage, weft_graph *graph) {
    unroller u = {.plan = plan, .stage = stage, .graph = graph};
    weft_status status = unroll(&u);
    weft_arena_release(&u.scratch);
    return status;
}
