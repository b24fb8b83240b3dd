/* The deadline on every wait for another rank.
 *
 * No thread blocks in MPI while others may be long in coming: it polls, and pauses here. A wait
 * that grows long sends heartbeats to all ranks, whose watchdog threads answer whatever else they
 * are doing. A rank that does not answer within the timeout is named as silent. While all answer,
 * the wait may last WEFT_BUSY_TIMEOUTS times as long, and then names a rank that is still working.
 *
 * In a program that started MPI itself (weft_mpi_is_guest) there is no watchdog. Only ranks that
 * wait answer, and the others are named as absent. */
#ifndef WEFT_COMM_MPI_WATCH_H
#define WEFT_COMM_MPI_WATCH_H

#include <stdatomic.h>

#include "comm/mpi/runtime.h"
#include "comm/types.h"
#include "core/arena.h"

typedef struct weft_watch weft_watch;

/* Collective. Starts MPI and the watchdog. Releasing the arena is collective too, and ends them. */
WEFT_CHECKED weft_status weft_watch_start(weft_arena *arena, MPI_Comm ranks, double timeout,
                                          weft_watch **watch);

/* Whether a wait has failed. Every later one then fails with the same message. */
bool weft_watch_failed(const weft_watch *watch);
WEFT_CHECKED weft_status weft_watch_check(const weft_watch *watch);

/* Where there is no caller left to tell: prints an error and ends the job. A guest drops it. */
void weft_watch_insist(weft_status status);

const char *weft_watch_host(const weft_watch *watch, int rank);

/* Collective over `ranks`; they surround MPI calls that block and have no other form. Entering
 * waits until all have come, so the calls are short, and takes the lock. If they still outlast the
 * timeout there is no way back to the caller, so the watchdog prints why and ends the process. */
WEFT_CHECKED weft_status weft_watch_enter(weft_watch *watch, MPI_Comm ranks);
void weft_watch_leave(weft_watch *watch);

/* Not collective: as weft_watch_enter, for a caller that knows that all ranks have arrived. */
void weft_watch_guard(weft_watch *watch, const char *doing);

/* The deadline alone, without the lock, for a call that is not MPI's. NULL lifts it. */
void weft_watch_time(weft_watch *watch, const char *doing);

/* One thread's way of waiting, and its account. */
typedef struct weft_waiter {
    weft_watch *watch;
    /* For a thread that works behind the computation: set while the computation waits for it. */
    const atomic_bool *awaited;
    double since;  /* when the wait began or last progressed; 0 before its first pause */
    int naps;      /* since then */
    double nap;    /* seconds between polls behind the computation */
    double latest; /* when its last pause ended */
    /* Seconds until other ranks came, while the computation stood still and while it did not. */
    double exposed, hidden;
} weft_waiter;

/* Call between two polls, without the lock. `arrived` says that data has begun to flow. */
WEFT_CHECKED weft_status weft_waiter_pause(weft_waiter *waiter, bool arrived);

/* Call when a wait begins, and whenever it makes progress. */
static inline void weft_waiter_reset(weft_waiter *waiter) {
    waiter->since = 0;
    waiter->naps = 0;
}

#endif
