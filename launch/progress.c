/* Telling the user how a job is going: one live line on a terminal, plain lines in a log. */
#include "launch/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "launch/text.h"

#define TERMINAL_SECONDS 0.2
#define LOG_SECONDS 5.0

/* mpirun holds a line back until its newline, so the live line ends in one, and is replaced by
 * moving up. For that it must stay one line, however narrow the terminal. */
#define ERASE_LINE_ABOVE "\033[A\r\033[K"
#define STOP_WRAPPING "\033[?7l"
#define RESUME_WRAPPING "\033[?7h"

typedef struct phrase {
    char text[192];
} phrase;

/* Open MPI's mpirun gives a rank a pipe for stderr and copies it to its own. If mpirun is the
 * rank's parent, look at mpirun's stderr. On another node the parent is a daemon, with no terminal.
 */
static bool forwarded_to_terminal(void) {
    struct stat own;
    if (!getenv("OMPI_COMM_WORLD_RANK") || fstat(STDERR_FILENO, &own) || !S_ISFIFO(own.st_mode))
        return false;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/2", (int)getppid());
    int parents = open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (parents < 0)
        return false;
    bool terminal = isatty(parents);
    close(parents);
    return terminal;
}

double weft_progress_age(const weft_progress *progress) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - progress->began_at;
}

weft_progress weft_progress_new(void) {
    const char *kind = getenv("TERM");
    bool moves_cursor = kind && strcmp(kind, "dumb") != 0;
    return (weft_progress){.began_at = weft_progress_age(&(weft_progress){0}),
                           .terminal =
                               moves_cursor && (isatty(STDERR_FILENO) || forwarded_to_terminal())};
}

static phrase describe_duration(double seconds) {
    phrase result;
    long whole = lround(seconds);
    if (whole < 60)
        snprintf(result.text, sizeof result.text, "%ld s", whole);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%ld min %02ld s", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%ld h %02ld min", whole / 3600, whole / 60 % 60);
    return result;
}

static phrase describe_validation(const weft_validation_report *report) {
    const struct {
        const char *format;
        double value;
    } metrics[] = {{", accuracy %.2f%%", 100 * report->accuracy},
                   {", top-5 %.2f%%", 100 * report->top5},
                   {", F1 %.4f", report->f1},
                   {", AUC %.4f", report->auc},
                   {", MAE %.4g", report->mae},
                   {", perplexity %.4g", report->perplexity}};
    phrase result;
    snprintf(result.text, sizeof result.text, "validation loss %.4g", report->loss);
    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++) {
        size_t used = strlen(result.text);
        if (!isnan(metrics[i].value))
            snprintf(result.text + used, sizeof result.text - used, metrics[i].format,
                     metrics[i].value);
    }
    return result;
}

static void erase_live_line(weft_progress *progress) {
    if (progress->replaceable)
        fputs(ERASE_LINE_ABOVE, stderr);
    progress->replaceable = false;
}

void weft_progress_on_note(void *context, const char *note) {
    erase_live_line(context);
    weft_print_line(stderr, "weft: %s", note);
}

void weft_progress_on_step(void *context, const weft_step_report *report) {
    weft_progress *progress = context;
    progress->step = *report;
    progress->samples += report->samples;
    double pause = progress->terminal ? TERMINAL_SECONDS : LOG_SECONDS;
    bool first_or_last = report->step == report->resumed_step + 1 || report->step == report->steps;
    if (!first_or_last && report->seconds < progress->shown_at + pause)
        return;

    double seconds = report->seconds - report->resumed_seconds;
    double left = seconds / (double)(report->step - report->resumed_step) *
                  (double)(report->steps - report->step);
    fprintf(stderr,
            "%s%sstep %" PRId64 "/%" PRId64 "  epoch %" PRId64 "/%" PRId64
            "  loss %.4g  %.0f samples/s  %s left%s\n",
            progress->replaceable ? ERASE_LINE_ABOVE : "", progress->terminal ? STOP_WRAPPING : "",
            report->step, report->steps, report->epoch, report->epochs, report->loss,
            (double)progress->samples / seconds, describe_duration(left).text,
            progress->terminal ? RESUME_WRAPPING : "");
    progress->shown_at = report->seconds;
    progress->replaceable = progress->terminal && report->step < report->steps;
}

void weft_progress_on_validation(void *context, const weft_validation_report *report) {
    weft_progress *progress = context;
    progress->validation = *report;
    erase_live_line(progress);
    weft_print_line(stderr, "step %" PRId64 "  epoch %" PRId64 "  %s", report->step, report->epoch,
                    describe_validation(report).text);
}

void weft_progress_print_result(const weft_progress *progress, const char *folder) {
    const weft_step_report *last = &progress->step;
    if (last->step) /* a resume may find no step left to take */
        weft_print_line(stdout, "trained to step %" PRId64 " in %s: last loss %.4g", last->step,
                        describe_duration(last->seconds).text, last->loss);
    if (progress->validation.step)
        puts(describe_validation(&progress->validation).text);
    weft_print_line(stdout, "wrote model.onnx and metrics.jsonl to %s", folder);
}
