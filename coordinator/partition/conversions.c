/* The conversions that give a reader a value in the placement that it wants. */
#include "coordinator/partition/placer.h"
#include "graph/placement_rule.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/reduce.h"

/* How far back a replicated computation is redone in shares, rather than cut up at its end. */
enum {
    MAX_RECOMPUTED_DEPTH = 64
};

static const weft_placement replicated = {.kind = WEFT_REPLICATED};

static int ranks_of(const weft_placer *p) {
    return p->strategy->mesh.sizes[p->axis];
}

static weft_placement_kind kind_of(const weft_placer *p, const weft_value *value) {
    return weft_placement_of(p, value)->kind;
}

bool weft_is_sharded(const weft_placer *p, const weft_value *global) {
    if (p->strategy->shard == WEFT_SHARD_ALL && weft_master_weight(global))
        global = weft_master_weight(global);
    return p->axis == WEFT_DATA_AXIS && global->role == WEFT_VARIABLE &&
           kind_of(p, global) == WEFT_SPLIT;
}

static bool is_by_row(const weft_placement *split) {
    return split->axis == 0 && split->outer * split->inner == 1;
}

/* Selected rows can be split by row, by sending each to the rank that owns it. On the tensor
 * axis they can also be split by column, by computing them again from split operands. */
static bool can_have(const weft_placer *p, const weft_value *x, const weft_placement *placement) {
    return x->kind != WEFT_ROWS || placement->kind != WEFT_SPLIT || is_by_row(placement) ||
           (p->axis == WEFT_TENSOR_AXIS && placement->axis != 0);
}

/* Only a sum over all elements, such as clipping's, can make do with a flat shard. */
static bool place_on_flat_shard(const weft_node *node, const weft_placement *flat,
                                weft_placement *placements) {
    const weft_reduce_attributes *reduce = node->op == &weft_op_reduce ? node->attributes : NULL;
    if (!reduce || reduce->function != WEFT_REDUCE_SQUARES ||
        reduce->axes + 1 != INT64_C(1) << node->inputs[0]->shape.rank)
        return false;
    placements[0] = *flat;
    placements[1] = (weft_placement){.kind = WEFT_PARTIAL};
    return true;
}

bool weft_ask_rule(const weft_placer *p, const weft_node *node, int operand,
                   const weft_placement *given, weft_placement *placements) {
    weft_placing placing = {node, operand, *given, placements, false};
    if (given->kind == WEFT_FLAT)
        return place_on_flat_shard(node, given, placements);
    if (weft_conversion_axis(node) < 0)
        placing.found = weft_place_node(node, operand, given, placements);
    else if (given->kind != WEFT_REPLICATED) /* a conversion on the other axis keeps any
                                              * placement */
        weft_place_all(&placing, given->kind == WEFT_SPLIT ? given->axis : WEFT_TERM);
    for (int i = 0; placing.found && i < node->input_count + node->output_count; i++) {
        const weft_value *x = weft_node_operand(node, i);
        placing.found = weft_placements_agree(&placements[i], &x->placements[!p->axis]) &&
                        can_have(p, x, &placements[i]);
    }
    return placing.found;
}

static weft_status new_value(weft_placer *p, const weft_value *like,
                             const weft_placement *placement, weft_value **value) {
    WEFT_TRY(weft_graph_add_value(p->placed, like, value));
    (*value)->placements[p->axis] = *placement;
    return NULL;
}

static weft_status remember(weft_placer *p, const weft_value *global, weft_value *version) {
    weft_versions *known = &p->versions[global->id];
    known->first = known->count ? known->first : version;
    WEFT_TRY_APPEND(&p->scratch, known->values, known->count, version);
    return NULL;
}

static weft_value *newest_version(const weft_placer *p, const weft_value *global) {
    const weft_versions *known = &p->versions[global->id];
    return known->values[known->count - 1];
}

weft_status weft_add_version(weft_placer *p, const weft_value *global,
                             const weft_placement *placement, weft_value **value) {
    WEFT_TRY(new_value(p, global, placement, value));
    return remember(p, global, *value);
}

/* Whether a partial sum is totalled within one micro-batch, as batch statistics and their
 * gradient are. */
