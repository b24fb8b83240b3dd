/* Starting one rank for each GPU of this host, through the mpirun that weft was built with. */
#include "launch/ranks.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void check_gpus(weft_request *request) {
    int visible = 0;
    weft_status none = weft_count_gpus(&visible);
    if (none)
        weft_request_refuse(request, "--gpus %d: %s", request->gpus, weft_status_message(none));
    else if (visible < request->gpus)
        weft_request_refuse(request,
                            "--gpus %d, but this host shows %d (see CUDA_VISIBLE_DEVICES); for "
                            "several hosts, or ranks that share a GPU, use mpirun",
                            request->gpus, visible);
    weft_status_free(none);
}

/* Prefers the mpirun that was installed with weft, since the build's may have been removed. */
static char *find_mpirun(const char *self, char *installed, size_t room) {
    int folder = (int)(strrchr(self, '/') - self);
    int length = snprintf(installed, room, "%.*s/" WEFT_INSTALLED_MPIRUN, folder, self);
    return (size_t)length < room && access(installed, X_OK) == 0 ? installed : WEFT_MPIRUN;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Removes Slurm's variables from the environment. Seeing them, mpirun would start no more ranks
 * than the Slurm job has tasks, and would join the job step's PMIx server. */
static void hide_slurm(void) {
    char **kept = environ;
    for (char **entry = environ; *entry; entry++)
        if (!starts_with(*entry, "SLURM_") && !starts_with(*entry, "PMI_") &&
            (!starts_with(*entry, "PMIX_") || starts_with(*entry, "PMIX_MCA_")))
            *kept++ = *entry;
    *kept = NULL;
}

static void become_mpirun(weft_request *request, int count, char **arguments) {
    char ranks[16], host[32], self[PATH_MAX], installed[PATH_MAX];
    (void)snprintf(ranks, sizeof ranks, "%d", request->gpus);
    (void)snprintf(host, sizeof host, "localhost:%d", request->gpus);
    /* Containers run as root. Allowing that gives the ranks no rights that this process lacks. */
    char *start[] = {
        WEFT_MPIRUN, "--allow-run-as-root", "--bind-to", "none", "--host", host, "-np", ranks,
        self};
    size_t words = sizeof start / sizeof *start;
    char **line = calloc(words + (size_t)count, sizeof *line);
    if (line && realpath("/proc/self/exe", self)) {
        start[0] = find_mpirun(self, installed, sizeof installed);
        memcpy(line, start, sizeof start);
        memcpy(line + words, arguments + 1, (size_t)(count - 1) * sizeof *line);
        if (getenv("SLURM_PROCID") || getenv("SLURM_JOB_ID"))
            hide_slurm();
        execvp(line[0], line);
    }
    weft_request_refuse(request, "--gpus cannot start %s: %s", start[0], strerror(errno));
    free(line);
}

void weft_start_ranks(const weft_job *job, weft_request *request, int count, char **arguments) {
    if (!request->gpus || request->help || request->problem[0])
        return;
    if (request->options.device == WEFT_DEVICE_CPU)
        weft_request_refuse(request, "--gpus and --device cpu disagree; give one");
    request->options.device = WEFT_DEVICE_CUDA;
    if (weft_job_size(job) == request->gpus)
        return;
    if (weft_job_size(job) > 1 || getenv("OMPI_COMM_WORLD_SIZE"))
        weft_request_refuse(request,
                            "--gpus %d starts the ranks itself, but a launcher has started %d; "
                            "leave out one of the two",
                            request->gpus, weft_job_size(job));
    for (int i = 1; i < count; i++)
        if (strcmp(arguments[i], ":") == 0)
            weft_request_refuse(request, "--gpus: mpirun would take \":\" for the start of another "
                                         "program; write it as --FLAG=: or ./:");
    if (!request->problem[0])
        check_gpus(request);
    if (!request->problem[0])
        become_mpirun(request, count, arguments);
}
