/* The library on the CUDA back end: failed steps, after which its kernels go on, and tensors in the
 * GPU's memory. */
#include "tests/library/host.h"

int main(void) {
    int gpus;
    host h = {.ranks = 1, .on_gpus = true};
    weft_job_options options = WEFT_JOB_OPTIONS;
    options.ranks = WEFT_RANKS_ALONE;
    assert_ok(weft_count_gpus(&gpus)); /* so a model takes one by default */
    assert_ok(weft_job_open(&options, &h.alone));
    h.job = h.alone;
    int failed = test_failed_steps(&h) + test_on_gpu(&h);
    weft_job_close(h.alone);
    return failed != 0;
}
