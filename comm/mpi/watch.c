/* The watchdog thread, and the pauses between the polls of a wait. */
#include "comm/mpi/watch.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "comm/mpi/heartbeat.h"
#include "core/clock.h"

/* In seconds. A wait spins for a rank that is about to arrive, yields to one that needs this core,
 * and sleeps for one that is far behind. */
#define SPIN 5e-6
#define YIELD 3e-3
#define SHORTEST_SLEEP 5e-5
#define LONGEST_SLEEP 2e-3
#define LONGEST_NAP 5e-4
#define NAP_FACTOR 1.25
#define TICK 0.05
#define SHORTEST_GUARD 10 /* MPI's own start takes seconds on a loaded machine */

struct weft_watch {
    weft_heartbeats beats; /* under the MPI lock */
    double timeout;
    bool ends_mpi;
    atomic_bool has_heartbeats;
    _Atomic(weft_status) failure;
    _Atomic(const char *) doing; /* in a call that blocks, or NULL */
    atomic_int ticks;            /* spent in that call: a suspended job's do not count */
    pthread_t thread;
    int closing; /* an eventfd */
};

/* ---- The watchdog ---- */

static void give_up(weft_status status) {
    char host[WEFT_HOST_BYTES] = "";
    (void)gethostname(host, sizeof host - 1);
    (void)fprintf(stderr, "weft: rank %d on %s: %s\n", weft_launcher_rank(), host,
                  weft_status_message(status));
    weft_launcher_hurry();
}

void weft_watch_insist(weft_status status) {
    if (!status || weft_mpi_is_guest()) {
        weft_status_free(status);
        return;
    }
    give_up(status);
    weft_mpi_abort(EXIT_FAILURE);
}

/* The launcher ends the other ranks when it sees this one fail. */
static void end_process(const char *doing, double seconds) {
    give_up(weft_fail("gave up after %g s of %s: another rank is stopped or cannot be "
                      "reached; see --timeout",
                      seconds, doing));
    _Exit(EXIT_FAILURE);
}

static bool closes_within_a_tick(weft_watch *watch) {
    return poll(&(struct pollfd){.fd = watch->closing, .events = POLLIN}, 1, (int)(TICK * 1e3)) > 0;
}

static void *keep_watch(void *object) {
    weft_watch *watch = object;
    double limit = fmax(watch->timeout, SHORTEST_GUARD);
    while (!closes_within_a_tick(watch)) {
        const char *doing = watch->doing;
        if (doing && ++watch->ticks * TICK > limit)
            end_process(doing, limit);
        if (!weft_mpi_try_lock())
            continue; /* the thread that has the lock answers heartbeats if it waits long */
        if (watch->has_heartbeats)
            weft_heartbeats_poll(&watch->beats);
        weft_mpi_unlock();
    }
    return NULL;
}

static void stop_watchdog(void *object) {
    weft_watch *watch = object;
    eventfd_write(watch->closing, 1);
    pthread_join(watch->thread, NULL);
    close(watch->closing);
    weft_status_free(watch->failure);
}

void weft_watch_time(weft_watch *watch, const char *doing) {
    watch->ticks = 0;
    watch->doing = doing;
}

void weft_watch_guard(weft_watch *watch, const char *doing) {
    weft_watch_time(watch, doing);
    weft_mpi_lock();
}

void weft_watch_leave(weft_watch *watch) {
    watch->doing = NULL;
    weft_mpi_unlock();
}

weft_status weft_watch_enter(weft_watch *watch, MPI_Comm ranks) {
    WEFT_TRY(weft_watch_check(watch));
    weft_waiter waiter = {.watch = watch};
    MPI_Request request;
    weft_mpi_lock();
    int done = 0, code = MPI_Ibarrier(ranks, &request);
    while (!code && !(code = MPI_Test(&request, &done, MPI_STATUS_IGNORE)) && !done) {
        weft_mpi_unlock();
        WEFT_TRY(weft_waiter_pause(&waiter, false));
        weft_mpi_lock();
    }
    weft_status status = weft_mpi_status(code, "meet the other ranks");
    weft_mpi_unlock();
    if (!status)
        weft_watch_guard(watch, "arranging the ranks");
    return status;
}

