/* Bucketing. A sum over ranks may start anywhere between its input's producer and its result's
 * first reader. Sums whose spans overlap become one node, which follows the last of the producers.
 */
#include "coordinator/partition/partition.h"
#include "graph/edit.h"
#include "ops/exchange.h"

/* A kernel can overwrite at most this many inputs in place. */
enum {
    MAX_MEMBERS = 32
};

typedef struct bucket {
    weft_value *inputs[MAX_MEMBERS], *outputs[MAX_MEMBERS];
    int count;
    size_t bytes;

    bool late;         /* only updates read its sums, so no layer waits for them */
    int ready, needed; /* positions: of the last producer, and of the first reader */
} bucket;

typedef struct bucketing {
    weft_graph *graph;
    weft_mesh_axis axis;
    size_t limit;
    weft_arena scratch;
    int *first_reader; /* by value */
    weft_value **sums; /* by partial value: its sum */
    bucket **buckets;
    int bucket_count;
    bucket **open; /* the newest of each kind */
    int open_count;
} bucketing;

/* A sum whose term comes from another stage stays where it is. */
static bool is_sum(const bucketing *s, const weft_node *node) {
    return node->op == &weft_op_all_reduce && weft_conversion_axis(node) == (int)s->axis &&
           node->inputs[0]->producer->stage == node->stage;
}

static weft_status survey(bucketing *s) {
    const weft_graph *graph = s->graph;
    WEFT_TRY_NEW(&s->scratch, s->first_reader, graph->value_count);
    WEFT_TRY_NEW(&s->scratch, s->sums, graph->value_count);
    for (int i = 0; i < graph->value_count; i++)
        s->first_reader[i] = graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            s->first_reader[node->inputs[i]->id] = n;
        if (is_sum(s, node) && !s->sums[node->inputs[0]->id])
            s->sums[node->inputs[0]->id] = node->outputs[0];
    }
    return NULL;
}

/* The sums of a bucket must run equally often in a step, and in one task of the schedule. */
static bool can_join(const bucket *open, const weft_value *term, bool late) {
    const weft_value *first = open->inputs[0];
    weft_section section = term->producer->section, had = first->producer->section;
    return open->late == late && first->kind == term->kind && first->dtype == term->dtype &&
           first->varies == term->varies && first->producer->stage == term->producer->stage &&
           (section == had || (late && had == WEFT_FORWARD && section == WEFT_BACKWARD));
}

/* Called in the order in which the terms become ready. */
static weft_status assign(bucketing *s, weft_value *term, weft_value *sum) {
    int ready = term->producer->id, needed = s->first_reader[sum->id], kind = 0;
    bool late = needed == s->graph->node_count || s->graph->nodes[needed]->section == WEFT_UPDATE;
    while (kind < s->open_count && !can_join(s->open[kind], term, late))
        kind++;
    if (kind == s->open_count)
        WEFT_TRY_APPEND(&s->scratch, s->open, s->open_count, NULL);
    bucket *into = s->open[kind];
    /* On the tensor axis a sum that does not vary may still be redone for each micro-batch. */
    bool alone = s->axis == WEFT_TENSOR_AXIS && term->producer->section != WEFT_UPDATE;
    if (!into || alone || ready >= into->needed || into->bytes >= s->limit ||
        into->count == MAX_MEMBERS) {
        WEFT_TRY_NEW(&s->scratch, into, 1);
        WEFT_TRY_APPEND(&s->scratch, s->buckets, s->bucket_count, into);
        into->late = late;
        into->needed = needed;
        s->open[kind] = into;
    }
    into->inputs[into->count] = term;
    into->outputs[into->count++] = sum;
    /* Selected rows start with a wait for all ranks' counts, so their tables share one exchange. */
    into->bytes += term->kind == WEFT_DENSE ? weft_bytes_of(term->dtype, &term->shape) : 0;
    into->ready = ready;
    into->needed = needed < into->needed ? needed : into->needed;
    return NULL;
}

static weft_status add_bucket(const bucketing *s, bucket *full, const weft_node *after) {
    weft_node *node;
    weft_node like = {.op = &weft_op_all_reduce,
                      .attributes = &(weft_exchange_attributes){.mesh_axis = s->axis},
                      .inputs = full->inputs,
                      .outputs = full->outputs,
                      .input_count = full->count,
                      .output_count = full->count,
                      .section = after->section,
                      .stage = after->stage,
                      .origin = after->origin};
    return weft_graph_add_node(s->graph, &like, &node);
}

/* Each bucket goes after its last producer, and the single sums that it replaces are dropped. */
static weft_status insert_buckets(bucketing *s) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start_at(&s->scratch, s->graph, 0, &edit));
    for (int i = s->bucket_count - 1; i >= 0; i--) {
        bucket *full = s->buckets[i];
        const weft_node *after = s->graph->nodes[full->ready];
        for (int k = 0; k < full->count; k++)
            weft_edit_drop(&edit, full->outputs[k]->producer);
        WEFT_TRY(add_bucket(s, full, after));
        weft_edit_insert_after(&edit, after);
    }
    return weft_edit_finish(&edit);
}

static weft_status fill_buckets(bucketing *s) {
    WEFT_TRY(survey(s));
    for (int n = 0; n < s->graph->node_count; n++) {
        const weft_node *node = s->graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            if (s->sums[node->outputs[i]->id])
                WEFT_TRY(assign(s, node->outputs[i], s->sums[node->outputs[i]->id]));
    }
    return insert_buckets(s);
}

weft_status weft_fill_buckets(weft_graph *graph, weft_mesh_axis axis, size_t bucket_bytes) {
    bucketing s = {.graph = graph, .axis = axis, .limit = bucket_bytes};
    weft_status status = fill_buckets(&s);
    weft_arena_release(&s.scratch);
    return status;
}
