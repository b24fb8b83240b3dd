/* Choosing how the tensor axis splits the weights, from the placement rules alone.
 *
 * Splits are followed through the forward graph. A layer that gets a split input takes the weights
 * that go with it; for a matrix product that is a split by row, which leaves a partial sum. A layer
 * that gets a whole input splits its result, in the finest way that lasts until such a sum. So the
 * layers of a perceptron pair up, and a projection is cut between its attention heads. */
#include "coordinator/partition/partition.h"
#include "graph/placement_rule.h"

enum {
    MAX_PIECES = 4,     /* of a fused projection: queries, keys and values; a gate and its input */
    MAX_FOLLOWED = 256, /* nodes, in seeing whether a split lasts */
    MAX_INPUTS = 64,    /* of a node that is followed, and the splits that a wider one is offered */
    MAX_CHAIN = 16      /* nodes between a weight and its layer */
};

typedef struct readers {
    const weft_node **nodes;
    int count;
} readers;

typedef struct splitter {
    weft_graph *graph;
    int ranks;
    weft_arena scratch;
    bool *weighted, *fed;         /* by value: depends on a variable; on an input */
    bool *decided;                /* by variable */
    weft_placement *at;           /* by value */
    readers *readers;             /* by value; those of the forward section */
    int *visits, visit, followed; /* by node: the trial that last saw it */
} splitter;

static bool is_weight(const splitter *s, const weft_value *value) {
    return s->weighted[value->id] && !s->fed[value->id];
}

/* *option is NULL if the rule has none. */
static weft_status ask(splitter *s, const weft_node *node, int operand, const weft_placement *given,
                       weft_placement **option) {
    WEFT_TRY_NEW(&s->scratch, *option, node->input_count + node->output_count);
    if (!weft_place_node(node, operand, given, *option))
        *option = NULL;
    return NULL;
}

/* Places the variables that a weight is computed from, if still free, so that it is split as
 * wanted.
 */
static weft_status demand(splitter *s, weft_value *value, const weft_placement *wanted, int depth) {
    if (value->role == WEFT_VARIABLE && !s->decided[value->id]) {
        s->decided[value->id] = true;
        if (wanted->kind == WEFT_SPLIT && wanted->bounds[wanted->parts] >= s->ranks)
            s->at[value->id] = value->placements[WEFT_TENSOR_AXIS] = *wanted;
    }
    const weft_node *from = value->producer;
    if (!from || !is_weight(s, value) || from->output_count != 1 || depth == MAX_CHAIN)
        return NULL;
    weft_placement *option = NULL;
    if (wanted->kind == WEFT_SPLIT)
        WEFT_TRY(ask(s, from, from->input_count, wanted, &option));
    for (int i = 0; i < from->input_count; i++)
        WEFT_TRY(demand(s, from->inputs[i], option ? &option[i] : &(weft_placement){0}, depth + 1));
    return NULL;
}

/* Clears *lasts if some path from a value so split needs it whole before it has been summed. */
static weft_status follow(splitter *s, const weft_value *value, const weft_placement *split,
                          bool *lasts) {
    const readers *next = &s->readers[value->id];
    for (int r = 0; r < next->count && *lasts && s->followed < MAX_FOLLOWED; r++) {
        const weft_node *node = next->nodes[r];
        weft_placement *option;
        int operand = 0;
        if (s->visits[node->id] == s->visit)
            continue;
        s->visits[node->id] = s->visit;
        s->followed++;
        /* Following each input of a wide node would cost the square of its width. */
        if (node->input_count > MAX_INPUTS)
            continue;
        while (node->inputs[operand] != value)
            operand++;
        WEFT_TRY(ask(s, node, operand, split, &option));
        *lasts = option != NULL;
        for (int i = 0; option && i < node->output_count; i++)
            if (option[node->input_count + i].kind == WEFT_SPLIT)
                WEFT_TRY(follow(s, node->outputs[i], &option[node->input_count + i], lasts));
    }
    return NULL;
}

/* The option in which the result is split so, with a weight and with no other input. */
static weft_status try_split(splitter *s, const weft_node *node, int axis, int64_t outer,
                             int64_t inner, weft_placement **option) {
    weft_placement split;
    int64_t extent = node->outputs[0]->shape.dims[axis] / outer / inner;
    /* Equal shares of heads count as one step each. So stated, the split also survives a reshape
     * into groups of heads, as in grouped-query attention. */
    if (inner > 1 && extent % s->ranks == 0) {
        inner *= extent / s->ranks;
        extent = s->ranks;
    }
    WEFT_TRY(weft_split_evenly(s->graph->arena, axis, extent, s->ranks, &split));
    split.outer = outer;
    split.inner = inner;
    WEFT_TRY(ask(s, node, node->input_count, &split, option));
    bool any = false;
    for (int i = 0; *option && i < node->input_count; i++) {
        any = any || (*option)[i].kind == WEFT_SPLIT;
        if ((*option)[i].kind == WEFT_SPLIT && !is_weight(s, node->inputs[i]))
            *option = NULL;
    }
    *option = any ? *option : NULL;
    return NULL;
}

