/* weft/sums.h. */
#include "weft/sums.h"

#include "trainer/sums.h"

weft_status weft_sum_terms(const weft_term *terms, int count, const weft_term *sum, int64_t *rows) {
    int64_t unwanted;
    rows = rows ? rows : &unwanted;
    *rows = 0;
    if (count < 0 || (count > 0 && !terms))
        return weft_refuse("there is a count of %d terms, and no list of so many", count);
    return weft_sum_locally(terms, count, sum, rows);
}

weft_status weft_all_reduce_rows(weft_job *job, const weft_term *own, const weft_term *sum,
                                 int64_t *rows) {
    int64_t unwanted;
    rows = rows ? rows : &unwanted;
    *rows = 0;
    return weft_sum_rows_over_ranks(job, own, sum, rows);
}
