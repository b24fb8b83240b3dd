/* The primitives of embedding bags, and of sparse gradients (selected rows; see core/rows.h). */
#ifndef WEFT_OPS_ROWS_H
#define WEFT_OPS_ROWS_H

#include "graph/builder.h"

/* (table [H, ...], int64 ids [L], int64 spans [B, 2], optional weights [L]) -> [B, ...]: row b is
 * the sum of the table's rows at ids[spans[b][0] : spans[b][1]]. Spans do not overlap; ids in none
 * are never read. Ids are as for gather. Each row is multiplied by its weight, and an id of weight
 * 0 is left out. Weights get no gradient. */
extern const weft_op_def weft_op_bag;

/* (rows, int64 ids, optional spans and weights) -> selected rows of the given shape. Without spans
 * it is gather's adjoint on axis 0, and with them bag's. */
extern const weft_op_def weft_op_scatter_rows;

/* With `average`, each sum is divided by its bag's length. An empty bag gives zeros. */
weft_value *weft_bag(weft_builder *b, weft_value *table, weft_value *ids, weft_value *spans,
                     bool average);

weft_value *weft_weighted_bag(weft_builder *b, weft_value *table, weft_value *ids,
                              weft_value *spans, weft_value *weights);

#endif