/* After a failure MPI is left as it is: ending it would wait for the rank that is gone. */
static void end_mpi(void *object) {
    weft_watch *watch = object;
    if (watch->failure)
        return;
    weft_watch_guard(watch, "ending MPI");
    if (watch->has_heartbeats) {
        /* No message may be left for a communicator that is gone. */
        while (watch->beats.unanswered)
            weft_heartbeats_poll(&watch->beats);
        MPI_Request request;
        int done = MPI_Ibarrier(watch->beats.ranks, &request) != MPI_SUCCESS;
        while (!done && MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS)
            weft_heartbeats_poll(&watch->beats);
        MPI_Comm_free(&watch->beats.ranks);
    }
    watch->has_heartbeats = false;
    if (watch->ends_mpi)
        weft_mpi_end();
    weft_watch_leave(watch);
}

static weft_status join(weft_arena *arena, MPI_Comm ranks, weft_watch *watch) {
    WEFT_TRY(weft_mpi_start(&watch->ends_mpi));
    WEFT_TRY(weft_heartbeats_open(arena, ranks, watch->timeout, &watch->beats));
    watch->has_heartbeats = true;
    return ranks == MPI_COMM_WORLD ? weft_launcher_check_world(watch->beats.size) : NULL;
}

static weft_status start_watchdog(weft_arena *arena, weft_watch *watch) {
    watch->closing = eventfd(0, EFD_CLOEXEC);
    int code = watch->closing < 0 ? errno : pthread_create(&watch->thread, NULL, keep_watch, watch);
    if (code)
        return weft_fail("cannot start the thread that watches other ranks: %s", strerror(code));
    return weft_arena_defer(arena, stop_watchdog, watch);
}

weft_status weft_watch_start(weft_arena *arena, MPI_Comm ranks, double timeout,
                             weft_watch **watch) {
    WEFT_TRY_NEW(arena, *watch, 1);
    (*watch)->timeout = timeout;
    if (!weft_mpi_is_guest())
        WEFT_TRY(start_watchdog(arena, *watch));
    weft_watch_guard(*watch, "starting MPI");
    weft_status status = join(arena, ranks, *watch);
    weft_watch_leave(*watch);
    return weft_first_error(status, weft_arena_defer(arena, end_mpi, *watch));
}

bool weft_watch_failed(const weft_watch *watch) {
    return watch->failure != NULL;
}

weft_status weft_watch_check(const weft_watch *watch) {
    return watch->failure ? weft_fail("%s", weft_status_message(watch->failure)) : NULL;
}

const char *weft_watch_host(const weft_watch *watch, int rank) {
    return watch->beats.hosts[rank];
}

/* ---- Waiting threads ---- */

static void check_heartbeats(weft_watch *watch, double waited) {
    weft_mpi_lock();
    weft_heartbeats_poll(&watch->beats);
    if (!watch->failure)
        watch->failure = weft_heartbeats_check(&watch->beats, waited);
    weft_mpi_unlock();
}

static void sleep_for(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

/* Behind the computation, every poll takes from its core and every nap may idle the link. The naps
 * settle at about half the time from one segment to the next, whatever the network's speed. */
static void take_nap(weft_waiter *waiter) {
    double nap = waiter->naps++ ? waiter->nap * NAP_FACTOR : waiter->nap / NAP_FACTOR;
    waiter->nap = fmin(fmax(nap, SHORTEST_SLEEP), LONGEST_NAP);
    sleep_for(waiter->nap);
}

weft_status weft_waiter_pause(weft_waiter *waiter, bool arrived) {
    weft_watch *watch = waiter->watch;
    if (waiter->since == 0)
        waiter->since = waiter->latest = weft_now();
    double waited = waiter->latest - waiter->since;
    bool urgent = !waiter->awaited || *waiter->awaited;
    if (waited > YIELD)
        check_heartbeats(watch, waited);
    WEFT_TRY(weft_watch_check(watch));
    if (!urgent && waited > SPIN)
        take_nap(waiter);
    else if (waited > YIELD)
        sleep_for(fmin(fmax(waited / 100, SHORTEST_SLEEP), LONGEST_SLEEP));
    else if (waited > SPIN)
        sched_yield();
    double now = weft_now();
    /* No pause takes that long, unless this process was suspended, which is not waiting. */
    waiter->since += fmax(now - waiter->latest - watch->timeout, 0);
    if (!arrived)
        *(urgent ? &waiter->exposed : &waiter->hidden) += now - waiter->latest;
    waiter->latest = now;
    return NULL;
}
