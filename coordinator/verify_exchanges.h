/* The proof that a plan's exchanges match, and cannot deadlock. */
#ifndef WEFT_COORDINATOR_VERIFY_EXCHANGES_H
#define WEFT_COORDINATOR_VERIFY_EXCHANGES_H

#include "graph/plan.h"

/* Simulates all ranks against each other, under the strictest rules: a collective ends only when
 * its whole group has reached one of the same kind and size, and a message passes only while both
 * its ends are posted. `stages` has each stage's unrolled graph. Counts the ranks' exchanges. */
WEFT_CHECKED weft_status weft_verify_stage_exchanges(const weft_mesh *mesh,
                                                     const weft_graph *stages, int64_t *exchanges);

/* Unrolls the stages first. */
WEFT_CHECKED weft_status weft_verify_exchanges(const weft_plan *plan, int64_t *exchanges);

#endif
