/* A vote is one sum of a few integers. */
#include "trainer/stop_vote.h"

#include <math.h>

/* Votes this far apart cost nothing that can be measured, and delay no stop that can be felt. */
#define SECONDS_BETWEEN_VOTES 0.05

enum {
    MOST_STEPS_BETWEEN_VOTES = 64
};

enum {
    REQUESTED,
    OUT_OF_TIME,
    CHECKPOINT_DUE,
    STEPS_TO_NEXT, /* rank 0 alone proposes it */
    BALLOT_SIZE
};

void weft_pace_start(weft_pace *pace, int64_t step, double now) {
    pace->checkpointed_at = pace->voted_at = now;
    pace->voted_step = step;
    pace->next_vote = step + 1;
}

static weft_status vote(weft_pace *pace, int64_t step, bool requested, double now,
                        int64_t *ballot) {
    double gap = now - pace->voted_at, steps = (double)(step - pace->voted_step);
    pace->longest_gap = fmax(pace->longest_gap, gap);
    ballot[REQUESTED] = requested;
    /* Carrying on means one more gap, and then a checkpoint. Either may be slower than before. */
    ballot[OUT_OF_TIME] = now + 2 * (pace->longest_gap + pace->writing_seconds) >= pace->deadline;
    ballot[CHECKPOINT_DUE] = now - pace->checkpointed_at >= pace->checkpoint_seconds;
    if (weft_comm_rank(pace->comm) == 0 && weft_comm_size(pace->comm) > 1)
        ballot[STEPS_TO_NEXT] = (int64_t)fmin(SECONDS_BETWEEN_VOTES * steps / fmax(gap, 1e-9),
                                              MOST_STEPS_BETWEEN_VOTES);

    weft_span span = {ballot, BALLOT_SIZE};
    uint64_t ticket;
    WEFT_TRY(weft_comm_all_reduce_start(pace->comm, &span, 1, WEFT_I64, &ticket));
    WEFT_TRY(weft_comm_wait(pace->comm, ticket));
    pace->voted_at = now;
    pace->voted_step = step;
    pace->next_vote = step + ballot[STEPS_TO_NEXT];
    return NULL;
}

weft_status weft_pace_decide(weft_pace *pace, int64_t step, bool long_step, bool requested,
                             double now, weft_decision *decision) {
    int64_t ballot[BALLOT_SIZE] = {0};
    bool counted = pace->checkpoint_steps && step % pace->checkpoint_steps == 0;
    if (counted || long_step || step >= pace->next_vote)
        WEFT_TRY(vote(pace, step, requested, now, ballot));
    *decision = ballot[REQUESTED]                   ? WEFT_STOP_ON_REQUEST
                : ballot[OUT_OF_TIME]               ? WEFT_STOP_FOR_TIME
                : counted || ballot[CHECKPOINT_DUE] ? WEFT_CHECKPOINT
                                                    : WEFT_CARRY_ON;
    return NULL;
}

void weft_pace_checkpointed(weft_pace *pace, double now) {
    pace->writing_seconds =
        fmax(now - pace->voted_at, pace->has_written ? pace->writing_seconds : 0);
    pace->has_written = true;
    pace->checkpointed_at = pace->voted_at = now;
}
