/* The language in which an op says how it can run on shares of its operands.
 *
 * A rule is asked: if this one operand is placed so, how must the others be placed for each rank
 * to compute on what it holds? It answers by listing its options; the first that has the given
 * operand so placed is taken. Operands are numbered inputs first, then outputs. Replicating every
 * operand is always correct, and is never listed. */
#ifndef WEFT_GRAPH_PLACEMENT_RULE_H
#define WEFT_GRAPH_PLACEMENT_RULE_H

#include "graph/graph.h"

struct weft_placing {
    const weft_node *node;
    int operand;
    weft_placement given;
    weft_placement *placements; /* the answer, one per operand */
    bool found;
};

/* In an option, an operand is split on a tensor axis (0 and up), or is one of these. */
enum {
    WEFT_WHOLE = -1, /* replicated */
    WEFT_TERM = -2,  /* a partial sum */
};

#define WEFT_AXES(...) ((const int[]){__VA_ARGS__})

/* An option in which the split axes have one size and share the given split. Entries for optional
 * operands that the node lacks are ignored. */
void weft_place_option(weft_placing *placing, const int *inputs, const int *outputs);

/* The option in which every operand has the same entry. */
void weft_place_all(weft_placing *placing, int entry);

/* The options of an op that works independently at each index of its first `axes` axes, where
 * inputs broadcast. Inputs of another rank than the first output stay whole. */
void weft_place_broadcasting(weft_placing *placing, int axes);

/* Asks the node's rule. Returns false if it has no such option. */
bool weft_place_node(const weft_node *node, int operand, const weft_placement *given,
                     weft_placement *placements);

#endif
