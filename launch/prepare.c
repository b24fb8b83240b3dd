/* Finding and starting the Python that runs `weft prepare`. */
#include "launch/prepare.h"

#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/text.h"

/* From the folder of this program. */
#define SCRIPT_IN_WHEEL "../preparing/__main__.py"
#define SCRIPT "../lib/weft/python/weft/preparing/__main__.py"
#define OWN_PYTHON "../lib/weft/venv/bin/python"

void weft_leave_to_python(weft_request *request, const weft_flag *flag, const char *text) {
    (void)request, (void)flag, (void)text;
}

static bool find_beside_program(const char *relative, char path[PATH_MAX]) {
    char self[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return false;
    int folder = (int)(strrchr(self, '/') - self);
    return snprintf(path, PATH_MAX, "%.*s/%s", folder, self, relative) < PATH_MAX &&
           access(path, R_OK) == 0;
}

/* Returns the exit status, as a shell gives it. */
static int run(char **line, bool in_place) {
    pid_t child = 0;
    int outcome = 0;
    if (in_place)
        execvp(line[0], line);
    int error = in_place ? errno : posix_spawnp(&child, line[0], NULL, NULL, line, environ);
    if (error) {
        weft_print_line(stderr,
                        "weft: `weft prepare` cannot start %s: %s; install Python 3.10 or newer, "
                        "or name one in WEFT_PYTHON",
                        line[0], strerror(error));
        return WEFT_REFUSED;
    }
    while (waitpid(child, &outcome, 0) < 0)
        if (errno != EINTR)
            return WEFT_FAILED;
    return WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 128 + WTERMSIG(outcome);
}

static int run_python(int count, char **arguments, bool in_place) {
    char script[PATH_MAX], own[PATH_MAX], *named = getenv("WEFT_PYTHON");
    if (!find_beside_program(SCRIPT_IN_WHEEL, script) && !find_beside_program(SCRIPT, script)) {
        weft_print_line(stderr, "weft: `weft prepare` lacks its Python files, in lib/weft/python; "
                                "install weft again");
        return WEFT_REFUSED;
    }
    char **line = calloc((size_t)count + 2, sizeof *line), **next = line;
    if (!line) {
        weft_print_line(stderr, "weft: out of memory");
        return WEFT_FAILED;
    }
    if (named && *named) {
        *next++ = named;
    } else if (find_beside_program(OWN_PYTHON, own)) {
        *next++ = own;
        *next++ = "-I"; /* PYTHONPATH and the user's packages may be those of another Python */
    } else {
        *next++ = "python3";
    }
    *next++ = script;
    memcpy(next, arguments + 2, (size_t)(count - 2) * sizeof *line);
    int code = run(line, in_place);
    free(line);
    return code;
}

/* Collective. Rank 0's number, or -1 if the exchange fails. `same` says whether all gave that. */
static int number_of_rank_zero(weft_job *job, int own, bool *same) {
    int *all = calloc((size_t)weft_job_size(job), sizeof *all);
    if (!all) {
        weft_job_abort(job, WEFT_FAILED);
        return -1;
    }
    weft_status status = weft_job_all_gather(job, &own, sizeof own, all);
    if (status)
        weft_print_line(stderr, "weft: %s", weft_status_message(status));
    int first = status ? -1 : all[0];
    for (int rank = 1; same && rank < weft_job_size(job); rank++)
        *same &= all[rank] == first;
    weft_status_free(status);
    free(all);
    return first;
}

static int hash_of(int count, char **arguments) {
    unsigned hash = 0;
    for (int i = 1; i < count; i++)
        for (const char *c = arguments[i]; *c; c++)
            hash = hash * 31 + (unsigned char)*c;
    return (int)(hash & INT_MAX);
}

int weft_prepare(weft_job *job, int count, char **arguments) {
    if (weft_job_size(job) == 1 && !getenv("PMIX_RANK") && !getenv("PMI_RANK"))
        return run_python(count, arguments, true);
    bool same = true, first = weft_job_rank(job) == 0;
    if (number_of_rank_zero(job, hash_of(count, arguments), &same) < 0)
        return WEFT_FAILED;
    if (!same && first)
        weft_print_line(stderr, "weft: the ranks were given different arguments, but only rank 0 "
                                "prepares; start each `weft prepare` without a launcher");
    if (!same)
        return WEFT_REFUSED;
    int code = number_of_rank_zero(job, first ? run_python(count, arguments, false) : 0, NULL);
    return code < 0 ? WEFT_FAILED : code;
}
