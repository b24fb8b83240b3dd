/* Faults: the errors that a kernel finds in its data, such as an id out of range. */
#ifndef WEFT_OPS_FAULTS_H
#define WEFT_OPS_FAULTS_H

#include "graph/builder.h"

/* (x) -> a float64 scalar: 1 if this rank's device has noted a fault by the time that x has been
 * computed, and otherwise 0. Over the shares of x the results are a partial sum. */
extern const weft_op_def weft_op_fault_flag;

/* For a device whose kernels note a fault and go on. Puts a flag after each forward node that can
 * fault, and returns their sum, or NULL if there is no such node. A backward node only meets ids
 * that its forward node has checked. */
weft_value *weft_flag_faults(weft_builder *b);

/* Keeps the nodes from `first_node` on from faulting unless the bool scalar `gate` is true. Their
 * results then mean nothing. */
void weft_mask_faults(weft_builder *b, int first_node, weft_value *gate);

#endif
