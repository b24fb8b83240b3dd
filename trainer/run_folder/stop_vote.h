/* Agreeing between steps on when to checkpoint and when to stop. Clocks and signals differ from
 * rank to rank, so the ranks vote: after each step, or after every few where steps are short. */
#ifndef WEFT_TRAINER_RUN_FOLDER_STOP_VOTE_H
#define WEFT_TRAINER_RUN_FOLDER_STOP_VOTE_H

#include "comm/comm.h"

/* Stopping also needs a checkpoint. */
typedef enum weft_decision {
    WEFT_CONTINUE,
    WEFT_CHECKPOINT,
    WEFT_STOP_FOR_TIME,
    WEFT_STOP_ON_REQUEST,
} weft_decision;

/* Times are seconds on any one clock of this rank's. */
typedef struct weft_stop_vote {
    weft_comm *comm;
    int64_t checkpoint_steps;  /* between checkpoints; 0 for no such rule */
    double checkpoint_seconds; /* the longest time between checkpoints */
    double deadline;           /* for the last checkpoint to be written; may be infinite */
    double writing_seconds;    /* for one checkpoint: a guess, then the longest so far */
    /* The rest is set by weft_stop_vote_start. */
    double checkpointed_at, voted_at, longest_gap;
    int64_t voted_step, next_vote;
    bool has_written;
    bool expects_decision; /* by the latest vote, the next may be for a checkpoint or a stop */
} weft_stop_vote;

/* Not collective. `step` is the last one that has been taken, or 0. */
void weft_stop_vote_start(weft_stop_vote *stop_vote, int64_t step, double now);

/* Collective, after each step; all ranks get the same decision. A rank that was asked to stop
 * passes `requested` until the job stops. `long_step` forces a vote, and is equal on all ranks. */
WEFT_CHECKED weft_status weft_stop_vote_decide(weft_stop_vote *stop_vote, int64_t step,
                                               bool long_step, bool requested, double now,
                                               weft_decision *decision);

/* Not collective, but alike on all ranks. Whether the decision after `step`, which is the next to
 * be taken, may be other than to continue, as far as counts and clocks foretell it. */
bool weft_stop_vote_expects_decision(const weft_stop_vote *stop_vote, int64_t step);

/* Not collective. The checkpoint of the last decision has been written. */
void weft_stop_vote_checkpointed(weft_stop_vote *stop_vote, double now);

#endif
