/* Workers on the CPU. */
#include "tests/api/workers.h"

#include "devices/cpu/cpu.h"
#include "tests/support/check.h"

weft_worker *open_test_worker(weft_arena *arena, weft_comm *comm, uint64_t seed) {
    (void)seed;
    weft_device device;
    weft_worker *worker;
    assert_ok(weft_cpu_device_open(arena, 1, true, &device));
    assert_ok(weft_worker_open(arena, &device, comm, &worker));
    return worker;
}