static bool is_summed_within(const weft_placer *p, const weft_value *partial) {
    return p->within_micro_batch && (partial->producer->op == &weft_op_moments ||
                                     partial->producer->op == &weft_op_batch_norm_grad);
}

/* A sum over the data axis is made in its producer's stage, so that it crosses to another only once
 * in a step. Any other conversion is made by each stage that needs it. */
static bool can_use(const weft_placer *p, const weft_value *global, const weft_value *version) {
    const weft_value *first = p->versions[global->id].first;
    if (version == first)
        return true;
    const weft_node *made = version->producer;
    if (p->axis == WEFT_DATA_AXIS && kind_of(p, first) == WEFT_PARTIAL &&
        made->op != &weft_op_take_share)
        return version->varies == (first->varies && is_summed_within(p, first));
    if (weft_is_sharded(p, global) && made->section != WEFT_PRELUDE &&
        made->section != p->reader->section)
        return false; /* each section gathers a split weight anew */
    return made->stage == p->reader->stage || made->stage == WEFT_ANY_STAGE;
}

weft_value *weft_find_version(const weft_placer *p, const weft_value *global,
                              const weft_placement *placement) {
    const weft_versions *known = &p->versions[global->id];
    for (int i = 0; i < known->count; i++)
        if (weft_placement_equal(weft_placement_of(p, known->values[i]), placement) &&
            can_use(p, global, known->values[i]))
            return known->values[i];
    return NULL;
}

weft_status weft_add_to_placed(weft_placer *p, const weft_node *like, weft_node **node) {
    bool varies = false;
    for (int i = 0; i < like->input_count; i++)
        varies = varies || like->inputs[i]->varies;
    for (int i = 0; i < like->output_count; i++) {
        const weft_placement *at = weft_placement_of(p, like->outputs[i]);
        like->outputs[i]->varies = !like->op->accumulates_with &&
                                   (varies || (at->kind == WEFT_SPLIT && at->parts > ranks_of(p)));
    }
    return weft_graph_add_node(p->placed, like, node);
}

/* The placed forward node whose library state a backward node may share, or NULL if the two were
 * placed differently and so see other shapes. */
static const weft_node *matching_forward(const weft_placer *p, const weft_node *global,
                                         weft_value *const *inputs) {
    const weft_node *forward = global->forward ? p->nodes[global->forward->id] : NULL;
    for (int i = 0; forward && i < global->input_count; i++) {
        const weft_value *y = forward->outputs[0];
        bool summed = kind_of(p, y) == WEFT_PARTIAL && kind_of(p, inputs[i]) == WEFT_REPLICATED;
        if (!weft_shape_equal(&y->shape, &inputs[i]->shape) ||
            !(summed ||
              weft_placement_equal(weft_placement_of(p, y), weft_placement_of(p, inputs[i]))))
            continue;
        /* The other operands must match too: a result may be whole under several options. */
        bool whole = true;
        for (int k = 0; k < global->input_count; k++)
            whole = whole && kind_of(p, inputs[k]) == WEFT_REPLICATED;
        return whole == (kind_of(p, y) == WEFT_REPLICATED) ? forward : NULL;
    }
    return NULL;
}

weft_status weft_add_placed_node(weft_placer *p, const weft_node *global,
                                 const weft_placement *placements, int depth, weft_node **node) {
    weft_node like = *global;
    WEFT_TRY_NEW(&p->scratch, like.inputs, like.input_count + like.output_count);
    like.outputs = like.inputs + like.input_count;
    like.section = p->reader->section;
    like.stage = p->reader->stage;
    for (int i = 0; i < like.input_count; i++)
        WEFT_TRY(weft_redistribute(p, global->inputs[i], &placements[i], depth, &like.inputs[i]));
    like.forward = matching_forward(p, global, like.inputs);
    for (int i = 0; i < like.output_count; i++)
        WEFT_TRY(weft_add_version(p, global->outputs[i], &placements[like.input_count + i],
                                  &like.outputs[i]));
    return weft_add_to_placed(p, &like, node);
}

