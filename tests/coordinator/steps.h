/* Training steps of small models, for the coordinator's tests. */
#ifndef WEFT_TESTS_COORDINATOR_STEPS_H
#define WEFT_TESTS_COORDINATOR_STEPS_H

#include "proto/plan.h"

typedef enum test_model {
    PERCEPTRON,  /* three layers of 1.4 million weights in all, with dropout */
    RESIDUAL,    /* convolutions, two BatchNorms, a skip connection and pools */
    TRANSFORMER, /* a table that is also the output layer, and one block */
    RECOMMENDER, /* three tables of a million rows, and their pairwise products */
    TEST_MODEL_COUNT
} test_model;

typedef struct test_step {
    weft_graph *graph; /* global */
    weft_plan plan;
    int parameters;
    size_t parameter_bytes;
} test_step;

/* With Adam and clipping. */
test_step plan_step(weft_arena *arena, test_model model, int64_t samples, int ranks);

/* A GPT with 4 heads, a fused projection and a tied output layer, trained likewise. */
weft_graph *decoder_step(weft_arena *arena, int blocks, int64_t samples);
weft_graph *decoder_step_for(weft_arena *arena, int64_t words, int blocks, int64_t samples);

/* Grouped-query attention between two lookups in a table of `height` rows, which is also the
 * output layer. */
weft_graph *translator_step(weft_arena *arena, int64_t height, int64_t samples);

#endif
