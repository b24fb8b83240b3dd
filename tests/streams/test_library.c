/* The library's arithmetic and failures on a device with streams, in a job for which weft starts
 * MPI. */
#include "tests/library/host.h"

int main(void) {
    host h = {.on_gpus = true};
    weft_job_options options = WEFT_JOB_OPTIONS;
    setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
    assert_ok(weft_job_open(&options, &h.job));
    options.ranks = WEFT_RANKS_ALONE;
    assert_ok(weft_job_open(&options, &h.alone));
    h.rank = weft_job_rank(h.job);
    h.ranks = weft_job_size(h.job);
    int gpus;
    assert_ok(weft_count_gpus(&gpus));
    if (test_arithmetic(&h) || test_failed_steps(&h) || test_on_gpu(&h))
        weft_job_abort(h.job, 1);
    weft_job_close(h.alone);
    weft_job_close(h.job);
    return 0;
}
