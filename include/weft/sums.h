/* The sums that weft makes of gradients, for use on their own. They run on the calling thread. */
#ifndef WEFT_SUMS_H
#define WEFT_SUMS_H

#include "weft/tensors.h"

#ifdef __cplusplus
extern "C" {
#endif

/* With a height of 0, the dense tensor `values`. Otherwise selected rows: a table of that height
 * which is zero but for row ids[i], which is values[i]. Ids are int64, in any order, and the rows
 * of equal ones add up. Selected rows are float32 or float64. */
typedef struct weft_term {
    DLTensor values, ids;
    int64_t height;
} weft_term;

/* Both write to the row-major memory that `sum` describes, which may also be a term's. If that is
 * selected rows, its first *rows are filled, with distinct and ascending ids. If it has fewer, the
 * call is refused, nothing is written, and *rows says how many it needs. `rows` may be NULL. */

/* Adds terms of the sum's type and shape. Those without elements are passed over. A dense term
 * needs a dense sum. */
WEFT_API WEFT_CHECKED weft_status weft_sum_terms(const weft_term *terms, int count,
                                                 const weft_term *sum, int64_t *rows);

/* Collective. Adds up the ranks' selected rows, of which each may have any number. Every rank gets
 * the same bits, and the traffic is that of the sum's rows. */
WEFT_API WEFT_CHECKED weft_status weft_all_reduce_rows(weft_job *job, const weft_term *own,
                                                       const weft_term *sum, int64_t *rows);

#ifdef __cplusplus
}
#endif

#endif
