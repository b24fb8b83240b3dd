/* Cutting a graph into pipeline stages.
 *
 * The trunk is the forward nodes that depend on both inputs and variables. It is cut, in its order,
 * before nodes that are the first to need a variable. What depends on variables alone joins its
 * first reader, and a backward node its forward node. So activations flow only to later stages and
 * gradients only to earlier ones, whatever the graph's shape. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/search/estimate.h"
#include "graph/edit.h"
#include "graph/passes.h"
#include "ops/movement.h"

/* A run of the trunk that cannot be cut. */
typedef struct block {
    double work;
    double entry; /* the work of receiving all that is alive at its start, and of the gradients */
    int stage;
} block;

typedef struct cutter {
    weft_graph *graph;
    const weft_placement_table *recorded;
    int stages;
    double work_per_byte;
    weft_arena scratch;
    bool *weighted, *fed; /* by value: depends on a variable; on an input */
    int *anchor;          /* by value: the first trunk node that needs it */
    int *block_of;        /* by forward node, and one more for the end */
    int *site_node;       /* by site: its forward node, plus one */
    int forward_count, site_count;
    block *blocks;
    int block_count;
    int *owner; /* by variable: the stage that holds it */
} cutter;

static bool any_input(const weft_node *node, const bool *marks) {
    for (int i = 0; i < node->input_count; i++)
        if (marks[node->inputs[i]->id])
            return true;
    return false;
}

static int least(int a, int b) {
    return a < b ? a : b;
}

/* The first trunk node that needs a forward node, which is the node itself if it is in the
 * trunk. */
static int anchor_of(const cutter *c, const weft_node *node) {
    if (any_input(node, c->weighted) && any_input(node, c->fed))
        return node->id;
    int anchor = c->forward_count;
    for (int i = 0; i < node->output_count; i++)
        anchor = least(anchor, c->anchor[node->outputs[i]->id]);
    return anchor;
}

/* The weight or buffer in whose stage a node that changes variables runs. */
static const weft_value *subject_of(const weft_node *node) {
    return node->inputs[node->op->follows_update ? 1 : 0];
}

static bool is_one_number(const weft_value *value) {
    return weft_shape_count(&value->shape) == 1;
}

/* The tensors that an update computes on its way, as Muon's does, are anchored with its weight. */
static void anchor_updates(cutter *c) {
    for (int n = c->graph->node_count - 1; n >= 0 && c->graph->nodes[n]->section == WEFT_UPDATE;
         n--) {
        const weft_node *node = c->graph->nodes[n];
        int anchor = c->anchor[(node->op->mutates ? subject_of(node) : node->outputs[0])->id];
        for (int i = 0; i < node->input_count; i++) {
            const weft_value *x = node->inputs[i];
            if (x->producer && x->producer->section == WEFT_UPDATE && !is_one_number(x))
                c->anchor[x->id] = least(anchor, c->anchor[x->id]);
        }
    }
}

static weft_status survey(cutter *c) {
    const weft_graph *graph = c->graph;
    WEFT_TRY(weft_graph_find_dependents(&c->scratch, graph, WEFT_VARIABLE, &c->weighted));
    WEFT_TRY(weft_graph_find_dependents(&c->scratch, graph, WEFT_INPUT, &c->fed));
    for (int n = 0; n < graph->node_count; n++) {
        c->forward_count += graph->nodes[n]->section == WEFT_FORWARD;
        if (graph->nodes[n]->site >= c->site_count)
            c->site_count = graph->nodes[n]->site + 1;
    }
    WEFT_TRY_NEW(&c->scratch, c->anchor, graph->value_count);
    WEFT_TRY_NEW(&c->scratch, c->owner, graph->value_count);
    WEFT_TRY_NEW(&c->scratch, c->site_node, c->site_count);
    for (int i = 0; i < graph->value_count; i++) {
        c->anchor[i] = c->forward_count;
        c->owner[i] = WEFT_ANY_STAGE;
    }
    for (int n = c->forward_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        int anchor = anchor_of(c, node);
        c->site_node[node->site] = n + 1;
        for (int i = 0; i < node->input_count; i++)
            c->anchor[node->inputs[i]->id] = least(anchor, c->anchor[node->inputs[i]->id]);
    }
    anchor_updates(c);
    return NULL;
}

static weft_status find_blocks(cutter *c) {
    const weft_graph *graph = c->graph;
    WEFT_TRY_NEW(&c->scratch, c->block_of, c->forward_count + 1);
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->role == WEFT_VARIABLE && c->anchor[i] < c->forward_count)
            c->block_of[c->anchor[i]] = 1;
    for (int n = 0; n <= c->forward_count; n++) {
        c->block_count += c->block_of[n];
        c->block_of[n] = c->block_count ? c->block_count - 1 : 0;
    }
    c->block_count += c->block_count == 0;
    WEFT_TRY_NEW(&c->scratch, c->blocks, c->block_count + 1);
    return NULL;
}

