/* Under NCCL a rank computes while its exchanges travel, in memory that is bounded and planned. The
 * test watches the driver's events, and counts the kernels that the compute stream is given between
 * an exchange's start and its wait for it. It needs two ranks. */
#include "comm/nccl.h"
#include "coordinator/partition/partition.h"
#include "coordinator/search/estimate.h"
#include "coordinator/verify_exchanges.h"
#include "devices/gpu.h"
#include "tests/coordinator/steps.h"
#include "tests/streams/device/device.h"
#include "tests/streams/nccl.h"
#include "tests/support/check.h"
#include "worker/worker.h"

enum {
    BLOCKS = 6,
    MATRICES = 4 * BLOCKS,
    LARGEST_WEIGHT_BYTES = 64 * 256 * sizeof(float),
    MAX_EXCHANGES = 512
};

typedef struct exchange {
    const char *call; /* the last of its group of NCCL's calls */
    const weft_event *finished;
    int started_at, waited_at; /* in kernels */
} exchange;

static struct {
    const weft_driver *driver;
    const weft_stream *compute;
    exchange exchanges[MAX_EXCHANGES];
    int started, waited, copies, nccl_launches;
} watched;

static int kernels_so_far(void) {
    return test_device_counts()->launches - watched.nccl_launches - watched.copies;
}

static weft_status watch_copy(weft_stream *stream, const weft_copy_runs *copy) {
    watched.copies++;
    return watched.driver->copy(stream, copy);
}

static weft_status watch_record(weft_stream *stream, weft_event *event) {
    if (watched.nccl_launches < test_device_counts()->nccl_launches) {
        watched.nccl_launches++;
        assert_true(watched.started < MAX_EXCHANGES);
        watched.exchanges[watched.started++] =
            (exchange){test_nccl_last_call(), event, .started_at = kernels_so_far()};
    }
    return watched.driver->record(stream, event);
}

/* The exchanges share a stream, so a wait for one is a wait for all before it. */
static weft_status watch_await(weft_stream *stream, weft_event *event) {
    for (int i = watched.waited; stream == watched.compute && i < watched.started; i++)
        while (watched.exchanges[i].finished == event && watched.waited <= i)
            watched.exchanges[watched.waited++].waited_at = kernels_so_far();
    return watched.driver->await(stream, event);
}

/* How many exchanges that end with this call had at least so many kernels beside them. */
static int count_beside(const char *call, int kernels) {
    int count = 0;
    for (const exchange *e = watched.exchanges; e < watched.exchanges + watched.started; e++)
        count += !strcmp(e->call, call) && e->waited_at - e->started_at >= kernels;
    return count;
}

typedef struct footprint {
    double bytes, estimated; /* of this rank's activations */
} footprint;

static weft_worker *open_watched_worker(weft_arena *arena, weft_comm *comm, bool with_nccl) {
    static weft_driver driver;
    weft_device device;
    weft_device_transport *nccl;
    weft_worker *worker;
    assert_ok(
        weft_gpu_device_open(arena, &(weft_gpu_options){.index = weft_comm_rank(comm)}, &device));
    memset(&watched, 0, sizeof watched);
    watched.driver = device.driver;
    watched.compute = device.stream;
    driver = *device.driver;
    driver.copy = watch_copy;
    driver.record = watch_record;
    driver.await = watch_await;
    device.driver = &driver;
    assert_ok(weft_worker_open(arena, &device, comm, &worker));
    if (with_nccl) {
        assert_ok(weft_nccl_open(arena, WEFT_NCCL_FILE, &nccl));
        assert_ok(weft_worker_use_transport(worker, nccl));
    }
    return worker;
}

