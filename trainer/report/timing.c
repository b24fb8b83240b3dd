/* Timing a session's batches, and summing up all ranks' times. */
#include "trainer/report/timing.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "core/clock.h"

/* Intervals for a trace, of some 150 bytes each in the file. A rank keeps enough for some steps,
 * however many ranks there are. */
enum {
    JOB_INTERVALS = 400000,
    MOST_INTERVALS = 100000,
    LEAST_INTERVALS = 20000,
    BACKGROUND_FRACTION = 8
};

const char *const weft_use_names[] = {"compute", "exchange", "waiting", "data", "other"};

typedef struct rank_times {
    double seconds[WEFT_USE_COUNT];
    double hidden; /* exchange that lay behind those */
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
    if (timing->session->device.driver)
        WEFT_TRY(make_room(arena, share / 2, &timing->profile.device_exchanges));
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

static weft_comm_times exchanged_since_start(const weft_timing *timing) {
    weft_comm_times now = weft_comm_account(timing->profile.comm);
    return (weft_comm_times){fmax(now.exchange - timing->before.exchange, 0),
                             fmax(now.waiting - timing->before.waiting, 0),
                             fmax(now.hidden - timing->before.hidden, 0)};
}

void weft_timing_stop(weft_timing *timing) {
    timing->during = exchanged_since_start(timing);
    weft_comm_record(timing->profile.comm, NULL);
    timing->seconds = weft_now() - timing->start;
}

void weft_timing_so_far(const weft_timing *timing, double *seconds) {
    bool stopped = timing->seconds > 0;
    weft_comm_times during = stopped ? timing->during : exchanged_since_start(timing);
    seconds[WEFT_USE_COMPUTE] = timing->profile.seconds[WEFT_RUNNING];
    seconds[WEFT_USE_EXCHANGE] = during.exchange;
    seconds[WEFT_USE_WAITING] = during.waiting;
    seconds[WEFT_USE_DATA] = timing->profile.seconds[WEFT_FEEDING];
    seconds[WEFT_USE_OTHER] = stopped ? timing->seconds : weft_now() - timing->start;
    for (int i = 0; i < WEFT_USE_OTHER; i++)
        seconds[WEFT_USE_OTHER] = fmax(seconds[WEFT_USE_OTHER] - seconds[i], 0);
}

static rank_times own_times(const weft_timing *timing) {
    rank_times own = {.hidden = timing->during.hidden};
    weft_timing_so_far(timing, own.seconds);
    (void)snprintf(own.host, sizeof own.host, "%.*s", WEFT_HOST_BYTES - 1,
                   timing->session->cores.host);
    return own;
}

static double work_of(const double *seconds) {
    return seconds[WEFT_USE_COMPUTE] + seconds[WEFT_USE_DATA];
}

typedef struct summary {
    double mean[WEFT_USE_COUNT], whole; /* over the ranks */
    double hidden_share;                /* of the time in which data moved */
    int slowest;
    double slowest_ratio; /* of its work to the mean */
} summary;

static summary sum_up(const rank_times *all, int ranks) {
    summary s = {0};
    double hidden = 0;
    for (int rank = 0; rank < ranks; rank++) {
        for (int i = 0; i < WEFT_USE_COUNT; i++)
            s.mean[i] += all[rank].seconds[i] / ranks;
        hidden += all[rank].hidden / ranks;
        if (work_of(all[rank].seconds) > work_of(all[s.slowest].seconds))
            s.slowest = rank;
    }
    for (int i = 0; i < WEFT_USE_COUNT; i++)
        s.whole += s.mean[i];
    s.hidden_share = hidden > 0 ? hidden / (hidden + s.mean[WEFT_USE_EXCHANGE]) : 0;
    s.slowest_ratio = work_of(s.mean) > 0 ? work_of(all[s.slowest].seconds) / work_of(s.mean) : 1;
    return s;
}

static weft_status report(weft_timing *timing, const rank_times *all, const weft_folder *folder) {
    const weft_session *session = timing->session;
    const weft_job *job = session->job;
    int ranks = weft_rank_count(job);
    summary s = sum_up(all, ranks);
    memcpy(timing->mean, s.mean, sizeof s.mean);
    timing->summed_up = true;
    const double *mean = s.mean, percent = 100 / s.whole;
    if (ranks == 1)
        weft_job_note(job, "time: %.0f%% compute, %.0f%% data, %.0f%% other",
                      mean[WEFT_USE_COMPUTE] * percent, mean[WEFT_USE_DATA] * percent,
                      mean[WEFT_USE_OTHER] * percent);
    else
        weft_job_note(job,
                      "time: %.0f%% compute, %.0f%% exchange, %.0f%% waiting, %.0f%% data, %.0f%% "
                      "other; compute hid %.0f%% of all exchange; rank %d on %s was slowest, at "
                      "%.2f times the mean",
                      mean[WEFT_USE_COMPUTE] * percent, mean[WEFT_USE_EXCHANGE] * percent,
                      mean[WEFT_USE_WAITING] * percent, mean[WEFT_USE_DATA] * percent,
                      mean[WEFT_USE_OTHER] * percent, 100 * s.hidden_share, s.slowest,
                      all[s.slowest].host, s.slowest_ratio);
    json_t *uses = json_object();
    for (int i = 0; i < WEFT_USE_COUNT; i++)
        json_object_set_new(uses, weft_use_names[i], json_real(mean[i]));
    weft_strategy_text strategy =
        weft_describe_strategy(&session->compiler.ranking.candidates->strategy);
    return weft_folder_log(folder,
                           json_pack("{so sf si so? sf ss}", "time", uses, "hidden_exchange",
                                     s.hidden_share, "slowest_rank", s.slowest, "slowest_host",
                                     json_string(all[s.slowest].host), "slowest_ratio",
                                     s.slowest_ratio, "layout", strategy.text));
}

weft_status weft_timing_summarize(weft_timing *timing, const weft_folder *folder) {
    weft_session *session = timing->session;
    int ranks = weft_rank_count(session->job);
    rank_times own = own_times(timing), *all;
    WEFT_TRY_NEW(&session->arena, all, ranks);
    WEFT_TRY(weft_job_gather(session->job, &session->arena, &own, sizeof own, all));
    return weft_job_agree(session->job,
                          weft_is_coordinator(session->job) ? report(timing, all, folder) : NULL);
}
