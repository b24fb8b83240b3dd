/* Editing a graph: the one way in which a pass adds, changes, moves or drops nodes.
 *
 *     WEFT_TRY(weft_edit_start(scratch, graph, &edit));
 *     for (int n = 0, count = graph->node_count; n < count; n++) {
 *         weft_node *node = graph->nodes[n];
 *         weft_value *x = weft_cast(b, node->inputs[0], WEFT_F64);   // appended to the graph
 *         weft_edit_insert_before(&edit, node);                      // and now in its place
 *         weft_edit_set_input(&edit, node, 0, x);
 *     }
 *     return weft_edit_finish(&edit);
 *
 * Until the edit is finished every node keeps its id and its index in graph->nodes, so a pass can
 * loop over the original order and keep tables by id. A call takes time in proportion to the
 * operands that it touches. Like the builder, an edit keeps its first error for the finish. */
#ifndef WEFT_GRAPH_EDIT_H
#define WEFT_GRAPH_EDIT_H

#include "graph/graph.h"

/* One read of a value: node->inputs[index], or graph->outputs[index] if `node` is NULL. */
typedef struct weft_use {
    weft_node *node;
    int index;
    struct weft_use *next, *previous; /* among the value's uses, in no particular order */
} weft_use;

/* Only `graph` and `scratch` are for passes to read. */
typedef struct weft_edit {
    weft_graph *graph;
    weft_arena *scratch;
    int first;                     /* the nodes before this one are out of reach */
    struct weft_edit_slot **slots; /* by node, from `first` on */
    struct weft_edit_slot *ends;   /* joins the two ends of the new order into a ring */
    struct weft_edit_uses *uses;   /* by value */
    int slot_count, value_count;
    bool tracks_uses;
    weft_status error;
} weft_edit;

WEFT_CHECKED weft_status weft_edit_start(weft_arena *scratch, weft_graph *graph, weft_edit *edit);

/* Edits only the nodes from `first` on, at a cost that does not depend on the earlier ones. Such an
 * edit does not know the values' readers. */
WEFT_CHECKED weft_status weft_edit_start_at(weft_arena *scratch, weft_graph *graph, int first,
                                            weft_edit *edit);

/* Puts graph->nodes in the new order and renumbers them. New nodes that were never inserted go
 * last. Values stay, even if nothing makes them any more: weft_graph_sweep removes those. */
WEFT_CHECKED weft_status weft_edit_finish(weft_edit *edit);

/* Readers. These follow every change, and count a new node once it is inserted. */

const weft_use *weft_edit_uses(const weft_edit *edit, const weft_value *x);

/* How many node inputs and graph outputs name x. */
int weft_edit_reads(const weft_edit *edit, const weft_value *x);

/* The node that alone reads x, and only once, or NULL. */
weft_node *weft_only_reader(const weft_edit *edit, const weft_value *x);

/* Changing what nodes compute. */

void weft_edit_set_input(weft_edit *edit, weft_node *node, int input, weft_value *x);

/* Gives `node` all the fields of `like` but its id, with its own copy of the attributes and operand
 * arrays, and makes it its outputs' producer. Nothing is inferred. */
void weft_edit_rewrite(weft_edit *edit, weft_node *node, const weft_node *like);

/* Changing the order. `anchor` must not be dropped. Before NULL is last, and after NULL is first.
 */

/* Inserts, in their order, the nodes that were appended to the graph (by a builder or by
 * weft_graph_add_node) since the start or the last insertion. */
void weft_edit_insert_before(weft_edit *edit, const weft_node *anchor);
void weft_edit_insert_after(weft_edit *edit, const weft_node *anchor);

void weft_edit_move_before(weft_edit *edit, const weft_node *node, const weft_node *anchor);

/* By the finish, the node's outputs must have no reader, or another producer. */
void weft_edit_drop(weft_edit *edit, const weft_node *node);

/* The value of which x is a view, or else x. */
const weft_value *weft_without_views(const weft_value *x);

#endif
