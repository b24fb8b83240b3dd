/* Runs nodes and graphs on a device as plainly as the kernel contract allows. Any error fails the
 * test. All memory is the machine's. */
#ifndef WEFT_TESTS_DEVICES_INTERPRETER_H
#define WEFT_TESTS_DEVICES_INTERPRETER_H

#include "devices/gpu.h"
#include "ops/ops.h"
#include "tests/support/check.h"

/* A shape as an initializer. */
// clang-format off
#define DIMS(...) {(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}}
// clang-format on

/* NUMBERS(1, 2) stands for two arguments: an array of doubles and its length. */
#define NUMBERS(...) (const double[]){__VA_ARGS__}, WEFT_COUNT_OF(((const double[]){__VA_ARGS__}))

/* Likewise. */
#define OPERANDS(...)                                                                              \
    (const weft_operand[]){__VA_ARGS__}, WEFT_COUNT_OF(((const weft_operand[]){__VA_ARGS__}))

typedef struct machine {
    weft_arena arena;
    weft_device device;
    double tolerance; /* of its arithmetic in float32 */
} machine;

machine *open_machine(int threads, bool portable);
/* Operands stay on the host: each kernel runs on copies of them. */
machine *open_gpu_machine(weft_gpu_options options);
/* A GPU with weft's own kernels if TEST_ON_GPU is set, and otherwise as open_machine. */
machine *open_chosen_machine(int threads, bool portable);
void close_machine(machine *m);

/* Zeroed. */
void *machine_alloc(machine *m, int64_t count, size_t size);

/* A row-major tensor of these numbers. */
weft_operand from_doubles(machine *m, weft_dtype dtype, weft_shape shape, const double *numbers);
/* The rows of a table that are not all zero. */
weft_operand as_rows(machine *m, const weft_operand *table, int64_t capacity);
/* Selected rows are checked to be in order, and given as the whole table. */
double *to_doubles(machine *m, const weft_operand *x);

/* A copy of x, by the device's copy kernel. */
weft_operand in_layout(machine *m, const weft_operand *x, const weft_layout *layout);

/* An executor that is ready to be attached. Its outputs are row-major and have no memory. */
weft_executor *executor_for(machine *m, const weft_node *node, const weft_operand *inputs);

/* Runs an attached executor: `inputs` are copied to the layouts that it asked for, and outputs
 * without memory get some that is full of NaN. An output in place takes input `overwritten`. */
weft_status try_executor(machine *m, weft_executor *executor, const weft_operand *inputs,
                         int overwritten);

/* Attaches and runs a node by itself. */
weft_executor *run_alone(machine *m, const weft_node *node, const weft_operand *inputs);

/* The node that applies `op` to tensors like these. `shape` is as for weft_emit. */
const weft_node *node_for(machine *m, const weft_op_def *op, const void *attributes,
                          const weft_shape *shape, const weft_operand *inputs, int count);

/* Runs that node, for an op that infers its result's shape. */
weft_executor *run_op(machine *m, const weft_op_def *op, const void *attributes,
                      const weft_operand *inputs, int count);

/* `values`, by id, comes with the inputs and variables and gets the rest. Returns each node's
 * executor. */
weft_executor **run_graph(machine *m, const weft_graph *graph, weft_operand *values);

/* A node's inputs, out of a graph's values. */
weft_operand *inputs_of(machine *m, const weft_node *node, const weft_operand *values);

/* Within `tolerance` times the largest finite expected magnitude. NaN matches only NaN. */
void assert_close(const char *what, const double *found, const double *expected, int64_t count,
                  double tolerance);

/* To the precision of x's type, or of expected numbers that have nine digits. */
void assert_numbers(machine *m, const char *what, const weft_operand *x, const double *expected,
                    int count);

static inline double tolerance_of(weft_dtype dtype) {
    return dtype == WEFT_F32 ? 2e-5 : 1e-12;
}

static inline int64_t count_of(const weft_operand *x) {
    return weft_shape_count(&x->tensor.shape);
}

#endif
