/* A vote is one sum of a few integers. */
#include "trainer/run_folder/stop_vote.h"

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
    SOON,          /* one of those may hold at the next vote */
    STEPS_TO_NEXT, /* rank 0 alone proposes it */
    BALLOT_SIZE
};

void weft_stop_vote_start(weft_stop_vote *stop_vote, int64_t step, double now) {
    stop_vote->checkpointed_at = stop_vote->voted_at = now;
    stop_vote->voted_step = step;
    stop_vote->next_vote = step + 1;
    stop_vote->expects_decision = true;
}

static weft_status vote(weft_stop_vote *stop_vote, int64_t step, bool requested, double now,
                        int64_t *ballot) {
    double gap = now - stop_vote->voted_at, steps = (double)(step - stop_vote->voted_step);
    stop_vote->longest_gap = fmax(stop_vote->longest_gap, gap);
    ballot[REQUESTED] = requested;
    /* Carrying on means one more gap, and then a checkpoint. Either may be slower than before. */
    double until_stop =
        stop_vote->deadline - now - 2 * (stop_vote->longest_gap + stop_vote->writing_seconds);
    double until_checkpoint = stop_vote->checkpoint_seconds - (now - stop_vote->checkpointed_at);
    ballot[OUT_OF_TIME] = until_stop <= 0;
    ballot[CHECKPOINT_DUE] = until_checkpoint <= 0;
    /* A step that is launched ahead commits the ranks to the gap after the next one too. */
    ballot[SOON] =
        requested || until_stop <= 2 * stop_vote->longest_gap || until_checkpoint <= 2 * gap;
    if (weft_comm_rank(stop_vote->comm) == 0 && weft_comm_size(stop_vote->comm) > 1)
        ballot[STEPS_TO_NEXT] = (int64_t)fmin(SECONDS_BETWEEN_VOTES * steps / fmax(gap, 1e-9),
                                              MOST_STEPS_BETWEEN_VOTES);

    weft_span span = {ballot, BALLOT_SIZE};
    uint64_t ticket;
    WEFT_TRY(weft_comm_all_reduce_start(stop_vote->comm, &span, 1, WEFT_I64, &ticket));
    WEFT_TRY(weft_comm_wait(stop_vote->comm, ticket));
    stop_vote->voted_at = now;
    stop_vote->voted_step = step;
    stop_vote->next_vote = step + ballot[STEPS_TO_NEXT];
    stop_vote->expects_decision = ballot[SOON];
    return NULL;
}

static bool is_counted(const weft_stop_vote *stop_vote, int64_t step) {
    return stop_vote->checkpoint_steps && step % stop_vote->checkpoint_steps == 0;
}

bool weft_stop_vote_expects_decision(const weft_stop_vote *stop_vote, int64_t step) {
    return stop_vote->expects_decision || is_counted(stop_vote, step);
}

weft_status weft_stop_vote_decide(weft_stop_vote *stop_vote, int64_t step, bool long_step,
                                  bool requested, double now, weft_decision *decision) {
    int64_t ballot[BALLOT_SIZE] = {0};
    bool counted = is_counted(stop_vote, step);
    if (counted || long_step || step >= stop_vote->next_vote)
        WEFT_TRY(vote(stop_vote, step, requested, now, ballot));
    *decision = ballot[REQUESTED]                   ? WEFT_STOP_ON_REQUEST
                : ballot[OUT_OF_TIME]               ? WEFT_STOP_FOR_TIME
                : counted || ballot[CHECKPOINT_DUE] ? WEFT_CHECKPOINT
                                                    : WEFT_CONTINUE;
    return NULL;
}

void weft_stop_vote_checkpointed(weft_stop_vote *stop_vote, double now) {
    stop_vote->writing_seconds =
        fmax(now - stop_vote->voted_at, stop_vote->has_written ? stop_vote->writing_seconds : 0);
    stop_vote->has_written = true;
    stop_vote->checkpointed_at = stop_vote->voted_at = now;
}
