/* Reading the launcher's environment, adding to it, and seeing that the launcher ends. */
#include "comm/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    TICK_MILLISECONDS = 100,
    SIGNALS = 3,
    /* What a rank may come to use of /dev/shm: Open MPI 5's segment of 16 MiB, and weft's windows.
     */
    SHARED_BYTES_A_RANK = 18 << 20
};

/* 0 if it is not set. */
static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* Whether a person started this process, from the shell of `srun --pty` or `salloc`. The step's
 * variables then describe that shell, and no other task runs the same command. */
static bool is_from_interactive_shell(void) {
    long task = number_in("SLURM_TASK_PID");
    /* A shell gives each command a process group. A script or a wrapper stays in the task's. */
    if (!getenv("SLURM_PTY_PORT") || number_in("SLURM_PROCID") != 0 || task == getpid() ||
        task == getpgrp())
        return false;
    /* The tasks of an srun that was typed in such a shell inherit SLURM_PTY_PORT, but no terminal.
     */
    char path[64], input[sizeof "/dev/pts"] = "";
    (void)snprintf(path, sizeof path, "/proc/%ld/fd/0", task);
    return readlink(path, input, sizeof input - 1) < 0 || !strcmp(input, "/dev/pts");
}

weft_status weft_launcher_detect(bool *launched) {
    long ranks = number_in("OMPI_COMM_WORLD_SIZE"), tasks = number_in("SLURM_STEP_NUM_TASKS");
    bool pmix = getenv("PMIX_RANK");
    if (getenv("MPI_LOCALNRANKS")) /* MPICH's mpiexec, whose ranks are not the step's tasks */
        tasks = 0;
    if (!ranks && (tasks == 1 || (tasks > 1 && is_from_interactive_shell()))) {
        *launched = false;
        return NULL;
    }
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

/* Open MPI's messages within a host pass through files in /dev/shm, whose pages it does not
 * reserve. Where they may not fit, as in a container, they go to the temporary folder. Returns as
 * setenv. */
static int avoid_small_shm(void) {
    long ranks = number_in("OMPI_COMM_WORLD_LOCAL_SIZE"), nodes = number_in("SLURM_STEP_NUM_NODES");
    if (!ranks)
        ranks = nodes > 0 ? (number_in("SLURM_STEP_NUM_TASKS") + nodes - 1) / nodes : 1;
    struct statvfs shm;
    if (statvfs("/dev/shm", &shm) != 0 || shm.f_blocks == 0 || /* it has no limit */
        (double)shm.f_bavail * (double)shm.f_frsize >= (double)ranks * SHARED_BYTES_A_RANK)
        return 0;
    /* The launcher empties its own folder, however the job ends. */
    const char *folder = getenv("PMIX_SERVER_TMPDIR");
    folder = folder && access(folder, W_OK) == 0 ? folder : P_tmpdir;
    /* Open MPI 5 renamed the component "vader" to "sm", but still takes the old name. */
    return setenv("OMPI_MCA_btl_vader_backing_directory", folder, 0);
}

weft_status weft_launcher_set_defaults(void) {
    /* weft uses none of MPI's windows, and UCX's part in them prints errors. */
    int failed = setenv("OMPI_MCA_osc", "^ucx", 0) | avoid_small_shm();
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

/* The launchers that may be signalled. Their daemons are not, since those may serve other jobs too.
 * Open MPI 5's prterun stops waiting at the third SIGTERM. Version 4's launcher, which has the
 * other names, crashes at the second. */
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
