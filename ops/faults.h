/* Faults: the errors that a kernel finds in its data, such as an id out of range. */
#ifndef WEFT_OPS_FAULTS_H
#define WEFT_OPS_FAULTS_H

#include "graph/graph.h"

/* (x) -> a float64 scalar: 1 if this rank's device has noted a fault by the time that x has been
 * computed, and otherwise 0. Over the shares of x the results are a partial sum. */
extern const weft_op_def weft_op_fault_flag;

bool weft_can_fault(const weft_node *node);
bool weft_divides_integers(const weft_node *node);

#endif
