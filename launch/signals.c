/* A handler only sets a flag, which training reads between steps. */
#include "launch/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_bool caught; /* a handler can reach nothing but a global, and runs on any thread */

static void note_signal(int number) {
    (void)number;
    caught = true;
}

static void handle(int number, void (*handler)(int), unsigned flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(SA_RESTART | flags)};
    sigaction(number, &action, NULL);
}

void weft_signals_catch(void) {
    handle(SIGUSR1, note_signal, 0);
    handle(SIGTERM, note_signal, 0);
    handle(SIGINT, note_signal, SA_RESETHAND); /* a second Ctrl-C does not wait */
    handle(SIGXFSZ, SIG_IGN, 0); /* a limit on file sizes is then reported as a full disk is */
    handle(SIGPIPE, SIG_IGN, 0); /* Ctrl-C ends a `| tee` too, before the checkpoint is written */
}

bool weft_signals_caught(void *context) {
    (void)context;
    return caught;
}
