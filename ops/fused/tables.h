/* Lookups in many tables at once, their gradients, and a lookup in one rank's share of a table. A
 * worker makes these nodes, where its device has kernels for them; plans never hold them. */
#ifndef WEFT_OPS_FUSED_TABLES_H
#define WEFT_OPS_FUSED_TABLES_H

#include "graph/graph.h"

/* Some columns of an operand, read where they lie: row r starts at element offset + r stride. */
typedef struct weft_columns {
    int64_t offset, stride;
} weft_columns;

/* One node that was joined. Its inputs follow those of the parts before it. */
typedef struct weft_table_part {
    int input_count;
    int64_t width;  /* of a row, in elements */
    int64_t length; /* the number of its ids */
    weft_columns ids, terms;
    const char *origin; /* which its faults name */
} weft_table_part;

typedef struct weft_tables_attributes {
    int64_t count;
    const weft_table_part *parts; /* in the graph's arena */
} weft_tables_attributes;

/* (each part's inputs...) -> their rows side by side, in the result's floating type. A part is a
 * tensor, or has the inputs of a gather on axis 0, or those of a bag. */
extern const weft_op_def weft_op_concat_lookups;

/* (each part's inputs, as for scatter_rows...) -> each part's selected rows, which have one dtype
 * and one width */
extern const weft_op_def weft_op_scatter_tables;

typedef struct weft_gather_share_attributes {
    int64_t first, height; /* the share's first row, and the height of the whole table */
} weft_gather_share_attributes;

/* (a table's share, int64 ids) -> as gather on axis 0 of the whole table, but with zeros for the
 * rows of other shares. */
extern const weft_op_def weft_op_gather_share;

#endif
