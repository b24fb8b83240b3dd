/* Heartbeats are empty messages whose tag is their meaning. They are sent only during a long wait,
 * so a healthy job has none, and a rank has at most one open question to each other rank. Silence
 * counts from the question, and only while this rank listens, so a job that was suspended as a
 * whole goes on when it is resumed. */
#include "comm/mpi/heartbeat.h"

#include <stdio.h>
#include <unistd.h>

#include "core/clock.h"

typedef enum tag {
    QUESTION = 1,
    WORKING,
    WAITING
} tag;

enum {
    BEATS = 8,        /* in one timeout */
    GRACE_SECONDS = 4 /* for a lower rank to give the report and end the job */
};

typedef struct weft_peer {
    double asked_at, answered_at;
    bool due; /* a question is unanswered */
    tag last; /* its latest answer */
} weft_peer;

weft_status weft_heartbeats_open(weft_arena *arena, MPI_Comm ranks, double timeout,
                                 weft_heartbeats *beats) {
    beats->timeout = timeout;
    beats->guest = weft_mpi_is_guest();
    MPI_Comm_rank(ranks, &beats->rank);
    MPI_Comm_size(ranks, &beats->size);
    WEFT_TRY_NEW(arena, beats->peers, beats->size);
    WEFT_TRY_NEW(arena, beats->hosts, beats->size);
    WEFT_TRY(weft_mpi_status(MPI_Comm_dup(ranks, &beats->ranks), "join the ranks"));
    MPI_Comm_set_errhandler(beats->ranks, MPI_ERRORS_RETURN);
    (void)gethostname(beats->hosts[beats->rank], WEFT_HOST_BYTES - 1);
    return weft_mpi_status(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, beats->hosts, WEFT_HOST_BYTES,
                                         MPI_BYTE, beats->ranks),
                           "join the ranks");
}

/* A message that cannot be sent shows as silence. */
static void send(const weft_heartbeats *beats, int peer, tag what) {
    MPI_Request request;
    if (MPI_Isend(NULL, 0, MPI_BYTE, peer, (int)what, beats->ranks, &request) == MPI_SUCCESS)
        MPI_Request_free(&request);
} // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): freed in place of a wait

void weft_heartbeats_poll(weft_heartbeats *beats) {
    for (;;) {
        int found = 0;
        MPI_Status message;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, beats->ranks, &found, &message);
        if (!found)
            return;
        int peer = message.MPI_SOURCE;
        MPI_Recv(NULL, 0, MPI_BYTE, peer, message.MPI_TAG, beats->ranks, MPI_STATUS_IGNORE);
        double now = weft_now();
        if (message.MPI_TAG == QUESTION) {
            send(beats, peer, now - beats->waited_at < beats->timeout / BEATS ? WAITING : WORKING);
        } else {
            beats->peers[peer].last = (tag)message.MPI_TAG;
            beats->peers[peer].answered_at = now;
            beats->peers[peer].due = false;
            beats->unanswered--;
        }
    }
}

static void ask(weft_heartbeats *beats, double now) {
    for (int rank = 0; rank < beats->size; rank++) {
        weft_peer *peer = &beats->peers[rank];
        if (rank == beats->rank || peer->due || now - peer->answered_at < beats->timeout / BEATS)
            continue;
        peer->asked_at = now;
        peer->due = true;
        beats->unanswered++;
        send(beats, rank, QUESTION);
    }
}

/* The lowest rank whose latest answer was `what`, or the number of ranks if there is none. */
static int first_that_said(const weft_heartbeats *beats, tag what) {
    int rank = 0;
    while (rank < beats->size && beats->peers[rank].last != what)
        rank++;
    return rank;
}

static weft_status name_silent(const weft_heartbeats *beats, double asked_before) {
    int first = -1, others = 0;
    for (int rank = 0; rank < beats->size; rank++) {
        if (!beats->peers[rank].due || beats->peers[rank].asked_at > asked_before)
            continue;
        others += first >= 0;
        first = first < 0 ? rank : first;
    }
    if (first < 0)
        return NULL;
    char more[48] = "";
    if (others)
        (void)snprintf(more, sizeof more, " (like %d more)", others);
    if (beats->guest)
        return weft_fail("rank %d on %s%s has not come within the timeout of %g s: it is busy, has "
                         "failed, or does not make this call",
                         first, beats->hosts[first], more, beats->timeout);
    return weft_fail("rank %d on %s%s has been silent for the timeout of %g s: it is stopped, or "
                     "its host or network is down",
                     first, beats->hosts[first], more, beats->timeout);
}

static weft_status name_working(const weft_heartbeats *beats, double waited) {
    int rank = first_that_said(beats, WORKING);
    if (rank == beats->size)
        return weft_fail("all ranks are alive, but have waited for each other for %.0f s", waited);
    return weft_fail("rank %d on %s is alive, but has kept this rank waiting for %.0f s; if its "
                     "work does take that long, raise --timeout",
                     rank, beats->hosts[rank], waited);
}

weft_status weft_heartbeats_check(weft_heartbeats *beats, double waited) {
    double now = weft_now(), beat = beats->timeout / BEATS;
    double absent = now - beats->checked_at - beat;
    beats->checked_at = now;
    for (int rank = 0; absent > 0 && rank < beats->size; rank++)
        beats->peers[rank].asked_at += absent;
    if (waited > beat / 2)
        beats->waited_at = now;
    if (waited < beat)
        return NULL;
    double grace = first_that_said(beats, WAITING) < beats->rank ? GRACE_SECONDS : 0;
    if (!beats->guest || waited > beats->timeout) /* a guest's question may be of an earlier wait */
        WEFT_TRY(name_silent(beats, now - (beats->timeout - beat) - grace));
    if (waited > WEFT_BUSY_TIMEOUTS * beats->timeout + grace && !beats->unanswered)
        return name_working(beats, waited);
    ask(beats, now);
    return NULL;
}
