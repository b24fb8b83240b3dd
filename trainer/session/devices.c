/* Dividing the hosts' cores, memory and GPUs among the ranks. */
#include "trainer/session/devices.h"

#include <string.h>

#include "comm/nccl.h"
#include "devices/cpu/cpu.h"
#include "devices/gpu.h"

static weft_status find_least_memory(weft_session *session, double own) {
    double *all;
    WEFT_TRY_NEW(&session->arena, all, weft_rank_count(session->job));
    WEFT_TRY(weft_job_gather(session->job, &session->arena, &own, sizeof own, all));
    session->host_memory = own;
    for (int r = 0; r < weft_rank_count(session->job); r++)
        session->host_memory = fmin(session->host_memory, all[r]);
    return NULL;
}

static weft_status share_cores(weft_session *session) {
    weft_job *job = session->job;
    int ranks = weft_rank_count(job), rank = weft_rank(job);
    weft_cores *all;
    WEFT_TRY(weft_job_agree(job, weft_cores_find(&session->cores)));
    WEFT_TRY_NEW(&session->arena, all, ranks);
    WEFT_TRY(weft_job_gather(job, &session->arena, &session->cores, sizeof *all, all));
    session->share = weft_cores_share(all, ranks, rank);
    for (int r = 0; r < rank; r++)
        session->local_rank += strcmp(all[r].host, session->cores.host) == 0;
    return find_least_memory(session, weft_cores_allowance(all, ranks, rank, WEFT_MEMORY_BYTES));
}

static weft_status check_threads(int threads) {
    return threads < 0 || threads > WEFT_MAX_CORES
               ? weft_refuse("--threads is %d, but must be from 1 to %d", threads, WEFT_MAX_CORES)
               : NULL;
}

/* Consumes `problem`. If any rank has one, *fine is false and the user is told `instead`. */
static weft_status agree_or_note(weft_job *job, weft_status problem, const char *instead,
                                 bool *fine) {
    problem = weft_comm_agree(job->comm, problem);
    *fine = !problem;
    if (problem && weft_comm_is_broken(job->comm))
        return problem;
    if (problem)
        weft_job_note(job, "%s: %s", instead, weft_status_message(problem));
    weft_status_free(problem);
    return NULL;
}

/* Sets session->gpus, to 0 if the job is to run on the CPU. */
static weft_status count_gpus(weft_session *session, weft_device_choice choice) {
    weft_job *job = session->job;
    bool equal, everywhere = false;
    if (choice == WEFT_DEVICE_CPU)
        return NULL;
    weft_status missing = weft_gpu_count(&session->gpus);
    if (choice == WEFT_DEVICE_CUDA)
        return weft_job_agree(job, weft_within(missing, "--device cuda"));
    weft_status status = weft_comm_all_equal(job->comm, !missing, &equal);
    if (status || equal) {
        everywhere = !missing;
        weft_status_free(missing);
    } else {
        status =
            agree_or_note(job, missing, "using the CPU, as not every rank has a GPU", &everywhere);
    }
    session->gpus = everywhere ? session->gpus : 0;
    return status;
}

static weft_status open_worker(weft_session *session, const weft_train_options *options) {
    bool portable = options->kernels == WEFT_KERNELS_PORTABLE;
    if (session->gpus) {
        weft_gpu_options gpu = {session->local_rank % session->gpus, portable};
        WEFT_TRY(weft_within(weft_gpu_device_open(&session->arena, &gpu, &session->device),
                             "GPU %d (--device cpu does without it)", gpu.index));
        weft_gpu facts;
        WEFT_TRY(weft_gpu_describe(gpu.index, &facts));
        session->gpu_memory = (double)facts.memory;
    } else {
        int threads = options->threads ? options->threads : session->share.threads;
        WEFT_TRY(weft_cpu_device_open(&session->arena, threads, portable, &session->device));
        if (options->precision == WEFT_PRECISION_BF16)
            WEFT_TRY(weft_within(weft_cpu_check_bf16(&session->device),
                                 "--precision bf16 cannot run on the CPU here (f32 can)"));
    }
    WEFT_TRY(
        weft_worker_open(&session->arena, &session->device, session->job->comm, &session->worker));
    weft_worker_use_operators(session->worker, &session->job->operators);
    return NULL;
}

/* Divides the GPU's memory among the ranks on it, of which *first is the lowest. */
static weft_status find_sharing(weft_session *session, int *first) {
    const size_t size = sizeof session->device.identity;
    int ranks = weft_rank_count(session->job);
    uint8_t *all;
    WEFT_TRY_POINTER(all = weft_arena_alloc(&session->arena, ranks, size));
    WEFT_TRY(weft_job_gather(session->job, &session->arena, session->device.identity, size, all));
    int sharing = 0;
    for (int r = ranks - 1; r >= 0; r--)
        if (memcmp(all + (size_t)r * size, session->device.identity, size) == 0) {
            *first = r;
            sharing++;
        }
    session->gpu_memory /= sharing;
    return NULL;
}

/* NCCL refuses two ranks on one GPU. */
static weft_status choose_transport(weft_session *session) {
    weft_job *job = session->job;
    weft_device_transport *nccl = NULL;
    bool usable = false;
    int first = 0;
    WEFT_TRY(find_sharing(session, &first));
    if (weft_rank_count(job) > 1 && job->options.transport != WEFT_TRANSPORT_MPI)
        WEFT_TRY(agree_or_note(job,
                               first < weft_rank(job)
                                   ? weft_refuse("it shares a GPU with rank %d", first)
                                   : weft_nccl_open(&session->arena, WEFT_NCCL_FILE, &nccl),
                               "exchanges go through the host, which is slower", &usable));
    return weft_job_agree(job, usable ? weft_worker_use_transport(session->worker, nccl) : NULL);
}

weft_status weft_open_devices(weft_session *session) {
    const weft_train_options *options = &session->options;
    WEFT_TRY(weft_job_agree(session->job, check_threads(options->threads)));
    WEFT_TRY(share_cores(session));
    WEFT_TRY(count_gpus(session, options->device));
    WEFT_TRY(weft_job_agree(session->job, open_worker(session, options)));
    return session->gpus ? choose_transport(session) : NULL;
}
