/* A handler only notes its signal, which training reads between steps. */
#include "launch/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_int caught; /* a handler can reach nothing but a global, and runs on any thread */

static void note_signal(int number) {
    atomic_compare_exchange_strong(&caught, &(int){0}, number);
}

static const struct {
    void (*handler)(int);
    int number;
    unsigned flags;
} handled[] = {
    {note_signal, SIGUSR1, 0},
    {note_signal, SIGTERM, 0},
    {note_signal, SIGINT, SA_RESETHAND}, /* a second Ctrl-C does not wait */
    {SIG_IGN, SIGXFSZ, 0}, /* a limit on file sizes is then reported as a full disk is */
    {SIG_IGN, SIGPIPE, 0}, /* Ctrl-C ends a `| tee` too, before the checkpoint is written */
};

enum {
    HANDLED = sizeof handled / sizeof *handled
};

static struct sigaction earlier[HANDLED];

void weft_signals_catch(void) {
    caught = 0;
    for (int i = 0; i < HANDLED; i++) {
        struct sigaction action = {.sa_handler = handled[i].handler,
                                   .sa_flags = (int)(SA_RESTART | handled[i].flags)};
        sigaction(handled[i].number, &action, &earlier[i]);
    }
}

bool weft_signals_caught(void *context) {
    (void)context;
    return caught != 0;
}

int weft_signals_first(void) {
    return caught;
}

void weft_signals_restore(void) {
    for (int i = 0; i < HANDLED; i++)
        sigaction(handled[i].number, &earlier[i], NULL);
}
