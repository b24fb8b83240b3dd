/* The N-ary sum and the merge of selected rows, on a caller's tensors, as weft/sums.h describes.
 * *rows is written only if the sum is selected rows. */
#ifndef WEFT_TRAINER_SUMS_H
#define WEFT_TRAINER_SUMS_H

#include "trainer/job.h"
#include "weft/sums.h"

WEFT_CHECKED weft_status weft_sum_locally(const weft_term *terms, int count, const weft_term *sum,
                                          int64_t *rows);

/* Collective. */
WEFT_CHECKED weft_status weft_sum_rows_over_ranks(weft_job *job, const weft_term *own,
                                                  const weft_term *sum, int64_t *rows);

#endif
