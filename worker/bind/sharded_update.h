/* Binding sharded updates. */
#ifndef WEFT_WORKER_BIND_SHARDED_UPDATE_H
#define WEFT_WORKER_BIND_SHARDED_UPDATE_H

#include "worker/bind/value_buffers.h"

/* The kernel of weft_op_sharded_update, on the host. Its context is the worker. */
extern const weft_backend weft_sharded_update_backend;

/* Before any node is bound: links each flat shard of optimizer state to its weight. Ranks cut a
 * weight's memory into shards, so they need it in one layout. If they chose differently when this
 * plan was first bound, `plain_exchanges` makes the weight row-major. */
void weft_link_sharded_state(const weft_plan *plan, const weft_graph *graph, bool plain_exchanges,
                             const weft_buffer_table *table);

/* The buffer of a weft_op_weight_shard, given the weight's. */
WEFT_CHECKED weft_status weft_view_weight_shard(const weft_worker *worker, weft_buffer *weight,
                                                weft_buffer **shard);

#endif
