/* The life of MPI in this process. */
#include "comm/runtime.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/launcher.h"

enum {
    ABORT_SECONDS = 3
};

/* MPI belongs to the process, however many jobs are open, so these do too. A lock of our own costs
 * less than MPI_THREAD_MULTIPLE, which some networks lack. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static bool started_by_weft;

void weft_mpi_lock(void) {
    pthread_mutex_lock(&turn);
}

bool weft_mpi_try_lock(void) {
    return pthread_mutex_trylock(&turn) == 0;
}

void weft_mpi_unlock(void) {
    pthread_mutex_unlock(&turn);
}

weft_status weft_mpi_status(int code, const char *action) {
    if (code == MPI_SUCCESS)
        return NULL;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return weft_fail("MPI could not %s: %s", action, text);
}

weft_status weft_mpi_start(bool *started) {
    int running, ended, threading;
    MPI_Initialized(&running);
    MPI_Finalized(&ended);
    if (ended)
        return weft_refuse("MPI has ended and cannot start again; keep one job open for the life "
                           "of the process");
    if (!running) {
        WEFT_TRY(weft_launcher_set_defaults());
        if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading) != MPI_SUCCESS)
            return weft_fail("MPI could not start");
        *started = started_by_weft = true;
    }
    MPI_Query_thread(&threading);
    if (started_by_weft && threading < MPI_THREAD_SERIALIZED)
        return weft_refuse("this MPI allows calls from only one thread; use one that has "
                           "MPI_THREAD_SERIALIZED");
    if (!started_by_weft && threading < MPI_THREAD_MULTIPLE)
        return weft_refuse("weft calls MPI from threads of its own, so a program that starts MPI "
                           "itself must ask for MPI_THREAD_MULTIPLE");
    return NULL;
}

void weft_mpi_end(void) {
    MPI_Finalize();
}

static void give_up(int signal) {
    (void)signal;
    _Exit(EXIT_FAILURE);
}

/* The lock stays taken, which keeps the other threads out. */
void weft_mpi_abort(int exit_status) {
    (void)signal(SIGALRM, give_up);
    alarm(ABORT_SECONDS);
    weft_mpi_lock();
    MPI_Abort(MPI_COMM_WORLD, exit_status);
}
