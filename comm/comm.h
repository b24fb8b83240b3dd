/* Collectives over the ranks of a job. One process is just another transport.
 *
 * Every function here is collective unless it says otherwise: all ranks make the same calls in the
 * same order, each from one thread. Sizes may exceed 2 GiB. */
#ifndef WEFT_COMM_COMM_H
#define WEFT_COMM_COMM_H

#include "comm/bucket.h"
#include "comm/copy.h"
#include "core/timeline.h"

/* A job of this process alone, as without a launcher, loads no MPI. */
WEFT_CHECKED weft_status weft_comm_open_with(weft_comm_options options, weft_comm **comm);
/* With the default timeout. */
WEFT_CHECKED weft_status weft_comm_open(bool allow_shared, weft_comm **comm);
/* Waits for the other ranks. If one has fallen silent, nothing is left to tell but the launcher, so
 * this prints why and ends the job, unless weft is a guest. */
void weft_comm_close(weft_comm *comm);

/* Not collective. */
int weft_comm_rank(const weft_comm *comm);
int weft_comm_size(const weft_comm *comm);
const char *weft_comm_name(const weft_comm *comm); /* "single", "mpi" or "shared" */
double weft_comm_timeout(const weft_comm *comm);   /* in seconds */
/* Whether a wait has timed out. The ranks can then agree on nothing more. */
bool weft_comm_is_broken(const weft_comm *comm);
/* The size of all that this rank has summed, gathered or sent so far, in any group of the job that
 * has more than one rank. Its traffic is at most about twice that, however many there are. */
int64_t weft_comm_exchanged_bytes(const weft_comm *comm);
/* Adds the bytes of exchanges that a device has replayed without a call here. */
void weft_comm_count_bytes(weft_comm *comm, size_t bytes);

/* Not collective. The first lets the sums in flight finish. The second is `exchange` + `waiting`,
 * and costs nothing. */
weft_comm_times weft_comm_account(weft_comm *comm);
double weft_comm_seconds(const weft_comm *comm);

/* Not collective. From now on notes in `timeline` what is done behind the caller's work; NULL ends
 * that, after which the caller may read it. */
void weft_comm_record(weft_comm *comm, weft_timeline *timeline);

/* Before a library's call that may block on other ranks, and with NULL after it. If it outlasts the
 * timeout, the process says what it was doing and ends. */
void weft_comm_guard(weft_comm *comm, const char *doing);
/* Not collective: ends all ranks, whatever they are doing. */
void weft_comm_abort(weft_comm *comm, int exit_status);

/* From rank 0. */
WEFT_CHECKED weft_status weft_comm_broadcast(weft_comm *comm, void *data, size_t bytes);

/* `all` gets each rank's bytes in rank order. bytes[r] is rank r's count, and may be 0. */
WEFT_CHECKED weft_status weft_comm_all_gather(weft_comm *comm, const void *own, void *all,
                                              const size_t *bytes);

/* Starts summing, in place, a bucket of spans of one dtype: bfloat16, float32, float64, or a 32- or
 * 64-bit integer. The host adds bfloat16 in float32, and rounds once within a node and once between
 * nodes; NCCL may round after each term. Every rank gets the same bits. The spans, and the array of
 * them, belong to the transport until the wait. Any number may be in flight, and other collectives
 * may come between. */
WEFT_CHECKED weft_status weft_comm_all_reduce_start(weft_comm *comm, const weft_span *spans,
                                                    int count, weft_dtype dtype, uint64_t *ticket);

/* Whether the ranks are on several nodes and exchange the host's memory. Not collective. */
bool weft_comm_gathers_in_background(const weft_comm *comm);

/* For such a group: starts a gather in place, in which rank r gives parts[r]. `parts` is in use
 * until the wait, and waiting for a later ticket finishes this one too. */
WEFT_CHECKED weft_status weft_comm_gather_parts_start(weft_comm *comm, weft_bucket *parts,
                                                      uint64_t *ticket);

/* Once for each ticket, in any order that all ranks share. */
WEFT_CHECKED weft_status weft_comm_wait(weft_comm *comm, uint64_t ticket);

/* Whether the ranks all share memory, so that a sum is complete once it has started. Not
 * collective. */
