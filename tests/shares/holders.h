/* Workers whose shares are made by hand, so that no strategy of the coordinator's is needed. */
#ifndef WEFT_TESTS_SHARES_HOLDERS_H
#define WEFT_TESTS_SHARES_HOLDERS_H

#include "tests/support/check.h"
#include "worker/worker.h"

typedef enum cut {
    REPLICATED,
    BY_ROWS,      /* unevenly, and rank 0 of several has none */
    BY_COLUMNS,   /* likewise */
    BY_BOTH,      /* rows within each layer by pairs of ranks, and columns within a pair */
    ON_LAST_RANK, /* as on a later pipeline stage */
    TIED,         /* whole on rank 0, and by columns on the others */
    CUTS
} cut;

/* An int32 variable whose element i is first_number + i. */
typedef struct specimen {
    const char *name;
    int64_t layers, rows, columns;
    uint32_t first_number;
} specimen;

enum {
    SPECIMENS = CUTS
};
extern const specimen specimens[SPECIMENS];

int64_t count_of(const specimen *s);
uint32_t *contents_of(weft_arena *arena, const specimen *s);

/* Specimen i is cut as (i + turn) % CUTS says, and odd ranks list theirs backwards. In a file, they
 * follow each other from the source's offset. */
weft_worker *new_holder(weft_arena *arena, weft_comm *comm, int turn, weft_source source);

/* Such a worker, with the specimens' numbers from the coordinator. */
weft_worker *loaded_holder(weft_arena *arena, weft_comm *comm, int turn);

/* The worker's shares have their specimens' numbers. */
void assert_holds(weft_worker *worker);

/* The rest is collective. */

/* A new folder that all ranks see. */
const char *shared_folder(weft_arena *arena, weft_comm *comm, const char *parent);

typedef struct fixture {
    weft_arena arena;
    weft_comm *comm;
    const char *folder;
} fixture;

fixture open_fixture(void);
void close_fixture(fixture *f);

#endif
