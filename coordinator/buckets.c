/* Bucketing. A sum over ranks may start anywhere between its input's producer and its result's
 * first reader. Sums whose spans overlap become one node, which follows the last of the producers.
 */
#include "coordinator/partition.h"
#include "ops/exchange.h"

/* As many as a kernel can overwrite in place. */
enum {
    MAX_MEMBERS = 32
};

typedef struct bucket {
    weft_value *inputs[MAX_MEMBERS], *outputs[MAX_MEMBERS];
    int count;
    size_t bytes;
    int ready, needed;   /* positions: of the last producer, and of the first reader */
    struct bucket *next; /* of those that are ready at the same node */
} bucket;

typedef struct bucketing {
    weft_graph *graph;
    size_t limit;
    weft_arena scratch;
    int *first_reader; /* by value */
    weft_value **sums; /* by partial value: its sum */
    bucket **buckets;
    int bucket_count;
    /* What the update alone reads is kept apart, so that no layer waits for a large bucket. */
    bucket *open[2][WEFT_ROWS + 1][WEFT_DTYPE_COUNT];
} bucketing;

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
        if (node->op == &weft_op_all_reduce)
            s->sums[node->inputs[0]->id] = node->outputs[0];
    }
    return NULL;
}

/* Called in the order in which the terms become ready. */
static weft_status assign(bucketing *s, weft_value *term, weft_value *sum) {
    int ready = term->producer->id, needed = s->first_reader[sum->id];
    bool late = needed == s->graph->node_count || s->graph->nodes[needed]->section == WEFT_UPDATE;
    bucket **open = &s->open[late][term->kind][term->dtype], *into = *open;
    if (!into || ready >= into->needed || into->bytes >= s->limit || into->count == MAX_MEMBERS) {
        WEFT_TRY_NEW(&s->scratch, into, 1);
        WEFT_TRY_APPEND(&s->scratch, s->buckets, s->bucket_count, into);
        into->needed = needed;
        *open = into;
    }
    into->inputs[into->count] = term;
    into->outputs[into->count++] = sum;
    /* Selected rows start with a wait for all ranks' counts, so their tables share one exchange. */
    into->bytes += term->kind == WEFT_DENSE ? weft_bytes_of(term->dtype, &term->shape) : 0;
    into->ready = ready;
    into->needed = needed < into->needed ? needed : into->needed;
    return NULL;
}

static weft_status add_bucket(weft_graph *graph, bucket *full, const weft_node *after) {
    weft_node *node;
    weft_node like = {.op = &weft_op_all_reduce,
                      .attributes = &(weft_exchange_attributes){0},
                      .inputs = full->inputs,
                      .outputs = full->outputs,
                      .input_count = full->count,
                      .output_count = full->count,
                      .section = after->section,
                      .origin = after->origin};
    return weft_graph_add_node(graph, &like, &node);
}

static weft_status rebuild(bucketing *s) {
    weft_graph *graph = s->graph;
    weft_node **nodes = graph->nodes;
    int count = graph->node_count;
    bucket **ready_at;
    WEFT_TRY_NEW(&s->scratch, ready_at, count);
    for (int i = s->bucket_count - 1; i >= 0; i--) {
        s->buckets[i]->next = ready_at[s->buckets[i]->ready];
        ready_at[s->buckets[i]->ready] = s->buckets[i];
    }
    graph->nodes = NULL;
    graph->node_count = 0;
    for (int n = 0; n < count; n++) {
        if (nodes[n]->op == &weft_op_all_reduce)
            continue;
        nodes[n]->id = graph->node_count;
        WEFT_TRY_APPEND(graph->arena, graph->nodes, graph->node_count, nodes[n]);
        for (bucket *full = ready_at[n]; full; full = full->next)
            WEFT_TRY(add_bucket(graph, full, nodes[n]));
    }
    return NULL;
}

static weft_status fill_buckets(bucketing *s) {
    WEFT_TRY(survey(s));
    for (int n = 0; n < s->graph->node_count; n++) {
        const weft_node *node = s->graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            if (s->sums[node->outputs[i]->id])
                WEFT_TRY(assign(s, node->outputs[i], s->sums[node->outputs[i]->id]));
    }
    return rebuild(s);
}

weft_status weft_fill_buckets(weft_graph *graph, size_t bucket_bytes) {
    bucketing s = {.graph = graph, .limit = bucket_bytes};
    weft_status status = fill_buckets(&s);
    weft_arena_release(&s.scratch);
    return status;
}
