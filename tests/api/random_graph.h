/* Seeded random graphs, whose ops cut across the batch as readily as along it. */
#ifndef WEFT_TESTS_API_RANDOM_GRAPH_H
#define WEFT_TESTS_API_RANDOM_GRAPH_H

#include "graph/builder.h"

/* One float64 input, "x", of `samples` rows. The outputs are a loss and its gradients. */
void build_random_graph(weft_builder *b, uint64_t seed, int64_t samples);

/* The same as a training step with momentum and clipping, whose one output is the loss. If it is
 * `separable`, no op combines samples. */
void build_random_step(weft_builder *b, uint64_t seed, int64_t samples, bool separable);

/* From -1 to 1. */
double random_number(uint64_t seed, int64_t index);

#endif
