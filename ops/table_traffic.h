/* The two ways for GPUs to exchange a table's rows, and the choice between them. The workers and
 * the cost model both ask here, so that they agree.
 *
 *   planned   The sizes hold any ids, so the host never sees one, and the step is captured whole.
 *             Each rank's traffic grows with the number of ranks.
 *   counted   The host waits for the ids, and then only the rows that they name travel. */
#ifndef WEFT_OPS_TABLE_TRAFFIC_H
#define WEFT_OPS_TABLE_TRAFFIC_H

#include "graph/graph.h"

/* Bytes a second between H100s: over NVLink, over 400 Gbit/s between nodes, or through the host. */
double weft_gpu_bandwidth(bool has_nccl, bool crosses_nodes);

/* Whether the node is a fetch_rows, or an all-reduce or a reduce-scatter of selected rows. */
bool weft_exchanges_table(const weft_node *node);

/* What such a node exchanges for this input on one rank: its capacity, or its number of ids. */
int64_t weft_table_rows(const weft_node *node, int input);

/* Whether a planned fetch gathers the whole table. Otherwise the ranks sum the rows of all `ids`.
 */
bool weft_fetch_gathers_table(const weft_node *fetch, int ranks, int64_t ids);

typedef struct weft_table_traffic {
    bool is_planned;
    double bytes;        /* that each rank receives */
    double host_seconds; /* of a counted exchange: the wait, and the host's work on the ids */
} weft_table_traffic;

/* The faster way for such a node of a rank's graph. `most` has, for each input, the largest
 * weft_table_rows of any rank of the group. All of them then get the same answer. */
weft_table_traffic weft_choose_table_traffic(const weft_node *node, const int64_t *most, int ranks,
                                             double bandwidth);

#endif
