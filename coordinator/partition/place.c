/* Placement: each node, in order, takes the option of its op that needs the least traffic, given
 * where its inputs are, and conversions are inserted where they are not as it wants them. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/partition/placer.h"
#include "graph/passes.h"
#include "ops/exchange.h"
#include "ops/training/update.h"

/* How many of a node's inputs may suggest an option. Weighing one takes a pass over all of them,
 * and a concat or a sum may have thousands. */
enum {
    MAX_SUGGESTIONS = 32
};

static const weft_placement replicated = {.kind = WEFT_REPLICATED};

static const weft_placement *offered(const weft_placer *p, const weft_node *reader, int input) {
    const weft_value *x = reader->inputs[input];
    /* Each rank rounds its own shard, so that the gather carries half the bytes. */
    bool takes_shard =
        reader->op->mutates || (reader->output_count && weft_is_sharded(p, reader->outputs[0]));
    bool hidden = weft_is_sharded(p, x) && !takes_shard;
    return hidden ? &replicated : weft_placement_of(p, p->versions[x->id].first);
}

/* Whether a node may compute on a partial sum without totalling it first. With several readers
 * that would multiply the exchanges, and a value is always totalled before it crosses to another
 * stage. */
static bool can_pass_on(const weft_placer *p, const weft_value *partial) {
    return p->reads[partial->id] == 1 && !p->within_micro_batch &&
           (p->axis != WEFT_DATA_AXIS || partial->producer->stage == p->reader->stage);
}

/* The bytes that must be exchanged to give a node's inputs these placements. */
static double traffic(const weft_placer *p, const weft_node *node, const weft_placement *placements,
                      const weft_placement *given) {
    double bytes = 0;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        weft_placement_kind has = offered(p, node, i)->kind;
        bool is_bias =
            p->axis == WEFT_TENSOR_AXIS && given->kind == WEFT_SPLIT && has == WEFT_REPLICATED;
        if (placements[i].kind == WEFT_PARTIAL && !is_bias &&
            !(has == WEFT_PARTIAL && can_pass_on(p, x)))
            return INFINITY;
        if (has == WEFT_REPLICATED || weft_find_version(p, x, &placements[i]) ||
            weft_find_version(p, x, &replicated))
            continue;
        if (has == WEFT_SPLIT && x->kind == WEFT_ROWS)
            return INFINITY;
        bytes += (double)weft_bytes_of(x->dtype, &x->shape);
    }
    return bytes;
}

/* `x` is the weight's gradient or its optimizer state. Selected rows have no flat shards. */
static weft_placement placement_for_update(const weft_placer *p, const weft_value *weight,
                                           const weft_value *x) {
    weft_placement flat = {WEFT_FLAT, .parts = p->strategy->mesh.sizes[p->axis]};
    bool is_flat = p->has_sharded_update[weight->id] && x->kind == WEFT_DENSE;
    return is_flat ? flat : *weft_placement_of(p, weight);
}

/* Picks the option with the least traffic. On the data axis a tie goes to an option that shares
 * the arithmetic. On the tensor axis it goes to replication, or a residual stream would be split
 * and gathered again in every layer. */
static weft_status choose_option(weft_placer *p, const weft_node *node, weft_placement **best) {
    weft_placement *trial;
    WEFT_TRY_NEW(&p->scratch, *best, node->input_count + node->output_count); /* replicated */
    WEFT_TRY_NEW(&p->scratch, trial, node->input_count + node->output_count);
    if (node->op->updates && p->has_sharded_update[node->inputs[WEFT_UPDATE_PARAMETER]->id]) {
        for (int i = WEFT_UPDATE_GRADIENT; i < node->input_count; i++)
            if (i == WEFT_UPDATE_GRADIENT || i >= WEFT_UPDATE_STATE)
                (*best)[i] =
                    placement_for_update(p, node->inputs[WEFT_UPDATE_PARAMETER], node->inputs[i]);
        return NULL;
    }
    if (node->op->follows_update && weft_placement_of(p, node->inputs[0])->kind == WEFT_FLAT) {
        (*best)[0] = *weft_placement_of(p, node->inputs[0]);
        return NULL;
    }
    if (node->op->mutates) {
        if (weft_ask_rule(p, node, 0, offered(p, node, 0), trial))
            *best = trial;
        return NULL;
    }
    /* Selected rows cannot be joined by column, so they are split only once a reader asks. */
    if (p->axis == WEFT_TENSOR_AXIS && node->outputs[0]->kind == WEFT_ROWS)
        return NULL;
    double least = traffic(p, node, *best, &replicated);
    bool keeps_ties = p->axis == WEFT_TENSOR_AXIS;
    int left = MAX_SUGGESTIONS;
    for (int i = 0; i < node->input_count && left && !(keeps_ties && least == 0); i++) {
        left -= offered(p, node, i)->kind != WEFT_REPLICATED;
        if (!weft_ask_rule(p, node, i, offered(p, node, i), trial))
            continue;
        double bytes = traffic(p, node, trial, offered(p, node, i));
        if (bytes < least || (bytes == least && !keeps_ties)) {
            weft_placement *spare = *best;
            *best = trial;
            trial = spare;
            least = bytes;
            keeps_ties = true;
        }
    }
    return NULL;
}

