/* The library's failed steps on the CUDA back end, whose kernels go on after a bad id. */
#include "tests/library/host.h"

int main(void) {
    int gpus;
    host h = {.ranks = 1};
    weft_job_options options = WEFT_JOB_OPTIONS;
    options.ranks = WEFT_RANKS_ALONE;
    assert_ok(weft_count_gpus(&gpus)); /* so a model takes one by default */
    assert_ok(weft_job_open(&options, &h.alone));
    h.job = h.alone;
    int failed = test_failed_steps(&h);
    weft_job_close(h.alone);
    return failed != 0;
}
