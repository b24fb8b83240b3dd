/* Reading the launcher's environment, and adding to it. */
#include "comm/launcher.h"

#include <stdlib.h>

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
