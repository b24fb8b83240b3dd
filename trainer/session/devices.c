/* Dividing the hosts' cores, memory and GPUs among the ranks. */
#include "trainer/session/devices.h"

#include <string.h>

#include "comm/nccl.h"
#include "core/checksum.h"
#include "devices/cpu/cpu.h"
#include "devices/gpu.h"

static weft_status find_least(weft_session *session, double own, double *least) {
    double *all;
    WEFT_TRY_NEW(&session->arena, all, weft_rank_count(session->job));
    WEFT_TRY(weft_job_gather(session->job, &session->arena, &own, sizeof own, all));
    *least = own;
    for (int r = 0; r < weft_rank_count(session->job); r++)
        *least = fmin(*least, all[r]);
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
    return find_least(session, weft_cores_allowance(all, ranks, rank, WEFT_MEMORY_BYTES),
                      &session->host_memory);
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

/* Which ranks have the same key. */
typedef struct sharing {
    int count, first; /* of those that have this rank's key: how many, and the lowest */
    bool anywhere;    /* some two ranks of the job have the same key */
} sharing;

static weft_status find_sharing(weft_session *session, uint64_t key, sharing *found) {
    int ranks = weft_rank_count(session->job);
    uint64_t *keys;
    bool equal;
    WEFT_TRY_NEW(&session->arena, keys, ranks);
    WEFT_TRY(weft_job_gather(session->job, &session->arena, &key, sizeof key, keys));
    *found = (sharing){0};
    for (int r = ranks - 1; r >= 0; r--)
        if (keys[r] == key)
            *found = (sharing){found->count + 1, .first = r};
    WEFT_TRY(weft_comm_all_equal(session->job->comm, found->count > 1, &equal));
    found->anywhere = found->count > 1 || !equal;
    return NULL;
}

/* Once all ranks have opened their GPUs, so that their contexts are not counted as free. */
static weft_status share_gpu_memory(weft_session *session) {
    const weft_device *device = &session->device;
    sharing gpu;
    size_t free_bytes = 0;
    WEFT_TRY(weft_job_agree(session->job, weft_gpu_free_memory(device->id.index, &free_bytes)));
    WEFT_TRY(
        find_sharing(session, weft_checksum(device->identity, sizeof device->identity, 0), &gpu));
    return find_least(session, (double)free_bytes / gpu.count, &session->gpu_memory);
}

/* NCCL knows a GPU by its host and its PCI address, so to NCCL the MIG instances of one card are
 * one GPU. Whether it takes several ranks there depends on its version and settings, so it is
 * asked. *refusal is this rank's answer. */
static weft_status ask_about_shared_cards(weft_session *session, weft_device_transport *nccl,
                                          weft_status *refusal) {
    const char *host = session->cores.host;
    sharing card;
    weft_comm *ranks;
    WEFT_TRY(find_sharing(session, weft_checksum(host, strlen(host), session->device.pci_address),
                          &card));
    if (!card.anywhere)
        return NULL;
    WEFT_TRY(weft_comm_split(session->job->comm, card.first, &ranks));
    *refusal = weft_nccl_try_ranks(nccl, ranks);
    if (card.count > 1)
        *refusal = weft_within(*refusal, "%d ranks share a card", card.count);
    return NULL;
}

static weft_status choose_transport(weft_session *session) {
    const char *instead = "exchanges go through the host, which is slower";
    weft_job *job = session->job;
    weft_device_transport *nccl = NULL;
    weft_status refusal = NULL;
    bool loaded;
    if (weft_rank_count(job) == 1 || job->options.transport == WEFT_TRANSPORT_MPI)
        return NULL;
    WEFT_TRY(agree_or_note(job, weft_nccl_open(&session->arena, WEFT_NCCL_FILE, &nccl), instead,
                           &loaded));
    if (!loaded)
        return NULL;
    WEFT_TRY(ask_about_shared_cards(session, nccl, &refusal));
    WEFT_TRY(agree_or_note(job, refusal, instead, &session->has_nccl));
    return weft_job_agree(job, session->has_nccl ? weft_worker_use_transport(session->worker, nccl)
                                                 : NULL);
}

weft_status weft_open_devices(weft_session *session) {
    const weft_train_options *options = &session->options;
    WEFT_TRY(weft_job_agree(session->job, check_threads(options->threads)));
    WEFT_TRY(share_cores(session));
    WEFT_TRY(count_gpus(session, options->device));
    WEFT_TRY(weft_job_agree(session->job, open_worker(session, options)));
    if (!session->gpus)
        return NULL;
    WEFT_TRY(share_gpu_memory(session));
    return choose_transport(session);
}
