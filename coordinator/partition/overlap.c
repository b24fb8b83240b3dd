/* Giving the exchanges of split weights some computation to hide behind.
 *
 * An exchange runs from its place in the graph until its first reader. Placement leaves the two
 * side by side, so this pass starts a weight's all-gather early, and adds a micro-batch's scattered
 * gradient to its total late. Both move by WEFT_EXCHANGES_IN_FLIGHT exchanges of their own kind,
 * which bounds the memory that they hold. All ranks of a stage get the same order. */
#include "coordinator/partition/partition.h"
#include "graph/edit.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"

typedef struct mover {
    const weft_graph *graph;
    weft_edit edit;
    bool *fetches; /* by node: it gathers a weight, or prepares the share that is gathered */
    bool *moved;   /* by node */
} mover;

/* Whether x is a variable, at most rounded or rearranged, and so can be made at any time. */
static bool is_weight(const weft_value *x) {
    while (x->producer && x->producer->input_count == 1 &&
           (x->producer->op->rearranges || x->producer->op == &weft_op_cast))
        x = x->producer->inputs[0];
    return x->role == WEFT_VARIABLE;
}

static bool is_in_a_task(const weft_node *node) {
    return node->section == WEFT_FORWARD || node->section == WEFT_BACKWARD;
}

static bool gathers_weight(const weft_node *node) {
    return node->op == &weft_op_all_gather && weft_conversion_axis(node) == WEFT_DATA_AXIS &&
           is_weight(node->inputs[0]);
}

static bool scatters_gradient(const weft_node *node) {
    return node->op == &weft_op_reduce_scatter && node->inputs[0]->kind == WEFT_DENSE &&
           is_in_a_task(node);
}

/* Walks from an exchange, by steps of 1 or -1, to the one that is WEFT_EXCHANGES_IN_FLIGHT of its
 * kind away in its stage. Returns that one's index, or else the first index beyond the section. */
static int find_neighbour(const mover *m, const weft_node *exchange,
                          bool (*is_of_kind)(const weft_node *), int step) {
    int n = exchange->id + step;
    for (int seen = 0; n >= 0 && n < m->graph->node_count; n += step) {
        const weft_node *node = m->graph->nodes[n];
        seen += node->stage == exchange->stage && is_of_kind(node);
        if (node->section != exchange->section || seen == WEFT_EXCHANGES_IN_FLIGHT)
            break;
    }
    return n;
}

/* Moves a node, and the nodes between it and its variable, to before an earlier one. */
static void move_up(mover *m, const weft_node *node, const weft_node *anchor) {
    if (!node || node->id < anchor->id || m->moved[node->id])
        return;
    move_up(m, node->inputs[0]->producer, anchor);
    weft_edit_move_before(&m->edit, node, anchor);
    m->moved[node->id] = true;
}

/* The gather starts before the node that reads an earlier gather's weight. */
static void prefetch(mover *m, const weft_node *gather) {
    int place = find_neighbour(m, gather, gathers_weight, -1) + 1;
    while (place < gather->id && m->fetches[place])
        place++;
    if (place < gather->id)
        move_up(m, gather, m->graph->nodes[place]);
}

/* NULL if no node reads the node's result. */
static const weft_node *first_reader(const mover *m, const weft_node *node) {
    const weft_node *first = NULL;
    for (const weft_use *use = weft_edit_uses(&m->edit, node->outputs[0]); use; use = use->next)
        if (use->node && (!first || use->node->id < first->id))
            first = use->node;
    return first;
}

/* A rank's exchanges run in order, so the forward pass's first would wait for all the prelude's. */
static void leave_prelude(mover *m, weft_node *gather) {
    const weft_node *reader = first_reader(m, gather);
    if (reader && reader->section == WEFT_FORWARD && reader->stage == gather->stage) {
        weft_edit_move_before(&m->edit, gather, reader);
        gather->section = WEFT_FORWARD;
    }
}

static void accumulate_late(mover *m, const weft_node *sum) {
    int place = find_neighbour(m, sum->inputs[0]->producer, scatters_gradient, 1);
    const weft_node *reader = first_reader(m, sum);
    place = reader && reader->id < place ? reader->id : place;
    if (place > sum->id)
        weft_edit_move_before(&m->edit, sum,
                              place < m->graph->node_count ? m->graph->nodes[place] : NULL);
}

static bool accumulates_shard(const weft_node *node) {
    const weft_node *scatter = node->op->accumulates_with ? node->inputs[0]->producer : NULL;
    return scatter && scatters_gradient(scatter) && scatter->section == node->section;
}

static weft_status overlap(weft_arena *scratch, weft_plan *plan) {
    weft_graph *graph = &plan->graph;
    mover m = {.graph = graph};
    WEFT_TRY_NEW(scratch, m.fetches, graph->node_count);
    WEFT_TRY_NEW(scratch, m.moved, graph->node_count);
    WEFT_TRY(weft_edit_start(scratch, graph, &m.edit));
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        /* With several micro-batches, a gather in the forward pass would be repeated for each. */
        if (node->section == WEFT_PRELUDE && plan->micro_batches == 1 && gathers_weight(node))
            leave_prelude(&m, node);
        if (accumulates_shard(node))
            accumulate_late(&m, node);
    }
    WEFT_TRY(weft_edit_finish(&m.edit));

    WEFT_TRY(weft_edit_start(scratch, graph, &m.edit));
    for (int n = 0; n < graph->node_count; n++)
        if (gathers_weight(graph->nodes[n]))
            for (const weft_node *node = graph->nodes[n]; node; node = node->inputs[0]->producer)
                m.fetches[node->id] = true;
    for (int n = 0; n < graph->node_count; n++)
        if (gathers_weight(graph->nodes[n]) && is_in_a_task(graph->nodes[n]))
            prefetch(&m, graph->nodes[n]);
    return weft_edit_finish(&m.edit);
}

weft_status weft_overlap_shard_exchanges(weft_plan *plan) {
    weft_arena scratch = {0};
    weft_status status = overlap(&scratch, plan);
    weft_arena_release(&scratch);
    return status;
}