/* Only batch statistics are whole and yet differ between micro-batches. */
static bool reads_statistics(const weft_placer *p, const weft_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (p->versions[node->inputs[i]->id].first->varies &&
            offered(p, node, i)->kind == WEFT_REPLICATED)
            return true;
    return false;
}

/* A gradient is summed and placed for its update as soon as it is made, so that the partial
 * sum's memory is freed early. keep_only then hides its other versions from the update section. */
static weft_status place_gradient(weft_placer *p, const weft_value *gradient,
                                  const weft_value *parameter, weft_value **for_update) {
    weft_placement wanted = placement_for_update(p, parameter, gradient);
    p->within_micro_batch = false;
    return weft_redistribute(p, gradient, &wanted, 0, for_update);
}

static void keep_only(weft_versions *versions, weft_value *kept) {
    if (kept) {
        versions->first = versions->values[0] = kept;
        versions->count = 1;
    }
}

static weft_status place_node(weft_placer *p, const weft_node *global) {
    weft_placement *placements;
    weft_node *node;
    p->reader = global;
    p->within_micro_batch = reads_statistics(p, global);
    WEFT_TRY(choose_option(p, global, &placements));
    WEFT_TRY(weft_place_lookup(p, global, placements, &node));
    if (!node)
        WEFT_TRY(weft_add_placed_node(p, global, placements, 0, &node));
    p->nodes[global->id] = node;
    return NULL;
}

static weft_status place_nodes(weft_placer *p, const weft_graph *global) {
    weft_value **parameters, **for_update; /* by gradient */
    WEFT_TRY_NEW(&p->scratch, parameters, global->value_count);
    WEFT_TRY_NEW(&p->scratch, for_update, global->value_count);
    for (int n = 0; n < global->node_count; n++) {
        weft_value **inputs = global->nodes[n]->inputs;
        if (global->nodes[n]->op->updates)
            parameters[inputs[WEFT_UPDATE_GRADIENT]->id] = inputs[WEFT_UPDATE_PARAMETER];
        if (global->nodes[n]->op == &weft_op_all_gather_in_place)
            p->has_sharded_update[inputs[0]->id] = true;
    }
    for (int n = 0; n < global->node_count; n++) {
        const weft_node *node = global->nodes[n];
        for (int i = 0; node->section == WEFT_UPDATE && i < node->input_count; i++)
            keep_only(&p->versions[node->inputs[i]->id], for_update[node->inputs[i]->id]);
        WEFT_TRY(place_node(p, node));
        for (int i = 0; i < node->output_count; i++) {
            int id = node->outputs[i]->id;
            if (parameters[id])
                WEFT_TRY(place_gradient(p, node->outputs[i], parameters[id], &for_update[id]));
        }
    }
    return NULL;
}

static weft_status place_graph(weft_placer *p, const weft_graph *global) {
    WEFT_TRY_NEW(&p->scratch, p->versions, global->value_count);
    WEFT_TRY_NEW(&p->scratch, p->has_sharded_update, global->value_count);
    WEFT_TRY_NEW(&p->scratch, p->nodes, global->node_count);
    WEFT_TRY(weft_graph_count_reads(&p->scratch, global, &p->reads));
    WEFT_TRY(weft_graph_find_dependents(&p->scratch, global, WEFT_VARIABLE, &p->weighted));
    weft_value *value;
    for (int i = 0; i < global->value_count; i++) {
        const weft_value *given = global->values[i];
        if (given->role != WEFT_COMPUTED)
            WEFT_TRY(weft_add_version(p, given, weft_placement_of(p, given), &value));
    }
    WEFT_TRY(place_nodes(p, global));

    p->within_micro_batch = false;
    for (int i = 0; i < global->output_count; i++) {
        const weft_node *producer = global->outputs[i].value->producer;
        weft_node *ending;
        WEFT_TRY_NEW(&p->scratch, ending, 1);
        *ending = (weft_node){.section = WEFT_UPDATE,
                              .stage = producer ? producer->stage : WEFT_ANY_STAGE,
                              .origin = "the outputs"};
        p->reader = ending;
        WEFT_TRY(weft_redistribute(p, global->outputs[i].value, &replicated, 0, &value));
        WEFT_TRY(weft_graph_add_output(p->placed, global->outputs[i].name, value));
    }
    return weft_graph_prune(p->placed);
}

weft_status weft_place_graph(const weft_graph *global, const weft_strategy *strategy,
                             weft_mesh_axis axis, weft_graph *placed) {
    weft_placer p = {.placed = placed, .strategy = strategy, .axis = axis};
    weft_status status = place_graph(&p, global);
    weft_arena_release(&p.scratch);
    return status;
}
