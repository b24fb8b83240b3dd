/* What the exchanges of tables cost on GPUs. */
#include "ops/table_traffic.h"

#include <math.h>

#include "ops/exchange.h"

/* The GPU idles while the ids go to the host and between the ranks, and while the work that follows
 * is launched. The host also sorts or merges the ids. */
#define SECONDS_A_WAIT 200e-6
#define SECONDS_AN_ID 10e-9

double weft_gpu_bandwidth(bool has_nccl, bool crosses_nodes) {
    return !has_nccl ? 3e9 : crosses_nodes ? 45e9 : 200e9;
}

bool weft_exchanges_table(const weft_node *node) {
    return node->op == &weft_op_fetch_rows ||
           ((node->op == &weft_op_all_reduce || node->op == &weft_op_reduce_scatter) &&
            node->inputs[0]->kind == WEFT_ROWS);
}

int64_t weft_table_rows(const weft_node *node, int input) {
    return node->op == &weft_op_fetch_rows ? weft_shape_count(&node->inputs[1]->shape)
                                           : node->inputs[input]->capacity;
}

static bool is_replicated(const weft_node *node, int input) {
    return node->inputs[input]->placements[weft_conversion_axis(node)].kind == WEFT_REPLICATED;
}

static int64_t height_of(const weft_node *fetch, int ranks) {
    return ((const weft_exchange_attributes *)fetch->attributes)->bounds[ranks];
}

/* If all ranks have the same ids the sum is an all-reduce, which moves each row twice. */
bool weft_fetch_gathers_table(const weft_node *fetch, int ranks, int64_t ids) {
    weft_dtype dtype = fetch->inputs[0]->dtype;
    return height_of(fetch, ranks) <= (is_replicated(fetch, 1) ? 2 * ids : ids) ||
           !weft_dtype_is_float(dtype) || dtype == WEFT_F16;
}

/* Of one table: the rows that pass a rank in each way, and the ids that its host works on. */
typedef struct row_counts {
    double planned, counted, ids;
} row_counts;

static row_counts count_fetch(const weft_node *node, int64_t own, int ranks) {
    bool is_shared = is_replicated(node, 1);
    int64_t ids = is_shared ? own : ranks * own;
    double height = (double)height_of(node, ranks), summed = (double)(is_shared ? 2 * ids : ids);
    return (row_counts){weft_fetch_gathers_table(node, ranks, ids) ? height : summed,
                        fmin((double)own, height), (double)own};
}

/* A planned sum gathers all ranks' rows, or reduces their union. The size of that union depends on
 * the data. A counted all-reduce is taken at its best, when the ranks have the same ids, so that
 * skewed ids cannot make the planned way much the slower one. */
static row_counts count_sum(const weft_node *node, int input, double own, int ranks) {
    if (node->op == &weft_op_all_reduce) {
        double merged = (double)node->outputs[input]->capacity;
        return (row_counts){fmin(ranks * own, 2 * merged), 2 * own, fmin(ranks * own, merged)};
    }
    double merged = (double)((const weft_exchange_attributes *)node->attributes)->runs;
    return (row_counts){is_replicated(node, 0) ? 0 : fmin(ranks * own, 2 * merged), own, own};
}

weft_table_traffic weft_choose_table_traffic(const weft_node *node, const int64_t *most, int ranks,
                                             double bandwidth) {
    weft_table_traffic planned = {.is_planned = true}, counted = {.host_seconds = SECONDS_A_WAIT};
    for (int t = 0; t < node->output_count; t++) {
        const weft_value *table = node->inputs[t];
        double row_bytes = (double)weft_shape_span(&table->shape, 1, table->shape.rank) *
                           (double)weft_dtype_size(table->dtype) * (ranks - 1) / ranks;
        row_counts rows = node->op == &weft_op_fetch_rows
                              ? count_fetch(node, most[t], ranks)
                              : count_sum(node, t, (double)most[t], ranks);
        planned.bytes += rows.planned * row_bytes;
        counted.bytes += rows.counted * row_bytes;
        counted.host_seconds += rows.ids * SECONDS_AN_ID;
    }
    return (planned.bytes - counted.bytes) / bandwidth <= counted.host_seconds ? planned : counted;
}
