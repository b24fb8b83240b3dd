/* The workers of a test that runs on the CPU here, and in tests/streams/ on the test device. */
#ifndef WEFT_TESTS_API_WORKERS_H
#define WEFT_TESTS_API_WORKERS_H

#include "worker/worker.h"

/* With a NULL `comm` it is on the CPU in any case. The seed may choose among a device's modes. */
weft_worker *open_test_worker(weft_arena *arena, weft_comm *comm, uint64_t seed);

#endif
