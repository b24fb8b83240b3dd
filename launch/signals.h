/* The signals that ask training to checkpoint and stop. */
#ifndef WEFT_LAUNCH_SIGNALS_H
#define WEFT_LAUNCH_SIGNALS_H

#include <stdbool.h>

/* Call it before the job opens: a signal may come while MPI starts. */
void weft_signals_catch(void);

/* The library's callback: whether such a signal has come. */
bool weft_signals_caught(void *context);

/* The first that has come, or 0. */
int weft_signals_first(void);

/* For a process that goes on after training: puts its earlier handlers back. */
void weft_signals_restore(void);

#endif