/* The block whose stage a node will have, near enough to charge its work to. */
static block *charged_block(const cutter *c, const weft_node *node) {
    int anchor = c->forward_count;
    if (node->section == WEFT_BACKWARD && c->site_node[node->site])
        node = c->graph->nodes[c->site_node[node->site] - 1];
    if (node->section == WEFT_FORWARD)
        anchor = anchor_of(c, node);
    else if (node->op->mutates)
        anchor = c->anchor[subject_of(node)->id];
    else if (node->section == WEFT_UPDATE)
        anchor = c->anchor[node->outputs[0]->id];
    return &c->blocks[c->block_of[anchor]];
}

static weft_status weigh_blocks(cutter *c) {
    const weft_graph *graph = c->graph;
    int *last_block; /* by value: the last block that reads it */
    WEFT_TRY_NEW(&c->scratch, last_block, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (any_input(node, c->weighted))
            charged_block(c, node)->work += weft_node_work(node, c->work_per_byte);
        for (int i = 0; n < c->forward_count && i < node->input_count; i++)
            last_block[node->inputs[i]->id] = c->block_of[n];
    }
    for (int i = 0; i < graph->value_count; i++) {
        const weft_value *value = graph->values[i];
        double work = c->work_per_byte * (double)weft_value_bytes(value);
        if (value->role == WEFT_VARIABLE) /* a table is little work, but should be spread too */
            c->blocks[c->block_of[c->anchor[i]]].work += work;
        if (!c->weighted[i] || !c->fed[i] || value->producer->section != WEFT_FORWARD ||
            last_block[i] <= c->block_of[value->producer->id])
            continue;
        c->blocks[c->block_of[value->producer->id] + 1].entry += 4 * work;
        c->blocks[last_block[i] + 1].entry -= 4 * work;
    }
    for (int b = 1; b <= c->block_count; b++)
        c->blocks[b].entry += c->blocks[b - 1].entry;
    return NULL;
}

/* Fills each stage as far as `limit` allows, but leaves a block for each of the others. A stage of
 * one block may have `lone_limit`, if that is more. */
static bool pack(cutter *c, double limit, double lone_limit) {
    int first = 0;
    for (int stage = 0; stage < c->stages && first < c->block_count; stage++) {
        int end = first, spare = least(c->stages - 1 - stage, c->block_count - first - 1);
        double work = c->blocks[first].entry;
        for (int b = first; b < c->block_count - spare && (b == first || work <= limit); b++) {
            double most = b == first ? fmax(limit, lone_limit) : limit;
            work += c->blocks[b].work;
            end = work + c->blocks[b + 1].entry <= most ? b + 1 : end;
        }
        for (; first < end; first++)
            c->blocks[first].stage = stage;
    }
    return first == c->block_count;
}

static double least_limit(cutter *c, double high, double lone_limit) {
    double low = 0;
    for (int i = 0; i < 30; i++) {
        double middle = (low + high) / 2;
        *(pack(c, middle, lone_limit) ? &high : &low) = middle;
    }
    return high;
}

/* Bisects on the work of the busiest stage. If that is one block, such as a large output layer, the
 * first stages would be filled as high and the next left nearly empty, so it bisects on the rest.
 */
static void balance(cutter *c) {
    double all = 1;
    for (int b = 0; b < c->block_count; b++)
        all += c->blocks[b].work + 2 * fabs(c->blocks[b].entry);
    double busiest = least_limit(c, all, 0);
    pack(c, least_limit(c, busiest, busiest), busiest);
}

/* The same cut as an earlier plan's, as far as the variables tell it. */
static void follow_recorded_stages(cutter *c) {
    for (int i = 0; i < c->graph->value_count; i++) {
        const weft_value *value = c->graph->values[i];
        const weft_variable_placement *earlier =
            value->role == WEFT_VARIABLE ? weft_recorded_placement(c->recorded, value) : NULL;
        block *anchored = &c->blocks[c->block_of[c->anchor[i]]];
        if (earlier)
            c->owner[i] = earlier->stage;
        if (earlier && c->anchor[i] < c->forward_count && earlier->stage > anchored->stage)
            anchored->stage = earlier->stage;
    }
    for (int b = 1; b < c->block_count; b++)
        if (c->blocks[b].stage < c->blocks[b - 1].stage)
            c->blocks[b].stage = c->blocks[b - 1].stage;
}

static int stage_of_value(const cutter *c, const weft_value *value) {
    return value->producer ? value->producer->stage : c->owner[value->id];
}

