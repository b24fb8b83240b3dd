/* Summing selected rows over ranks.
 *
 * The ranks first agree on which rows any of them has. Each then spreads its own rows over that
 * union, and the rest is an ordinary sum, so every rank gets the same bits, and rows cost traffic
 * and memory once, however many ranks touched them. The union is found from the ranks' lists of
 * ids while those are together shorter than the table, and otherwise densely, by summing a flag for
 * each row. All ranks know all counts, so they choose the same way.
 *
 * Over a network, the rows that only one rank has are gathered and not summed. That halves their
 * traffic, and with tall tables they are most of the rows. */
#ifndef WEFT_COMM_ROWS_MERGE_H
#define WEFT_COMM_ROWS_MERGE_H

#include "comm/comm.h"
#include "core/rows.h"

/* For `tables` whose merged capacities add up to `capacity`. Not collective. */
size_t weft_merge_scratch_bytes(const weft_comm *comm, int tables, int64_t capacity);

/* Collective. Sums own[t] into merged[t], for tables of one dtype in one exchange. A merged
 * capacity is at least the smaller of the height and the sum of all ranks' counts. On return `own`
 * has been read and the merged ids are complete; the values, and `scratch` (8-byte aligned), belong
 * to the transport until weft_comm_wait. */
WEFT_CHECKED weft_status weft_merge_start(weft_comm *comm, const weft_rows *own,
                                          const weft_rows *merged, int tables, void *scratch,
                                          uint64_t *ticket);

/* The three steps of weft_merge_start, for a caller whose rows may be on a device. The counts, the
 * ids and the scratch are always the host's memory, and only the values are the group's. */

/* Collective. Fills in the merged counts and ids. */
WEFT_CHECKED weft_status weft_merge_ids(weft_comm *comm, const weft_rows *own,
                                        const weft_rows *merged, int tables, void *scratch);

/* On the host: each merged row becomes the own row of that id, or zeros. */
void weft_spread_rows(const weft_rows *own, const weft_rows *merged);

/* Collective. Starts summing the spread rows. `scratch` is as weft_merge_ids left it. */
WEFT_CHECKED weft_status weft_merge_values_start(weft_comm *comm, const weft_rows *merged,
                                                 int tables, void *scratch, uint64_t *ticket);

#endif
