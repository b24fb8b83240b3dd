/* Operators that are registered as a user would, and networks that have them or spell them out. */
#ifndef WEFT_TESTS_CUSTOM_NETWORKS_H
#define WEFT_TESTS_CUSTOM_NETWORKS_H

#include "weft/draft.h"
#include "weft/model.h"
#include "weft/operator.h"

#define FLOAT64 ((DLDataType){kDLFloat, 64, 1})
#define INT64 ((DLDataType){kDLInt, 64, 1})

enum {
    SAMPLES = 7,
    WIDTH = 4
};

/* The context of them all: what their callbacks have seen on this rank. */
typedef struct tally {
    int created, destroyed, forwards, backwards;
    int64_t most_rows;
    bool saw_backward;
} tally;

/* test.Wave(x [N, C], a [C]) = x + gain sin(a x). Its gradient relies on cosines that the forward
 * call leaves in the state. */
weft_operator wave_operator(tally *seen);

/* test.Center(x) = x less its mean over the samples. */
weft_operator center_operator(tally *seen);

/* test.Pick(x [N, C], int64 picks [N, 1]) = 2 x, the picks again, and x[n, picks[n]] as [N, 1]. */
weft_operator pick_operator(tally *seen);

/* Each has layers, of which two are like waves, and also: */
typedef enum network {
    PLAIN,
    CENTERED,
    PICKED,       /* of which only the last output is read */
    WAVED_WEIGHT, /* whose backward call follows all micro-batches */
    WAVED_TABLE,  /* a parameter with a row for each sample, which placement splits in hindsight */
    NETWORK_COUNT
} network;

/* From x [N, WIDTH] and picks to y [N, WIDTH], in float64. */
weft_draft *draft_network(network kind, bool spelled_out);

DLTensor tensor_of(void *data, DLDataType type, int ndim, int64_t *shape);

/* This rank's rows of the first `samples` of one batch. `batch` points into the struct. */
typedef struct rows {
    double x[SAMPLES * WIDTH], label[SAMPLES * WIDTH];
    int64_t picks[SAMPLES], wide[2], narrow[2], first;
    weft_named_tensor items[3];
    weft_tensors batch, inputs;
} rows;

void take_rows(const weft_job *job, int samples, rows *r);

#endif