/* Replaces a plain split of `axis` by the finest that lasts, if there is one. */
static weft_status refine(splitter *s, const weft_node *node, int axis, weft_placement **option) {
    int64_t size = node->outputs[0]->shape.dims[axis];
    for (int64_t inner = 1; inner * s->ranks <= size; inner++) {
        for (int64_t outer = 1; size % inner == 0 && outer <= MAX_PIECES; outer++) {
            weft_placement *trial = NULL;
            if (size / inner % outer == 0 && size / inner / outer >= s->ranks)
                WEFT_TRY(try_split(s, node, axis, outer, inner, &trial));
            bool lasts = trial != NULL;
            s->visit++;
            s->followed = 0;
            if (trial)
                WEFT_TRY(follow(s, node->outputs[0], &trial[node->input_count], &lasts));
            if (lasts) {
                *option = trial;
                return NULL;
            }
        }
    }
    return NULL;
}

/* A product of two factors, one of which may be a weight, or a lookup in a table. */
static bool is_layer(const weft_node *node) {
    return node->op->factors == 2 || node->op->looks_up;
}

static weft_status choose_option(splitter *s, const weft_node *node, weft_placement **option) {
    *option = NULL;
    for (int i = 0, offers = 0; i < node->input_count && !*option; i++)
        if (s->at[node->inputs[i]->id].kind == WEFT_SPLIT && offers++ < MAX_INPUTS)
            WEFT_TRY(ask(s, node, i, &s->at[node->inputs[i]->id], option));
    if (*option || !is_layer(node) || is_weight(s, node->outputs[0]))
        return NULL;
    const weft_shape *result = &node->outputs[0]->shape;
    for (int axis = result->rank - 1; axis >= 0 && !*option; axis--) {
        if (result->dims[axis] >= s->ranks)
            WEFT_TRY(try_split(s, node, axis, 1, 1, option));
        if (*option)
            WEFT_TRY(refine(s, node, axis, option));
    }
    return NULL;
}

/* Notes that x has been gathered, and so has any value that x is a reshape of. */
static void note_gathered(splitter *s, const weft_value *x) {
    s->at[x->id].kind = WEFT_REPLICATED;
    while (x->producer && x->producer->op->is_view) {
        x = x->producer->inputs[0];
        s->at[x->id].kind = WEFT_REPLICATED;
    }
}

static weft_status visit(splitter *s, const weft_node *node) {
    weft_placement *option;
    if (node->output_count && is_weight(s, node->outputs[0]))
        return NULL; /* its reader will say */
    WEFT_TRY(choose_option(s, node, &option));
    for (int i = 0; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (is_weight(s, x))
            WEFT_TRY(demand(s, x, option ? &option[i] : &(weft_placement){0}, 0));
        else if (!option)
            note_gathered(s, x);
    }
    for (int i = 0; option && i < node->output_count; i++)
        s->at[node->outputs[i]->id] = option[node->input_count + i];
    return NULL;
}

static weft_status split_weights(splitter *s, const weft_placement_table *recorded) {
    const weft_graph *graph = s->graph;
    WEFT_TRY(weft_graph_find_dependents(&s->scratch, graph, WEFT_VARIABLE, &s->weighted));
    WEFT_TRY(weft_graph_find_dependents(&s->scratch, graph, WEFT_INPUT, &s->fed));
    WEFT_TRY_NEW(&s->scratch, s->decided, graph->value_count);
    WEFT_TRY_NEW(&s->scratch, s->at, graph->value_count);
    WEFT_TRY_NEW(&s->scratch, s->readers, graph->value_count);
    WEFT_TRY_NEW(&s->scratch, s->visits, graph->node_count);
    for (int i = 0; i < graph->value_count; i++) {
        const weft_value *value = graph->values[i];
        s->decided[i] = value->role == WEFT_VARIABLE && weft_recorded_placement(recorded, value);
        s->at[i] = value->placements[WEFT_TENSOR_AXIS];
    }
    for (int n = 0; n < graph->node_count && graph->nodes[n]->section <= WEFT_FORWARD; n++) {
        for (int i = 0; i < graph->nodes[n]->input_count; i++) {
            readers *of = &s->readers[graph->nodes[n]->inputs[i]->id];
            WEFT_TRY_APPEND(&s->scratch, of->nodes, of->count, graph->nodes[n]);
        }
    }
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->section == WEFT_FORWARD || graph->nodes[n]->op->mutates)
            WEFT_TRY(visit(s, graph->nodes[n]));
    return NULL;
}

weft_status weft_split_weights(weft_graph *graph, int ranks, const weft_placement_table *recorded) {
    splitter s = {.graph = graph, .ranks = ranks};
    weft_status status = split_weights(&s, recorded);
    weft_arena_release(&s.scratch);
    return status;
}
