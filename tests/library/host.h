/* A program that uses the library as a simulation would: it owns MPI, and its ranks own the rows.
 */
#ifndef WEFT_TESTS_LIBRARY_HOST_H
#define WEFT_TESTS_LIBRARY_HOST_H

#include "tests/support/check.h"
#include "weft/draft.h"
#include "weft/model.h"

typedef struct host {
    weft_job *job, *by_messages; /* both of all ranks */
    weft_job *alone;
    int rank, ranks;
    bool on_gpus;
    char folder[32]; /* that all ranks share */
} host;

#define FLOAT32 ((DLDataType){kDLFloat, 32, 1})
#define FLOAT64 ((DLDataType){kDLFloat, 64, 1})
#define INT32 ((DLDataType){kDLInt, 32, 1})
#define INT64 ((DLDataType){kDLInt, 64, 1})

#define DIMS(...) WEFT_COUNT_OF(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})
#define TENSOR(type, data, ...) tensor_of(type, data, DIMS(__VA_ARGS__))
#define BATCH(...)                                                                                 \
    ((weft_tensors){(weft_named_tensor[]){__VA_ARGS__},                                            \
                    WEFT_COUNT_OF(((weft_named_tensor[]){__VA_ARGS__}))})

static inline DLTensor tensor_of(DLDataType type, const void *data, int ndim, int64_t *shape) {
    return (DLTensor){
        .data = (void *)data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = type, .shape = shape};
}

typedef struct path {
    char text[96];
} path;

path path_in(const host *h, const char *name);

/* Numbers between -1 and 1, the same on every rank. */
void fill(float *values, int64_t count, int seed);

/* A float32 parameter of such numbers, seeded by the first letter of its name. */
void add_weights(weft_draft *draft, const char *name, int ndim, int64_t *shape);

/* This rank's of `total` rows. The shares are uneven, change with `turn`, and are often empty. */
typedef struct share {
    int64_t first, count;
} share;

share share_of(const weft_job *job, int64_t total, int turn);

void assert_close(const DLTensor *found, const float *expected, int64_t count);
void assert_same(const DLTensor *found, const DLTensor *expected);
void assert_same_parameters(weft_model *found, weft_model *expected);

/* Frees the draft. */
weft_model *open_draft(weft_job *job, weft_draft *draft, weft_model_options options,
                       weft_tensors example);

/* y [N, 1] = x [N, 2] w + b, with w = (0.5, -1) and b = 0.25; and the output "flat", which is x. */
weft_draft *draft_line(void);

/* For it: the squared error, and SGD at a rate of 0.1. */
weft_model_options line_options(void);

/* Each file's tests, whose state is the host. They return the number that failed. */
int test_arithmetic(host *h);
int test_failed_steps(host *h);
int test_on_gpu(host *h);
int test_strategies(host *h);
int test_refusals(host *h);
int test_sums(host *h);

#endif
