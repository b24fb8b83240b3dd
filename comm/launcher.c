/* Reading the launcher's environment, adding to it, and seeing that the launcher ends. */
#include "comm/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TICK_MILLISECONDS = 100,
    SIGNALS = 3
};

/* 0 if it is not set. */
static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

weft_status weft_launcher_detect(bool *launched) {
    long ranks = number_in("OMPI_COMM_WORLD_SIZE"), tasks = number_in("SLURM_STEP_NUM_TASKS");
    bool pmix = getenv("PMIX_RANK");
    if (tasks > 1 && !pmix && !ranks)
        return weft_refuse("srun started %ld tasks without PMIx, so each would work alone; pass "
                           "--mpi=pmix to srun",
                           tasks);
    *launched = ranks ? ranks > 1 : pmix || getenv("PMI_RANK");
    return NULL;
}

int weft_launcher_rank(void) {
    return (int)number_in(getenv("PMIX_RANK")  ? "PMIX_RANK"
                          : getenv("PMI_RANK") ? "PMI_RANK"
                                               : "SLURM_PROCID");
}

static bool on_one_host(void) {
    long ranks = number_in("OMPI_COMM_WORLD_SIZE");
    return ranks ? ranks == number_in("OMPI_COMM_WORLD_LOCAL_SIZE")
                 : number_in("SLURM_STEP_NUM_NODES") == 1;
}

weft_status weft_launcher_set_defaults(void) {
    /* weft's only window is in shared memory, and UCX's part in windows prints errors. */
    int failed = setenv("OMPI_MCA_osc", "^ucx", 0);
    /* NCCL would register the buffers of captured calls, which has hung jobs across hosts. */
    failed |= setenv("NCCL_GRAPH_REGISTER", "0", 0);
    /* Probing for networks takes up to a second, which one host can spare. */
    if (on_one_host())
        failed |= setenv("OMPI_MCA_btl", "^ofi,uct,openib,usnic,tcp", 0) |
                  setenv("OMPI_MCA_pml", "ob1", 0);
    return failed ? weft_out_of_memory() : NULL;
}

weft_status weft_launcher_check_world(int size) {
    long ranks = number_in("OMPI_COMM_WORLD_SIZE");
    if (!ranks)
        ranks = number_in("PMI_SIZE");
    if (size == 1 && ranks > 1)
        return weft_refuse(
            "the launcher started %ld ranks, but MPI sees each alone; use the mpirun "
            "of the MPI that weft was built with",
            ranks);
    return NULL;
}

typedef struct mpirun {
    const char *name;
    int grace_ticks; /* longer than it takes to end a job whose hosts it can reach */
    int signal;
} mpirun;

/* Not their daemons, which may serve other jobs too. Open MPI 5's stops waiting at the third
 * SIGTERM; version 4's, which has the other names, crashes at the second. */
static const mpirun mpiruns[] = {{"prterun", 15, SIGTERM},        {"orterun", 40, SIGKILL},
                                 {"mpirun", 40, SIGKILL},         {"mpiexec", 40, SIGKILL},
                                 {"mpirun.openmpi", 40, SIGKILL}, {"mpiexec.openmpi", 40, SIGKILL}};

static const mpirun *find_mpirun(int process) {
    char name[32] = "";
    int file = openat(process, "comm", O_RDONLY | O_CLOEXEC);
    bool named = read(file, name, sizeof name - 1) > 0;
    close(file);
    name[strcspn(name, "\n")] = '\0';
    for (int i = 0; named && i < WEFT_COUNT_OF(mpiruns); i++)
        if (!strcmp(name, mpiruns[i].name))
            return &mpiruns[i];
    return NULL;
}

/* In a child of a process with threads, so by system calls alone. It leaves the process group that
 * mpirun kills, and closes the pipes that mpirun waits on. The folder in /proc empties when that
 * process ends, even if another takes its number. */
static void outlive_and_signal(const mpirun *kind, pid_t parent, int process) {
    setsid();
    for (int file = 0; file < process; file++)
        close(file);
    for (int tick = 0; tick < kind->grace_ticks + SIGNALS && !faccessat(process, "comm", F_OK, 0);
         tick++) {
        if (tick >= kind->grace_ticks)
            kill(parent, kind->signal);
        poll(NULL, 0, TICK_MILLISECONDS);
    }
    _exit(0);
}

void weft_launcher_hurry(void) {
    pid_t parent = getppid();
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d", (int)parent);
    int process = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (process < 0)
        return;
    const mpirun *kind = getenv("OMPI_COMM_WORLD_SIZE") ? find_mpirun(process) : NULL;
    if (kind && fork() == 0)
        outlive_and_signal(kind, parent, process);
    close(process);
}
