/* Workers on the test device, whose order and transport the seed chooses. */
#include "tests/api/workers.h"
#include "devices/cpu/cpu.h"

#include "comm/nccl.h"
#include "core/random.h"
#include "devices/gpu.h"
#include "tests/support/unfused.h"

weft_worker *open_test_worker(weft_arena *arena, weft_comm *comm, uint64_t seed) {
    uint64_t choice = weft_random_bits(seed, 200);
    weft_gpu_options own_gpu = {.index = comm ? weft_comm_rank(comm) : 0};
    weft_device device;
    weft_worker *worker;
    setenv("TEST_DEVICE_ORDER", choice % 2 ? "hasty" : "lazy", 1);
    assert_ok(comm ? weft_gpu_device_open(arena, &own_gpu, &device)
                   : weft_cpu_device_open(arena, 1, true, &device));
    if (!comm)
        keep_nodes_apart(arena, &device);
    assert_ok(weft_worker_open(arena, &device, comm, &worker));
    if (!comm)
        return worker;
#ifdef WEFT_WITH_NCCL
    if (choice % 3) {
        weft_device_transport *nccl;
        assert_ok(weft_nccl_open(arena, WEFT_NCCL_FILE, &nccl));
        assert_ok(weft_worker_use_transport(worker, nccl));
    }
#endif
    return worker;
}
