/* The table that the per-primitive checks run over. A new primitive adds a row to rows.c. */
#ifndef WEFT_TESTS_DEVICES_ROWS_H
#define WEFT_TESTS_DEVICES_ROWS_H

#include "tests/devices/interpreter.h"

#define MAX_ROW_INPUTS 7

typedef enum input_kind {
    ABSENT,
    REAL,  /* of the floating-point type under test, and differentiated */
    FIXED, /* of `dtype` */
} input_kind;

/* Its numbers are drawn from [low, high), the same in every run and for either type. */
typedef struct row_input {
    input_kind kind;
    weft_shape shape;
    double low, high;
    weft_dtype dtype;
} row_input;

typedef struct row {
    const char *name;
    /* The graph is `build`, or else `op` on the inputs, with `shape` where it takes one. */
    const weft_op_def *op;
    const void *attributes;
    row_input inputs[MAX_ROW_INPUTS];
    weft_shape shape;
    weft_value *(*build)(weft_builder *b, weft_value *const *inputs);

    int whole_axes; /* bit i: the result need not have an option that splits its axis i */
    bool tuned;     /* oneDNN must take the nodes of `op`, and their backward nodes */
    bool large;     /* for threads and tiles: too slow for gradients and placements */
} row;

extern const row rows[];
extern const int row_count;

/* A row's graph. Its outputs are the result and then the gradients, or else what it mutates. */
typedef struct trial {
    weft_graph graph;
    weft_value *inputs[MAX_ROW_INPUTS], *gradients[MAX_ROW_INPUTS], *result, *seed;
    weft_operand *values; /* by id; inputs are filled in */
} trial;

trial *start_trial(machine *m, const row *r, weft_dtype real);

/* Runs `check` as one test for each row that `applies` (NULL: all), with the row as its state.
 * Returns the number that failed. */
int check_rows(const char *group, CMUnitTestFunction check, bool (*applies)(const row *r));
int check_table(const row *table, int length, const char *group, CMUnitTestFunction check,
                bool (*applies)(const row *r));

#endif
