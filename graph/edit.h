/* Dropping nodes from a graph, for the passes that let one node do the work of several. */
#ifndef WEFT_GRAPH_EDIT_H
#define WEFT_GRAPH_EDIT_H

#include "graph/builder.h"

/* Nodes keep their places and ids until it is finished. */
typedef struct weft_edit {
    weft_graph *graph;
    int *reads;          /* by value; an output of the graph counts as one */
    weft_node **readers; /* by value: the last, when the edit started */
    bool *dropped;       /* by node */
} weft_edit;

WEFT_CHECKED weft_status weft_edit_start(weft_arena *scratch, weft_graph *graph, weft_edit *edit);

/* The node that alone reads x, or NULL. */
weft_node *weft_only_reader(const weft_edit *edit, const weft_value *x);

/* Takes the dropped nodes out, and numbers the others anew. */
void weft_edit_finish(const weft_edit *edit);

/* Takes the nodes from `first` on out of the graph, to be put back among new ones. */
weft_node **weft_take_nodes(weft_builder *b, int first, int *count);
WEFT_CHECKED weft_status weft_put_back(weft_graph *graph, weft_node *node);

#endif
