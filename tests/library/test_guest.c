/* The library as the guest of a program that has called plain MPI_Init, or on three ranks has asked
 * for MPI_THREAD_MULTIPLE. All of this folder's tests run in this one program, to start MPI once.
 * Without a launcher they run with no MPI at all. */
#include <ftw.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/library/host.h"
#include "weft/sums.h"

/* Every exchange by messages sends, and the watchdog would probe. */
static void insist_on_the_main_thread(void) {
    int level;
    MPI_Query_thread(&level);
    if (level < MPI_THREAD_MULTIPLE && gettid() != getpid())
        give_up("MPI was called from a thread of weft's");
}

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    insist_on_the_main_thread();
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status) {
    insist_on_the_main_thread();
    return PMPI_Iprobe(source, tag, comm, flag, status);
}

static weft_job_options options_on(MPI_Comm ranks, weft_transport transport) {
    weft_job_options options = WEFT_JOB_OPTIONS;
    options.ranks = WEFT_RANKS_COMMUNICATOR;
    options.communicator = MPI_Comm_c2f(ranks);
    options.transport = transport;
    return options;
}

static weft_job *open_job(weft_job_options options) {
    weft_job *job;
    assert_ok(weft_job_open(&options, &job));
    return job;
}

/* Sums a 1 from each rank. */
static weft_status count_ranks(weft_job *job, float *count) {
    *count = 1;
    weft_term term = {TENSOR(FLOAT32, count, 1), TENSOR(INT64, (int64_t[]){0}, 1), 1};
    return weft_all_reduce_rows(job, &term, &term, NULL);
}

static void a_job_has_the_ranks_of_its_communicator(void **state) {
    const host *h = *state;
    weft_job *job;
    weft_job_options options = WEFT_JOB_OPTIONS;
    options.ranks = WEFT_RANKS_COMMUNICATOR;
    assert_int_equal(weft_job_size(h->alone), 1);
    if (h->ranks == 1) {
        assert_refused(weft_job_open(&options, &job), "between MPI_Init and MPI_Finalize");
        return;
    }
    options = options_on(MPI_COMM_NULL, WEFT_TRANSPORT_AUTO);
    assert_refused(weft_job_open(&options, &job), "null or freed");
    options.ranks = WEFT_RANKS_LAUNCHED;
    assert_refused(weft_job_open(&options, &job), "set `ranks`");

    MPI_Comm part;
    float count;
    MPI_Comm_split(MPI_COMM_WORLD, h->rank > 0, -h->rank, &part);
    job = open_job(options_on(part, WEFT_TRANSPORT_AUTO));
    MPI_Comm_free(&part);
    assert_int_equal(weft_job_rank(job), h->rank ? h->ranks - 1 - h->rank : 0);
    assert_ok(count_ranks(job, &count));
    assert_int_equal((int)count, h->rank ? h->ranks - 1 : 1);
    weft_job_close(job);

    options.ranks = WEFT_RANKS_ALONE; /* but beyond the end of an older program's options */
    options.size = offsetof(weft_job_options, ranks);
    job = open_job(options);
    assert_int_equal(weft_job_size(job), h->ranks);
    weft_job_close(job);
}

/* The job cannot be closed after that. The pointer is static, to be no leak. */
static void an_absent_rank_is_named_and_nothing_is_aborted(void **state) {
    const host *h = *state;
    static weft_job *volatile job;
    float count;
    if (h->ranks != 2)
        skip();
    weft_job_options options = options_on(MPI_COMM_WORLD, WEFT_TRANSPORT_MPI);
    options.timeout = 2;
    MPI_Barrier(MPI_COMM_WORLD);
    job = open_job(options);
    if (h->rank == 0) {
        assert_error(count_ranks(job, &count), WEFT_FAILED, "has not come within the timeout");
        assert_true(weft_job_failed_alone(job));
    }
    MPI_Request request;
    int done = 0;
    for (MPI_Ibarrier(MPI_COMM_WORLD, &request); !done; usleep(10000))
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static int remove_entry(const char *name, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(name);
}

int main(void) {
    host h = {.folder = "/tmp/weft-library-XXXXXX"};
    int level;
    const char *launched = getenv("OMPI_COMM_WORLD_SIZE");
    weft_job_options alone = WEFT_JOB_OPTIONS;
    alone.ranks = WEFT_RANKS_ALONE;
    if (launched && !strcmp(launched, "3"))
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    else if (launched)
        MPI_Init(NULL, NULL);
    h.alone = open_job(alone);
    h.job = open_job(launched ? options_on(MPI_COMM_WORLD, WEFT_TRANSPORT_AUTO) : alone);
    h.by_messages = open_job(launched ? options_on(MPI_COMM_WORLD, WEFT_TRANSPORT_MPI) : alone);
    h.rank = weft_job_rank(h.job);
    h.ranks = weft_job_size(h.job);
    if (h.rank == 0)
        assert_non_null(mkdtemp(h.folder));
    if (launched)
        MPI_Bcast(h.folder, sizeof h.folder, MPI_CHAR, 0, MPI_COMM_WORLD);

    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_job_has_the_ranks_of_its_communicator, &h),
        cmocka_unit_test_prestate(an_absent_rank_is_named_and_nothing_is_aborted, &h)};
    if (test_arithmetic(&h) || test_strategies(&h) || test_refusals(&h) || test_failed_steps(&h) ||
        test_sums(&h) || cmocka_run_group_tests(tests, NULL, NULL))
        weft_job_abort(h.job, 1);
    weft_job_close(h.job);
    weft_job_close(h.by_messages);
    weft_job_close(h.alone);
    if (h.rank == 0)
        nftw(h.folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return launched ? MPI_Finalize() : 0;
}