static int choose_stage(const cutter *c, const weft_node *node) {
    if (!any_input(node, c->weighted))
        return WEFT_ANY_STAGE;
    if (node->op->mutates && c->owner[subject_of(node)->id] != WEFT_ANY_STAGE)
        return c->owner[subject_of(node)->id];
    if (node->section == WEFT_UPDATE && !node->op->mutates &&
        c->anchor[node->outputs[0]->id] < c->forward_count)
        return charged_block(c, node)->stage;
    int stage = node->section == WEFT_UPDATE ? 0 : charged_block(c, node)->stage;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        int from = stage_of_value(c, x);
        bool gradient =
            node->section == WEFT_BACKWARD && x->producer && x->producer->section == WEFT_BACKWARD;
        if (from != WEFT_ANY_STAGE &&
            (gradient ? from < stage : node->section == WEFT_UPDATE && from > stage))
            stage = from;
    }
    return stage;
}

/* A view of a variable, which its stage makes in the prelude for other stages to receive. */
static weft_status lend(cutter *c, weft_value *variable, weft_value **views, weft_value **view) {
    if (!views[variable->id]) {
        weft_node *node;
        weft_value like = {.dtype = variable->dtype, .shape = variable->shape};
        WEFT_TRY(weft_graph_add_value(c->graph, &like, &views[variable->id]));
        weft_node lending = {.op = &weft_op_reshape,
                             .inputs = &variable,
                             .outputs = &views[variable->id],
                             .input_count = 1,
                             .output_count = 1,
                             .section = WEFT_PRELUDE,
                             .stage = c->owner[variable->id],
                             .origin = variable->name};
        WEFT_TRY(weft_graph_add_node(c->graph, &lending, &node));
    }
    *view = views[variable->id];
    return NULL;
}

/* The state lives with its weight, even if a node of another stage reads it first. */
static void own_optimizer_state(cutter *c) {
    for (int n = 0; n < c->graph->node_count; n++) {
        const weft_node *node = c->graph->nodes[n];
        for (int i = 0; node->op->updates && i < node->input_count; i++)
            if (weft_op_mutates(node->op, i))
                c->owner[node->inputs[i]->id] = c->owner[subject_of(node)->id];
    }
}

static weft_status assign_stages(cutter *c) {
    weft_graph *graph = c->graph;
    weft_value **views;
    int count = graph->node_count;
    weft_edit edit;
    WEFT_TRY(weft_edit_start_at(&c->scratch, graph, 0, &edit));
    WEFT_TRY_NEW(&c->scratch, views, graph->value_count);
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->role == WEFT_VARIABLE && c->owner[i] == WEFT_ANY_STAGE &&
            c->anchor[i] < c->forward_count)
            c->owner[i] = c->blocks[c->block_of[c->anchor[i]]].stage;
    own_optimizer_state(c);
    for (int n = 0; n < count; n++) {
        weft_node *node = graph->nodes[n];
        node->stage = choose_stage(c, node);
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]->role == WEFT_VARIABLE &&
                c->owner[node->inputs[i]->id] == WEFT_ANY_STAGE)
                c->owner[node->inputs[i]->id] = node->stage;
    }
    for (int n = 0; n < count; n++) {
        weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]->role == WEFT_VARIABLE &&
                c->owner[node->inputs[i]->id] != node->stage)
                WEFT_TRY(lend(c, node->inputs[i], views, &node->inputs[i]));
    }
    for (int i = 0; i < graph->output_count; i++) {
        weft_value **output = &graph->outputs[i].value;
        if ((*output)->role == WEFT_VARIABLE && c->owner[(*output)->id] != WEFT_ANY_STAGE)
            WEFT_TRY(lend(c, *output, views, output));
    }
    weft_edit_insert_after(&edit, NULL); /* the views go first */
    return weft_edit_finish(&edit);
}

static weft_status cut(cutter *c) {
    WEFT_TRY(survey(c));
    WEFT_TRY(find_blocks(c));
    if (c->recorded->by_name.count) {
        follow_recorded_stages(c);
    } else {
        WEFT_TRY(weigh_blocks(c));
        balance(c);
    }
    return assign_stages(c);
}

weft_status weft_cut_stages(weft_graph *graph, const weft_strategy *strategy,
                            const weft_placement_table *recorded) {
    cutter c = {.graph = graph,
                .recorded = recorded,
                .stages = strategy->mesh.sizes[WEFT_PIPELINE_AXIS],
                .work_per_byte =
                    strategy->work_per_byte > 0 ? strategy->work_per_byte : WEFT_CPU_WORK_PER_BYTE};
    weft_status status = cut(&c);
    weft_arena_release(&c.scratch);
    return status;
}