/* Replaces *x by its conversion, which is made where `site` says. */
static weft_status convert(weft_placer *p, const weft_node *site, const weft_op_def *op,
                           const weft_placement *to, weft_value **x) {
    weft_exchange_attributes exchange = {.mesh_axis = p->axis};
    weft_take_share_attributes share = {.mesh_axis = p->axis};
    weft_value *from = *x;
    weft_node *node;
    weft_node like = {.op = op,
                      .attributes = op == &weft_op_take_share ? (const void *)&share : &exchange,
                      .inputs = &from,
                      .outputs = x,
                      .input_count = 1,
                      .output_count = 1,
                      .section = site->section,
                      .stage = site->stage,
                      .origin = site->origin};
    bool by_row = op == &weft_op_reduce_scatter && is_by_row(to);
    if (from->kind == WEFT_ROWS && !by_row && op != &weft_op_all_reduce &&
        op != &weft_op_accumulate)
        return weft_refuse(
            "%s: a table's gradient cannot be split as the table is; choose another --parallel",
            site->origin);
    WEFT_TRY(new_value(p, from, to, x));
    (*x)->role = WEFT_COMPUTED;
    (*x)->counts_samples = (*x)->unbatched = false;
    return weft_add_to_placed(p, &like, &node);
}

/* From a partial sum to the total: replicated, split over the ranks, or in flat shards. */
static weft_status add_up(weft_placer *p, const weft_placement *wanted, weft_value **x) {
    const weft_node *producer = (*x)->producer;
    weft_node site = *p->reader;
    site.origin = producer->origin;
    if (p->axis == WEFT_DATA_AXIS && producer->stage != site.stage) {
        site.stage = producer->stage;
        site.section = producer->section;
    }
    bool accumulates = (*x)->varies && !is_summed_within(p, *x);
    /* Scattering each micro-batch's term costs more traffic, but keeps only a share of the sum. */
    bool scatters_first = wanted->kind == WEFT_SPLIT && p->strategy->shard == WEFT_SHARD_ALL;
    if (accumulates && ranks_of(p) == 1)
        return convert(p, &site, &weft_op_accumulate, wanted, x);
    if (accumulates && !scatters_first)
        WEFT_TRY(convert(p, &site, &weft_op_accumulate, weft_placement_of(p, *x), x));
    WEFT_TRY(convert(
        p, &site, wanted->kind == WEFT_REPLICATED ? &weft_op_all_reduce : &weft_op_reduce_scatter,
        wanted, x));
    return accumulates && scatters_first ? convert(p, &site, &weft_op_accumulate, wanted, x) : NULL;
}

/* Makes a replicated value, such as a bias, a partial sum: each rank contributes an equal part. */
static weft_status make_partial(weft_placer *p, const weft_placement *partial, weft_value **x) {
    weft_builder b;
    weft_builder_start(&b, p->placed, NULL);
    b.section = p->reader->section;
    b.origin = p->reader->origin;
    int first = p->placed->node_count;
    *x = weft_scale(&b, *x, 1.0 / ranks_of(p));
    (*x)->placements[p->axis] = *partial;
    for (int n = first; n < p->placed->node_count; n++)
        p->placed->nodes[n]->stage = p->reader->stage;
    return weft_builder_finish(&b);
}

/* Nothing tells a node whose inputs are all replicated (a broadcast to the batch's size, a dropout
 * mask, a split weight's gradient) that only a share of its result is needed, until a reader asks.
 * It is then placed again, backwards from that share. Leaves *result NULL if that cannot be done,
 * or if on the tensor axis others will have it computed whole anyway. */
static weft_status recompute_share(weft_placer *p, const weft_value *global,
                                   const weft_placement *split, int depth, weft_value **result) {
    const weft_node *producer = global->producer;
    if (!producer || producer->op->saved || depth == MAX_RECOMPUTED_DEPTH ||
        kind_of(p, p->versions[global->id].first) != WEFT_REPLICATED ||
        (producer->stage != p->reader->stage && producer->stage != WEFT_ANY_STAGE))
        return NULL;
    bool is_cheap = !p->weighted[global->id] || global->kind == WEFT_ROWS;
    bool is_for_reader = producer == p->reader || p->reads[global->id] == 1;
    bool is_for_samples = p->axis == WEFT_DATA_AXIS && producer->output_count == 1 &&
                          p->reader->section != WEFT_UPDATE && producer != p->reader;
    if (!is_cheap && !is_for_reader && !is_for_samples)
        return NULL;
    int output = 0;
    while (producer->outputs[output] != global)
        output++;
    weft_placement *placements;
    WEFT_TRY_NEW(&p->scratch, placements, producer->input_count + producer->output_count);
    if (!weft_ask_rule(p, producer, producer->input_count + output, split, placements))
        return NULL;
    for (int i = 0; i < producer->input_count + producer->output_count; i++)
        if (placements[i].kind == WEFT_PARTIAL)
            return NULL;
    weft_node *node;
    WEFT_TRY(weft_add_placed_node(p, producer, placements, depth + 1, &node));
    *result = newest_version(p, global);
    return NULL;
}

