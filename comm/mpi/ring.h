/* Collectives over a channel. Long ones go round a ring, so every link is busy in both directions
 * and a rank's traffic does not grow with their number; short ones take a logarithmic number of
 * steps. The order of the terms depends only on the sizes, and all ranks get the same bits. */
#ifndef WEFT_COMM_MPI_RING_H
#define WEFT_COMM_MPI_RING_H

#include "comm/mpi/channel.h"

/* `parts` has a bucket for each rank, and is used up. Rank r has parts[r], and gets the others. */
WEFT_CHECKED weft_status weft_ring_gather(weft_channel *channel, weft_bucket *parts);

/* Rank r gets the sum of all ranks' parts[r] in `own`, which may be that part. */
WEFT_CHECKED weft_status weft_ring_reduce_scatter(weft_channel *channel, weft_bucket *parts,
                                                  weft_bucket own);

WEFT_CHECKED weft_status weft_ring_sum(weft_channel *channel, weft_bucket bucket);

#endif
