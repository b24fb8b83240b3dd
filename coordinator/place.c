/* Placement: each node, in order, takes the option of its op that needs the least traffic, given
 * where its inputs are, and conversions are inserted where they are not as it wants them. */
#include <math.h>

#include "coordinator/partition.h"
#include "graph/passes.h"
#include "ops/exchange.h"

/* How far back a replicated computation is redone in shares, rather than cut up at its end. */
enum {
    MAX_RECOMPUTED_DEPTH = 64
};

static const weft_placement replicated = {.kind = WEFT_REPLICATED};

/* A global value in the placed graph: as it was produced, then each conversion so far. */
typedef struct forms {
    weft_value *first, **values;
    int count;
} forms;

typedef struct placer {
    weft_graph *placed;
    weft_arena scratch;
    forms *forms;             /* by global value */
    int *reads;               /* by global value */
    const weft_node **nodes;  /* by global node: as first placed */
    const weft_node *current; /* the global node for which conversions are being made */
} placer;

static weft_status obtain(placer *p, const weft_value *global, const weft_placement *wanted,
                          int depth, weft_value **result);

static weft_value *find_form(const placer *p, const weft_value *global,
                             const weft_placement *placement) {
    const forms *known = &p->forms[global->id];
    for (int i = 0; i < known->count; i++)
        if (weft_placement_equal(&known->values[i]->placements[WEFT_DATA_AXIS], placement))
            return known->values[i];
    return NULL;
}

static const weft_placement *first_placement(const placer *p, const weft_value *global) {
    return &p->forms[global->id].first->placements[WEFT_DATA_AXIS];
}

static weft_status add_form(placer *p, const weft_value *global, weft_role role,
                            const weft_placement *placement, weft_value **value) {
    forms *known = &p->forms[global->id];
    WEFT_TRY(weft_graph_add_value(p->placed, global, value));
    (*value)->role = role;
    (*value)->placements[WEFT_DATA_AXIS] = *placement;
    known->first = known->count ? known->first : *value;
    WEFT_TRY_APPEND(&p->scratch, known->values, known->count, *value);
    return NULL;
}

/* Library state that a forward node prepared for other shapes is of no use to its backward. */
static const weft_node *matching_forward(const placer *p, const weft_node *global,
                                         const weft_placement *placements) {
    const weft_node *forward = global->forward ? p->nodes[global->forward->id] : NULL;
    for (int i = 0; forward && i < global->input_count; i++)
        if (weft_placement_equal(&forward->outputs[0]->placements[WEFT_DATA_AXIS],
                                 &placements[i]) &&
            weft_shape_equal(&forward->outputs[0]->shape, &global->inputs[i]->shape))
            return forward;
    return NULL;
}

static weft_status add_placed_node(placer *p, const weft_node *global,
                                   const weft_placement *placements, int depth, weft_node **node) {
    weft_node like = *global;
    WEFT_TRY_NEW(&p->scratch, like.inputs, like.input_count + like.output_count);
    like.outputs = like.inputs + like.input_count;
    like.section = p->current->section;
    like.forward = matching_forward(p, global, placements);
    for (int i = 0; i < like.input_count; i++)
        WEFT_TRY(obtain(p, global->inputs[i], &placements[i], depth, &like.inputs[i]));
    for (int i = 0; i < like.output_count; i++)
        WEFT_TRY(add_form(p, global->outputs[i], WEFT_COMPUTED, &placements[like.input_count + i],
                          &like.outputs[i]));
    return weft_graph_add_node(p->placed, &like, node);
}

static weft_status convert(placer *p, const weft_op_def *op, const weft_value *global,
                           weft_value *from, const weft_placement *to, weft_value **result) {
    weft_take_share_attributes attributes = {
        0}; /* each rank fills in its own; no conversion's are larger */
    weft_node *node;
    weft_node like = {.op = op,
                      .attributes = &attributes,
                      .inputs = &from,
                      .outputs = result,
                      .input_count = 1,
                      .output_count = 1,
                      .section = p->current->section,
                      .origin = (global->producer ? global->producer : p->current)->origin};
    WEFT_TRY(add_form(p, global, WEFT_COMPUTED, to, result));
    return weft_graph_add_node(p->placed, &like, &node);
}

/* Nothing tells a node whose inputs are all replicated (a broadcast to the batch's size, a dropout
 * mask) that only a share of its result is needed, until a reader asks. It is then placed again,
 * backwards from that share. Leaves *result NULL if that cannot be done. */
