/* The life of MPI in this process. */
#include "comm/mpi/runtime.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/launcher.h"

enum {
    ABORT_SECONDS = 3
};

/* MPI belongs to the process, however many jobs are open, so this state does too. A lock of our own
 * costs less than MPI_THREAD_MULTIPLE, which some networks lack. */
static pthread_mutex_t mpi_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool started_by_weft;

void weft_mpi_lock(void) {
    pthread_mutex_lock(&mpi_mutex);
}

bool weft_mpi_try_lock(void) {
    return pthread_mutex_trylock(&mpi_mutex) == 0;
}

void weft_mpi_unlock(void) {
    pthread_mutex_unlock(&mpi_mutex);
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
    return NULL;
}

bool weft_mpi_is_guest(void) {
    int running;
    MPI_Initialized(&running);
    return running && !started_by_weft;
}

/* The lock does not keep weft's threads from the program's own calls. */
bool weft_mpi_allows_threads(void) {
    int threading;
    MPI_Query_thread(&threading);
    return started_by_weft || threading == MPI_THREAD_MULTIPLE;
}

weft_status weft_mpi_find_ranks(int handle, MPI_Comm *ranks) {
    int running, ended, joins_two;
    MPI_Initialized(&running);
    MPI_Finalized(&ended);
    if (!running || ended)
        return weft_refuse("a job on a communicator belongs between MPI_Init and MPI_Finalize");
    *ranks = MPI_Comm_f2c(handle);
    if (!*ranks || *ranks == MPI_COMM_NULL)
        return weft_refuse("the communicator %d is null or freed; from C, pass MPI_Comm_c2f(comm)",
                           handle);
    MPI_Comm_test_inter(*ranks, &joins_two);
    return joins_two ? weft_refuse("a job cannot run on an intercommunicator; merge it") : NULL;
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
