/* Each rank walks its stage's exchanges, with its own shapes, for as long as any can go on. */
#include "coordinator/verify_exchanges.h"

#include "core/random.h"
#include "graph/passes.h"
#include "graph/unroll.h"
#include "ops/exchange.h"

typedef struct rank_state {
    weft_position position;
    const weft_graph *graph;
    int next;           /* the node that it is at: an exchange, or the end */
    uint64_t signature; /* of the collective at `next` */
    bool *passed;       /* by operand of the transfer at `next` */
    int64_t tried_at;   /* the simulation's `changes` when it last tried its transfer */
} rank_state;

typedef struct simulation {
    const weft_mesh *mesh;
    weft_arena *scratch;
    rank_state *ranks;
    int *searched; /* by peer stage: how many of its receives the current transfer has looked at */
    int64_t exchanges;
    int64_t changes; /* transfers posted and messages passed; only those can free a waiting one */
} simulation;

static const weft_node *node_of(const rank_state *p) {
    return p->next < p->graph->node_count ? p->graph->nodes[p->next] : NULL;
}

static uint64_t mix_value(const simulation *r, const rank_state *p, uint64_t signature,
                          const weft_value *value) {
    weft_value local = weft_local_value(value, &p->position, r->mesh->sizes[WEFT_DATA_AXIS]);
    signature = weft_random_key(weft_random_key(signature, local.dtype), local.kind);
    return weft_random_key(weft_random_key(signature, (uint64_t)weft_shape_count(&local.shape)),
                           (uint64_t)local.capacity);
}

/* A hash of all that the members of a group must agree on. */
static uint64_t sign_collective(const simulation *r, const rank_state *p, const weft_node *node) {
    uint64_t signature = weft_random_key((uintptr_t)node->op, (uint64_t)weft_conversion_axis(node));
    if (node->op == &weft_op_fetch_rows) /* the ranks' ids and shares differ, but not a row */
        return weft_random_key(signature, (uint64_t)weft_shape_count(&node->inputs[0]->shape));
    for (int i = 0; i < node->input_count; i++)
        signature = mix_value(r, p, signature,
                              node->op == &weft_op_all_gather ? node->outputs[i] : node->inputs[i]);
    return signature;
}

static weft_status advance(simulation *r, rank_state *p) {
    const weft_node *node;
    do {
        p->next++;
        node = node_of(p);
    } while (node && !node->op->exchanges);
    r->exchanges += node != NULL;
    r->changes += node && node->op == &weft_op_transfer;
    if (node && node->op == &weft_op_transfer)
        WEFT_TRY_NEW(r->scratch, p->passed, node->input_count + node->output_count);
    else if (node)
        p->signature = sign_collective(r, p, node);
    return NULL;
}

static rank_state *member(const simulation *r, rank_state *p, weft_mesh_axis axis, int64_t index) {
    return p + (index - p->position.on[axis]) * weft_mesh_stride(r->mesh, axis);
}

static weft_status mismatch(const simulation *r, const rank_state *a, const rank_state *b) {
    return weft_fail("rank %d's %s (%s) does not match rank %d's %s (%s)", (int)(a - r->ranks),
                     node_of(a)->op->name, node_of(a)->origin, (int)(b - r->ranks),
                     node_of(b)->op->name, node_of(b)->origin);
}

static weft_status try_collective(simulation *r, rank_state *p) {
    int axis = weft_conversion_axis(node_of(p)), size = r->mesh->sizes[axis];
    if (p->position.on[axis] != 0)
        return NULL; /* the group's first member checks it for all */
    for (int i = 0; i < size; i++) {
        const rank_state *other = member(r, p, (weft_mesh_axis)axis, i);
        if (!node_of(other) || weft_conversion_axis(node_of(other)) != axis)
            return NULL;
        if (other->signature != p->signature)
            return mismatch(r, p, other);
    }
    for (int i = 0; i < size; i++)
        WEFT_TRY(advance(r, member(r, p, (weft_mesh_axis)axis, i)));
    return NULL;
}

static const int64_t *peers_of(const weft_node *transfer) {
    return ((const weft_transfer_attributes *)transfer->attributes)->peers;
}