static weft_status recompute_share(placer *p, const weft_value *global, const weft_placement *split,
                                   int depth, weft_value **result) {
    const weft_node *producer = global->producer;
    if (!producer || producer->output_count != 1 || depth == MAX_RECOMPUTED_DEPTH ||
        first_placement(p, global)->kind != WEFT_REPLICATED)
        return NULL;
    weft_placement *placements;
    WEFT_TRY_NEW(&p->scratch, placements, producer->input_count + 1);
    if (weft_place_node(producer, producer->input_count, split, placements)) {
        weft_node *node;
        WEFT_TRY(add_placed_node(p, producer, placements, depth + 1, &node));
        *result = node->outputs[0];
    }
    return NULL;
}

/* A form of a value that is replicated or split as wanted, or a partial one that it has already. */
static weft_status obtain(placer *p, const weft_value *global, const weft_placement *wanted,
                          int depth, weft_value **result) {
    *result = find_form(p, global, wanted);
    if (!*result && wanted->kind == WEFT_SPLIT)
        WEFT_TRY(recompute_share(p, global, wanted, depth, result));
    if (*result)
        return NULL;
    weft_value *from = p->forms[global->id].first;
    if (wanted->kind == WEFT_REPLICATED) {
        bool partial = from->placements[WEFT_DATA_AXIS].kind == WEFT_PARTIAL;
        return convert(p, partial ? &weft_op_all_reduce : &weft_op_all_gather, global, from, wanted,
                       result);
    }
    WEFT_TRY(obtain(p, global, &replicated, depth, &from));
    return convert(p, &weft_op_take_share, global, from, wanted, result);
}

/* The bytes that must be exchanged for a node to have its inputs so. */
static double traffic(const placer *p, const weft_node *node, const weft_placement *placements) {
    double bytes = 0;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *input = node->inputs[i];
        bool present = find_form(p, input, &placements[i]) != NULL;
        /* Passing a partial sum on to each of several readers would multiply the exchanges. */
        if (placements[i].kind == WEFT_PARTIAL && (!present || p->reads[input->id] > 1))
            return INFINITY;
        if (!present && !find_form(p, input, &replicated))
            bytes += (double)weft_bytes_of(input->dtype, &input->shape);
    }
    return bytes;
}

static weft_status place_node(placer *p, const weft_node *global) {
    weft_placement *best, *trial;
    WEFT_TRY_NEW(&p->scratch, best, global->input_count + global->output_count); /* replicated */
    WEFT_TRY_NEW(&p->scratch, trial, global->input_count + global->output_count);
    double least = traffic(p, global, best);
    bool shared_out = false;
    for (int i = 0; i < global->input_count && !(shared_out && least == 0); i++) {
        if (!weft_place_node(global, i, first_placement(p, global->inputs[i]), trial))
            continue;
        double bytes = traffic(p, global, trial);
        if (bytes < least || (bytes == least && !shared_out)) { /* a tie: share the arithmetic */
            weft_placement *spare = best;
            best = trial;
            trial = spare;
            least = bytes;
            shared_out = true;
        }
    }
    weft_node *node;
    p->current = global;
    WEFT_TRY(add_placed_node(p, global, best, 0, &node));
    p->nodes[global->id] = node;
    return NULL;
}

static weft_status place_graph(placer *p, const weft_graph *global) {
    WEFT_TRY_NEW(&p->scratch, p->forms, global->value_count);
    WEFT_TRY_NEW(&p->scratch, p->nodes, global->node_count);
    WEFT_TRY(weft_graph_count_reads(&p->scratch, global, &p->reads));
    weft_value *value;
    for (int i = 0; i < global->value_count; i++) {
        const weft_value *given = global->values[i];
        if (given->role != WEFT_COMPUTED)
            WEFT_TRY(add_form(p, given, given->role, &given->placements[WEFT_DATA_AXIS], &value));
    }
    for (int i = 0; i < global->node_count; i++)
        WEFT_TRY(place_node(p, global->nodes[i]));

    static const weft_node ending = {.section = WEFT_UPDATE, .origin = "the outputs"};
    p->current = &ending;
    for (int i = 0; i < global->output_count; i++) {
        WEFT_TRY(obtain(p, global->outputs[i].value, &replicated, 0, &value));
        WEFT_TRY(weft_graph_add_output(p->placed, global->outputs[i].name, value));
    }
    return weft_graph_prune(p->placed);
}

weft_status weft_place_graph(const weft_graph *global, weft_graph *placed) {
    placer p = {.placed = placed};
    weft_status status = place_graph(&p, global);
    weft_arena_release(&p.scratch);
    return status;
}
