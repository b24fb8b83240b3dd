/* Small training steps on a GPU's worker, and on the CPU's to compare with. */
#ifndef WEFT_TESTS_CUDA_TRAINING_H
#define WEFT_TESTS_CUDA_TRAINING_H

#include "coordinator/partition/partition.h"
#include "ops/training/optimizer.h"
#include "tests/support/building.h"
#include "worker/worker.h"

typedef struct training {
    weft_arena *arena;
    weft_worker *worker;
    weft_program *program;
} training;

static inline const char *numbered(weft_builder *b, const char *stem, int number) {
    return weft_arena_printf(b->graph->arena, "%s%d", stem, number);
}

/* Makes `sum` the loss, whose gradients train all of the graph's variables. */
void complete_training(weft_builder *b, weft_value *sum, const weft_optimizer *optimizer);

/* Binds and loads the graph, with seeded numbers in its weights. With a NULL `comm` it has one
 * rank. */
training start_training(const weft_graph *graph, int64_t samples, bool on_gpu, weft_comm *comm,
                        weft_strategy strategy);

/* Fills the inputs with seeded numbers, and those of int64 with ids in [-height, height), of which
 * about half are 0. */
void feed(const training *t, int64_t step, int64_t height);

/* This rank's share of a variable. */
float *contents_of(const training *t, const char *name);

/* Takes three steps on each, so that the GPU's is launched, captured and replayed. Losses and
 * variables must agree. */
void compare_training(const training *found, const training *expected, int64_t height);

int count_executors(const weft_program *program, const weft_op_def *op);

/* Opens `job` for the tests. Returns how many failed. */
int run_on_all_ranks(const struct CMUnitTest *tests, int count, weft_comm **job);

#define ONE_RANK ((weft_strategy){.mesh = {{1, 1, 1}}, .micro_batches = 1})

#endif