/* The first receive from a stage that the rank has posted and not yet been given, or -1. */
static int open_receive(const rank_state *p, int from, int *searched) {
    const weft_node *node = node_of(p);
    if (!node || node->op != &weft_op_transfer)
        return -1;
    for (; *searched < node->output_count; ++*searched) {
        int i = node->input_count + *searched;
        if (!p->passed[i] && peers_of(node)[i] == from)
            return i;
    }
    return -1;
}

static weft_status try_transfer(simulation *r, rank_state *p, int64_t *messages) {
    const weft_node *node = node_of(p);
    if (p->tried_at == r->changes)
        return NULL;
    p->tried_at = r->changes;
    for (int i = 0; i < node->input_count; i++)
        r->searched[peers_of(node)[i]] = 0;
    for (int i = 0; i < node->input_count; i++) {
        rank_state *peer = member(r, p, WEFT_PIPELINE_AXIS, peers_of(node)[i]);
        int receive = p->passed[i] ? -1
                                   : open_receive(peer, p->position.on[WEFT_PIPELINE_AXIS],
                                                  &r->searched[peers_of(node)[i]]);
        if (receive < 0)
            continue;
        const weft_value *sent = node->inputs[i],
                         *taken = weft_node_operand(node_of(peer), receive);
        if (mix_value(r, p, 0, sent) != mix_value(r, peer, 0, taken) ||
            (sent->varies && sent->micro_batch != taken->micro_batch))
            return mismatch(r, p, peer);
        p->passed[i] = peer->passed[receive] = true;
        r->changes++;
        ++*messages;
    }
    for (int i = 0; i < node->input_count + node->output_count; i++)
        if (!p->passed[i])
            return NULL;
    ++*messages;
    return advance(r, p);
}

static weft_status simulate(simulation *r, const weft_graph *stages) {
    int count = weft_mesh_ranks(r->mesh);
    WEFT_TRY_NEW(r->scratch, r->ranks, count);
    WEFT_TRY_NEW(r->scratch, r->searched, r->mesh->sizes[WEFT_PIPELINE_AXIS]);
    for (int rank = 0; rank < count; rank++) {
        weft_position position = weft_mesh_position(r->mesh, rank);
        r->ranks[rank] =
            (rank_state){position, &stages[position.on[WEFT_PIPELINE_AXIS]], .next = -1};
        WEFT_TRY(advance(r, &r->ranks[rank]));
    }
    for (int64_t moves = 1; moves;) {
        moves = 0;
        for (rank_state *p = r->ranks; p < r->ranks + count; p++) {
            int was = p->next;
            if (node_of(p))
                WEFT_TRY(node_of(p)->op == &weft_op_transfer ? try_transfer(r, p, &moves)
                                                             : try_collective(r, p));
            moves += p->next != was;
        }
    }
    for (int rank = 0; rank < count; rank++) {
        const weft_node *node = node_of(&r->ranks[rank]);
        if (node)
            return weft_fail("rank %d would wait for ever in %s (%s)", rank, node->op->name,
                             node->origin);
    }
    return NULL;
}

weft_status weft_verify_stage_exchanges(const weft_mesh *mesh, const weft_graph *stages,
                                        int64_t *exchanges) {
    weft_arena scratch = {0};
    simulation r = {.mesh = mesh, .scratch = &scratch};
    weft_status status = weft_within(simulate(&r, stages), "the plan's exchanges");
    weft_arena_release(&scratch);
    *exchanges = r.exchanges;
    return status;
}

static weft_status unroll_and_verify(weft_arena *scratch, const weft_plan *plan,
                                     int64_t *exchanges) {
    weft_graph *stages;
    WEFT_TRY_NEW(scratch, stages, plan->mesh.sizes[WEFT_PIPELINE_AXIS]);
    for (int s = 0; s < plan->mesh.sizes[WEFT_PIPELINE_AXIS]; s++) {
        stages[s].arena = scratch;
        WEFT_TRY(weft_plan_unroll(plan, s, &stages[s]));
    }
    return weft_verify_stage_exchanges(&plan->mesh, stages, exchanges);
}

weft_status weft_verify_exchanges(const weft_plan *plan, int64_t *exchanges) {
    weft_arena scratch = {0};
    weft_status status = unroll_and_verify(&scratch, plan, exchanges);
    weft_arena_release(&scratch);
    return status;
}
