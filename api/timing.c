/* Timing a session's batches, and summing up all ranks' times. */
#include "api/timing.h"

#include <jansson.h>
#include <stdio.h>

#include "core/clock.h"

/* Intervals for a trace, of some 150 bytes each in the file. A rank keeps enough for some steps,
 * however many ranks there are. */
enum {
    JOB_INTERVALS = 400000,
    MOST_INTERVALS = 100000,
    LEAST_INTERVALS = 20000,
    BACKGROUND_FRACTION = 8
};

typedef enum use {
    COMPUTE,
    EXCHANGE,
    WAITING,
    DATA,
    OTHER,  /* checkpoints and metrics, mostly */
    HIDDEN, /* exchange behind the others, which add up to the whole without it */
    USE_COUNT
} use;

typedef struct rank_times {
    double seconds[USE_COUNT];
    char host[WEFT_HOST_BYTES];
} rank_times;

static weft_status make_room(weft_arena *arena, int64_t capacity, weft_timeline *timeline) {
    WEFT_TRY_NEW(arena, timeline->intervals, capacity);
    timeline->capacity = capacity;
    return NULL;
}

static void stop_recording(void *comm) {
    weft_comm_record(comm, NULL);
}

static weft_status start_recording(weft_timing *timing) {
    weft_arena *arena = &timing->session->arena;
    weft_comm *comm = timing->profile.comm;
    int64_t share = JOB_INTERVALS / weft_comm_size(comm);
    share = share < LEAST_INTERVALS  ? LEAST_INTERVALS
            : share > MOST_INTERVALS ? MOST_INTERVALS
                                     : share;
    WEFT_TRY(make_room(arena, share, &timing->profile.timeline));
    WEFT_TRY(make_room(arena, share / BACKGROUND_FRACTION, &timing->background));
    weft_comm_record(comm, &timing->background);
    return weft_arena_defer(arena, stop_recording, comm);
}

weft_status weft_timing_start(weft_session *session, const char *trace, weft_timing *timing) {
    weft_job *job = session->job;
    *timing = (weft_timing){.session = session, .trace = trace, .profile.comm = job->comm};
    weft_worker_profile(session->worker, &timing->profile);
    WEFT_TRY(weft_job_agree(job, trace ? start_recording(timing) : NULL));
    /* Hosts' clocks differ. Ranks that have just met leave a second meeting at the same moment, to
     * within the network's latency, and each counts from there. */
    WEFT_TRY(weft_job_agree(job, NULL));
    timing->before = weft_comm_account(job->comm);
    timing->start = weft_now();
    return NULL;
}

void weft_timing_stop(weft_timing *timing) {
    weft_comm_times after = weft_comm_account(timing->profile.comm);
    weft_comm_record(timing->profile.comm, NULL);
    timing->seconds = weft_now() - timing->start;
    timing->during = (weft_comm_times){fmax(after.exchange - timing->before.exchange, 0),
                                       fmax(after.waiting - timing->before.waiting, 0),
                                       fmax(after.hidden - timing->before.hidden, 0)};
}

static rank_times own_times(const weft_timing *timing) {
    rank_times own = {.seconds = {[COMPUTE] = timing->profile.seconds[WEFT_RUNNING],
                                  [EXCHANGE] = timing->during.exchange,
                                  [WAITING] = timing->during.waiting,
                                  [DATA] = timing->profile.seconds[WEFT_FEEDING],
                                  [OTHER] = timing->seconds,
                                  [HIDDEN] = timing->during.hidden}};
    for (int i = 0; i < OTHER; i++)
        own.seconds[OTHER] = fmax(own.seconds[OTHER] - own.seconds[i], 0);
    (void)snprintf(own.host, sizeof own.host, "%.*s", WEFT_HOST_BYTES - 1,
                   timing->session->cores.host);
    return own;
}

static double work_of(const double *seconds) {
    return seconds[COMPUTE] + seconds[DATA];
}

typedef struct summary {
    double mean[USE_COUNT], whole; /* over the ranks */
    double hidden_share;           /* of the time in which data moved */
    int slowest;
    double slowest_ratio; /* of its work to the mean */
} summary;

static summary sum_up(const rank_times *all, int ranks) {
    summary s = {0};
    for (int rank = 0; rank < ranks; rank++) {
        for (int i = 0; i < USE_COUNT; i++)
            s.mean[i] += all[rank].seconds[i] / ranks;
        if (work_of(all[rank].seconds) > work_of(all[s.slowest].seconds))
            s.slowest = rank;
    }
    for (int i = 0; i < HIDDEN; i++)
        s.whole += s.mean[i];
    s.hidden_share = s.mean[HIDDEN] > 0 ? s.mean[HIDDEN] / (s.mean[HIDDEN] + s.mean[EXCHANGE]) : 0;
    s.slowest_ratio = work_of(s.mean) > 0 ? work_of(all[s.slowest].seconds) / work_of(s.mean) : 1;
    return s;
}

static weft_status report(const weft_job *job, const rank_times *all, const weft_folder *folder) {
    int ranks = weft_job_size(job);
    summary s = sum_up(all, ranks);
    const double *mean = s.mean, percent = 100 / s.whole;
    if (ranks == 1)
        weft_job_note(job, "time: %.0f%% compute, %.0f%% data, %.0f%% other",
                      mean[COMPUTE] * percent, mean[DATA] * percent, mean[OTHER] * percent);
    else
        weft_job_note(job,
                      "time: %.0f%% compute, %.0f%% exchange, %.0f%% waiting, %.0f%% data, %.0f%% "
                      "other; compute hid %.0f%% of all exchange; rank %d on %s was slowest, at "
                      "%.2f times the mean",
                      mean[COMPUTE] * percent, mean[EXCHANGE] * percent, mean[WAITING] * percent,
                      mean[DATA] * percent, mean[OTHER] * percent, 100 * s.hidden_share, s.slowest,
                      all[s.slowest].host, s.slowest_ratio);
    return weft_folder_log(
        folder, json_pack("{s{sf sf sf sf sf} sf si so? sf}", "time", "compute", mean[COMPUTE],
                          "exchange", mean[EXCHANGE], "waiting", mean[WAITING], "data", mean[DATA],
                          "other", mean[OTHER], "hidden_exchange", s.hidden_share, "slowest_rank",
                          s.slowest, "slowest_host", json_string(all[s.slowest].host),
                          "slowest_ratio", s.slowest_ratio));
}

weft_status weft_timing_summarize(const weft_timing *timing, const weft_folder *folder) {
    weft_session *session = timing->session;
    int ranks = weft_job_size(session->job);
    rank_times own = own_times(timing), *all;
    size_t *sizes;
    WEFT_TRY_NEW(&session->arena, all, ranks);
    WEFT_TRY_NEW(&session->arena, sizes, ranks);
    for (int rank = 0; rank < ranks; rank++)
        sizes[rank] = sizeof own;
    WEFT_TRY(weft_comm_all_gather(session->job->comm, &own, all, sizes));
    return weft_job_agree(
        session->job, weft_is_coordinator(session->job) ? report(session->job, all, folder) : NULL);
}