/* No kernel cuts selected rows by column, so rows that come from another stage are recomputed as
 * shares in that stage. */
static weft_status obtain_share(weft_placer *p, const weft_value *global,
                                const weft_placement *split, int depth, weft_value **result) {
    const weft_node *reader = p->reader;
    if (p->axis == WEFT_TENSOR_AXIS && global->kind == WEFT_ROWS && split->axis != 0 &&
        global->producer->stage != WEFT_ANY_STAGE && global->producer->stage != reader->stage)
        p->reader = global->producer;
    weft_status status = recompute_share(p, global, split, depth, result);
    p->reader = reader;
    return status;
}

/* Under --shard optimizer, a split weight is gathered just once in a step. */
static weft_status gather(weft_placer *p, const weft_value *global, weft_value **x) {
    weft_node site = *p->reader;
    if (weft_is_sharded(p, global) && p->strategy->shard == WEFT_SHARD_OPTIMIZER)
        site.section = WEFT_PRELUDE;
    return convert(p, &site, &weft_op_all_gather, &replicated, x);
}

/* Gathers the input of a reshape rather than its result, so that the input's other readers can
 * use the same gather. */
static weft_status reshape_gathered(weft_placer *p, const weft_value *global, int depth,
                                    weft_value **result) {
    const weft_node *view = global->producer;
    weft_node *node;
    if (p->axis != WEFT_TENSOR_AXIS || !view || !view->op->is_view ||
        view->stage != p->reader->stage ||
        kind_of(p, p->versions[global->id].first) != WEFT_SPLIT || depth == MAX_RECOMPUTED_DEPTH)
        return NULL;
    WEFT_TRY(weft_add_placed_node(p, view, (weft_placement[]){replicated, replicated}, depth + 1,
                                  &node));
    *result = newest_version(p, global);
    return NULL;
}

weft_status weft_redistribute(weft_placer *p, const weft_value *global,
                              const weft_placement *wanted, int depth, weft_value **result) {
    *result = weft_find_version(p, global, wanted);
    if (!*result && wanted->kind == WEFT_SPLIT)
        WEFT_TRY(obtain_share(p, global, wanted, depth, result));
    if (!*result && wanted->kind == WEFT_REPLICATED)
        WEFT_TRY(reshape_gathered(p, global, depth, result));
    if (*result)
        return NULL;
    weft_value *x = p->versions[global->id].first;
    bool scatters = wanted->kind == WEFT_SPLIT && wanted->parts == ranks_of(p) &&
                    (global->kind == WEFT_ROWS || p->strategy->shard != WEFT_SHARD_NONE) &&
                    p->axis == WEFT_DATA_AXIS && !p->within_micro_batch;
    if (kind_of(p, x) == WEFT_PARTIAL &&
        (wanted->kind == WEFT_REPLICATED || wanted->kind == WEFT_FLAT || scatters)) {
        WEFT_TRY(add_up(p, wanted, &x));
    } else if (wanted->kind == WEFT_REPLICATED) {
        WEFT_TRY(gather(p, global, &x));
    } else {
        WEFT_TRY(weft_redistribute(p, global, &replicated, depth, &x));
        const weft_op_def *cut =
            x->kind == WEFT_ROWS ? &weft_op_reduce_scatter : &weft_op_take_share;
        WEFT_TRY(wanted->kind == WEFT_PARTIAL ? make_partial(p, wanted, &x)
                                              : convert(p, p->reader, cut, wanted, &x));
    }
    *result = x;
    return remember(p, global, x);
}