bool weft_comm_is_on_one_node(const weft_comm *comm);

/* A reduce-scatter and an all-gather in one, for several ranks on one node, in pieces that stay in
 * the cache. Rank r sums elements [bounds[r], bounds[r + 1]) of the ranks' terms and transforms the
 * sums, and the other ranks receive the result. `terms` is left as it is. */
WEFT_CHECKED weft_status weft_comm_sum_and_gather(weft_comm *comm, void *terms,
                                                  const int64_t *bounds, weft_dtype dtype,
                                                  weft_piece_calls calls);

/* Sums [runs, bounds[size], unit] elements of a dtype as above, and gives rank r the part
 * [bounds[r], bounds[r + 1]) of the middle factor in `own`. `terms` is left as it is. */
WEFT_CHECKED weft_status weft_comm_reduce_scatter(weft_comm *comm, const void *terms, void *own,
                                                  int64_t runs, const int64_t *bounds, int64_t unit,
                                                  weft_dtype dtype);

/* Posts sends and receives together, and returns when all are done. Only the ranks that are named
 * take part. Messages between two ranks match in order. */
WEFT_CHECKED weft_status weft_comm_transfer(weft_comm *comm, const weft_message *sends,
                                            int send_count, const weft_message *receives,
                                            int receive_count);

/* Whether gathers, scatters and transfers can run beside the computation. Not collective. */
bool weft_comm_overlaps(const weft_comm *comm);

/* The same three exchanges, left running if the group overlaps, and otherwise done on return. The
 * memory that they read and write belongs to the transport until the wait, except a gather's `own`.
 */
WEFT_CHECKED weft_status weft_comm_all_gather_start(weft_comm *comm, const void *own, void *all,
                                                    const size_t *bytes, uint64_t *ticket);
WEFT_CHECKED weft_status weft_comm_reduce_scatter_start(weft_comm *comm, const void *terms,
                                                        void *own, int64_t runs,
                                                        const int64_t *bounds, int64_t unit,
                                                        weft_dtype dtype, uint64_t *ticket);
WEFT_CHECKED weft_status weft_comm_transfer_start(weft_comm *comm, const weft_message *sends,
                                                  int send_count, const weft_message *receives,
                                                  int receive_count, uint64_t *ticket);

/* `from` has sent[r] bytes for each rank r in turn, and `to` gets received[r] from each. */
WEFT_CHECKED weft_status weft_comm_all_to_all(weft_comm *comm, const void *from, const size_t *sent,
                                              void *to, const size_t *received);

/* The ranks that give the same colour form a group, in their order, on which all calls here work.
 * It belongs to `comm`, which counts its bytes too, and is not closed. */
WEFT_CHECKED weft_status weft_comm_split(weft_comm *comm, int colour, weft_comm **group);

/* Consumes each rank's status and gives all the same one: success, or the lowest failing rank's
 * error. If that is not rank 0, the message starts with the rank and its host. */
WEFT_CHECKED weft_status weft_comm_agree(weft_comm *comm, weft_status status);

/* Whether all ranks passed the same number. */
WEFT_CHECKED weft_status weft_comm_all_equal(weft_comm *comm, uint64_t number, bool *equal);

/* ---- Groups that exchange a device's memory ---- */

/* The ranks of `host`, as a group whose sums, gathers, scatters and transfers take the device's
 * memory. Each such call follows what the compute stream has been given, and that stream's later
 * work follows the call, or its wait if it has one. A scatter takes only one run. The other
 * collectives need the host's group. Not collective. */
WEFT_CHECKED weft_status weft_comm_on_device(weft_arena *arena, weft_comm *host,
                                             const weft_comm_device *device,
                                             weft_device_transport *transport, weft_comm **group);

/* Once, before such a group's first exchange. Release captured exchanges before the arena. */
WEFT_CHECKED weft_status weft_comm_connect(weft_arena *arena, weft_comm *group);

/* The rest is not collective, and takes any group. */

/* The same ranks, exchanging the host's memory. */
weft_comm *weft_comm_host(weft_comm *comm);

/* Whether its calls make the host wait for the device, so that they cannot be captured. */
bool weft_comm_needs_host(const weft_comm *comm);

#endif