/* Takes one step of a small GPT, through NCCL if the strategy prefetches. */
static footprint take_step(weft_comm *comm, weft_strategy strategy) {
    weft_arena arena = {0};
    weft_machine machine = weft_gpu_machine(2, WEFT_PRECISION_F32, strategy.prefetches);
    int64_t samples = (int64_t)strategy.micro_batches * strategy.mesh.sizes[WEFT_DATA_AXIS], count;
    weft_plan plan;
    weft_estimate estimate;
    weft_program *program;
    assert_ok(weft_partition_as(&arena, decoder_step(&arena, BLOCKS, samples), samples, &strategy,
                                &(weft_placement_table){.arena = &arena}, &plan));
    assert_ok(weft_verify_exchanges(&plan, &count));
    assert_ok(weft_estimate_plan(&arena, &plan, &machine, &estimate));
    weft_worker *worker = open_watched_worker(&arena, comm, strategy.prefetches);
    assert_ok(weft_worker_join(worker, &plan.mesh));
    assert_ok(weft_worker_bind(worker, &plan, false, &program));
    assert_ok(weft_worker_load(worker));
    assert_ok(weft_worker_connect(worker));
    for (const weft_port *x = program->inputs; x < program->inputs + program->input_count; x++)
        memset(x->tensor.data, 0, weft_tensor_bytes(&x->tensor));
    assert_ok(weft_program_run(program));
    assert_int_equal(watched.waited, watched.started);
    footprint found = {(double)program->arena_bytes,
                       estimate.stages[worker->position.on[WEFT_PIPELINE_AXIS]].activation_bytes};
    weft_arena_release(&arena);
    return found;
}

/* Returns how many bytes the overlap has added. */
static double step_without_and_with_overlap(weft_comm *comm, weft_strategy strategy) {
    footprint plain = take_step(comm, strategy);
    strategy.prefetches = true;
    footprint overlapped = take_step(comm, strategy);
    assert_true(overlapped.estimated - plain.estimated >= 0.8 * (overlapped.bytes - plain.bytes));
    return overlapped.bytes - plain.bytes;
}

/* Only the first gathers and the last scatters of a pass have nothing to hide behind. */
static void shards_travel_beside_other_layers(void **state) {
    for (int parts = 1; parts <= 2; parts++) {
        double added = step_without_and_with_overlap(
            *state, (weft_strategy){{{2, 1, 1}}, parts, .shard = WEFT_SHARD_ALL});
        assert_true(count_beside("AllGather", 1) >= parts * 2 * MATRICES);
        assert_true(count_beside("ReduceScatter", 1) >= parts * MATRICES);
        assert_true(added <= 4 * LARGEST_WEIGHT_BYTES);
    }
}

static void sharded_optimizer_hides_its_scatters_and_gathers(void **state) {
    double added = step_without_and_with_overlap(
        *state, (weft_strategy){{{2, 1, 1}}, 1, WEFT_SHARD_OPTIMIZER, .splits_weights = true});
    assert_true(count_beside("AllGather", 1) >= MATRICES);
    assert_true(count_beside("ReduceScatter", 1) >= MATRICES);
    assert_true(added <= 2 * LARGEST_WEIGHT_BYTES);
}

/* Each stage sends and receives once for each micro-batch. A whole task, of more than 20 kernels,
 * runs beside all those but the ones that fill and drain the pipeline. */
static void a_stage_computes_while_it_sends_and_receives(void **state) {
    double added[2];
    for (int i = 0, parts = 6; i < 2; i++, parts *= 2) {
        added[i] = step_without_and_with_overlap(
            *state, (weft_strategy){{{1, 1, 2}}, parts, .shard = WEFT_SHARD_NONE});
        assert_true(count_beside("Send", 20) >= parts - 2);
        assert_true(count_beside("Recv", 20) >= parts - 2);
    }
    assert_true(added[1] <= added[0] + LARGEST_WEIGHT_BYTES);
}

int main(void) {
    weft_comm *comm;
    assert_ok(weft_comm_open(true, &comm));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(shards_travel_beside_other_layers, comm),
        cmocka_unit_test_prestate(sharded_optimizer_hides_its_scatters_and_gathers, comm),
        cmocka_unit_test_prestate(a_stage_computes_while_it_sends_and_receives, comm)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(comm, 1);
    weft_comm_close(comm);
    return failures;
}
