/* What lookups and their gradients share on the host. */
#ifndef WEFT_DEVICES_CUDA_TABLES_LOOKUPS_H
#define WEFT_DEVICES_CUDA_TABLES_LOOKUPS_H

#include "devices/cuda/backend.h"
#include "ops/fused/tables.h"

/* A node that was not joined, as a part. Its input 1 holds the ids. */
weft_table_part weft_cuda_lone_part(const weft_executor *executor, int64_t width);

/* A part's ids, spans and weights, which follow inputs[0]. */
weft_id_list weft_cuda_id_list(const weft_table_part *part, const weft_operand *inputs,
                               int64_t height);

/* Raises a fault if the bags of one of the first `count` lists overlap. */
WEFT_CHECKED weft_status weft_cuda_check_bags(const weft_executor *executor,
                                              const weft_id_lists *lists, int count);

#endif
